"""Each note appears when it should, and its fix removes it."""

import pytest

from layerdeck.base.units import format_size
from layerdeck.hardware.machine import described
from layerdeck.memory.checks import notes_for
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from support.planning import planned

ONE, TWO = "CUDA0=24G", "CUDA0=24G CUDA1=24G"
FOUR_NPUS = "HTP0=3G HTP1=3G HTP2=3G HTP3=3G"


def matching(sizer, plan, words):
    return [note for note in notes_for(sizer.estimate(plan)) if words in note.text]


@pytest.mark.parametrize(
    ("model", "devices", "flags", "mbuf", "words"),
    [
        ("GLM", ONE, "-ot shexp=CPU", "", "shared experts left on the CPU"),
        ("gpt-oss-20b", ONE, "-ot ffn_gate_inp=CPU", "", "router left on the CPU"),
        ("gpt-oss-20b", ONE, "-ot attn_q=CPU", "", "attention left on the CPU"),
        ("Llama-3.2", TWO, "-ot blk.0.attn=CUDA1", "", "away from its KV cache"),
        ("Llama-3.1", "CANN0=24G", "-ot blk.0.ffn_up=CANN0", "", "copied off it"),
        ("Llama-3.2", "HTP0=3G", "-ctk q4_0", "", "can't write a Q4_0/F16"),
        ("Llama-3.2", "MTL0=24G", "-ctk q8_0", "", "flash attention turns off"),
        ("Llama-3.2", ONE, "-ctk iq4_nl -ctv iq4_nl", "", "attention runs on the CPU"),
        ("Llama-3.2", ONE, "-ctv q8_0 -fa off", "", "A quantized V cache needs"),
        ("gpt-oss-20b", ONE, "-ncmoe 4", "", "With mmap"),
        ("Llama-3.2", TWO, "-sm row", "", "split mode row"),
        ("gpt-oss-20b", "HTP0=16G", "", "128", "known to be slow"),
        ("gpt-oss-20b", "HTP0=16G", "", "512,0", "over the mapping limit"),
        ("gpt-oss-20b", "HTP0=16G", "-cmoe", "", "address space"),
        ("Llama-3.2", FOUR_NPUS, "-sm tensor", "1G", "all-reduce"),
        ("Llama-3.2", FOUR_NPUS, "-sm tensor", "", "physical NPU"),
        ("Llama-3.2", "HTP0=3G", "", "", "output weights take room"),
        ("gpt-oss-20b", "HTP0=16G", "", "", "output weights take room"),
    ],
)
def test_a_fix_removes_its_note(sizer, model, devices, flags, mbuf, words):
    plan = planned(model, devices, flags, **({"GGML_HEXAGON_MBUF": mbuf} if mbuf else {}))
    (note,) = matching(sizer, plan, words)
    mended = note.fix(plan)
    assert sizer.dry_run(mended).buffers
    assert not matching(sizer, mended, words)


@pytest.mark.parametrize(
    ("devices", "flags", "words"),
    [
        ("CUDA0=11.5G", "", "inside its headroom"),
        ("CPU=4G CUDA0=24G", "-cmoe", "page from disk"),
        ("CPU=4G MTL0=24G", "--no-mmap", "for devices that share it"),
        ("CUDA0=8G CUDA1=24G", "-ts 9,1", "CUDA0 is full while CUDA1"),
        (ONE, "-ngl 10", "attention and router of 15 layers"),
        (ONE, "-ngl 10 -cmoe", "attention and router of 15 layers"),
    ],
)
def test_notes_whose_remedy_is_fit(sizer, devices, flags, words):
    (note,) = matching(sizer, planned("gpt-oss-20b", devices, flags), words)
    assert (note.fix_label, note.fix) == ("Fit", None)


def test_over_capacity_says_by_how_much(sizer):
    figures = sizer.dry_run(planned("gpt-oss-20b", "CUDA0=8G"))
    over = format_size(figures.usage["CUDA0"].used - (7 << 30))
    assert notes_for(figures)[0].text == f"CUDA0 is {over} over."


def test_a_sound_plan_has_no_notes(sizer):
    assert notes_for(sizer.dry_run(planned("gpt-oss-20b", TWO))) == []


def test_a_type_that_falls_to_the_cpu_is_named(sizer):
    assert matching(sizer, planned("Llama-3.1", "CANN0=24G"), "CANN0 can't run Q4_K, Q6_K")


def test_unequal_cache_types_on_a_latent_cache_have_a_fix(sizer):
    plan = new_plan(
        open_sample("DeepSeek-V3"), described([]), Settings(context=512, cache_k="q8_0")
    )
    note = notes_for(sizer.estimate(plan))[0]
    assert "different K (q8_0) and V (f16)" in note.text
    assert not sizer.estimate(note.fix(plan)).problem
