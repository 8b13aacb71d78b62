"""Time and memory at ten times the samples and ten times the length, each in a process of its own."""

import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row
from care_eval.metrics.mauve_score import import_without_networks
from care_eval.stages.job import keep_freed_memory

SAMPLES, LENGTHS = (250, 2500), (128, 1280)
UNITS = {"generation": "s", "peak memory": "MB", "scoring": "s"}


def measure(grid: dict[str, Any], scores: bool = True) -> dict[str, float]:
    generating, scoring = Clock(), Clock()
    keep_freed_memory()
    with prepared(grid) as study:
        with generating.running():
            study.generate()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        if scores:
            # Imported before the clock starts, since a fixed cost would flatter the ratio.
            import_without_networks()
            import care_eval.protocols.prefix.scorer  # noqa: F401

            with scoring.running():
                study.score()
    return dict(zip(UNITS, (generating.seconds, peak, scoring.seconds), strict=True))


def growth(work: str, name: str, small: dict[str, float], large: dict[str, float]) -> Row:
    measured = f"{small[name]:,.4g} to {large[name]:,.4g} {UNITS[name]}"
    return Row(f"{work}: {name}", measured, f"{large[name] / small[name]:.2f} times")


def rows() -> Iterator[Row]:
    """`markov` leaves no network to hide behind."""
    # A child's peak would start from its parent's, but for the small server in between.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        grids = [paper_grid("markov", 128, count) | {"steps": [16], "unmask_temp": [0.25]} for count in SAMPLES]
        runs = list(pool.map(measure, grids))
        yield from (growth(f"{SAMPLES[0]:,} to {SAMPLES[1]:,} samples", name, *runs) for name in UNITS)
        grids = [paper_grid("markov", n, 16) | {"steps": [n // 2], "unmask_temp": [0.25]} for n in LENGTHS]
        runs = list(pool.map(measure, grids, [False] * 2))
        yield growth(f"{LENGTHS[0]:,} to {LENGTHS[1]:,} tokens", "peak memory", *runs)
