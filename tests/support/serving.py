"""`layerdeck serve` in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager

import psutil


@contextmanager
def served(*words):
    command = [sys.executable, "-m", "layerdeck", "serve", *map(str, words)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as app:
        try:
            yield app, app.stdout.readline().split()[-1]
            family = psutil.Process(app.pid).children(recursive=True)
        finally:
            app.terminate()
        assert app.wait(30) == 0
        assert not psutil.wait_procs(family, 10)[1]
