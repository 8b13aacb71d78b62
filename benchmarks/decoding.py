"""What decoding costs besides the network: a plug-in against the built-in strategy, and the host beside a device."""

import json
from collections.abc import Iterator
from statistics import median

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import ROOT, Clock, Row, python
from care_eval.store.files import read_table
from care_eval.store.samples import samples_hash

ROUNDS = 3
FORMS = {"by_batch": "select_batch", "by_sample": "select"}
HOST = {"ms": "ms of the host a pass", "calls": "calls to the device a pass", "waits": "waits for the device a step"}


def plugin_rows() -> Iterator[Row]:
    """`markov` leaves no network to hide behind."""
    clocks = {name: [Clock() for _ in range(ROUNDS)] for name in ("high_entropy", *FORMS)}
    written = set()
    for number in range(ROUNDS):
        for name in clocks:
            cell = {"strategies": [name], "steps": [128], "unmask_temp": [0.25]}
            with prepared(paper_grid("markov", length=128, samples=64) | cell) as study:
                with clocks[name][number].running():
                    study.generate()
                written.add(samples_hash(read_table(study.store.samples(study.plan.cells[0]))[0]))
    if len(written) > 1:
        raise SystemExit("A copy of high_entropy wrote other tokens than the built-in one.")
    seconds = {name: median(clock.seconds for clock in each) for name, each in clocks.items()}
    for name, method in FORMS.items():
        own, built_in = seconds[name], seconds["high_entropy"]
        measured, ratio = f"{own:.2f} s against {built_in:.2f} s", f"{own / built_in:.2f} times the built-in's time"
        yield Row(f"`high_entropy` as a plug-in with `{method}`", measured, ratio)


def host_rows() -> Iterator[Row]:
    runs = [json.loads(python(ROOT, "benchmarks.host")) for _ in range(ROUNDS)]
    for strategy in runs[0]:
        for key, unit in HOST.items():
            figure = median(run[strategy][key] for run in runs)
            yield Row(f"`{strategy}`: {unit}", f"median of {ROUNDS} runs", f"{figure:.3g}")


def rows() -> Iterator[Row]:
    yield from plugin_rows()
    yield from host_rows()
