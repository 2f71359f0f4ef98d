"""What a preset's keys stand for. A key has lost its dashes, and a switch has gained a value."""

from layerdeck.base.values import FALSE_WORDS
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Effect

ROUTER_ONLY = ("load-on-startup", "stop-timeout", "dedup-cache-models")
# The router takes these from its own command line, and passes over them in a preset.
IGNORED = ("models-max", "models-memory-margin", "models-dir", "models-preset", "models-autoload")


def respelled(key: str) -> str:
    """In lower case, unless it is a variable or one of the few flags with capitals."""
    return key if flags.find(f"-{key}") or "_" in key else key.lower()


def _spelling(key: str) -> str:
    if key.isupper() and "_" in key:
        flag = flags.BY_VARIABLE.get(key) if key.startswith("LLAMA_ARG_") else None
        return flag.long if flag else key
    return f"-{key}" if flags.find(f"-{key}") else f"--{key}"


def option_of(key: str) -> str:
    """One name for all spellings of an option. A variable that we don't know stays as it is."""
    return flags.long_name(_spelling(key))


def is_basic(key: str) -> bool:
    flag = flags.find(_spelling(key))
    return flag is not None and (flag.is_basic or flag.setting == "host")


def alters_plan(key: str) -> bool:
    flag = flags.find(_spelling(key))
    # Our sections switch fitting off, so its margins change nothing.
    return bool(flag and Effect.MEMORY in flag.effects and not flag.long.startswith("--fit-"))


def words_of(key: str, value: str) -> tuple[str, ...]:
    """The arguments that the router passes on for one line."""
    word = _spelling(key)
    flag = flags.find(word)
    looks_like_switch = value in ("true", "false") or word.startswith("--no-")
    is_switch = not flag.values if flag else looks_like_switch
    if not is_switch:
        return word, value
    if value.lower() not in FALSE_WORDS:
        return (word,)
    if flag is None:
        return ()
    return flag.names[-1:] if word in flag.off else flag.off[:1]
