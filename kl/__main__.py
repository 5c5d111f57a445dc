"""The `kl` process."""

import atexit
import gc
import io
import sys


def main() -> None:
    # Most of a short command is importing. Collecting during that, or at exit, finds nothing and costs a third.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # httpx does without its own command line, which would load Click and Pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from kl.cli.main import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
