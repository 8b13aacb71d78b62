"""The protocol's seven points, judged from what the cells hold."""

from collections.abc import Callable

import pandas as pd

from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import FACTORS, by_setting, is_tuned, methods_of, strategies_of
from care_eval.study.bounds import MIN_SEEDS, UNMASK_TEMPS
from care_eval.study.strategies import AUTOREGRESSIVE, BASELINE

#: For each thing judged, whether it meets the point; and the evidence in words.
Judgement = tuple[pd.Series, str]


def checklist_table(cells: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for setting, group in by_setting(cells):
        reference = (methods_of(group) == AUTOREGRESSIVE).all()
        for number, (requirement, judge) in enumerate(_POINTS.items(), start=1):
            met, evidence = judge(group)
            status = "met" if met.all() else "partly" if met.any() else "not met"
            if reference and judge in (_sweep, _baseline):
                status, evidence = "does not apply", "an autoregressive reference has no order to vary"
            rows.append(setting | {"point": number, "requirement": requirement, "status": status, "evidence": evidence})
    return pd.DataFrame(rows)


def _of(met: pd.Series, things: str) -> str:
    return f"{met.sum()} of {len(met)} {things}"


def _passes(cells: pd.DataFrame) -> Judgement:
    met = cells["nfe"] > 0
    return met, f"{_of(met, 'cells')} have a counted NFE, from {cells['nfe'].min():.0f} to {cells['nfe'].max():.0f}"


def _metrics(cells: pd.DataFrame) -> Judgement:
    present = cells[["mauve", "ppl", "self_bleu", "distinct_3"]].notna()
    met, lacking = present.all(axis=1), ", ".join(present.columns[~present.all()])
    evidence = f"{_of(met, 'cells')} have all four"
    return met, f"{evidence}; the others lack {lacking}" if lacking else evidence


def _sweep(cells: pd.DataFrame) -> Judgement:
    swept = by_level(cells).groupby(["strategy", "level"])["unmask_temp"].agg(lambda found: {*UNMASK_TEMPS} <= {*found})
    met = swept.groupby("strategy").any()
    run = ", ".join(f"{value:g}" for value in sorted(cells["unmask_temp"].unique()))
    return met, f"{_of(met, 'strategies')} have all four values; the study has {run}"


def _filter(cells: pd.DataFrame) -> Judgement:
    met = cells["n_accepted"] > 0
    shares = f"{cells['acceptance'].min():.1%} to {cells['acceptance'].max():.1%}"
    return met, f"{_of(met, 'cells')} kept texts; acceptance is {shares}"


def _baseline(cells: pd.DataFrame) -> Judgement:
    levels = by_level(cells)
    if is_tuned(cells):
        levels = levels.assign(strategy=[each.name for each in strategies_of(levels)], unmask_temp=0)
    # Only the protocol's own baseline counts, and not one such as none:block=32. Stored badges are verified by this.
    levels["is_baseline"] = levels["strategy"] == BASELINE
    levels["beside"] = levels.groupby(["level", "unmask_temp", "seed"])["is_baseline"].transform("any")
    met = levels.groupby([*FACTORS, "seed"])["beside"].any()
    return met, f"{_of(met, 'cells')} have {BASELINE} at their steps or budget, unmask_temp and seed"


def _seeds(cells: pd.DataFrame) -> Judgement:
    levels = by_level(cells)
    levels["seeds"] = levels.groupby(["strategy", "level", "unmask_temp"])["seed"].transform("nunique")
    seeds = levels.groupby([*FACTORS, "seed"])["seeds"].max()
    met = seeds >= MIN_SEEDS
    return met, f"{_of(met, 'cells')} are among {MIN_SEEDS} or more seeds; the fewest is {seeds.min()}"


def _evaluator(cells: pd.DataFrame) -> Judgement:
    evaluator = cells["evaluator"].iloc[0]
    own = cells["ppl_true"].notna() | (cells["model"] == evaluator)
    what = "which wrote the texts itself" if own.any() else "another model"
    return ~own & cells["ppl"].notna(), f"{_of(cells['ppl'].notna(), 'cells')} are scored by {evaluator}, {what}"


_POINTS: dict[str, Callable[[pd.DataFrame], Judgement]] = {
    "NFE is reported": _passes,
    "MAUVE, perplexity, Self-BLEU and Distinct-3": _metrics,
    "unmask_temp 0, 0.1, 0.25 and 0.5": _sweep,
    "English filter, with its acceptance": _filter,
    "the baseline none": _baseline,
    "three or more seeds": _seeds,
    "an external evaluator": _evaluator,
}
REQUIREMENTS = tuple(_POINTS)
