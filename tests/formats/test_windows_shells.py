"""The Windows exports under real shells: PowerShell, and Wine's cmd. Each is skipped if absent."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from layerdeck.cli.output import print_figures
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.targets.shell import to_args, to_cmd, to_powershell, windows_lines
from layerdeck.hardware.machine import described, parse_device
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings

TEXTS = [
    "D:\\models\\plain.gguf",
    "D:\\two words; #1 & (x) | y > z.gguf",
    "D:\\it's `id` $HOME $(id) @a.gguf",
    "D:\\%PATH% 100% ^a !b!.gguf",
    "\\\\host\\my share\\",
    '{"reasoning_effort": "high", "path": "a\\"b"}',
    "D:\\\u6a21\u578b \u2018a\u2019 \u201cb\u201d \u2013c.gguf",
]
# It writes the variable and its arguments to a file, as UTF-16 with a zero after each.
PRINTER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
static void put(const wchar_t *text, FILE *file) { fwrite(text, 2, wcslen(text) + 1, file); }
int wmain(int count, wchar_t **words) {
    FILE *file = fopen("seen", "wb");
    put(_wgetenv(L"GGML_X") ? _wgetenv(L"GGML_X") : L"", file);
    for (int index = 1; index < count; index++) put(words[index], file);
    return fclose(file);
}
"""


def plan_with(model, text, variable=""):
    machine = described(map(parse_device, ["CPU=64G", "CUDA0=8G", "CUDA1=8G"]))
    return Plan(
        model.renamed(path=text),
        machine,
        machine.names,
        (3, 2),
        pins=(("blk.0.attn_q.weight", "CUDA1"), ("output_norm.weight", "CPU")),
        settings=Settings(alias=text),
        env=(("GGML_X", variable),) if variable else (),
    )


def expected(plan):
    return [dict(plan.env).get("GGML_X", ""), *json.loads(to_args(plan).text)]


def program_named(name):
    return shutil.which(name) or pytest.skip(f"put {name} on the PATH to run this test")


@pytest.fixture
def powershell(tmp_path):
    shell, printer = program_named("pwsh"), tmp_path / "llama-server"
    printer.write_text('#!/bin/sh\nprintf "%s\\0" "$GGML_X" "$@"\n')
    printer.chmod(0o700)
    env = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
    }

    def run(text):
        script = tmp_path / "start.ps1"
        script.write_text(text, encoding="utf-8")
        command = [shell, "-NoProfile", "-File", script]
        printed = subprocess.run(command, capture_output=True, check=True, env=env).stdout
        return printed.decode().split("\0")[:-1]

    return run


@pytest.fixture(scope="module")
def cmd(tmp_path_factory):
    wine, compiler = program_named("wine"), program_named("x86_64-w64-mingw32-gcc")
    folder = tmp_path_factory.mktemp("wine")
    (folder / "printer.c").write_text(PRINTER)
    build = [compiler, "-municode", "printer.c", "-o", "llama-server.exe"]
    subprocess.run(build, cwd=folder, check=True)
    env = {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all"} | dict(os.environ)

    def run(text):
        (folder / "seen").unlink(missing_ok=True)
        (folder / "run.bat").write_bytes(text.encode())
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([wine, "cmd", "/c", "run.bat"], cwd=folder, env=env, check=True, **quiet)
        return (folder / "seen").read_bytes().decode("utf-16-le").split("\0")[:-1]

    return run


@pytest.mark.parametrize("text", [*TEXTS, "D:\\a\nb.gguf"])
def test_powershell_hands_over_the_exact_arguments(tiny, powershell, text):
    plan = plan_with(tiny, text, variable=text)
    assert powershell(to_powershell(plan).text) == expected(plan)


# Wine's cmd reads a batch file in the old code page whatever chcp says, so it gets ASCII only.
@pytest.mark.parametrize("text", [text for text in TEXTS if text.isascii()])
def test_cmd_hands_over_the_exact_arguments(tiny, cmd, text):
    plan = plan_with(tiny, text, variable="" if '"' in text else text)
    assert cmd(to_cmd(plan).text) == expected(plan)


@pytest.mark.parametrize("variable", ["", "a&b"])
@pytest.mark.parametrize("text", TEXTS[:-1])
@pytest.mark.parametrize("shell", ["PowerShell", "cmd"])
def test_a_printed_line_works_in_the_shell_that_it_names(tiny, request, shell, text, variable):
    plan = plan_with(tiny, text, variable)
    lines = [line for shells, line in windows_lines(plan).items() if shell in shells]
    assert len(lines) == (0 if shell == "cmd" and "%" in text else 1)
    for line in lines:
        assert request.getfixturevalue(shell.lower())(line) == expected(plan)


def test_an_ordinary_plan_is_one_line_for_both_shells(tiny):
    plan = plan_with(tiny, TEXTS[0])
    assert list(windows_lines(plan)) == ["PowerShell or cmd"]
    spaced = Dialect(path="C:\\Program Files\\llama-server.exe")
    assert list(windows_lines(plan, spaced)) == ["PowerShell", "cmd"]


def test_the_commands_print_windows_lines_on_windows(tiny, sizer, monkeypatch, capsys):
    plan = plan_with(tiny, TEXTS[0])
    figures = replace(sizer.size(replace(plan, model=tiny)), plan=plan)
    monkeypatch.setattr(sys, "platform", "win32")
    print_figures(figures, [])
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "For PowerShell or cmd:",
        windows_lines(plan)["PowerShell or cmd"],
    ]
