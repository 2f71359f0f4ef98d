"""The INI file of llama-server's router (--models-preset): one section for each model."""

import re
from collections.abc import Mapping

from layerdeck.base.errors import InputError
from layerdeck.base.values import TRUE_WORDS
from layerdeck.formats.commands.invocation import read_command
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import OWN_PAGES_ONLY, plan_arguments, server_model_groups
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.losses import variables_to_set
from layerdeck.formats.llamacpp.parse import Flags, parse_flags
from layerdeck.formats.llamacpp.repairs import mended
from layerdeck.formats.llamacpp.secrets import HIDDEN, is_secret
from layerdeck.formats.targets import preset_keys
from layerdeck.formats.targets.entries import beside, candidates, editing, entry_name, what_happened
from layerdeck.formats.targets.line_ends import line_end, lines_with_ends, with_last_line_ended
from layerdeck.formats.targets.preset_keys import option_of
from layerdeck.formats.targets.results import Candidate, Exported
from layerdeck.formats.targets.revision import Revision, family_of, is_decided_by_plan, meaning
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import LOOPBACK
from layerdeck.plan.spec import join_rules

_SHARED, _UNNAMED = "*", "default"
_HEADER = re.compile(r"\[([^\]]*)\][ \t]*(?:[;#].*)?")
_PAIR = re.compile(r"([A-Za-z_][\w.-]*)[ \t\xa0]*=([^;#]*)([;#].*)?", re.A)
_RULE_FLAGS = ("--cpu-moe", "--n-cpu-ffn", "--n-cpu-moe", "--override-tensor")  # as applied
_SET_BY_ROUTER = ("--host", "--port", "--alias", "--api-key", "--api-key-file", "--cors-origins")

Section = dict[str, str]


def _long_spelling(word: str) -> str:
    flag = flags.find(word)
    return flag.long if flag and word in flag.names and not word.startswith("--") else word


def _section(plan: Plan, dialect: Dialect) -> tuple[Section, list[str]]:
    arguments = plan_arguments(plan, dialect)
    losses, section, rule_words = arguments.losses, Section(), list[str]()
    for flag, *values in (*server_model_groups(plan), *arguments.groups):
        name = _long_spelling(flag)
        key = name.lstrip("-").replace("_", "-")
        if name in _RULE_FLAGS:
            rule_words += [flag, *values]
        elif name == "--alias" and values == [entry_name(plan)]:
            pass  # the router serves a section under its name
        elif name in _SET_BY_ROUTER:
            losses.append(f"{flag} was left out: it belongs on the router's own command line.")
        elif len(values) > 1 or key in section or not re.fullmatch(r"[A-Za-z][\w.-]*", key, re.A):
            losses.append(f"A preset holds one value for each flag, so a {flag} was left out.")
        else:
            section[key] = values[0] if values else "true"
    # The router would apply n-cpu-moe before the pins, so it becomes the last rule.
    if rule_words:
        section["override-tensor"] = join_rules(parse_flags(rule_words).overrides)
    for key, value in section.items():
        if re.search(r"[;#\r\n\0]", value) or value != value.strip(" \t"):
            raise InputError(
                f"A preset has no escape for ; or #, line breaks or outer spaces, so {key} "
                f"can't be {HIDDEN if is_secret(f'--{key}') else repr(value)}."
            )
    if variables := variables_to_set(plan):
        losses.append(f"A preset can't carry variables; start the router with {variables}.")
    if not dialect.has("--models-preset"):
        losses.append("This build has no --models-preset, so it can't read the file.")
    return section, losses


def _lines(name: str, section: Section) -> list[str]:
    return [f"[{name}]", *(f"{key} = {value}" for key, value in section.items())]


def write(plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    section, losses = _section(plan, dialect)
    head = f"; llama-server --models-preset THIS_FILE --host {LOOPBACK}"
    if dialect.has(OWN_PAGES_ONLY[0]):
        head = " ".join((head, *OWN_PAGES_ONLY))
    return Exported("\n".join((head, *_lines(entry_name(plan), section), "")), losses)


def _split_lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))


def _is_content(line: str) -> bool:
    return line.strip()[:1] not in ("", ";", "#")


def _parse(text: str, repairs: list[str]) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    name = _UNNAMED
    for number, line in enumerate(_split_lines(text), 1):
        if not _is_content(line):
            continue
        if line[0].isspace():
            mended(repairs, "Removed indentation, for which llama.cpp refuses a whole preset.")
        if header := _HEADER.fullmatch(line.strip()):
            name = header[1].strip() or _UNNAMED
            if name in sections:
                mended(repairs, f"[{name}] is given twice, and only the last counts.")
            sections[name] = {}
        elif pair := _PAIR.fullmatch(line.strip()):
            key, value, comment = pair.groups("")
            if key != preset_keys.respelled(key):
                mended(repairs, "Put keys in lower case, the only one that llama.cpp reads.")
                key = preset_keys.respelled(key)
            if "\xa0" in line[: len(line) - len(line.partition("=")[2].lstrip())]:
                mended(repairs, "Removed no-break spaces, which llama.cpp takes for text.")
            if key in sections.get(name, ()):
                mended(repairs, f"{key} is given twice in [{name}], and only the last counts.")
            if comment and value.strip() and not value[-1].isspace():
                mended(repairs, f"{key} in [{name}] ends at {comment[0]}, which starts a comment.")
            if key != "version":
                sections.setdefault(name, {})[key] = value.strip(" \t\xa0")
        else:
            raise InputError(f"Line {number} of the preset is neither [NAME] nor KEY = VALUE.")
    return sections


def _is_preset(text: str) -> bool:
    lines = [line.strip() for line in _split_lines(text) if _is_content(line)]
    keys = [pair[1] for line in lines if (pair := _PAIR.fullmatch(line))]
    headers = [header[1] for line in lines if (header := _HEADER.fullmatch(line))]
    known = [key for key in keys if preset_keys.is_basic(preset_keys.respelled(key))]
    if not known or "layer_count" in keys:  # the latter is a plan file
        return False
    if _HEADER.fullmatch(lines[0]) or (headers and lines[0].startswith("version")):
        return True
    # Without a header, lines such as LLAMA_ARG_MODEL=x belong to a shell.
    return len(keys) + len(headers) == len(lines) and any(key.islower() for key in known)


def _options(section: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Keys and values by option. Of two spellings, the router takes the one that sorts last."""
    return {option_of(key): (key, section[key]) for key in sorted(section)}


def _read_section(shared: Section, own: Section, file_repairs: list[str]) -> Flags:
    repairs, words, env = list(file_repairs), ["llama-server"], {}
    options = _options(shared) | _options(own)
    rules_last = [*(o for o in options if o not in _RULE_FLAGS), *_RULE_FLAGS]
    for key, written in (options[option] for option in rules_last if option in options):
        value = written
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
            mended(repairs, f"Removed the quotes of {key}, which a preset takes literally.")
        if key in preset_keys.ROUTER_ONLY:
            mended(repairs, f"Dropped {key}, which only the router reads.")
        elif option_of(key).lstrip("-") in preset_keys.IGNORED:
            mended(repairs, f"Dropped {key}, which the router reads only on its command line.")
        elif option_of(key).startswith("-"):
            words += preset_keys.words_of(key, value)
        else:
            env[key] = value
    result = read_command(words, env)
    result.repairs = list(dict.fromkeys((*repairs, *result.repairs)))
    return result


def _loads_on_startup(section: Section) -> bool:
    return section.get("load-on-startup", "").lower() in TRUE_WORDS


def read(text: str) -> list[Candidate] | None:
    if not _is_preset(text):
        return None
    repairs: list[str] = []
    sections = _parse(text, repairs)
    shared = sections.pop(_SHARED, {})
    names_model = {"--model", "--hf-repo"} & _options(sections.get(_UNNAMED, {})).keys()
    if len(sections) > 1 and not names_model and sections.get(_UNNAMED):
        del sections[_UNNAMED]
        mended(repairs, "Keys above the first section apply to no model; [*] would share them.")
    sections = sections or {_SHARED: {}}
    resident = [name for name, own in sections.items() if _loads_on_startup(shared | own)]

    def read_entry(name: str) -> Flags:
        result = _read_section(shared, sections[name], repairs[:20])
        result.repairs += beside([other for other in resident[:6] if other != name])
        return result

    return candidates(sections, read_entry, made_up=(_SHARED, _UNNAMED))


def _revised(old: Section, section: Section, revision: Revision) -> tuple[Section, set[str]]:
    """The lines that a section gains, and the keys that it loses."""

    def family(key: str) -> str:
        return family_of(option_of(key))

    def said(keys: Section, name: str) -> list[tuple[str, ...]]:
        own = [(key, value) for key, value in keys.items() if family(key) == name]
        return [meaning(preset_keys.words_of(*pair) or pair) for pair in own]

    planned = {family(key) for key in section}
    staying = revision.settled_files | {n for n in planned if said(old, n) == said(section, n)}
    gone = [
        key
        for key in old
        if family(key) not in staying
        and (family(key) in planned or is_decided_by_plan(option_of(key)))
    ]
    revision.report_dropped(key for key in gone if family(key) not in planned)
    return {key: value for key, value in section.items() if family(key) not in staying}, set(gone)


def _edit_section(text: str, name: str, added: Section, gone: set[str]) -> str:
    """Of sections with one name, the router reads the last, so that one is edited."""
    lines, end = lines_with_ends(with_last_line_ended(text)), line_end(text)
    matches = (_HEADER.fullmatch(line.strip()) for line in lines)
    headers = {number: match[1].strip() for number, match in enumerate(matches) if match}
    first = max(number for number, title in headers.items() if title == name)
    stop = min((number for number in headers if number > first), default=len(lines))
    last = max(number for number in range(first, stop) if _is_content(lines[number]))
    kept = []
    for line in lines[first : last + 1]:
        pair = _PAIR.fullmatch(line.strip())
        if not pair or preset_keys.respelled(pair[1]) not in gone:
            kept.append(line)
        elif comment := pair[3]:
            kept.append(comment + end)
    new = [line + end for line in _lines(name, added)[1:]]
    return "".join((*lines[:first], *kept, *new, *lines[last + 1 :]))


def merge(existing: str, plan: Plan, dialect: Dialect = CURRENT) -> Exported:
    try:
        sections = _parse(existing, [])
    except InputError as error:
        raise InputError(f"The file is not a router preset. {error}") from None
    if any(sections.values()) and not _is_preset(existing):
        raise InputError("The file is not a router preset: none of its keys is llama-server's.")
    shared = sections.pop(_SHARED, {})
    name = entry_name(plan, sections.keys() - {_UNNAMED})
    section, losses = _section(plan, dialect)
    unplanned = [key for key in shared if option_of(key) not in _options(section)]
    if altering := [key for key in unplanned if preset_keys.alters_plan(key)]:
        losses.append(f"The file's [*] also sets {', '.join(altering)}, which may alter the plan.")
    if name in sections:
        with editing(name):
            revision = Revision(name, plan, _read_section(shared, sections[name], []), losses)
        text = _edit_section(existing, name, *_revised(sections[name], section, revision))
    else:
        lines = ["", *_lines(name, section)] if existing.strip() else _lines(name, section)
        text = with_last_line_ended(existing) + "".join(line + line_end(existing) for line in lines)
    return Exported(text, losses, what_happened(name, name in sections))
