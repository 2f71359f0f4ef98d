"""What we copy from llama.cpp is held against its source, and a change there is found."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import pytest

import mirrors
from layerdeck.base.version import PINNED_VERSION
from layerdeck.engine.native import ggml, log, parameters, structs

ROOT = Path(__file__).parents[2]
# The wheel ships the headers of the first, and only the source has those of the second.
PUBLIC = {
    structs.Tensor: "ggml_tensor",
    structs.DeviceProps: "ggml_backend_dev_props",
    structs.TensorBuftOverride: "llama_model_tensor_buft_override",
    structs.MtmdContextParams: "mtmd_context_params",
}
INTERNAL = {
    structs.BufferType: "ggml_backend_buffer_type",
    structs.Buffer: "ggml_backend_buffer",
    structs.Device: "ggml_backend_device",
    structs.Backend: "ggml_backend",
    structs.Registry: "ggml_backend_reg",
    structs.Event: "ggml_backend_event",
    structs.GraphOptimizeParams: "ggml_backend_graph_optimize_params",
    structs.Graph: "ggml_cgraph",
}
WITH_IFACE = (structs.BufferType, structs.Buffer, structs.Device, structs.Backend, structs.Registry)
BESIDE_IFACE = ("api_version", "guid", "device", "reg", "buft", "context", "size", "usage")
CAPS = ("host_buffer", "buffer_from_host_ptr", "events", "mmap_support")
CONSTANTS = {
    "GGML_BACKEND_DEVICE_TYPE_CPU": ggml.CPU_DEVICE,
    "GGML_BACKEND_DEVICE_TYPE_GPU": ggml.GPU_DEVICE,
    "GGML_BACKEND_DEVICE_TYPE_IGPU": ggml.INTEGRATED_DEVICE,
    "GGML_BACKEND_DEVICE_TYPE_META": ggml.META_DEVICE,
    "GGML_BACKEND_BUFFER_USAGE_COMPUTE": ggml.BUFFER_USAGE_COMPUTE,
    "GGML_STATUS_ABORTED": ggml.STATUS_ABORTED,
    "GGML_LOG_LEVEL_DEBUG": log.DEBUG,
    "GGML_LOG_LEVEL_ERROR": log.ERROR,
    "LLAMA_FLASH_ATTN_TYPE_AUTO": parameters.FLASH_ATTENTION["auto"],
    "LLAMA_FLASH_ATTN_TYPE_DISABLED": parameters.FLASH_ATTENTION["off"],
    "LLAMA_FLASH_ATTN_TYPE_ENABLED": parameters.FLASH_ATTENTION["on"],
    **{f"LLAMA_SPLIT_MODE_{mode.upper()}": n for mode, n in parameters.SPLIT_MODES.items()},
}


@pytest.fixture(scope="module")
def source():
    if not os.environ.get("LAYERDECK_TEST_SOURCE"):
        pytest.skip("set LAYERDECK_TEST_SOURCE to run this test")
    return Path(os.environ["LAYERDECK_TEST_SOURCE"])


def member(struct, field):
    """How C spells a field that we list flat."""
    if struct in WITH_IFACE and field not in BESIDE_IFACE:
        return f"iface.{field}"
    if struct is structs.DeviceProps and field in CAPS:
        return f"caps.{field}"
    return "caps.async" if field == "asynchronous" else field


def layouts(c_names):
    """C expressions, and the value that our copy of each struct gives them."""
    expected = {}
    for struct, c_name in c_names.items():
        if struct is not structs.Tensor:  # We never make one, and leave its last fields out.
            expected[f"sizeof(struct {c_name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            name = member(struct, field)
            expected[f"offsetof(struct {c_name}, {name})"] = getattr(struct, field).offset
            expected[f"sizeof(((struct {c_name} *)0)->{name})"] = ctypes.sizeof(kind)
    return expected


def evaluated(expressions, headers, folders, scratch):
    """The value of each expression, from a C program."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    lines = [f"#include <{header}>" for header in ("stddef.h", "stdio.h", *headers)]
    lines += ["int main(void) {", *(f'printf("%ld ", (long)({e}));' for e in expressions), "}"]
    (scratch / "layout.c").write_text("\n".join(lines))
    # Optimising drops the headers' inline functions, which would need ggml's library.
    command = ["cc", "-O1", *(f"-I{folder}" for folder in folders), "layout.c", "-o", "layout"]
    compiled = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    values = map(int, subprocess.check_output([scratch / "layout"]).split())
    return dict(zip(expressions, values, strict=True))


def test_every_struct_is_checked():
    copied = [value for value in vars(structs).values() if hasattr(value, "_fields_")]
    assert set(copied) == {*PUBLIC, *INTERNAL}


def test_public_structs_and_constants_are_those_of_the_installed_headers(tmp_path):
    headers = ("ggml.h", "ggml-backend.h", "llama.h", "mtmd.h")
    folders = {file.locate().parent for file in files("llama-cpp-python") if file.name in headers}
    expected = layouts(PUBLIC) | CONSTANTS
    assert evaluated(expected, headers, folders, tmp_path) == expected


def test_internal_structs_are_those_of_the_source(source, tmp_path):
    headers, folders = ("ggml-backend-impl.h", "ggml-impl.h"), ("ggml/include", "ggml/src")
    expected = layouts(INTERNAL) | {"GGML_BACKEND_API_VERSION": ggml.BACKEND_API_VERSION}
    assert evaluated(expected, headers, [source / f for f in folders], tmp_path) == expected


def test_pip_installs_the_pinned_version():
    requirements = re.findall(r'"llama-cpp-python(.*)"', (ROOT / "pyproject.toml").read_text())
    assert requirements == [f"=={PINNED_VERSION}"]


def test_each_mirrored_name_is_in_the_pinned_source(source):
    named = list(mirrors.named_mirrors())
    assert "engine/native/fusions.py" in {mirror.module for mirror in named}
    assert [mirror for mirror in named if not mirrors.spans(source, mirror)] == []


OLD = """\
static int pad(int size);
static const int LIMIT = 32;

static int pad(
        int size) {
    log("}");  // }
    return size + 1;
}

struct cache : base {
    int evict() const { return pad(0); }
};

int first_op() { return pad(1); }
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("size + 1", "size + 2", ["pad"]),
        ('"}"', '"{"', ["pad"]),
        ("= 32", "= 64", ["LIMIT"]),
        ("pad(0)", "pad(2)", ["cache", "evict"]),
        ("first_op", "second_op", ["first_op", "second_op"]),
        ("// }", "/* another comment */", []),
        ("\n        int size", "int size", []),
        ("static int pad(int size);", "void unrelated() { pad(3); }", []),
    ],
)
def test_a_change_is_found_in_the_span_that_holds_it(tmp_path, old, new, changed):
    texts = {
        "core/module.py": '"""Pads.\n\nMirrors a.cpp: pad, LIMIT; *.cpp: cache, evict, *_op\n"""',
        "old/src/a.cpp": OLD,
        "new/src/moved/a.cpp": OLD.replace(old, new),
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    found = mirrors.changes(tmp_path / "old", tmp_path / "new", tmp_path / "core")
    assert [(module, span.name) for module, span, *_ in found] == [
        ("module.py", name) for name in changed
    ]


def test_the_command_names_the_module_to_read_again(source, tmp_path):
    for folder in mirrors.FOLDERS:
        shutil.copytree(source / folder, tmp_path / folder)
    command = [sys.executable, mirrors.__file__, tmp_path, "--old", source, "--diff"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    header = tmp_path / "common/common.h"
    header.write_bytes(header.read_bytes().replace(b"_(ch|)exps", b"_exps"))
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.startswith("model/roles.py\n  common.h: LLM_FFN_EXPS_REGEX (+1 -1)\n")
    assert "_(ch|)exps" in done.stdout
