"""KoboldCpp's options. Its command line and its .kcpps files know them by the same keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.flags import is_flag
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import mended
from layerdeck.formats.programs.keyed import KeyedReader, load_mode
from layerdeck.formats.programs.options import Options
from layerdeck.plan.settings import DEFAULTS

TITLE = "KoboldCpp"
MOST_CPU_EXPERTS = 200
OWN_FLAGS = frozenset(
    """--usecuda --usecublas --usehipblas --usevulkan --usecpu --gpulayers --contextsize --moecpu
    --overridetensors --blasbatchsize --quantkv --flashattention""".split()  # noqa: SIM905
)
_LEAST_BATCH = 16
_AUTOFIT_PADDING = 1024
_NUMBERED_CACHE_TYPES = {"0": "f16", "1": "q8_0", "2": "q4_0", "3": "bf16"}
# These take memory that a plan has no setting for.
_UNCOUNTED = """sdmodel whispermodel ttsmodel embeddingsmodel musicllm musicdiffusion usemtp
    smartcache enableguidance overridekv""".split()  # noqa: SIM905

# The spellings of version 1.115. The first of each is the key.
_SWITCHES = (
    *("--usecpu", "--usemmap", "--useswa", "--autofit --fit -fit", "--nommap --no-mmap"),
    *("--lowvram -nkvo --no-kv-offload", "--mmprojcpu --no-mmproj-offload", "--noswa --swa-full"),
    *("--noflashattention --no-flash-attn -nofa", "--flashattention --flash-attn -fa"),
    *("--usemlock --mlock", "--usedirectio"),
)
_SINGLE_VALUES = (
    *("--contextsize --ctx-size -c", "--batchsize --blasbatchsize --batch-size -b", "--quantkv"),
    *("--threads -t", "--host", "--port", "--device -dev", "--splitmode -sm --split-mode"),
    *("--draftmodel --model-draft -md", "--mmproj", "--autofitpadding", "--rpcmode", "--config"),
    *("--overridetensors --override-tensor -ot", "--rpctargets"),
    "--ubatchsize",
    "--parallelrequests --continuous-batching --contbatch",
)
_LISTS = (
    *("--usecuda --usecublas --usehipblas", "--usevulkan", "--model -m", "--lora"),
    "--tensor_split --tensorsplit --tensor-split -ts",
)
_VALUES_WHEN_BARE = {
    "--gpulayers --gpu-layers --n-gpu-layers -ngl": 1,
    "--moecpu --n-cpu-moe -ncmoe": MOST_CPU_EXPERTS,
}


def value_cache_type(keys: str, flash_attention: bool) -> str:
    return keys if flash_attention or not keys.startswith("q") else "f16"


def slots_remark(slots: int) -> str:
    return (
        f"{TITLE} serves {slots} requests from one shared cache, and keeps one more sequence "
        "whose memory is not counted."
    )


def _read_devices(reader: KeyedReader) -> None:
    cuda = reader.get("usecuda", list, reader.get("usecublas", list, []))
    vulkan = reader.get("usevulkan", list, [])
    cards = [f"CUDA{word}" for word in cuda if str(word).isdigit()]
    reader.take("tensor_split", "-ts", [])
    connects = reader.get("rpcmode", str, "") == "connect"
    if connects:
        reader.take("rpctargets", "--rpc", "")
    if reader.get("device", str, ""):
        reader.take("device", "-dev", "")
    elif connects:
        pass  # The servers come on top of the local cards, as they do in llama-server.
    elif reader.get("usecpu", bool, False):
        reader.restate("usecpu", "-dev", "none")
    elif cards and "tensor_split" not in reader.flags.placement:
        reader.restate("usecuda", "-dev", cards[:1])
    else:
        reader.restate("usevulkan", "-dev", [f"Vulkan{number}" for number in vulkan])
    reader.take("splitmode", "-sm", "row" if "rowsplit" in cuda else "layer")
    reader.take_switch("lowvram", "kv_offload", "lowvram" in cuda, negated=True)


def _read_placement(reader: KeyedReader) -> None:
    reader.take("gpulayers", "-ngl", -1)
    if reader.get("autofit", bool, False):
        mended(
            reader.flags.repairs,
            f"With autofit, {TITLE} ignores overridetensors and moecpu, so they were left out; "
            "use Fit.",
        )
        reader.take("autofitpadding", "--fit-target", _AUTOFIT_PADDING)
        reader.flags.placement["n_gpu_layers"] = -1
        return
    if reader.get("gpulayers", int, -1) < 0:
        mended(reader.flags.repairs, "Read the automatic gpulayers as all layers; use Fit.")
    reader.take("overridetensors", "-ot", "")
    reader.restate("moecpu", "-ncmoe", min(reader.get("moecpu", int, 0), MOST_CPU_EXPERTS))


def _read_settings(reader: KeyedReader) -> None:
    reader.take("contextsize", "-c", 16384)
    batch = reader.get("batchsize", int, reader.get("blasbatchsize", int, 512))
    micro_batch = reader.get("ubatchsize", int, 0)  # Versions up to 1.120 have only the batch.
    micro_batch = min(micro_batch, batch) if micro_batch > 0 else batch
    reader.restate("batchsize", "-ub", max(micro_batch, _LEAST_BATCH))  # -1 switches batching off
    reader.restate("batchsize", "-b", max(batch, DEFAULTS.batch))
    flash = not reader.get("noflashattention", bool, not reader.get("flashattention", bool, True))
    reader.restate("noflashattention", "-fa", "on" if flash else "off")
    cache = str(reader.values.get("quantkv") or "f16")
    cache = _NUMBERED_CACHE_TYPES.get(cache, cache)
    reader.restate("quantkv", "-ctk", cache)
    reader.restate("quantkv", "-ctv", value_cache_type(cache, flash))
    mmap = reader.get("usemmap", bool, not reader.get("nommap", bool, True))
    mode = load_mode(mmap, reader.get("usemlock", bool, False))
    reader.restate("usemmap", "-lm", "dio" if reader.get("usedirectio", bool, False) else mode)
    reader.take_switch("noswa", "swa_full", not reader.get("useswa", bool, True))
    reader.take_switch("mmprojcpu", "projector_offload", False, negated=True)
    reader.take("threads", "-t", 0)
    reader.take("mmproj", "--mmproj", "")
    reader.take("draftmodel", "-md", "")
    reader.take("host", "--host", "")
    for path in reader.get("lora", list, [])[:1]:
        reader.restate("lora", "--lora", path)
    if (slots := reader.get("parallelrequests", int, 1)) > 1:
        reader.restate("parallelrequests", "-np", slots)
        reader.flags.settings["kv_unified"] = True
        reader.flags.repairs.append(slots_remark(slots))


def _read(reader: KeyedReader) -> None:
    if reader.get("rpcmode", str, "") == "host":
        raise InputError(f"With rpcmode host, {TITLE} lends its cards and loads no model.")
    if isinstance(models := reader.values.get("model"), list):
        reader.restate("model", "-m", models[:1])
    else:
        reader.take("model", "-m", "")
    reader.take("model_param", "-m", "")
    _read_devices(reader)
    _read_placement(reader)
    _read_settings(reader)


def read_values(values: Mapping[str, Any]) -> Flags:
    """Those of a .kcpps file, which lists every key whether it is in use or not."""
    reader = KeyedReader(values)
    _read(reader)
    reader.report(TITLE, (key for key in _UNCOUNTED if values.get(key)))
    return reader.flags


def _options() -> Options:
    options = Options(TITLE)
    for names in _SWITCHES:
        options.add_argument(*names.split(), action="store_true")
    for names in _SINGLE_VALUES:
        options.add_argument(*names.split())
    for names in _LISTS:
        options.add_argument(*names.split(), nargs="*")
    for names, value in _VALUES_WHEN_BARE.items():
        options.add_argument(*names.split(), nargs="?", const=value)
    return options


def read_command_line(arguments: Sequence[str]) -> Flags:
    values, others = _options().read(arguments)
    # A model or a config may also stand alone, before or among the options.
    for before, word in zip(("", *others), others, strict=False):
        if word.endswith((".kcpps", ".kcppt")):
            values["config"] = word
        elif word.endswith(".gguf") and not (is_flag(before) and "model" in before):
            values.setdefault("model", [word])
    if config := values.get("config"):
        raise InputError(f"{TITLE} takes its settings from {config}; import that file.")
    reader = KeyedReader(values)
    _read(reader)
    reader.take("port", "--port", "")
    reader.report(TITLE, (word.partition("=")[0] for word in others if is_flag(word)))
    return reader.flags
