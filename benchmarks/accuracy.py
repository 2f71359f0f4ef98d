"""Compares planned memory with llama.cpp's own figures. Exits with 1 when a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

import accuracy_fitter
import accuracy_logs
import accuracy_vulkan
from common import hardware
from layerdeck.model.samples import skeleton_names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    checks = parser.add_subparsers(dest="check", required=True)
    checks.add_parser("logs", help="against load logs posted from real hardware")
    fitter = checks.add_parser("fitter", help="against llama-fit-params on RPC servers")
    fitter.add_argument("programs", type=Path, help="the pinned engine's programs, built with RPC")
    fitter.add_argument("--plans", type=int, default=20, help="random plans for each skeleton")
    fitter.add_argument("--skeleton", action="append", help="repeatable; the default is all")
    vulkan = checks.add_parser("vulkan", help="against real loads on two Vulkan devices")
    vulkan.add_argument("programs", type=Path, help="a llama.cpp build with Vulkan")
    vulkan.add_argument("model", type=Path, help="a small MoE model")
    given = parser.parse_args()

    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        if given.check == "logs":
            passed = accuracy_logs.report(Path(folder))
        elif given.check == "fitter":
            names = given.skeleton or skeleton_names()
            passed = accuracy_fitter.report(given.programs, names, given.plans, Path(folder))
        else:
            passed = accuracy_vulkan.report(given.model, given.programs)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
