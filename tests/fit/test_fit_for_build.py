"""Fit corrects itself by the figures of the build that will run the plan."""

from dataclasses import replace

import pytest

from layerdeck.base.errors import RefusedError
from layerdeck.base.units import MIB
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds.find import open_build
from layerdeck.fit.balance import slide
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import fit
from layerdeck.memory.figures import Verdict
from layerdeck.model.shards import open_file
from support.builds import newer_build, scripted_build, with_unknown_architecture
from support.planning import planned


def just_fitting(sizer, model, flags=""):
    """A plan on a host that just holds it on the built-in engine."""
    plan = planned(model, "CPU=1024G", flags)
    capacity = sizer.dry_run(plan).usage["CPU"].used + 2 * MIB
    host = replace(plan.machine.cpu, capacity=capacity, headroom=0)
    return replace(plan, machine=plan.machine.with_device(host))


def test_on_the_built_in_build_it_is_plain_fit(sizer):
    plan = planned("gpt-oss-20b", "CUDA0=8G")
    assert fit_for_build(sizer, plan).figures == sizer.size(fit(sizer, plan).figures.plan)


def test_fit_gives_way_to_a_build_that_takes_more(sizer, programs, tiny, tmp_path):
    build = scripted_build(programs, tmp_path, 'exec "$real" "$@" -ctk f32 -ctv f32')
    plan, sizer = just_fitting(sizer, tiny), sizer.for_build(build)
    plain = fit(sizer, plan, "context").figures
    assert sizer.size(plain.plan).verdict is Verdict.OVER
    figures = fit_for_build(sizer, plan, "context").figures
    assert (figures.verdict, figures.sized_by) == (Verdict.FITS, build)
    assert figures.plan.context < plain.plan.context
    assert figures.plan.machine == plan.machine


def test_fit_uses_the_room_that_a_build_leaves(sizer, older_server):
    plan = just_fitting(sizer, "gpt-oss-20b", "-ub 2048")
    sizer = sizer.for_build(open_build(older_server))
    assert not fit(sizer, plan).figures.has_room
    fitted = fit_for_build(sizer, plan)
    assert (fitted.figures.verdict, fitted.ways_out) == (Verdict.FITS, ())
    assert fitted.figures.plan.machine == plan.machine


def test_without_its_devices_the_build_leaves_fit_alone(sizer, programs):
    plan, sizer = planned("gpt-oss-20b", "CUDA7=8G"), sizer.for_build(open_build(programs))
    figures = fit_for_build(sizer, plan).figures
    assert (figures.plan, figures.sized_by) == (fit(sizer, plan).figures.plan, BUILT_IN)


def test_an_architecture_that_only_the_build_knows(sizer, programs, tiny_path, tmp_path):
    plan = planned(open_file(with_unknown_architecture(tiny_path, tmp_path / "m.gguf")), "CPU=1G")
    build = newer_build(programs, tmp_path, tiny_path)
    figures = fit_for_build(sizer.for_build(build), plan).figures
    assert (figures.verdict, figures.plan.cpu_experts) == (Verdict.FITS, 0)
    with pytest.raises(RefusedError, match="qwen9moe"):
        fit_for_build(sizer.for_build(open_build(programs)), plan)


def test_the_slider_search_stops_at_the_lowest_value_that_fits(
    sizer, programs, cardless_cuda, tiny_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("GGML_BACKEND_PATH", str(cardless_cuda))
    monkeypatch.setenv("CARDLESS_MIB", "2048")
    model = open_file(with_unknown_architecture(tiny_path, tmp_path / "m.gguf"))
    sizer = sizer.for_build(newer_build(programs, tmp_path, tiny_path))
    halfway = sizer.size(planned(model, "CUDA0=2G", "-ncmoe 4")).usage["CUDA0"]
    plan = planned(model, f"CUDA0={(halfway.used + halfway.device.reserve) // MIB + 1}M")
    figures = fit_for_build(sizer, plan).figures
    assert figures.verdict is Verdict.FITS
    lower = slide(plan, figures.plan.cpu_experts - 1)
    assert sizer.size(lower).verdict is Verdict.OVER


def test_fit_on_build_9222(sizer, vulkan_programs, trained_path):
    devices = "Vulkan0=1500M Vulkan1=1400M"
    plan = planned(open_file(trained_path), devices, GGML_VK_VISIBLE_DEVICES="0,0")
    build = open_build(vulkan_programs)
    figures = fit_for_build(sizer.for_build(build), plan).figures
    assert (figures.verdict, figures.sized_by) == (Verdict.FITS, build)
    assert figures.plan.machine == plan.machine
