"""Time and memory at ten times the samples and ten times the length, each in a process of its own."""

import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any

from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row
from care_eval.metrics.diversity import self_bleu
from care_eval.metrics.mauve_score import import_without_networks
from care_eval.stages.job import keep_freed_memory

SAMPLES, ROUNDS = (250, 2500), 3
LENGTHS = {"markov": (128, 1280), "roberta-base": (12, 120)}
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


def growth(work: str, name: str, runs: list[dict[str, float]]) -> Row:
    """The `runs` take turns at the small size and the large one."""
    before, after = (median(run[name] for run in runs[side::2]) for side in (0, 1))
    return Row(f"{work}: {name}", f"{before:,.4g} to {after:,.4g} {UNITS[name]}", f"{after / before:.2f} times")


def self_bleu_row() -> Row:
    with prepared(paper_grid("markov", 128, 5000)) as study:
        texts = [prompt.reference for prompt in (*study.prompts.prompts, *study.prompts.others)]
    few, many = Clock(), Clock()
    for count, clock in ((1000, few), (10_000, many)):
        with clock.running():
            self_bleu(texts[:count])
    measured = f"{few.seconds:.3g} to {many.seconds:.3g} s"
    return Row("1,000 to 10,000 texts: Self-BLEU", measured, f"{many.seconds / few.seconds:.1f} times")


def rows() -> Iterator[Row]:
    # A child's peak would start from its parent's, but for the small server in between.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        # `markov` leaves no network to hide behind.
        grids = [paper_grid("markov", 128, count) | {"steps": [16], "unmask_temp": [0.25]} for count in SAMPLES]
        runs = list(pool.map(measure, grids * ROUNDS))
        yield from (growth(f"{SAMPLES[0]:,} to {SAMPLES[1]:,} samples", name, runs) for name in UNITS)
        for model, lengths in LENGTHS.items():
            samples = 32 if model == "markov" else 4
            grids = [paper_grid(model, n, samples) | {"steps": [n // 2], "unmask_temp": [0.25]} for n in lengths]
            runs = list(pool.map(measure, grids, [False] * 2))
            yield growth(f"{lengths[0]:,} to {lengths[1]:,} tokens of `{model}`", "peak memory", runs)
    yield self_bleu_row()
