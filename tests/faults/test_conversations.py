"""Conversations that several windows hold, and who may read them."""

import os
import random
import sys

import pytest

from layerdeck.base.files import data_dir
from layerdeck.hardware.machine import Machine, host
from layerdeck.plan.edits import new_plan
from layerdeck.workflows.autosave import Autosave
from layerdeck.workflows.conversation import Conversation


def say(conversation, role, text):
    conversation.messages.append({"role": role, "content": text})
    conversation.save()


def exchange(conversation, question):
    say(conversation, "user", question)
    say(conversation, "assistant", question.upper())


def stored(model):
    return [message["content"] for message in Conversation.of(model).messages]


@pytest.mark.parametrize("seed", range(5))
def test_windows_that_talk_at_once_keep_every_answer_with_its_question(tiny, seed):
    chance, windows, asked = random.Random(seed), [Conversation.of(tiny) for _ in range(3)], []
    for number in range(40):
        window = chance.choice(windows)
        if window.messages and window.messages[-1]["role"] == "user":
            say(window, "assistant", window.messages[-1]["content"].upper())
        else:
            asked.append(f"q{number % 7}")
            say(window, "user", asked[-1])
    texts = stored(tiny)
    assert sorted(text for text in texts if text.islower()) == sorted(asked)
    assert len(texts) == 40
    assert all(texts[n - 1] == text.lower() for n, text in enumerate(texts) if text.isupper())


def test_clearing_removes_only_what_that_window_has_seen(tiny):
    first = Conversation.of(tiny)
    exchange(first, "seen")
    second = Conversation.of(tiny)
    exchange(first, "unseen")
    second.messages.clear()
    second.save()
    assert stored(tiny) == ["unseen", "UNSEEN"]


def test_a_new_answer_replaces_the_last_one_among_equals(tiny):
    conversation = Conversation.of(tiny)
    for question in "aba":
        exchange(conversation, question)
    conversation.messages.pop()
    say(conversation, "assistant", "new")
    assert stored(tiny) == ["a", "A", "b", "B", "a", "new"]


def test_system_prompts_typed_in_two_windows_are_both_kept(tiny):
    first, second = Conversation.of(tiny), Conversation.of(tiny)
    for text in ("One\n\nTwo\n", "One\n\n\nOne", "Be brief."):
        first.system = text
        first.save()
        assert Conversation.of(tiny).system == text
    for text in ("Be", "Be kind."):
        second.system = text
        second.save()
    first.save()
    assert Conversation.of(tiny).system == "Be brief.\nBe kind."


def test_a_question_without_an_answer_is_sent_with_the_next():
    questions = [{"role": "user", "content": text} for text in ("First", "Second")]
    sent = Conversation("m", "", questions).request()
    assert sent == [{"role": "user", "content": "First\n\nSecond"}]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_chats_and_unsaved_plans_are_their_owners_alone(tiny):
    umask = os.umask(0)
    try:
        exchange(Conversation.of(tiny), "secret")
        next(data_dir().glob("conversations/*.json")).write_text("{ a damaged secret")
        exchange(Conversation.of(tiny), "secret")
        Autosave().job(new_plan(tiny, Machine(host())))()
    finally:
        os.umask(umask)
    modes = sorted(path.stat().st_mode & 0o777 for path in data_dir().rglob("*"))
    assert modes == [0o600, 0o600, 0o600, 0o700, 0o700]
