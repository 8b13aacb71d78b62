"""Time and memory at ten times the samples, each in a process of its own."""

import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row

SAMPLES = (250, 2500)


def measure(samples: int) -> tuple[float, float, float]:
    """Generation's seconds and peak megabytes, and scoring's seconds. `markov` leaves no network to hide behind."""
    generating, scoring = Clock(), Clock()
    with prepared(paper_grid("markov", 128, samples) | {"steps": [16], "unmask_temp": [0.25]}) as study:
        with generating.running():
            study.generate()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        # Imported before the clock starts, since a fixed cost would flatter the ratio.
        import mauve  # noqa: F401

        with scoring.running():
            study.score()
    return generating.seconds, peak, scoring.seconds


def rows() -> Iterator[Row]:
    # A child's peak would start from its parent's, but for the small server in between.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        few, many = pool.map(measure, SAMPLES)
    names = {"generation": "s", "peak memory of generation": "MB", "scoring": "s"}
    for (name, unit), before, after in zip(names.items(), few, many, strict=True):
        measured = f"{before:.3g} {unit} to {after:.3g} {unit}"
        yield Row(f"{SAMPLES[0]:,} to {SAMPLES[1]:,} samples: {name}", measured, f"{after / before:.2f} times")
