"""Run every speed benchmark, or those named: `python -m benchmarks server scoped`. `faults` runs only when named."""

import importlib
import sys

from benchmarks.measure import HEADER

SUITES = [
    "cli",
    "stand_in",
    "plans",
    "server",
    "rules",
    "reservations",
    "scoped",
    "slices",
    "fast_start",
    "changed",
    "stacks",
    "console",
]

chosen = sys.argv[1:] or SUITES
if unknown := set(chosen) - {*SUITES, "faults"}:
    sys.exit(f"Unknown benchmark {', '.join(sorted(unknown))}. Choose from {', '.join(SUITES)}, faults.")
if timed := [suite for suite in chosen if suite != "faults"]:
    print(HEADER, flush=True)
for suite in timed:
    for ratio in importlib.import_module(f"benchmarks.{suite}").ratios():
        print(ratio, flush=True)
if "faults" in chosen:
    faults = importlib.import_module("benchmarks.faults")
    print(f"\n{faults.HEADER}", flush=True)
    for row in faults.rows():
        print(row, flush=True)
