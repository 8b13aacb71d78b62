"""What happened to each position at each step, from the stored traces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import busiest, by_level
from care_eval.study.strategies import AUTOREGRESSIVE, base_name

STATES = ("masked", "stable", "newly unmasked", "remasked")
_PAPER_STEPS = 128


@dataclass(frozen=True)
class Traces:
    """Of one setting's strategies, at one level, unmask_temp and seed."""

    level: str
    unmask_temp: float
    seed: int
    #: By strategy: a list of strings per sample, as the store has them.
    samples: dict[str, list[Sequence[str]]]

    def states(self, strategy: str) -> np.ndarray:
        """(steps, positions) indices into STATES, for the first sample."""
        now = _visible(self.samples[strategy][0])
        before = np.vstack([np.zeros_like(now[:1]), now[:-1]])
        return np.select([now & before, now, before], [1, 2, 3], 0).astype(np.int8)

    def replacement_rates(self) -> pd.DataFrame:
        """A row per strategy and step: the share of visible tokens that it lost, and the tokens visible after it."""
        parts = []
        for strategy, samples in self.samples.items():
            steps = max(map(len, samples))
            # A sample that is whole stays so.
            now = np.stack([_visible([*trace, *[trace[-1]] * (steps - len(trace))]) for trace in samples])
            before = np.concatenate([np.zeros_like(now[:, :1]), now[:, :-1]], axis=1)
            rates = pd.DataFrame((before & ~now).sum(axis=2) / np.maximum(before.sum(axis=2), 1))
            columns = {"rate": rates.mean(), "rate_se": rates.sem(), "visible": now.sum(axis=2).mean(axis=0)}
            parts.append(pd.DataFrame({"strategy": strategy, "step": range(steps), **columns, "samples": len(samples)}))
        return pd.concat(parts, ignore_index=True)


def traced_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """One setting's cells to show: where it has the most strategies, nearest to 128 steps and unmask_temp 0."""
    rows = by_level(cells[cells["strategy"].map(base_name) != AUTOREGRESSIVE])
    for column, preferred in (("level", _PAPER_STEPS), ("unmask_temp", 0), ("seed", 0)) if len(rows) else ():
        rows = busiest(rows, column, preferred)
    return rows


def _visible(trace: Sequence[str]) -> np.ndarray:
    return np.array([list(line) for line in trace]) == "#"
