"""Where the `layerdeck` command starts. It imports little, so that Ctrl+C is quiet at once."""

import os
import signal

_INTERRUPTED = 130


def _leave_at_once(*_: object) -> None:
    os._exit(_INTERRUPTED)


def main() -> None:
    usual = signal.getsignal(signal.SIGINT)
    # An import may swallow KeyboardInterrupt or turn it into another error, and while the program
    # starts or ends there is nothing to clean up. A job that was told to ignore Ctrl+C still does.
    abrupt = usual if usual is signal.SIG_IGN else _leave_at_once
    signal.signal(signal.SIGINT, abrupt)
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
