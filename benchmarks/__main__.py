"""Run every benchmark, or those named: `python -m benchmarks server scoped`."""

import importlib
import sys

from benchmarks.measure import HEADER

SUITES = ["cli", "server", "scoped"]

chosen = sys.argv[1:] or SUITES
if unknown := set(chosen) - set(SUITES):
    sys.exit(f"Unknown benchmark {', '.join(sorted(unknown))}. Choose from {', '.join(SUITES)}.")
print(HEADER, flush=True)
for suite in chosen:
    for ratio in importlib.import_module(f"benchmarks.{suite}").ratios():
        print(ratio, flush=True)
