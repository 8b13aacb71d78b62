"""Runs the benchmarks, and prints their figures as a Markdown table."""

import argparse
import os
import platform
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.timing import Clock
from care_eval.stages.job import keep_freed_memory

NAMES = "waiting analysis generation padding caches memory decoding samplers scoring scaling".split()  # noqa: SIM905


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}, {libraries}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no benchmark is called {unknown.pop()}")
    # As in every job. The baselines gain by it too.
    keep_freed_memory()
    print(machine(), "", "| Work | Measured | Result |", "|---|---|---|", sep="\n")
    for name in names:
        with (clock := Clock()).running():
            for row in import_module(f"benchmarks.{name}").rows():
                print(f"| {' | '.join(row)} |", flush=True)
        print(f"{name} took {clock.seconds:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
