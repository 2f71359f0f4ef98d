from layerdeck.memory.checks import notes_for
from support.unusual_files import UNUSUAL, write_unusual


def test_files_that_the_engine_cannot_run_open_and_say_why(app, tmp_path):
    for cause in UNUSUAL:
        (tmp_path / cause).mkdir()
        path, nbytes = write_unusual(cause, tmp_path / cause)
        app.open(path)
        assert app.plan.model.path == path
        app.until(lambda: app.document.figures.problem)
        figures = app.document.figures
        assert cause in notes_for(figures)[0].text
        assert sum(buffer.weights for buffer in figures.buffers) == nbytes
        assert not app.document.confirmed
        assert not app.window.grab().isNull()
        app.window.flows.exchange.export()
        dialog = app.dialog()
        assert cause in dialog.losses.text() or cause == "architecture"
        dialog.reject()


def test_a_damaged_file_leaves_the_open_plan_alone(demo, tmp_path):
    plan, path = demo.plan, tmp_path / "page.gguf"
    path.write_text("<html>404</html>")
    demo.open(path)
    assert "HTML page" in demo.message
    assert demo.plan == plan
