"""`make test`, with the number of tests beside the time."""

import re
from collections.abc import Iterator

from benchmarks.timing import ROOT, Clock, Row, python


def rows() -> Iterator[Row]:
    clock = Clock()
    with clock.running():
        output = python(ROOT, "pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadgroup")
    passed = int(re.findall(r"(\d+) passed", output)[-1])
    yield Row("`make test`", f"{passed:,} tests", f"{clock.seconds:.0f} s")
