import threading

import pytest

from layerdeck.base.errors import EngineError
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.process import chat_template
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.hardware.machine import Machine, host
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from support.tiny import write_tiny_model

MESSAGES = [{"role": "user", "content": "Grüß <b>dich</b> {{ 7 * 7 }}"}]
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def render(template):
    return chat_template.render_prompt(template, MESSAGES, "<s>", "</s>", threading.Event())


def test_a_template_gets_the_usual_helpers_and_a_message_stays_text():
    template = (
        "{{ bos_token }}{% for m in messages %}\n  {% generation %}{{ m.content | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ strftime_now('%%') }}"
        "{% if add_generation_prompt and tools is none %}{{ eos_token }}{% endif %}"
    )
    assert render(template) == '<s>"Grüß <b>dich</b> {{ 7 * 7 }}"%</s>'


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ (messages | attr('__class__'))() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other.txt' %}", "no loader"),
        ("{{ raise_exception('Roles must\nalternate.') }}", r"failed: Roles must alternate\.$"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in range(99999) %}{{ 'x' * 9999 }}{% endfor %}", "far more"),
        ("{{ 'x' * 2 ** 30 }}", "too much memory|far more"),
    ],
)
def test_a_template_that_oversteps_gets_a_message(template, cause):
    with pytest.raises(EngineError, match=cause):
        render(template)


@pytest.mark.parametrize("template", [ENDLESS, "{{ 9 ** (9 ** 9) }}"])
def test_an_endless_template_is_ended(template, monkeypatch):
    monkeypatch.setattr(chat_template, "PATIENCE_SECONDS", 1)
    with pytest.raises(EngineError, match="ran for over 1 s"):
        render(template)


def test_a_template_that_does_not_parse_only_stops_the_chat(tmp_path):
    broken = dict.fromkeys(("tokenizer.chat_template", "tokenizer.chat_template.tools"), "{% if")
    write_tiny_model(tmp_path / "m.gguf", 1, broken)
    plan = new_plan(open_file(tmp_path / "m.gguf"), Machine(host()), Settings(context=256))
    with EmbeddedRunner(plan) as runner:
        runner.load()
        with pytest.raises(EngineError, match="chat template failed"):
            runner.chat(MESSAGES, 2)
        assert runner.time(4, 2).tokens == 2


@pytest.mark.parametrize("source", ["model", "setting", "file"])
@pytest.mark.parametrize("template", [ENDLESS, "{% for a in range(10 ** 9) %}{% endfor %}"])
def test_llama_server_never_gets_a_runaway_template(
    programs, tmp_path, monkeypatch, source, template
):
    monkeypatch.setattr(chat_template, "PATIENCE_SECONDS", 1)
    (file := tmp_path / "chat.jinja").write_text(template)
    given = {"setting": {"chat_template": template}, "file": {"chat_template_file": str(file)}}
    own = {"tokenizer.chat_template": template} if source == "model" else {}
    write_tiny_model(tmp_path / "m.gguf", 1, own)
    settings = Settings(context=256, **given.get(source, {}))
    plan = new_plan(open_file(tmp_path / "m.gguf"), Machine(host()), settings)
    with open_build(programs).runner(plan) as runner:
        with pytest.raises(EngineError, match=r"chat template failed.*--chat-template"):
            runner.load()
        assert not runner.pids


def test_another_template_rescues_such_a_model(programs, tmp_path):
    write_tiny_model(tmp_path / "m.gguf", 1, {"tokenizer.chat_template": ENDLESS})
    settings = Settings(context=256, chat_template="chatml")
    plan = new_plan(open_file(tmp_path / "m.gguf"), Machine(host()), settings)
    with open_build(programs).runner(plan) as runner:
        runner.load()
        assert runner.chat(MESSAGES, 2).tokens == 2
