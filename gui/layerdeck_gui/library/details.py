"""What the library knows of the selected model, under the list."""

from PySide6.QtWidgets import QSizePolicy, QWidget

from layerdeck.base.units import plural
from layerdeck.library.local.entries import Entry
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, ElidedLabel, Label, clear, column, row


class Details(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.open = Button("Open model")
        self.reveal = Button("", look="icon", hint="Reveal in folder")
        self.trash = Button("", look="icon", hint="Move to the trash…")
        self.reveal.with_icon(theme, "folder-open-outline")
        self.trash.with_icon(theme, "trash-can-outline")
        self._lines = column(spacing=2)
        self.setLayout(column(self._lines, row((self.open, 1), self.reveal, self.trash), margin=2))

    def describe(self, entry: Entry | None) -> None:
        clear(self._lines)
        self.setVisible(entry is not None)
        if entry is None:
            return
        shards = plural(len(entry.files), "shard") if len(entry.files) > 1 else ""
        facts = filter(None, (entry.facts.architecture, shards, entry.app))
        self._lines.addWidget(ElidedLabel(entry.name, "strong"))
        self._lines.addWidget(ElidedLabel(" · ".join(facts), "muted"))
        if entry.parameter_text:
            self._lines.addWidget(ElidedLabel(f"Parameters: {entry.parameter_text}", "muted"))
        if entry.projector:
            self._lines.addWidget(ElidedLabel(f"Projector: {entry.projector.name}", "muted"))
        if entry.facts.problem:
            problem = Label(entry.facts.problem[:300], "warning", wrap=True)
            policy = problem.sizePolicy()  # long names must not widen the panel
            policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
            problem.setSizePolicy(policy)
            self._lines.addWidget(problem)
        self.open.setEnabled(not entry.incomplete)
        self.trash.setVisible(not entry.app)
