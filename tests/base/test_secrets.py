"""A file that holds a key or a code is its owner's alone, whoever writes it."""

import os
import sys
from dataclasses import replace

import pytest
from tests.support.configs import plan_at

from layerdeck.base.secrets import holds_secret
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.dialect import CURRENT
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.formats.targets.registry import FORMATS, save_export
from layerdeck.plan.file import save_plan

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
SECRETS = [flag for flag in flags.TABLE if flag.secret]


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.fixture
def plan(tiny):
    return plan_at(tiny, "/m/qwen-code.gguf")


def others_can_read(path):
    return bool(path.stat().st_mode & 0o077)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_spelling_of_the_tables_secrets_is_known(encoding):
    for flag in SECRETS:
        keys = [name.lstrip("-") for name in flag.names]
        for name in filter(None, (*flag.names, *keys, flag.variable, flag.setting)):
            assert holds_secret(f"{name} = x".encode(encoding)), name


def test_no_other_flag_is_taken_for_a_secret():
    names = [n for flag in flags.TABLE if not flag.secret for n in (*flag.spellings, flag.variable)]
    assert [name for name in names if holds_secret(f"{name} = x".encode())] == []


@pytest.mark.parametrize("target", ["plan", *FORMATS])
def test_a_file_is_private_exactly_if_it_holds_a_secret(plan, target, tmp_path):
    typed = [[flag.long, "s3cret"] for flag in SECRETS] + [["--new-password", "s3cret"], []]
    plans = [apply_flags([parse_flags(w)], plan.model, plan.machine, plan).plan for w in typed]
    for number, one in enumerate([*plans, replace(plan, env=(("MY_TOKEN", "s3cret"),))]):
        file = tmp_path / str(number)
        if target == "plan":
            save_plan(one, file)
        else:
            save_export(one, target, CURRENT, file)
        assert others_can_read(file) == ("s3cret" not in file.read_text()), file.read_text()


def test_a_merge_and_its_backup_hide_the_key_of_another_entry(plan, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("models:\n  other:\n    cmd: llama-server -m a.gguf --api-key s3cret\n")
    backup = save_export(plan, "llama-swap", CURRENT, file).backup
    assert "s3cret" in backup.read_text()
    assert not others_can_read(file) and not others_can_read(backup)


def test_a_backup_stays_private_when_the_new_file_has_no_key(plan, tmp_path):
    (file := tmp_path / "run.sh").write_text("LLAMA_API_KEY=s3cret llama-server\n")
    assert not others_can_read(save_export(plan, "bash", CURRENT, file).backup)
