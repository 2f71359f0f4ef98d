"""The button that names the chosen build, and opens the menu of builds."""

from PySide6.QtWidgets import QMenu

from layerdeck.engine.builds.installed import find_installed
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, tip
from layerdeck_gui.state.setup import Setup


class BuildButton(Button):
    def __init__(self, setup: Setup, menu: QMenu, theme: Theme) -> None:
        super().__init__("Build", look="menu")
        self._setup = setup
        self.setMenu(menu)
        self.with_icon(theme, "engine-outline")
        setup.build_changed.connect(self._show_build)
        self._show_build()

    def _show_build(self) -> None:
        build = self._setup.build
        release = find_installed(build.path)
        other = "Built-in engine" if build.is_built_in else "My llama-server"
        self.setText(release.name if release else other)
        version = build.version or "of unknown version"
        self.setToolTip(tip(f"Plans are sized for, and run on, {build.title} ({version})."))
