"""What happened to each position at each step, from the stored traces and events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import busiest, by_level
from care_eval.analysis.groups import is_tuned, methods_of
from care_eval.study.strategies import AUTOREGRESSIVE

#: Each has the fields that the store gives it: `step`, `action`, `position` and `token`.
Events = Sequence[Mapping[str, Any]]
STATES = ("masked", "stable", "newly unmasked", "remasked", "committed and remasked", "replaced")
_PAPER_STEPS = 128


def flips(trace: Sequence[str], events: Events | None = None) -> list[list[int]]:
    """For each step, the positions that turn from masked to visible or back, in order. The canvas ends whole.

    Without `events`, a position that turns twice within one step goes unseen.
    """
    lines = ["." * len(trace[0]), *trace]
    if "." in trace[-1]:
        lines.append("#" * len(trace[0]))
    if events is None:
        canvases = np.frombuffer("".join(lines).encode("ascii"), np.uint8).reshape(len(lines), -1)
        return [np.flatnonzero(changed).tolist() for changed in canvases[1:] != canvases[:-1]]
    steps: list[list[int]] = [[] for _ in lines[1:]]
    for event in events:
        if not 0 <= event["position"] < len(trace[0]):
            raise ValueError("An event lies outside the canvas.")
        steps[event["step"]].append(int(event["position"]))
    return steps


def remasked_tokens(events: Events) -> list[int]:
    return [event["token"] for event in events if event["action"] in ("remask", "edit")]


@dataclass(frozen=True)
class Traces:
    """The traces of one setting's strategies, at one level, unmask_temp and seed."""

    level: str
    unmask_temp: float
    seed: int
    #: Each strategy's traces. A trace is a list of strings, as the store has it.
    samples: dict[str, list[Sequence[str]]]
    #: Beside each trace its events, or None for a sample that was stored without them.
    events: dict[str, list[Events | None]] = field(default_factory=dict)
    #: The setting's strategies that have no cell there.
    absent: Sequence[str] = ()

    def states(self, strategy: str) -> np.ndarray:
        """(steps, positions) indices into STATES, for the first sample."""
        trace = self.samples[strategy][0]
        before, now, remasked = _course(trace, self._events(strategy)[0], len(trace))
        cases = [remasked & now, remasked & before, remasked, now & before, now]
        return np.select(cases, [5, 3, 4, 1, 2], 0).astype(np.int8)

    def replacement_rates(self) -> pd.DataFrame:
        """A row per strategy and step, of means over the samples. Rates are per token visible before the step."""
        parts = []
        for strategy, samples in self.samples.items():
            steps = max(map(len, samples))
            courses = [_course(*each, steps) for each in zip(samples, self._events(strategy), strict=True)]
            before, now, remasked = map(np.stack, zip(*courses, strict=True))
            rates = pd.DataFrame(_per_token(remasked, before))
            columns = {
                "rate": rates.mean(),
                "rate_se": rates.sem(),
                "visible": now.sum(axis=2).mean(axis=0),
                "samples": len(samples),
                "remasks": remasked.sum(axis=2).mean(axis=0),
                "lost_rate": _per_token(before & ~now, before).mean(axis=0),
                "has_events": self.has_events(strategy),
            }
            parts.append(pd.DataFrame({"strategy": strategy, "step": range(steps), **columns}))
        return pd.concat(parts, ignore_index=True)

    def has_events(self, strategy: str) -> bool:
        return all(events is not None for events in self._events(strategy))

    def caveat(self, strategies: Sequence[str]) -> str:
        """What a figure must say of samples that were stored without their events."""
        older = [strategy for strategy in strategies if not self.has_events(strategy)]
        if not older:
            return ""
        whose = "These samples" if len(older) == len(strategies) else f"Samples of {', '.join(older)}"
        return (
            f"{whose} were stored with their masks only. A token that was committed and remasked, or replaced, "
            "within one step is missing, so too few remasks may show."
        )

    def _events(self, strategy: str) -> Sequence[Events | None]:
        return self.events.get(strategy) or [None] * len(self.samples[strategy])


def traced_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """One setting's cells to show: where it has the most strategies, nearest to 128 steps and unmask_temp 0."""
    rows = by_level(cells[methods_of(cells) != AUTOREGRESSIVE])
    for column, preferred in (("level", _PAPER_STEPS), ("unmask_temp", 0), ("seed", 0)) if len(rows) else ():
        rows = rows if column == "unmask_temp" and is_tuned(cells) else busiest(rows, column, preferred)
    return rows


def _course(trace: Sequence[str], events: Events | None, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(steps, positions) arrays: visible before the step, visible after it, and remasked in it."""
    # A sample that has ended stays as it is.
    now = np.array([list(line) for line in (*trace, *[trace[-1]] * (steps - len(trace)))]) == "#"
    before = np.vstack([np.zeros_like(now[:1]), now[:-1]])
    remasked = before & ~now
    for event in events or ():
        if event["action"] in ("remask", "edit"):
            remasked[event["step"], event["position"]] = True
    return before, now, remasked


def _per_token(counted: np.ndarray, visible: np.ndarray) -> np.ndarray:
    return np.asarray(counted.sum(axis=2) / np.maximum(visible.sum(axis=2), 1))
