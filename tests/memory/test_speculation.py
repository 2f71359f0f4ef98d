"""Drafts of every type. The figures in MiB are the pinned llama-server's on the real CUDA back
end, after its first request."""

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.figures import Verdict
from layerdeck.memory.instant import instant_estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.model.samples import skeleton
from layerdeck.plan.edits import change_settings
from layerdeck.plan.placement import place
from layerdeck.plan.speculation import MTP
from support.drafts import write_dflash, write_eagle3
from support.planning import by_name, planned, sample
from support.skeletons import with_fewer_experts
from support.tiny import write_tiny_model

GLM_EXPERTS = "blk.46.ffn_up_exps.weight"
GLM_HEAD = "blk.46.nextn.shared_head_head.weight"


@pytest.fixture(scope="module")
def dflash(tmp_path_factory):
    return write_dflash("Qwen3.5", tmp_path_factory.mktemp("drafts"))


@pytest.fixture(scope="module")
def eagle3(tmp_path_factory):
    return write_eagle3("Qwen3-30B", tmp_path_factory.mktemp("drafts"))


@pytest.fixture
def size(sizer):
    return lambda model, flags="", devices="CUDA0=48G": sizer.size(planned(model, devices, flags))


@pytest.mark.parametrize(
    ("flags", "state_mib"),
    [
        ("--spec-type draft-mtp --spec-draft-n-max 3", 1005),
        ("--spec-type draft-mtp", 1005),
        ("-md {dflash} --spec-draft-n-max 15", 4020),
        ("--spec-type ngram-mod", 251.25),
        ("--spec-type draft-mtp,none", 251.25),
    ],
)
def test_coupled_drafts_multiply_the_recurrent_state(size, dflash, flags, state_mib):
    figures = size("Qwen3.5", f"-c 65536 {flags.format(dflash=dflash)}")
    assert by_name(figures)["CUDA0"].context / MIB == 1280 + state_mib


def test_mtp_loads_the_next_token_block_and_a_second_context(size):
    bare = size("GLM-4.5-Air", "-c 16384 -ncmoe 40", "CUDA0=24G CPU=96G")
    drafting = size("GLM-4.5-Air", "-c 16384 -ncmoe 40 --spec-type draft-mtp", "CUDA0=24G CPU=96G")
    assert (drafting.verdict, drafting.unsized) == (Verdict.FITS, ())
    assert (GLM_EXPERTS in bare.tensor_buffers, drafting.tensor_buffers[GLM_EXPERTS]) == (
        False,
        ("CUDA0",),
    )
    second = by_name(drafting)["CUDA0 (draft)"]
    assert (second.owner, second.weights, second.context) == (Owner.DRAFT, 0, 64 * MIB)
    increase = drafting.usage["CUDA0"].used - bare.usage["CUDA0"].used
    assert increase / GIB == pytest.approx(2.6, abs=0.15)


@pytest.mark.parametrize(
    ("flags", "experts", "head"),
    [
        ("", "CUDA1", "CUDA1"),
        ("-ncmoe 47", "CPU", "CUDA1"),
        ("-ot blk.46.nextn=CUDA0", "CUDA1", "CUDA0"),
    ],
)
def test_the_next_token_block_follows_its_home_the_slider_and_pins(size, flags, experts, head):
    figures = size("GLM-4.5-Air", f"--spec-type draft-mtp {flags}", "CUDA0=48G CUDA1=48G")
    plan = figures.plan
    devices = [place(plan).devices[plan.model.by_name[n].index] for n in (GLM_EXPERTS, GLM_HEAD)]
    assert devices == [experts, head]
    for name, usage in instant_estimate(plan).usage.items():
        assert usage.weights == figures.usage[name].weights


def test_switching_mtp_off_gives_the_first_plan_back(size):
    bare = size("GLM-4.5-Air")
    drafting = change_settings(bare.plan, speculation=(MTP,))
    assert not any(tensor.unused for tensor in drafting.model.tensors)
    assert instant_estimate(drafting, bare).usage["CUDA0"].context == bare.usage["CUDA0"].context
    assert change_settings(drafting, speculation=()) == bare.plan
    assert sample("GLM-4.5-Air").by_name[GLM_EXPERTS].unused


def test_eagle3_has_its_weights_its_cache_and_its_sampler(size, eagle3):
    figures = size("Qwen3-30B", f"-c 16384 -md {eagle3}")
    draft = by_name(figures)["CUDA0 (draft)"]
    assert figures.verdict is Verdict.FITS
    assert (draft.weights // MIB, draft.context // MIB) == (400, 64)
    # Its own graph takes 602 MiB, half of it for sampling. The model's grows by 44.
    assert 602 < draft.compute / MIB < 602 + 44 + 16


def test_eagle3_takes_host_memory_for_each_token_of_a_micro_batch(size, eagle3):
    # A real server's own memory peaked at 21,059 MiB on a prompt of 8,128 tokens.
    flags = f"-ngl 29 -ncmoe 43 -c 8192 -ub 8192 -b 8192 -md {eagle3}"
    model = with_fewer_experts(skeleton("Qwen3-30B"), 16).model()
    figures = size(model, flags, "CUDA0=48G CUDA1=48G CUDA2=48G CPU=16G")
    host = figures.usage["CPU"]
    assert (host.used - host.mapped) / MIB == pytest.approx(21059, rel=0.01)
    assert figures.verdict is Verdict.OVER


@pytest.mark.parametrize(
    "flags",
    [
        "--spec-type ngram-mod",
        "--spec-default",
        "--spec-type ngram-simple --spec-ngram-simple-size-m 64",
    ],
)
def test_n_gram_drafts_need_a_row_of_logits_for_each_token(size, flags):
    figures = size("Qwen3-30B", f"-c 16384 {flags}")
    assert (figures.verdict, figures.companions) == (Verdict.FITS, ())
    assert figures.usage["CUDA0"].compute / MIB == pytest.approx(183, abs=16)


def test_an_older_builds_draft_reserves_all_logits(sizer, size):
    plan = planned("GLM-4.5-Air", flags="--spec-type draft-mtp")
    older = Sizer(as_fitter=True, dry_runner=sizer.dry_runner).size(plan)
    assert by_name(older)["CUDA0 (draft)"].compute > 512 * plan.model.vocabulary_size * 4


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        ("Llama-3.2", "-md missing.gguf", "missing.gguf does not exist"),
        ("Llama-3.2", "-md {text}", "not a GGUF file"),
        ("Llama-3.2", "-md {tiny}", "another vocabulary"),
        ("Llama-3.2", "--spec-type draft-mtp", "no next-token layers"),
        ("Llama-3.2", "--spec-type draft-dflash", "needs a draft file"),
        ("Llama-3.2", "-md {dflash}", "made for another model"),
        ("GLM-4.5-Air", "-md {eagle3}", "made for another model"),
        ("Qwen3.5", "-md {dflash} --spec-type draft-simple", "of type draft-dflash"),
        ("Qwen3.5", "-md {dflash} --spec-type draft-dspark", "runs as draft-dflash"),
    ],
)
def test_a_draft_that_the_server_cannot_use_is_refused(
    size, tiny_path, dflash, eagle3, model, flags, reason
):
    figures = size(model, flags.format(text=__file__, tiny=tiny_path, dflash=dflash, eagle3=eagle3))
    assert figures.verdict is Verdict.REFUSED
    assert reason in figures.problem


def test_a_vocabulary_is_compared_token_by_token(size, tiny, tmp_path):
    same, other = tmp_path / "same.gguf", tmp_path / "other.gguf"
    write_tiny_model(same, layers=1)
    other.write_bytes(same.read_bytes().replace("▁zu".encode(), "▁xx".encode(), 1))
    assert size(tiny, f"-md '{same}'").verdict is Verdict.FITS
    assert "is another text" in size(tiny, f"-md '{other}'").problem


@pytest.mark.parametrize(
    "flags",
    [
        "-hfd owner/draft",
        "--spec-type draft-of-tomorrow",
        "-dev CUDA0 -devd CUDA0,CUDA1 -md {tiny}",
    ],
)
def test_what_cannot_be_sized_is_never_green(size, tiny, tiny_path, flags):
    figures = size(tiny, flags.format(tiny=tiny_path), "CUDA0=8G CUDA1=8G")
    assert (figures.verdict, len(figures.unsized)) == (Verdict.UNKNOWN, 1)


@pytest.mark.parametrize(("flags", "context"), [("-c 0", 4000), ("-c 0 -np 2", 2000), ("", 4096)])
def test_a_context_for_each_slot_sizes_the_pool_unless_one_is_given(flags, context):
    assert planned("Llama-3.2", flags=f"--kv-unified-per-slot 1000 {flags}").context == context
