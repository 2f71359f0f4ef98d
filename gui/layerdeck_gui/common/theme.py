"""Light and dark colours. One colour stands for one device everywhere."""

import tomllib
from functools import cache
from importlib import resources
from string import Template
from typing import Any

import qtawesome
from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from layerdeck.hardware.machine import Machine

RESOURCES = resources.files("layerdeck_resources")
MODES = ("system", "light", "dark")
_Role = QPalette.ColorRole
_PALETTE = {
    "window": (_Role.Window,),
    "surface": (_Role.Base, _Role.ToolTipBase, _Role.Button),
    "raised": (_Role.AlternateBase, _Role.Light, _Role.Midlight),
    "border": (_Role.Mid, _Role.Dark),
    "text": (_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.HighlightedText),
    "muted": (_Role.PlaceholderText,),
    "selection": (_Role.Highlight,),
    "accent": (_Role.Link, _Role.Accent),
}


@cache
def _colours(name: str) -> dict[str, Any]:
    return tomllib.loads((RESOURCES / "themes" / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def _icon(name: str, colour: str) -> QIcon:
    icon: QIcon = qtawesome.icon(f"mdi6.{name}", color=colour)
    return icon


def blend(colour: QColor, other: QColor, share: float) -> QColor:
    """The colour with a share of the other mixed in."""
    pairs = zip(colour.getRgb(), other.getRgb(), strict=True)  # type: ignore[call-overload]
    return QColor(*(round(own + (mixed - own) * share) for own, mixed in pairs))


def small_font() -> QFont:
    font = QApplication.font()
    font.setPointSizeF(font.pointSizeF() * 0.86)
    return font


def fixed_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setStyleHint(QFont.StyleHint.Monospace)
    font.setPointSizeF(QApplication.font().pointSizeF())
    return font


class Theme(QObject):
    changed = Signal()

    def __init__(self, mode: str = "system") -> None:
        super().__init__()
        self.mode, self.name = mode, ""
        QApplication.styleHints().colorSchemeChanged.connect(self._apply)
        self._apply()

    def set_mode(self, mode: str) -> None:
        self.mode = mode
        self._apply()

    def _apply(self) -> None:
        dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        name = self.mode if self.mode in MODES[1:] else "dark" if dark else "light"
        application = QApplication.instance()
        if name == self.name or not isinstance(application, QApplication):
            return
        self.name = name
        palette = QPalette(self["surface"], self["window"])
        for key, roles in _PALETTE.items():
            for role in roles:
                palette.setColor(role, self[key])
        for role in _PALETTE["text"]:
            palette.setColor(QPalette.ColorGroup.Disabled, role, self["muted"])
        application.setPalette(palette)
        sheet = (RESOURCES / "themes" / "widgets.qss").read_text(encoding="utf-8")
        application.setStyleSheet(Template(sheet).substitute(_colours(name)))
        self.changed.emit()

    def __getitem__(self, key: str) -> QColor:
        return QColor(_colours(self.name)[key])

    def nth(self, position: int) -> QColor:
        cpu, *others = _colours(self.name)["devices"]
        return QColor(others[(position - 1) % len(others)] if position else cpu)

    def device(self, machine: Machine, name: str | None) -> QColor:
        names = [device.name for device in machine.all]
        return self.nth(names.index(name)) if name in names else self["border"]

    def part(self, colour: QColor, part: str) -> QColor:
        """Weights, context and compute are ever paler shades of their device's colour."""
        return blend(
            colour, self["surface"], {"weights": 0, "context": 0.38, "compute": 0.66}[part]
        )

    def icon(self, name: str, colour: str = "muted") -> QIcon:
        return _icon(name, _colours(self.name)[colour])
