"""The paper's tables: means over seeds, the twin control, and models side by side."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_steps, with_mean_steps
from care_eval.analysis.groups import (
    FACTORS,
    SETTING,
    at_shared_seeds,
    averaged_metrics,
    by_seed,
    by_setting,
    explained_metrics,
    human_by_seed,
    human_means,
    human_row,
    in_reading_order,
    methods_of,
    setting_columns,
    strategies_of,
    temperatures_in,
    text_cells,
)
from care_eval.analysis.means import mean_and_error, seed_means
from care_eval.analysis.paired import ErrorsByDocument, paired
from care_eval.study.declarations.axis import OPTIONAL, optional_in
from care_eval.study.strategies import AUTOREGRESSIVE, BASELINE, HEADLINE, baseline_among, parse_strategy

NOISY_SE = 0.03
#: Models are ranked together only where all of these agree.
COMPARABLE = tuple(column for column in SETTING if column not in ("model", "setup"))
_PAPER_STEPS, _PAPER_TEMPERATURE = 256, 0.25
_METRICS = ("mauve", "ppl")
_MEETING = ["baseline", "strategy", "steps", "unmask_temp"]


def deterministic_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    return _means(with_mean_steps(cells[cells["unmask_temp"] == 0]), ["nfe"], errors)


def stochasticity_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    cells = with_mean_steps(cells)
    keys = [*setting_columns(cells), "strategy"]
    # A budget may afford a strategy other steps at each temperature.
    at_steps, at_level = (
        cells.groupby([*keys, column], dropna=False)["unmask_temp"].transform("nunique")
        for column in ("steps", "level")
    )
    swept = cells[(at_steps > 1) | (at_level > 1)]
    return _means(swept if len(swept) else cells, ["nfe"], errors)


def remask_fraction_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    cells = by_steps(cells)
    rules = cells[strategies_of(cells).map(lambda strategy: strategy.is_protocol_rule)]
    rules = rules.assign(rule=methods_of(rules), fraction=rules["strategy"].map(_fraction))
    levels = rules.groupby([*setting_columns(rules), "rule", "steps", "unmask_temp"], dropna=False)
    varied = rules[levels["fraction"].transform("nunique") > 1]
    return _means(varied, ["nfe", "remasks"], errors, by_fraction=True)


def seeds_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row per cell, with the mean and standard error over the cells that differ from it only in their seed."""
    parts = []
    for setting, group in by_setting(with_mean_steps(cells)):
        keys = [name for name in (*SETTING, *FACTORS) if name in group]
        means = seed_means(group, ["mauve", "nfe"], errors).rename(columns={"mauve": "mean", "mauve_se": "se"})
        parts.append(group[[*keys, "seed", "mauve"]].merge(means[[*keys, "nfe", "mean", "se"]], "left", keys))
        human = human_by_seed(group, ["mauve"]).reset_index()
        parts.append(human.assign(**setting, strategy="human", mean=human["mauve"].mean(), se=human["mauve"].sem()))
    table = pd.concat(parts, ignore_index=True)
    return table.assign(noisy=table["se"] >= NOISY_SE)


def acceptance_table(cells: pd.DataFrame) -> pd.DataFrame:
    groups = cells.groupby([*setting_columns(cells), "strategy", *temperatures_in(cells)], sort=False, dropna=False)
    table = groups.agg(
        acceptance=("acceptance", "mean"),
        lowest=("acceptance", "min"),
        highest=("acceptance", "max"),
        texts=("n", "sum"),
        empty=("n_empty", "sum"),
    )
    return in_reading_order(table.reset_index())


def _fraction(strategy: str) -> float:
    return float(parse_strategy(strategy).value_of("fraction"))


def _means(cells: pd.DataFrame, counts: list[str], errors: ErrorsByDocument, by_fraction: bool = False) -> pd.DataFrame:
    parts = []
    for setting, group in by_setting(cells):
        metrics = averaged_metrics(group)
        means = seed_means(group, [*counts, *metrics], errors).drop(columns=[f"{count}_se" for count in counts])
        if by_fraction:
            means.insert(means.columns.get_loc("strategy") + 1, "fraction", means["strategy"].map(_fraction))
            means = means.sort_values(["unmask_temp", "steps", "fraction"])
        parts += [means, pd.DataFrame(human_row(setting, group, metrics))]
    return pd.concat(parts, ignore_index=True)


def twin_control_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A remasking strategy's effect, split into that of its schedule and that of remasking itself."""
    rows = []
    for setting, group in by_setting(by_steps(cells)):
        for metric in explained_metrics(group):
            for (unmask_temp, steps), level in group.groupby(["unmask_temp", "steps"]):
                sides = {parse_strategy(name).stored.text: side for name, side in by_seed(level).items()}
                for spec in map(parse_strategy, sides):
                    if spec.is_twin:
                        continue
                    three = spec.without_remasking.text, spec.twin.text, spec.text
                    if {*three} <= sides.keys():
                        names = {"metric": metric, "strategy": spec.text, "baseline": three[0]}
                        names |= {"steps": steps, "unmask_temp": unmask_temp}
                        rows.append({**setting, **names, **_split([sides[name] for name in three], metric, errors)})
    return pd.DataFrame(rows)


def _split(three: list[pd.DataFrame], metric: str, errors: ErrorsByDocument) -> dict[str, Any]:
    baseline, twin, own = at_shared_seeds(three, metric)
    row: dict[str, Any] = {"seeds": len(own), "twin_nfe": twin["nfe"].mean()}
    row |= {"baseline_nfe": baseline["nfe"].mean(), "nfe": own["nfe"].mean()}
    row |= {"baseline_mean": baseline[metric].mean(), "twin": twin[metric].mean(), "mean": own[metric].mean()}
    units = []
    for name, sides in {"total": (own, baseline), "schedule": (twin, baseline), "remasking": (own, twin)}.items():
        test = paired(*sides, metric, errors)
        row |= {name: test["gap"], f"{name}_ci": max(test["ci_high"] - test["gap"], test["gap"] - test["ci_low"])}
        units.append(test["unit"])
    row["unit"] = ", ".join(dict.fromkeys(units))
    clear = abs(row["total"]) > row["total_ci"]
    return row | {"schedule_share": row["schedule"] / row["total"] if clear else math.nan}


def leaderboard_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Models meet at the strategy, steps and unmask_temp that most have; of several, the nearest to the paper's."""
    rows, comparable = [], [column for column in COMPARABLE if column in cells]
    for key, group in text_cells(cells).groupby(comparable, sort=False, dropna=False):
        pairs = pd.DataFrame(_pairs(by_steps(group), errors))
        if pairs.empty:
            continue
        chosen = max((same for _, same in pairs.groupby(_MEETING)), key=_merit)
        entries = chosen.sort_values("none_mauve", ascending=False).to_dict("records")
        entries = [entry | {"pass_at_1": _pass_at_1(cells, entry["model"])} for entry in entries]
        for setting, own in by_setting(group[~group["setup"].isin(chosen["setup"])]):
            entries += _outsider(setting["model"], own, errors)
        entries.append({"model": "human", **_as_none(human_means(group, _METRICS))})
        rows += [dict(zip(comparable, key, strict=True)) | {"notes": ""} | entry for entry in entries]
    table = pd.DataFrame(rows).drop(columns=["setup", "baseline"])
    return table.assign(notes=table.pop("notes"))


def _pairs(cells: pd.DataFrame, errors: ErrorsByDocument) -> Iterator[dict[str, Any]]:
    for (setup, model, steps, unmask_temp), level in cells.groupby(["setup", "model", "steps", "unmask_temp"]):
        sides = by_seed(level)
        if (name := baseline_among(sides)) is None:
            continue
        baseline = sides.pop(name)
        for strategy, side in sides.items():
            row = {"setup": setup, "model": model, "strategy": strategy, "steps": steps, "unmask_temp": unmask_temp}
            row |= _as_none(mean_and_error(baseline, _METRICS, errors)) | mean_and_error(side, _METRICS, errors)
            row |= {"baseline": name, "none_nfe": baseline["nfe"].mean(), "nfe": side["nfe"].mean()}
            test = paired(baseline, side, "mauve", errors)
            yield row | {"gap": test["gap"], "gap_se": test["se"], "unit": test["unit"]}


def _as_none(values: dict[str, float]) -> dict[str, float]:
    return {f"none_{name}": value for name, value in values.items()}


def _merit(same: pd.DataFrame) -> tuple[float, ...]:
    """A baseline with settings, such as none:block=32, is the last resort."""
    baseline, strategy, steps, unmask_temp = same[_MEETING].iloc[0]
    nearness = -abs(steps - _PAPER_STEPS), -abs(unmask_temp - _PAPER_TEMPERATURE)
    return baseline == BASELINE, len(same), strategy == HEADLINE, *nearness


def _outsider(model: str, cells: pd.DataFrame, errors: ErrorsByDocument) -> list[dict[str, Any]]:
    """The rows of a model that the chosen level leaves out."""
    references = by_seed(cells[methods_of(cells) == AUTOREGRESSIVE])
    if not references:
        return [{"model": model, "notes": "not run with both strategies at these steps and unmask_temp"}]
    note = "the autoregressive reference, shown in the columns of none"
    return [
        {"model": model, "strategy": strategy, "none_nfe": side["nfe"].mean(), "notes": note}
        | _as_none(mean_and_error(side, _METRICS, errors))
        for strategy, side in references.items()
    ]


def _pass_at_1(cells: pd.DataFrame, model: str) -> float:
    """The baseline's score on HumanEval, at its lowest temperatures and most steps."""
    rows = cells[(cells["model"] == model) & (cells["task"] == "humaneval") & (cells["strategy"] == BASELINE)]
    for name in optional_in(cells):
        rows = rows[rows[name] == OPTIONAL[name]]
    for column, pick in (("token_temp", "min"), ("unmask_temp", "min"), ("steps", "max"), ("n", "max")):
        rows = rows[rows[column] == rows[column].agg(pick)]
    return float(rows["score"].mean()) if len(rows) and rows["setup"].nunique() == 1 else math.nan
