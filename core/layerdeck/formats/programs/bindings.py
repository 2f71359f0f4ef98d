"""llama-cpp-python: the keywords of its Llama, and the command line of its server."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from layerdeck.formats.llamacpp.flags import is_flag
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.programs.keyed import KeyedReader, load_mode
from layerdeck.formats.programs.options import Options

SERVER = "llama_cpp.server"
_LOAD_KEYS = """model n_gpu_layers split_mode main_gpu use_mmap use_mlock rpc_servers n_ctx n_batch
    n_ubatch n_threads offload_kqv flash_attn type_k type_v clip_model_path lora_path
    hf_model_repo_id""".split()  # noqa: SIM905
_SERVING_KEYS = {"host": "--host", "port": "--port", "model_alias": "--alias"}
# The server takes each of its options from a variable too.
VARIABLES = frozenset(key.upper() for key in (*_LOAD_KEYS, "tensor_split"))
OWN_FLAGS = frozenset(
    ("--n_ctx", "--n_batch", "--n_ubatch", "--n_threads", "--chat_format", "--clip_model_path")
)
_SERVER_CONTEXT = 2048


def read_keywords(values: dict[str, Any]) -> KeyedReader:
    """The defaults are llama_cpp.Llama's. The last four arguments are layerdeck.Llama's."""
    reader = KeyedReader(values)
    reader.take("model_path", "-m", "")
    reader.take("n_gpu_layers", "-ngl", 0)
    reader.take("tensor_split", "-ts", [])
    reader.take("main_gpu", "-mg", 0)
    reader.take_split_mode("split_mode")
    reader.take("n_ctx", "-c", 512)
    reader.take("n_batch", "-b", 512)
    reader.take("n_ubatch", "-ub", 512)
    reader.take("n_threads", "-t", 0)
    reader.take("n_seq_max", "-np", 1)
    reader.take("flash_attn", "-fa", False)
    reader.take_cache_type("type_k", "-ctk")
    reader.take_cache_type("type_v", "-ctv")
    reader.take_switch("offload_kqv", "kv_offload", True)
    reader.take_switch("op_offload", "op_offload", True)
    reader.take_switch("swa_full", "swa_full", True)
    mode = load_mode(reader.get("use_mmap", bool, True), reader.get("use_mlock", bool, False))
    reader.restate("use_mmap", "-lm", mode)
    pairs: Iterable[object]
    if isinstance(values.get("tensor_buft_overrides"), dict):
        pairs = reader.get("tensor_buft_overrides", dict, {}).items()
    else:
        pairs = reader.get("tensor_buft_overrides", list, [])
    for pair in pairs:
        reader.take_rule("tensor_buft_overrides", pair)
    reader.take("n_cpu_moe", "-ncmoe", 0)
    reader.take("rpc_servers", "--rpc", "" if isinstance(values.get("rpc_servers"), str) else [])
    if values.get("devices") is not None:
        reader.restate("devices", "-dev", reader.get("devices", list, []) or "none")
    return reader


def _server_options() -> Options:
    options = Options(SERVER)
    for key in (*_LOAD_KEYS, *_SERVING_KEYS):
        options.add_argument(f"--{key}")
    options.add_argument("--tensor_split", nargs="*")
    return options


def read_server_command(arguments: Sequence[str], env: Mapping[str, str]) -> Flags:
    values: dict[str, Any] = {name.lower(): env[name] for name in env.keys() & VARIABLES}
    if "tensor_split" in values:  # The variable holds a JSON list.
        values["tensor_split"] = values["tensor_split"].strip("[]").split(",")
    given, others = _server_options().read(arguments)
    values |= given
    model = values.get("model", "")
    if repository := values.get("hf_model_repo_id"):
        model = f"hf:{repository}:{model}"
    reader = read_keywords({"n_ctx": _SERVER_CONTEXT, **values, "model_path": model})
    reader.take("clip_model_path", "--mmproj", "")
    reader.take("lora_path", "--lora", "")
    for key, flag in _SERVING_KEYS.items():
        reader.take(key, flag, "")
    reader.report(SERVER, (word.partition("=")[0] for word in others if is_flag(word)))
    return reader.flags
