"""A process that replays some pools' lookups at some sizes. Pickles come in and go out."""

import gc
import pickle
import signal
import sys

from layerdeck.speed.experts.policy import run_jobs


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # A replay makes no cycles, and looking for them would slow it.
    lookups, jobs = pickle.load(sys.stdin.buffer)
    pickle.dump(run_jobs(lookups, jobs), sys.stdout.buffer)


if __name__ == "__main__":
    main()
