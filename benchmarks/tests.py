"""`make test`. Each tree runs its own tests, so their number stands beside the time."""

import re
from collections.abc import Iterator

from benchmarks.timing import Row
from benchmarks.trees import Tree, race, trees

PYTEST = ("-m", "pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadgroup")


def rows() -> Iterator[Row]:
    passed: list[int] = []

    def test(tree: Tree, _: int) -> None:
        passed.append(int(re.findall(r"(\d+) passed", tree.python(*PYTEST))[-1]))

    with trees() as both:
        row = race("`make test`", both, test)
    yield row._replace(measured=f"{row.measured}, for {passed[1]:,} tests against {passed[0]:,}")
