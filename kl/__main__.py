"""The `kl` process."""

import atexit
import gc
import io
import os
import sys


def main() -> None:
    # Most of a short command is importing. Collecting during that, or at exit, finds nothing and costs a third.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # httpx does without its own command line, which would load Click and Pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # In this order each takes the closed descriptor's number, which a socket or a state file would get otherwise.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from kl.cli.main import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
