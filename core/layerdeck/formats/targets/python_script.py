"""A script for llama-cpp-python. Python is read as a syntax tree, and never run."""

import ast
import re
import warnings
from importlib import resources
from string import Template
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import MIB
from layerdeck.base.version import PINNED_VERSION
from layerdeck.formats.llamacpp import losses as lost
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.groups import further_groups
from layerdeck.formats.programs.bindings import read_keywords
from layerdeck.formats.programs.keyed import SPLIT_MODES, KeyedReader
from layerdeck.formats.targets.keyed import named_by_model
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan, check_variable

TITLE = "The Python script"
_PLAN_NAME = "LAYERDECK_PLAN"
_SIGN = re.compile(rf"(?m)^{_PLAN_NAME}\s*=|^[^#\n]*\bLlama\(")
_IMPORT = re.compile(rf"(?m)^\s*(from|import) +(llama_cpp|layerdeck)\b|^{_PLAN_NAME}")
# The engine's numbers.
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
_LAZY_MODES = {"off": 0, "auto": 1, "on": 2}
_CONSTANTS = {
    **{f"GGML_TYPE_{name}": kind.id for name, kind in BY_NAME.items()},
    **{f"LLAMA_SPLIT_MODE_{name.upper()}": number for number, name in enumerate(SPLIT_MODES)},
}


def _record(plan: Plan) -> dict[str, Any]:
    spec, settings = compile_plan(plan), plan.settings
    return {
        "env": dict(spec.env),
        "rpc": list(spec.rpc),
        "devices": [device.buffer for device in plan.listed],
        "overrides": [(rule.pattern, rule.buffer) for rule in spec.overrides],
        "arguments": {
            "model_path": plan.model.path,
            "n_gpu_layers": spec.n_gpu_layers,
            "tensor_split": list(spec.tensor_split) or None,
            "split_mode": SPLIT_MODES.index(spec.split_mode),
            "n_ctx": plan.context,
            "n_batch": settings.batch,
            "n_ubatch": settings.micro_batch,
            "n_threads": settings.threads or None,
            "n_threads_batch": settings.threads or None,
            "type_k": BY_NAME[settings.cache_k.upper()].id,
            "type_v": BY_NAME[settings.cache_v.upper()].id,
            "offload_kqv": settings.kv_offload,
            "op_offload": settings.op_offload,
            "swa_full": settings.swa_full,
        },
        "model_params": {
            "load_mode": _LOAD_MODES[settings.load_mode],
            "lazy_mode": _LAZY_MODES[settings.lazy_mode],
            "use_extra_bufts": settings.repack,
            "no_host": not settings.pinned_host,
        },
        "context_params": {
            "flash_attn_type": _FLASH_ATTENTION[settings.flash_attention],
            "n_seq_max": settings.sequences,
            "kv_unified": settings.unified,
            "n_outputs_max": min(settings.batch, settings.sequences),
            "n_outputs_max_per_seq": 1,
            "moe_cache_size": settings.moe_cache_mib * MIB,
        },
    }


def _source(value: object, indent: str = "") -> str:
    """A literal in ASCII, which reads the same in whatever encoding it is saved."""
    inner = indent + "    "
    if isinstance(value, dict) and value:
        items = (f"{inner}{key!a}: {_source(item, inner)},\n" for key, item in value.items())
        return f"{{\n{''.join(items)}{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return "[\n" + "".join(f"{inner}{item!a},\n" for item in value) + f"{indent}]"
    return ascii(value)


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    template = (resources.files("layerdeck_resources") / "python_script.txt").read_text("utf-8")
    text = Template(template).substitute(plan=_source(_record(plan)), version=PINNED_VERSION)
    losses = lost.lost_settings(TITLE, plan, "projector", "draft_model")
    return Exported(text, losses + lost.lost_flags("llama-cpp-python", further_groups(plan)))


def _read_record(record: object) -> Candidate:
    if not isinstance(record, dict):
        raise InputError(f"{_PLAN_NAME} should be a dictionary of plain values.")
    parts = KeyedReader(record)
    values = {
        "devices": record.get("devices"),
        "rpc_servers": record.get("rpc"),
        "tensor_buft_overrides": record.get("overrides"),
    }
    for part in ("arguments", "model_params", "context_params"):
        values |= parts.get(part, dict, {})
    reader = read_keywords(values)
    for key, flag, numbers in (
        ("flash_attn_type", "-fa", _FLASH_ATTENTION),
        ("load_mode", "-lm", _LOAD_MODES),
        ("lazy_mode", "-lzm", _LAZY_MODES),
    ):
        number = reader.get(key, int, numbers["auto"])
        reader.restate(key, flag, next((n for n in numbers if numbers[n] == number), number))
    reader.take_switch("use_extra_bufts", "repack", True)
    reader.take_switch("no_host", "pinned_host", False, negated=True)
    reader.take_switch("kv_unified", "kv_unified", False)
    reader.restate("moe_cache_size", "--moe-cache-mib", reader.get("moe_cache_size", int, 0) // MIB)
    for name, value in parts.get("env", dict, {}).items():
        check_variable(str(name), str(value))
        reader.flags.env[str(name)] = str(value)
    return named_by_model(reader.flags, TITLE)


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _literal(node: ast.expr, constants: dict[str, ast.expr]) -> object:
    """Raises ValueError for whatever only running the code could tell."""
    if isinstance(node, ast.Name):
        node = constants.get(node.id, node)
    if _last_name(node) in _CONSTANTS:
        return _CONSTANTS[_last_name(node)]
    try:
        return ast.literal_eval(node)
    except (TypeError, RecursionError, OverflowError) as error:
        raise ValueError from error


def _constants(tree: ast.Module) -> dict[str, ast.expr]:
    """The names that are assigned once in the whole file, at its top level."""
    stored = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
    return {
        target.id: statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and stored.count(target.id) == 1
    }


def _read_call(call: ast.Call, constants: dict[str, ast.expr]) -> Candidate:
    nodes = [("model_path", node) for node in call.args[:1]]
    nodes += [(keyword.arg or "**", keyword.value) for keyword in call.keywords]
    values: dict[str, Any] = {}
    skipped = []
    for name, node in nodes:
        try:
            value = _literal(node, constants)
        except ValueError:
            skipped.append(name)
        else:
            values |= value if name == "**" and isinstance(value, dict) else {name: value}
    reader = read_keywords(values)
    reader.report("Llama", skipped, "is computed by the script.")
    reader.report("Llama", reader.unread())
    return named_by_model(reader.flags, f"Llama in line {call.lineno}")


def read(text: str) -> list[Candidate] | None:
    if not _SIGN.search(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of "\." in a pattern
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        if not _IMPORT.search(text):
            return None
        raise InputError(f"The script is not valid Python: {error}.") from None
    constants = _constants(tree)
    if _PLAN_NAME in constants:
        try:
            record = _literal(constants[_PLAN_NAME], {})
        except ValueError:
            record = None
        return [_read_record(record)]
    calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and _last_name(n.func) == "Llama"]
    return [_read_call(call, constants) for call in sorted(calls, key=lambda c: c.lineno)] or None
