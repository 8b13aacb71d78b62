"""What decoding costs besides the network: a plug-in against the built-in strategy, and the host beside a device."""

import json
from collections.abc import Iterator

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import ROOT, Clock, Row, python, slow_down
from care_eval.store.files import read_table
from care_eval.store.samples import samples_hash

FORMS = {"by_batch": "select_batch", "by_sample": "select"}


def plugin_rows() -> Iterator[Row]:
    """`markov` leaves no network to hide behind."""
    clocks = {name: Clock() for name in ("high_entropy", *FORMS)}
    # A short round comes first, and is not counted.
    for steps in (2, 128):
        written = set()
        for name in clocks:
            cell = {"strategies": [name], "steps": [steps], "unmask_temp": [0.25]}
            with prepared(paper_grid("markov", length=128, samples=64) | cell) as study:
                clocks[name].seconds = 0
                with clocks[name].running():
                    study.generate()
                written.add(samples_hash(read_table(study.store.samples(study.plan.cells[0]))[0]))
    if len(written) > 1:
        raise SystemExit("A copy of high_entropy wrote other tokens than the built-in one.")
    for name, method in FORMS.items():
        yield slow_down(f"`high_entropy` as a plug-in with `{method}`", clocks["high_entropy"], clocks[name])


def host_rows() -> Iterator[Row]:
    for strategy, found in json.loads(python(ROOT, "benchmarks.host")).items():
        measured = f"{found['calls']:.0f} calls a pass, {found['waits']:.2g} waits a step"
        yield Row(f"The host's work beside a GPU: `{strategy}`", measured, f"{found['ms']:.2g} ms a pass")


def rows() -> Iterator[Row]:
    yield from plugin_rows()
    yield from host_rows()
