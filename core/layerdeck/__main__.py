"""Where the `layerdeck` command starts. It imports little, so that Ctrl+C is quiet at once."""

import os
import signal
import sys

from layerdeck.base.secrets import holds_secret

_INTERRUPTED = 130


def _leave_at_once(*_: object) -> None:
    os._exit(_INTERRUPTED)


def _hide_typed_secrets() -> None:
    """Every user of the computer can read a process's arguments for as long as it runs."""
    if holds_secret(os.fsencode(" ".join(sys.argv[1:]))):
        from setproctitle import setproctitle

        setproctitle(f"layerdeck {sys.argv[1]}")


def main() -> None:
    usual = signal.getsignal(signal.SIGINT)
    # An import may swallow KeyboardInterrupt or turn it into another error, and while the program
    # starts or ends there is nothing to clean up. A job that was told to ignore Ctrl+C still does.
    abrupt = usual if usual is signal.SIG_IGN else _leave_at_once
    signal.signal(signal.SIGINT, abrupt)
    _hide_typed_secrets()
    from layerdeck.cli import main as run_command

    try:
        signal.signal(signal.SIGINT, usual)
        run_command()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGINT, abrupt)


if __name__ == "__main__":
    main()
