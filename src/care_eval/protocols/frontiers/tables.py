"""Generative Frontiers: entropy and perplexity over token_temp, compared at matched values, with intervals."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import by_level, equal_nfe, unequal_nfe_note
from care_eval.analysis.groups import join_notes
from care_eval.report.tables import Subtable, readable_table
from care_eval.study.declarations.axis import OPTIONAL, optional_in

#: Frontiers are compared only where all of these agree.
COMPARABLE = ("task", "corpus", "prefix_tokens", "generate_tokens", "evaluator", "vocabulary")
NAMES = ("model", "strategy", "unmask_temp", "level")
SAMPLES = ("sample_entropy", "sample_nll", "sample_tokens")
RESAMPLES = 500
# An interval is given only if nearly every resample has a value.
_DEFINED = 0.95
_HUMAN = ("entropy", "entropy_q1", "entropy_q3", "gen_ppl")


class Curve(NamedTuple):
    """The piecewise-linear curve through a frontier's points, which is never extrapolated."""

    entropy: np.ndarray
    ppl: np.ndarray

    @classmethod
    def through(cls, entropy: np.ndarray, ppl: np.ndarray) -> "Curve":
        known = np.isfinite(entropy) & np.isfinite(ppl)
        order = np.argsort(entropy[known], kind="stable")
        return cls(entropy[known][order], ppl[known][order])

    def ppl_at(self, entropy: float) -> float:
        """The curve is linear in perplexity, not in its logarithm. Of points with equal entropy the first counts."""
        for (h0, p0), (h1, p1) in pairwise(zip(self.entropy, self.ppl, strict=True)):
            if h0 <= entropy <= h1:
                return float(p0 if h0 == h1 else p0 + (entropy - h0) / (h1 - h0) * (p1 - p0))
        return math.nan

    def entropies_at(self, ppl: float) -> list[float]:
        """Every entropy at which the curve has that perplexity, from low to high."""
        found = set()
        for (h0, p0), (h1, p1) in pairwise(zip(self.entropy, self.ppl, strict=True)):
            if min(p0, p1) <= ppl <= max(p0, p1):
                found.add(float(h1 if ppl == p1 else h0 + (ppl - p0) / (p1 - p0) * (h1 - h0)))
        return sorted(found)

    def entropy_at(self, ppl: float) -> float:
        return max(self.entropies_at(ppl), default=math.nan)


class Gaps(NamedTuple):
    """A's perplexity minus B's, over the entropies that both reach within a band."""

    start: float
    end: float
    least: float
    most: float

    @property
    def verdict(self) -> str:
        if math.isnan(self.start):
            return "no overlap"
        if self.least == self.most == 0:
            return "tie"
        return "a dominates" if self.most < 0 else "b dominates" if self.least > 0 else "neither"


def gaps(a: Curve, b: Curve, band: tuple[float, float] = (-math.inf, math.inf)) -> Gaps:
    """The bounds are exact, since the difference is linear between the points of either curve."""
    if min(len(a.entropy), len(b.entropy)) > 1:
        start, end = max(band[0], a.entropy[0], b.entropy[0]), min(band[1], a.entropy[-1], b.entropy[-1])
        if start <= end:
            places = [start, end, *(h for h in (*a.entropy, *b.entropy) if start < h < end)]
            differences = [a.ppl_at(h) - b.ppl_at(h) for h in places]
            return Gaps(float(start), float(end), min(differences), max(differences))
    return Gaps(math.nan, math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Frontier:
    names: dict[str, Any]
    #: A row per cell. Without the columns SAMPLES, it has just `canvas_entropy` and `gen_ppl`.
    cells: pd.DataFrame

    @property
    def label(self) -> str:
        model, strategy, unmask_temp, level = (self.names[name] for name in NAMES)
        label = f"{model}, {strategy}, {level}"
        return f"{label}, unmask_temp {unmask_temp:g}" if unmask_temp else label

    @property
    def nfe(self) -> float:
        return float(self.cells["nfe"].mean())

    @property
    def imported(self) -> bool:
        return "imported" in self.cells and bool(self.cells["imported"].eq(True).any())

    @property
    def notes(self) -> str:
        spent, notes = self.cells.groupby("token_temp")["nfe"].mean(), []
        if self.imported:
            notes.append(f"{self.names['model']} is imported, so its NFE is declared and not counted")
        if not equal_nfe(least := spent.min(), most := spent.max()):
            notes.append(f"the NFE of {self.names['strategy']} runs from {least:.0f} to {most:.0f} along its curve")
        return join_notes(*notes)

    @cached_property
    def _estimates(self) -> np.ndarray:
        """(temperatures, 2, 1 + resamples): entropy and perplexity, measured and then resampled."""
        estimates = []
        for token_temp, cells in self.cells.sort_values("seed").groupby("token_temp"):
            # A study's cells share their prompts and noise, so they must share their resamples too.
            source = (self.label, token_temp) if self.imported else cells["seed"].tolist()
            estimates.append(_estimate(cells, np.random.default_rng(zlib.crc32(repr(source).encode()))))
        return np.stack(estimates)

    @cached_property
    def curves(self) -> list[Curve]:
        """The measured one, and then those of the resamples."""
        return [Curve.through(*self._estimates[:, :, number].T) for number in range(1 + RESAMPLES)]

    def points(self) -> Iterator[dict[str, Any]]:
        for (token_temp, cells), (entropy, ppl) in zip(self.cells.groupby("token_temp"), self._estimates, strict=True):
            row = {"token_temp": token_temp, "nfe": cells["nfe"].mean(), "samples": cells["n"].sum()}
            yield self.names | row | _with_interval("entropy", entropy) | _with_interval("gen_ppl", ppl)


@dataclass(frozen=True)
class FrontierFamily:
    """Frontiers that may be compared, and the human text of their length and tokenizer."""

    setting: dict[str, Any]
    frontiers: list[Frontier]
    human: dict[str, float]

    @property
    def band(self) -> tuple[float, float]:
        low, high = self.human["entropy_q1"], self.human["entropy_q3"]
        return (-math.inf, math.inf) if math.isnan(low) else (low, high)


def families(cells: pd.DataFrame) -> list[FrontierFamily]:
    swept = cells[cells["canvas_entropy"].notna()] if "canvas_entropy" in cells else cells[:0]
    # Imported texts name no axis.
    rows, shared = by_level(swept).fillna(OPTIONAL), [*COMPARABLE, *optional_in(cells)]
    found: list[FrontierFamily] = []
    if rows.empty:
        return found
    for key, group in rows.groupby(shared, sort=False, dropna=False):
        lines = group.sort_values("amount", kind="stable").groupby([*NAMES, "setup"], sort=False)
        frontiers = [Frontier(dict(zip(NAMES, names, strict=False)), own) for names, own in lines]
        # Matched values need one human text for all frontiers. The packed one is the corpus as it is.
        packed = group[group["packed"].eq(True)] if "packed" in group else group[:0]
        measured = packed if len(packed) else group
        per_seed = measured.reindex(columns=["seed", *(f"human_{name}" for name in _HUMAN)]).groupby("seed").mean()
        human = {name: float(per_seed[f"human_{name}"].mean()) for name in _HUMAN}
        lines_only = [each for each in frontiers if each.imported or each.cells["token_temp"].nunique() > 1]
        found.append(FrontierFamily(dict(zip(shared, key, strict=True)), lines_only or frontiers, human))
    return found


def frontier_table(cells: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for family in families(cells):
        rows += [family.setting | point | {"notes": each.notes} for each in family.frontiers for point in each.points()]
        if math.isfinite(family.human["entropy"]):
            human = {"model": "human", "entropy": family.human["entropy"], "gen_ppl": family.human["gen_ppl"]}
            quartiles = {"entropy_low": family.band[0], "entropy_high": family.band[1]}
            rows.append(family.setting | human | quartiles | {"notes": "its interval is the quartiles"})
    return pd.DataFrame(rows)


def with_human_strategy(table: pd.DataFrame) -> pd.DataFrame:
    """The human text follows the models that it is for, and is printed with the last of them."""
    is_human = table["model"] == "human"
    model = table["model"].mask(is_human).ffill().fillna("human")
    return table.assign(strategy=table["strategy"].mask(is_human, "human"), model=model)


def frontier_matched_table(
    cells: pd.DataFrame, entropies: Sequence[float] = (), perplexities: Sequence[float] = ()
) -> pd.DataFrame:
    """Reads each frontier at the given targets, or else at the human text's."""
    rows = []
    for family in families(cells):
        targets = [("entropy", value) for value in entropies] + [("gen_ppl", value) for value in perplexities]
        targets = targets or [(name, family.human[name]) for name in ("entropy", "gen_ppl")]
        known = [(name, value) for name, value in targets if not math.isnan(value)]
        for (matched, target), frontier in product(known, family.frontiers):
            read, other = (Curve.ppl_at, "gen_ppl") if matched == "entropy" else (Curve.entropy_at, "entropy")
            values = np.array([read(curve, target) for curve in frontier.curves])
            notes = join_notes(*_caveats(frontier.curves[0], matched, target, values[0]), frontier.notes)
            row = {"nfe": frontier.nfe, "matched": matched, "target": target, "reads": other}
            rows.append(family.setting | frontier.names | row | _with_interval("value", values) | {"notes": notes})
    return pd.DataFrame(rows)


def _caveats(curve: Curve, matched: str, target: float, value: float) -> Iterator[str]:
    if math.isnan(value):
        yield "the target is outside the measured range"
    if matched == "gen_ppl" and len(curve.entropies_at(target)) > 1:
        yield "the curve crosses the target more than once, and the highest entropy is given"


def frontier_dominance_table(cells: pd.DataFrame, band: tuple[float, float] | None = None) -> pd.DataFrame:
    """Each pair of frontiers at equal NFE or one level, within the human band unless another is given."""
    rows = []
    for family in families(cells):
        for a, b in combinations(family.frontiers, 2):
            if equal_nfe(a.nfe, b.nfe) or a.names["level"] == b.names["level"]:
                rows.append(family.setting | {"a": a.label, "b": b.label} | _dominance(a, b, band or family.band))
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["a", "b", "verdict"])


def _dominance(a: Frontier, b: Frontier, band: tuple[float, float]) -> dict[str, Any]:
    measured, *resampled = found = [gaps(*pair, band) for pair in zip(a.curves, b.curves, strict=True)]
    row: dict[str, Any] = {"start": measured.start, "end": measured.end, "verdict": measured.verdict}
    row |= _with_interval("least", np.array([each.least for each in found]))
    row |= _with_interval("most", np.array([each.most for each in found]))
    has_samples = all(len(each.curves[1].entropy) for each in (a, b))
    row["support"] = np.mean([each.verdict == measured.verdict for each in resampled]) if has_samples else math.nan
    row["supported"] = bool(row["most_high"] < 0 or row["least_low"] > 0)
    return row | {"notes": join_notes(unequal_nfe_note(a.nfe, b.nfe), a.notes, b.notes)}


def _estimate(cells: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Entropy is a mean over samples, and perplexity is weighted by token. Seeds are pooled."""
    if SAMPLES[0] not in cells or cells[SAMPLES[0]].isna().any():
        return np.column_stack([cells[["canvas_entropy", "gen_ppl"]].mean(), np.full((2, RESAMPLES), np.nan)])
    entropy, nll, tokens = (np.concatenate(cells[column].tolist()).astype(float) for column in SAMPLES)
    picks = np.vstack([np.arange(len(entropy)), rng.integers(len(entropy), size=(RESAMPLES, len(entropy)))])
    with np.errstate(invalid="ignore"):
        return np.stack([entropy[picks].mean(axis=1), np.exp(nll[picks].sum(axis=1) / tokens[picks].sum(axis=1))])


def _with_interval(name: str, values: np.ndarray) -> dict[str, float]:
    """`values` has the measured value and then its resamples."""
    known = values[1:][np.isfinite(values[1:])]
    enough = np.isfinite(values[0]) and len(known) >= _DEFINED * RESAMPLES
    low, high = np.quantile(known, [0.025, 0.975]) if enough else (math.nan, math.nan)
    return {name: float(values[0]), f"{name}_low": float(low), f"{name}_high": float(high)}


def summarize(cells: pd.DataFrame) -> tuple[list[Subtable], pd.DataFrame]:
    """Each token_temp is a setting of its own, so the summary keeps only the untempered one."""
    rest = cells[cells["canvas_entropy"].isna() | (cells["token_temp"] == 1)]
    return readable_table("frontier_matched", frontier_matched_table(cells)), rest
