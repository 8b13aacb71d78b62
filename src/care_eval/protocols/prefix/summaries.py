"""Tables that are means over seeds, cut as the paper cuts them."""

from collections.abc import Sequence

import pandas as pd

from care_eval.analysis.budgets import by_steps, with_mean_steps
from care_eval.analysis.groups import (
    FACTORS,
    averaged_metrics,
    by_setting,
    human_row,
    in_reading_order,
    seed_means,
    setting_columns,
)
from care_eval.study.strategies import PROTOCOL_RULES, base_name, is_twin, method_name, written_value

NOISY_SE = 0.03


def deterministic_table(cells: pd.DataFrame) -> pd.DataFrame:
    return _means(with_mean_steps(cells[cells["unmask_temp"] == 0]), ["nfe"])


def stochasticity_table(cells: pd.DataFrame) -> pd.DataFrame:
    cells = with_mean_steps(cells)
    keys = [*setting_columns(cells), "strategy"]
    # A budget may afford a strategy other steps at each temperature.
    at_steps, at_level = (
        cells.groupby([*keys, column], dropna=False)["unmask_temp"].transform("nunique")
        for column in ("steps", "level")
    )
    swept = cells[(at_steps > 1) | (at_level > 1)]
    return _means(swept if len(swept) else cells, ["nfe"])


def remask_fraction_table(cells: pd.DataFrame) -> pd.DataFrame:
    cells = by_steps(cells)
    rules = cells[cells["strategy"].map(lambda name: base_name(name) in PROTOCOL_RULES and not is_twin(name))]
    rules = rules.assign(rule=rules["strategy"].map(method_name), fraction=rules["strategy"].map(_fraction))
    levels = rules.groupby([*setting_columns(rules), "rule", "steps", "unmask_temp"], dropna=False)
    varied = rules[levels["fraction"].transform("nunique") > 1]
    table = _means(varied, ["nfe", "remasks"], by_fraction=True)
    table.insert(table.columns.get_loc("strategy") + 1, "fraction", table["strategy"].map(_fraction))
    return table


def seeds_table(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell, with the mean and standard error of its row in the readable table."""
    parts = []
    for setting, group in by_setting(with_mean_steps(cells)):
        human = group.groupby("seed", as_index=False)["mauve_human"].mean().rename(columns={"mauve_human": "mauve"})
        parts += [group[[*setting, *FACTORS, "seed", "mauve"]], human.assign(**setting, strategy="human")]
    table = pd.concat(parts, ignore_index=True)
    values = table.groupby([*setting_columns(table), *FACTORS], dropna=False)["mauve"]
    table = table.assign(mean=values.transform("mean"), se=values.transform("sem"))
    return table.assign(noisy=table["se"] >= NOISY_SE)


def acceptance_table(cells: pd.DataFrame) -> pd.DataFrame:
    groups = cells.groupby([*setting_columns(cells), "strategy", "unmask_temp"], sort=False, dropna=False)
    table = groups.agg(
        acceptance=("acceptance", "mean"),
        lowest=("acceptance", "min"),
        highest=("acceptance", "max"),
        texts=("n", "sum"),
        empty=("n_empty", "sum"),
    )
    return in_reading_order(table.reset_index())


def _fraction(strategy: str) -> float:
    return float("nan") if strategy == "human" else float(written_value(strategy, "fraction"))


def _means(cells: pd.DataFrame, counts: Sequence[str], by_fraction: bool = False) -> pd.DataFrame:
    parts = []
    for setting, group in by_setting(cells):
        metrics = averaged_metrics(group)
        means = seed_means(group, [*counts, *metrics]).drop(columns=[f"{count}_se" for count in counts])
        if by_fraction:
            means = means.iloc[means["strategy"].map(_fraction).argsort()].sort_values(
                ["unmask_temp", "steps"], kind="stable"
            )
        parts += [means, pd.DataFrame(human_row(setting, group, metrics))]
    return pd.concat(parts, ignore_index=True)
