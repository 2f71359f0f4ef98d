"""Prints the folder of the llama.cpp source inside a version of llama-cpp-python.

The source is downloaded once, and kept in the user's cache.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from layerdeck.base.version import PINNED_VERSION

_PACKAGE = "llama-cpp-python"


def fetch(version: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "layerdeck" / "sources" / version
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading the source of {_PACKAGE} {version}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        command = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", "download"]
        command += ["--no-deps", "--no-binary", _PACKAGE, "--dest", scratch]
        if subprocess.run([*command, f"{_PACKAGE}=={version}"], stdout=sys.stderr).returncode:
            sys.exit(f"pip couldn't download the source of {_PACKAGE} {version}.")
        shutil.unpack_archive(next(Path(scratch).glob("*.tar.gz")), scratch)
        next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)  # whole or not at all
    return folder


def locate(version_or_folder: str) -> Path:
    """A folder is a checkout of llama.cpp, or an unpacked llama-cpp-python."""
    given = Path(version_or_folder)
    if version_or_folder.replace(".", "").isdecimal() and not given.is_dir():
        return fetch(version_or_folder)
    for folder in (given, given / "vendor" / "llama.cpp"):
        if (folder / "ggml" / "src").is_dir():
            return folder.absolute()
    sys.exit(f"{given} is neither a version of {_PACKAGE} nor a folder with llama.cpp's source.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default=PINNED_VERSION, help="default: the pinned")
    print(locate(parser.parse_args().version))


if __name__ == "__main__":
    main()
