"""The `kl`, `kl-terraform` and `kl-tofu` processes. Each loads only the command that it runs."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module


def main() -> None:
    _prepare_process()
    args = sys.argv[1:]
    if import_module("kl.cli.passed_through").is_wanted(args):
        sys.exit(import_module("kl.cli.stand_in.pass_through").main(args))
    sys.exit(import_module("kl.cli.main").run(args))


def terraform() -> None:
    _stand_in("terraform")


def tofu() -> None:
    _stand_in("tofu")


def _stand_in(family: str) -> None:
    _prepare_process()
    sys.exit(import_module("kl.cli.stand_in.main").run(family, sys.argv[1:]))


def _prepare_process() -> None:
    # A short command spends most of its time importing. Garbage collection during imports, or at exit, frees nothing
    # and makes it a third slower.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # httpx would load its own command line, and with it Click, Rich and Pygments: a fifth of a short command's time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # If kl is started with a standard stream closed, the next file that it opens gets that number, and the binary
    # would print into a socket or a state file. Opened in this order, each replacement takes the free number.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


if __name__ == "__main__":
    main()
