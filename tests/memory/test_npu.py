"""Hexagon sessions in a whole plan."""

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import GIB, MIB
from layerdeck.cli.report import report
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.memory.checks import notes_for
from layerdeck.memory.npu_checks import keep_embeddings_on_cpu
from layerdeck.model.samples import Skeleton, skeleton
from support.planning import by_name, planned


def test_chunks_add_up_and_keep_to_the_static_size(sizer):
    figures = sizer.size(planned("Llama-3.1", "HTP0:0=3G HTP0:1=3G"))
    for name in ("HTP0:0", "HTP0:1"):
        buffer = by_name(figures)[name]
        assert sum(buffer.chunks) == buffer.weights
        assert sum(buffer.context_chunks) == buffer.context
        assert GIB / 2 < max(buffer.chunks) <= GIB
    assert report(figures, [])["env"] == {"GGML_HEXAGON_DEVICES": "HTP0:0,HTP0:1"}


def test_an_oversized_tensor_gets_its_own_chunk(sizer):
    plan = planned("Llama-3.1", "HTP0=8G", GGML_HEXAGON_MBUF="512,256")
    chunks = by_name(sizer.dry_run(plan))["HTP0"].chunks
    assert [size for size in chunks if size > 256 * MIB] == [4096 // 32 * 28 * 128256]


def test_exports_carry_the_variables():
    plan = planned("Llama-3.2", "HTP0=3G HTP1=3G", GGML_HEXAGON_MBUF="256,512")
    text = FORMATS["bash"].write(plan, Dialect()).text
    assert "GGML_HEXAGON_DEVICES=2" in text
    assert "GGML_HEXAGON_MBUF=256,512" in text


def test_keeping_embeddings_on_the_cpu_drops_the_tied_copy(sizer):
    figures = sizer.dry_run(keep_embeddings_on_cpu(planned("Llama-3.2", "HTP0=3G")))
    assert "HTP0" not in figures.tensor_buffers["token_embd.weight"]


def test_a_type_that_the_npu_cannot_run_is_named(sizer):
    spec = skeleton("Llama-3.2").spec
    rows = [[*row[:3], "IQ4_XS" if "ffn_up" in row[0] else row[3]] for row in spec["tensors"]]
    figures = sizer.dry_run(planned(Skeleton("iq", spec | {"tensors": rows}).model(), "HTP0=3G"))
    size = BY_NAME["IQ4_XS"].size((2048, 8192, 16))
    assert figures.usage["CPU"].weights > size
    assert any("HTP0 can't run IQ4_XS" in note.text for note in notes_for(figures))


def test_a_variable_that_makes_other_sessions_is_replaced_aloud(sizer):
    plan = planned("Llama-3.2", "HTP0=3G HTP1=3G", GGML_HEXAGON_DEVICES="1")
    assert any("GGML_HEXAGON_DEVICES=2" in note.text for note in notes_for(sizer.dry_run(plan)))


def test_untiled_weights_are_labelled_as_not_sized(sizer):
    plan = planned("Llama-3.2", "HTP0=3G", GGML_HEXAGON_RT_REPACK="0")
    assert any("RT_REPACK" in text for text in sizer.size(plan).unsized)
