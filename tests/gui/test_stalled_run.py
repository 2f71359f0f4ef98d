import psutil

from layerdeck.engine.runners import stalls
from layerdeck_gui.state.running import State


def test_a_stall_is_told_and_taken_back(app, tiny_path, monkeypatch):
    app.open(tiny_path)
    app.run()
    monkeypatch.setattr(stalls, "_TICK_SECONDS", 0.1)
    monkeypatch.setattr(stalls, "_TICKS_TO_GIVE_UP", 10_000)
    engine = psutil.Process(app.running.runner.pids[0])
    engine.suspend()
    app.space.run.chat.input.setPlainText("Hello")
    app.space.run.chat.limit.setValue(4)
    app.press("Send")
    app.until(lambda: "may have stalled" in app.message)
    engine.resume()
    app.until(lambda: app.running.state is State.READY)
    assert "stalled" not in app.message
