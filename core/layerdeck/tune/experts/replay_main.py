"""A process that replays one pool's lookups at some sizes. Pickles come in and go out."""

import gc
import pickle
import signal
import sys

from layerdeck.tune.experts.policy import Replayer


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # A replay makes no cycles, and looking for them would slow it.
    lookups, settings = pickle.load(sys.stdin.buffer)
    replayer = Replayer(lookups)
    pickle.dump([replayer.run(*setting) for setting in settings], sys.stdout.buffer)


if __name__ == "__main__":
    main()
