from layerdeck.plan.edits import set_cpu_experts
from layerdeck.workflows import tuning
from support.simulated import SimulatedBench, poor_start


def rows(table):
    items = map(table.topLevelItem, range(table.topLevelItemCount()))
    return [[item.text(column) for column in range(table.columnCount())] for item in items]


def test_a_recording_turns_the_caches_range_into_a_prediction(demo):
    demo.document.edit(set_cpu_experts(demo.plan, 8), "Slide")
    cache = demo.space.place.cache
    cache.slider.setValue(6)
    assert demo.plan.settings.moe_cache_mib == 6 and "a range" in cache.effect.text()
    demo.space.show_tab("Experts")
    experts = demo.space.tune.experts
    demo.press("Record")
    demo.until(lambda: experts.chart.points and experts.chart.points[-1].use.is_replayed)
    demo.until(lambda: "a range" not in cache.effect.text())
    assert "hits" in cache.effect.text() and experts.status.text().startswith("From ")
    assert experts.map.describe(experts.map.width() / 2, 40).startswith("Layer ")
    assert not experts.map.grab().isNull()


def test_the_time_of_a_token_and_the_change_that_helps(app):
    app.window.flows.files.adopt(poor_start(), [])
    app.space.show_tab("Compare")
    app.press("Keep this plan")
    card = app.space.tune.time
    app.until(lambda: card.bars.parts)
    assert card.bars.parts[0].title == "CPU" and len(card.bars.parts) == 3
    app.press("Make that change")
    table = app.space.tune.comparison.table
    app.until(lambda: any(row[0] == "Flags" for row in rows(table)))
    assert {row[0] for row in rows(table)} >= {"Predicted speed", "Memory", "Flags"}
    assert "(+" in rows(table)[0][3]


def test_the_tuner_ends_with_before_after_why_and_apply(app, monkeypatch):
    monkeypatch.setattr(tuning, "RealBench", lambda *_: SimulatedBench(1, "wins"))
    monkeypatch.setattr(tuning.Tuning, "check_it_can_run", lambda _: None)
    app.window.flows.files.adopt(start := poor_start(), [])
    app.space.show_view("Tune")
    app.press("Tune")
    app.press("Apply", app.space.tune.tuner)
    titles = [row[0] for row in rows(app.space.tune.tuner.table)]
    assert titles[:3] == ["Before: your plan", "llama.cpp's own --fit", "After: tuned"]
    assert "expert cache" in titles[3] and app.plan.settings.moe_cache_mib
    app.document.step(forward=False)
    assert app.plan == start


def test_a_real_tuning_can_be_stopped(app, tiny_path):
    app.open(tiny_path)
    app.space.show_view("Tune")
    tuner = app.space.tune.tuner
    tuner.minutes.setValue(1)
    app.press("Tune")
    app.until(lambda: tuner.table.topLevelItemCount())
    tuner.cancel()
    app.until(lambda: tuner.tuning is None)
    assert float(rows(tuner.table)[0][1].replace(",", "")) > 0
    assert tuner.status.text().startswith(("Stopped", "No gain"))


def test_a_plan_that_cannot_run_here_is_sent_to_fit(app):
    app.window.flows.files.adopt(poor_start(), [])
    app.space.show_view("Tune")
    app.press("Tune")
    app.until(lambda: "Fit recommends" in app.space.tune.tuner.status.text())
    app.press("Fit")
    app.press("Use these settings")
    assert app.plan.settings.micro_batch > 512
