"""Both speeds of the plan, and what they are against llama.cpp left to itself."""

from PySide6.QtWidgets import QWidget

from layerdeck.fit.against import against_llama_cpp
from layerdeck_gui.common.widgets import ElidedLabel, Label, row, tip
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.speeds import SpeedState

_WIDEST = "00,000 tokens/s"


class SpeedBar(QWidget):
    def __init__(self, document: Document, speeds: SpeedState) -> None:
        super().__init__()
        self._speeds = speeds
        self.generation, self.prompts = ElidedLabel(tone="title"), ElidedLabel(tone="title")
        self.against = ElidedLabel(tone="muted")
        for label in (self.generation, self.prompts):
            label.ensurePolished()
            label.setFixedWidth(label.fontMetrics().horizontalAdvance(_WIDEST))
        self.setLayout(
            row(
                Label("Replies", "muted"),
                self.generation,
                Label("Prompts", "muted"),
                self.prompts,
                (self.against, 1),
            )
        )
        speeds.changed.connect(self._show)
        document.figures_changed.connect(self._show)

    def _show(self) -> None:
        prediction, rival = self._speeds.prediction, self._speeds.left_to_itself
        if prediction is None:
            for label in (self.generation, self.prompts, self.against):
                label.setText("")
            return
        speed = prediction.speed
        self.generation.setText(f"{speed.likely:,.{int(speed.likely < 100)}f} tokens/s")
        self.generation.setToolTip(tip(str(speed)))
        self.prompts.setText(f"{prediction.prompt_speed:,.0f} tokens/s")
        basis = "Calibrated estimate" if speed.calibrated else "Estimate"
        comparison = f": {against_llama_cpp(prediction.speeds, rival)}" if rival else ""
        guess = "A guess: nobody has measured this back end"
        self.against.setText(guess if speed.is_guess else basis + comparison)
