"""llama-swap's config.yaml. It splits `cmd` into arguments itself, with no shell."""

import re
from collections.abc import Mapping
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.shells.cmd import split_windows
from layerdeck.formats.targets import yaml_text
from layerdeck.formats.targets.entries import candidates, entry_name
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.formats.targets.yaml_text import as_mapping, as_variables
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import LOOPBACK

_PORT = "${PORT}"
_MACRO = re.compile(r"\$\{((?:env\.)?[\w-]+)\}", re.A)
_MAX_MACRO_DEPTH = 20
_MAX_COMMAND = 1 << 18
_MAX_EXPANDED = 1 << 21  # of all commands together
_WINDOWS = re.compile(r"""(?im)(?:^|[\s"])(?:[a-z]:[\\/]|\\\\\w)|^[ \t]*\S{1,260}\.exe\b""")
_POSIX_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^ \t\n'"\\]+)""", re.S)


def _quote(word: str, windows: bool) -> str:
    if re.search(r"[\n\r\0]", word):
        raise InputError(f"llama-swap reads its command line by line, so it can't hold {word!r}.")
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    if "${" in word:  # a quote between the two keeps it from being a macro
        return "{".join(_quote(part, windows) for part in re.split(r"(?<=\$)\{", word))
    if windows:
        word = re.sub(r'(\\+)(?="|$)', r"\1\1", word)
    else:
        word = re.sub(r'\\(?=[$`"\\]|$)', r"\\\\", word)
    return '"' + word.replace('"', '\\"') + '"'


def _entry(plan: Plan, dialect: Dialect) -> tuple[dict[str, object], list[str]]:
    arguments, program = server_arguments(plan, dialect), dialect.program("llama-server")
    windows = any(_WINDOWS.match(path) for path in (plan.model.path, program))
    lines = [_quote(program, windows)]
    for group in arguments.groups:
        if group[0] == "--port":
            arguments.losses.append("llama-swap picks the port, so --port was left out.")
        else:
            lines.append(" ".join(_quote(word, windows) for word in group))
    entry: dict[str, object] = {
        "cmd": "\n".join((*lines, f"--port {_PORT}\n")),
        "proxy": f"http://{LOOPBACK}:{_PORT}",
    }
    variables = []
    for name, value in compile_plan(plan).env:
        if _MACRO.search(value) or name != name.upper():
            arguments.losses.append(f"llama-swap's env can't hold {name} as it is.")
        else:
            variables.append(f"{name}={value}")
    return entry | ({"env": variables} if variables else {}), arguments.losses


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    entry, losses = _entry(plan, dialect)
    head = (
        f"# llama-swap --config THIS_FILE --listen {LOOPBACK}:8080\n"
        "# Without --listen, llama-swap itself answers on every network interface.\n"
    )
    # A large model takes longer to load than the default two minutes.
    config = {"healthCheckTimeout": 600, "models": {entry_name(plan): entry}}
    return Exported(head + yaml_text.dump(config), losses)


def _others(text: str, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    config = as_mapping(yaml_text.load(text), "A llama-swap config")
    models = as_mapping(config.pop("models", None), "models")
    return config, {key: entry for key, entry in models.items() if key != name}


def merge(existing: str, plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    """Set this model's command. Its aliases, ttl and the like stay, as does all the rest."""
    text = existing.removeprefix("\ufeff").replace("\r\n", "\n")
    config = yaml_text.load(text)
    if config is None:
        fresh = write(plan, dialect)
        return Exported(f"{text.rstrip()}\n{fresh.text}".lstrip(), fresh.losses)
    if not isinstance(config, dict) or not config.keys() & {"models", "macros", "startPort"}:
        raise InputError("The file is not a llama-swap config: it has no models.")
    name, (entry, losses) = entry_name(plan), _entry(plan, dialect)
    old = as_mapping(as_mapping(config.get("models"), "models").get(name), name)
    if macros := sorted(set(_MACRO.findall(str(old.get("cmd")))) - {"PORT"}):
        losses.append(f"The new command of {name} no longer uses the macros {', '.join(macros)}.")
    if lost := as_variables(old.get("env"), "env").keys() - dict(compile_plan(plan).env).keys():
        losses.append(f"{name} no longer sets {', '.join(sorted(lost))}, which the plan lacks.")
    # What belonged to the old command would act on the new one.
    stale = {key: empty for key, empty in (("env", list[str]()), ("cmdStop", "")) if old.get(key)}
    merged = text if text.endswith("\n") else f"{text}\n"
    try:
        for key, value in {**stale, **entry}.items():
            merged = yaml_text.put(merged, ("models", name, key), value)
        intact = _others(merged, name) == _others(text, name)
    except InputError:
        intact = False
    if not intact:
        raise InputError(
            f"{name} can't be set without altering other entries, since the file shares it "
            "through YAML anchors or is in {…} style; save to a new file."
        )
    return Exported(merged.replace("\n", "\r\n") if "\r\n" in existing else merged, losses)


class _Macros:
    """Expands the macros of one file, within a budget."""

    def __init__(self) -> None:
        self._left = _MAX_EXPANDED

    def expand(self, text: str, macros: Mapping[str, Any], unset: set[str], depth: int = 0) -> str:
        def value(match: re.Match[str]) -> str:
            if isinstance(macros.get(match[1]), str):
                return self.expand(macros[match[1]], macros, unset, depth + 1)
            if match[1] != "PORT":
                unset.add(match[0])
            return match[0]

        if depth > _MAX_MACRO_DEPTH:
            raise InputError("Its macros refer to each other in a loop.")
        self._left -= len(text) + 16
        if self._left < 0 or len(expanded := _MACRO.sub(value, text)) > _MAX_COMMAND:
            raise InputError("Its macros expand to too much text.")
        return expanded


def _split_posix(command: str, repairs: list[str]) -> list[str]:
    """Unlike shlex, llama-swap also takes the backslash off \\$ and \\` inside double quotes."""
    words: list[str] = []
    end = 0
    for piece in _POSIX_PIECE.finditer(command):
        gap, (single, double, escaped, bare) = command[end : piece.start()], piece.groups("")
        if gap.strip():
            break
        if gap or not words:
            words.append("")
        words[-1] += single + re.sub(r'\\([$`"\\])', r"\1", double) + escaped + bare
        if escaped == ".":
            repairs.append("Read an unquoted \\. as a plain dot, as llama-swap does.")
        end = piece.end()
    if command[end:].strip():
        raise InputError("A quote in its cmd is never closed.")
    return words


def _split(command: str, repairs: list[str]) -> list[str]:
    lines = [line for line in command.split("\n") if not line.strip().startswith("#")]
    command = "\n".join(
        f"{line.strip()[:-1]} " if line.strip().endswith("\\") else line for line in lines
    )
    return split_windows(command) if _WINDOWS.search(command) else _split_posix(command, repairs)


def _without_own_port(words: list[str]) -> list[str]:
    """llama-swap fills ${PORT} in, so it means nothing outside its config."""
    kept: list[str] = []
    for word in words:
        if word == _PORT and kept and flags.is_flag(kept[-1]):
            kept.pop()
        elif not (flags.is_flag(word) and word.endswith(f"={_PORT}")):
            kept.append(word)
    return kept


def _read_model(name: str, config: Mapping[str, Any], expander: _Macros) -> Flags:
    entry = as_mapping(config["models"][name], "A model")
    if not isinstance(entry.get("cmd"), str):
        raise InputError("It has no cmd.")
    macros = as_mapping(config.get("macros"), "macros") | as_mapping(entry.get("macros"), "macros")
    macros["MODEL_ID"] = name
    unset: set[str] = set()
    repairs: list[str] = []
    command = re.sub(r"(?m)^[ \t]*#.*", "", entry["cmd"])
    words = _split(expander.expand(command, macros, unset), repairs)
    env = {
        variable: expander.expand(value, macros, unset)
        for variable, value in as_variables(entry.get("env"), "env").items()
    }
    result = read_command(_without_own_port(words), env)
    # llama-swap also runs speech and image servers, which share -m and little else.
    if not result.placement and not re.search(r"(?i)llama|\$\{(?!PORT)", " ".join(words)):
        raise InputError("Its cmd doesn't run llama-server.")
    if unset:
        repairs.append(f"Left {', '.join(sorted(unset))} as written: the file gives no value.")
    result.repairs = list(dict.fromkeys((*repairs, *result.repairs)))
    return result


def read(text: str) -> list[Candidate] | None:
    if not yaml_text.has_key(text, "cmd"):
        return None
    config = as_mapping(yaml_text.load(text.removeprefix("\ufeff")), "A llama-swap config")
    if "models" not in config:  # people post one entry, or the inside of one
        entries = {"model": config} if "cmd" in config else config
        models = {k: v for k, v in entries.items() if isinstance(v, dict) and "cmd" in v}
        config = {"macros": config.get("macros"), "models": models}
    expander = _Macros()
    names = as_mapping(config["models"], "models")
    return candidates(names, lambda name: _read_model(name, config, expander))
