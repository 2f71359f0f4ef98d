"""Feeds damaged input to a parser. Exits with 1 on anything but InputError, or on a slow input."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from common import hardware
from layerdeck.base.errors import InputError
from support.fuzzing import TARGETS, Target

SLOW_SECONDS = 2  # of processor time, so that a busy machine finds nothing false
KEPT_PER_KIND = 3


class TooSlow(BaseException):
    """Not an Exception, so that no parser catches it."""


def _interrupt(*_: object) -> None:
    raise TooSlow


def outcome(target: Target, data: bytes) -> str:
    """'accepted', 'refused', or the kind of finding: the exception and where it came from."""
    try:
        signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
        try:
            target.run(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except InputError:
        return "refused"
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = ([frame for frame in frames if "layerdeck" in frame.filename] or frames)[-1]
        return f"{type(error).__name__}-{Path(last.filename).stem}-{last.name.strip('<>')}"
    return "accepted"


def inputs(target: Target, seed: int, minutes: float) -> Iterator[bytes]:
    rng, end = Random(seed), time.process_time() + minutes * 60
    while time.process_time() < end:
        yield target.make(rng)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("findings", type=Path, help="the folder for inputs that fail")
    parser.add_argument("--minutes", type=float, default=10, help="of processor time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replay", action="store_true", help="run the saved findings instead")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, _interrupt)
    options.findings.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        target = TARGETS[options.target](Path(folder))
        saved = map(Path.read_bytes, sorted(options.findings.glob(f"{options.target}-*")))
        for data in saved if options.replay else inputs(target, options.seed, options.minutes):
            kind = outcome(target, data)
            counts[kind] += 1
            failed = kind not in ("accepted", "refused")
            if failed and not options.replay and counts[kind] <= KEPT_PER_KIND:
                name = f"{options.target}-{kind}-{options.seed}-{counts[kind]}"
                (options.findings / name).write_bytes(data)
    print(f"{counts.total():,} inputs, {time.process_time():.0f} s of processor time; {hardware()}")
    for kind, count in counts.most_common():
        print(f"{count:>10,} {kind}")
    return int(bool(counts.keys() - {"accepted", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
