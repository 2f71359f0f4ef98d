"""The expected values are the answers of the engine's own functions."""

import pytest

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import GIB, KIB, MIB
from layerdeck.hardware import hexagon


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", (512 * MIB, GIB, 0)),
        ("128", (128 * MIB, GIB, 0)),
        (" , 1.5 g,64k,9", (512 * MIB, 1536 * MIB, 64 * KIB)),
        ("0x10,-1,1e2MiB", (16 * MIB, 0, 100 * MIB)),
        ("lots", (0, GIB, 0)),
    ],
)
def test_mbuf(text, expected):
    assert hexagon.limits({hexagon.MBUF_VARIABLE: text})[:3] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", [("HTP0", 0, 0)]),
        ("99", [(f"HTP{n}", 0, n) for n in range(16)]),
        ("HTP0, HTP1:2,GPU3,HTP", [("HTP0", 0, 0), ("HTP1:2", 1, 2)]),
        ("HTP0[2-3:1],HTP1:4[1,0]", [("HTP0", 2, 1), ("HTP1:4", 1, 4)]),
        ("HTP0[3-1,,-2,2]", [("HTP0", 2, 0)]),
    ],
)
def test_sessions(text, expected):
    assert hexagon.sessions({hexagon.DEVICES_VARIABLE: text}) == expected


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("Q4_K", (4096, 100), 327680),
        ("Q6_K", (256, 32, 8), 57344),
        ("F32", (64, 2), 4096),
        ("F32", (4096,), 16384),
        ("Q4_0", (64,), 1152),
    ],
)
def test_tiled_sizes(name, shape, expected):
    kind = BY_NAME[name]
    assert hexagon.tiled_size(kind, shape, kind.size(shape)) == expected


def test_a_layer_stays_together_and_later_ones_fill_gaps():
    names = ("blk.0.a", "blk.1.a", "blk.1.b", "output.weight", "blk.2.a")
    tensors = zip(names, (512, 384, 384, 2048, 128), strict=True)
    assert hexagon.pack(tensors, 1024) == [2048, 768, 640]
