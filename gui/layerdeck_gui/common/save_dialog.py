"""Asks where to save a file of one kind."""

import os
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget


def _may_replace(parent: QWidget, title: str, path: Path) -> bool:
    box = QMessageBox(parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setWindowTitle(title)
    box.setText(f"{path.name} already exists in {path.parent}.")
    replace = box.addButton("Replace it", QMessageBox.ButtonRole.DestructiveRole)
    box.setDefaultButton(box.addButton("Choose another name", QMessageBox.ButtonRole.RejectRole))
    box.exec()
    box.deleteLater()
    return box.clickedButton() is replace


def ask_where_to_save(parent: QWidget, title: str, suggested: str, suffix: str) -> Path | None:
    """A path with the suffix, which is free or which the user has agreed to replace.

    The file dialog asks only about the name as it was typed. Its own default suffix is no help,
    since it takes the .5 of Qwen3.5 for one.
    """
    while name := QFileDialog.getSaveFileName(parent, title, suggested, f"*{suffix}")[0]:
        if name.lower().endswith(suffix):
            return Path(name)
        suggested = name + suffix
        if not os.path.lexists(suggested) or _may_replace(parent, title, Path(suggested)):
            return Path(suggested)
    return None
