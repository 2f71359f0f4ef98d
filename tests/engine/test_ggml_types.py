import re
from ctypes import c_char_p, c_int, c_int64, c_size_t
from importlib.metadata import files

from layerdeck.base.ggml_types import BY_ID, GgmlType
from layerdeck.engine.native import ggml


def test_the_type_table_is_the_engines():
    # The binding's own GGML_TYPE_COUNT lags behind the engine, so the count is the C header's.
    header = next(file for file in files("llama-cpp-python") if file.name == "ggml.h")
    count = int(re.search(r"GGML_TYPE_COUNT *= (\d+)", header.read_text())[1])
    name = ggml.function("ggml_type_name", c_char_p, c_int)
    length = ggml.function("ggml_blck_size", c_int64, c_int)
    size = ggml.function("ggml_type_size", c_size_t, c_int)
    engines = {
        n: GgmlType(n, name(n).decode().upper(), length(n), size(n))
        for n in range(count)
        if length(n)  # a withdrawn type keeps its number
    }
    assert engines == BY_ID
