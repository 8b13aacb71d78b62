"""The analysis of variance: the paper's fixed-effects table, and repeated-measures p values."""

import math
from collections.abc import Collection
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.budgets import by_budget, limit_of
from care_eval.analysis.groups import (
    FACTORS,
    across_templates,
    anova_factors,
    explained_metrics,
    is_per_item,
    item_means,
    items_of,
    join_notes,
    judged_metrics,
    varied_axes,
)
from care_eval.analysis.unspent import unmet_budgets
from care_eval.planning.grids import FactorialGrid
from care_eval.planning.record import StudyRecord
from care_eval.study.declarations.metric import metric_named

Effect = tuple[str, ...]

_NUMBERS = ("df", "df_residual", "F", "p", "partial_eta2", "eta2", "F_repeated", "epsilon", "p_repeated")
# A sum of squares this far below the values' own is rounding error.
_NEGLIGIBLE = 1e-22
_SHARED = "only the budgets that all of its strategies can meet"


def study_anova(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    """Each grid has its own, since a study as a whole need not be fully crossed. The metrics of texts come first."""
    of_texts: list[pd.DataFrame] = []
    further: list[pd.DataFrame] = []
    budgeted, unmet = by_budget(cells), unmet_budgets(cells)
    for grid in study.factorials:
        rows = _at_shared_budgets(_within(budgeted, grid), unmet) if grid.budgeted else _within(cells, grid)
        for metric in explained_metrics(rows):
            judged = rows.groupby("setup", sort=False).filter(lambda group, m=metric: m in judged_metrics(group))
            table = anova_table(judged, metric).assign(grid=grid.name)
            if grid.budgeted and len(table) and unmet["budget"].isin(grid.steps).any():
                table["notes"] = [join_notes(notes, _SHARED) for notes in table["notes"]]
            (of_texts if metric_named(metric).of == "texts" else further).append(table)
    return pd.concat(of_texts + further or [pd.DataFrame()], ignore_index=True)


def _within(rows: pd.DataFrame, grid: FactorialGrid) -> pd.DataFrame:
    if grid.budgeted:
        rows = rows.assign(steps=rows["budget"])
    levels = {column: values for column, values in grid.levels.items() if column in rows}
    return rows[rows[list(levels)].isin(levels).all(axis=1)]


def _at_shared_budgets(rows: pd.DataFrame, unmet: pd.DataFrame) -> pd.DataFrame:
    """Leaves out the budgets that one of the strategies cannot meet, since an ANOVA needs every combination."""
    holes = unmet.merge(rows[["setup", "strategy"]].drop_duplicates())
    own, left_out = (pd.MultiIndex.from_frame(each[["setup", "budget"]]) for each in (rows, holes))
    return rows[~own.isin(left_out)]


def anova_table(cells: pd.DataFrame, metric: str = "mauve") -> pd.DataFrame:
    """A row per setting and effect. What cannot be computed is NaN, with the reason in `notes`.

    Rows of `by_budget` have their budgets in the place of `steps`, and the effects are named after their unit.
    """
    rows = []
    for setting, group in across_templates(cells, ignoring=varied_axes(cells)):
        names = {"steps": limit_of(group.nlargest(1, "steps")).unit} if "unit" in group else {}
        for effect, numbers, notes in _anova(group, metric):
            label = " × ".join(names.get(factor, factor) for factor in effect)
            values = {name: float(numbers.get(name, math.nan)) for name in _NUMBERS}
            rows.append({**setting, "metric": metric, "effect": label, **values, "notes": notes})
    return pd.DataFrame(rows)


def has_anova(cells: pd.DataFrame, metric: str) -> bool:
    """Whether the design of any setting allows one."""
    return any(not _obstacle(group, metric) for _, group in across_templates(cells, ignoring=varied_axes(cells)))


def _design(cells: pd.DataFrame, metric: str) -> tuple[Effect, pd.DataFrame]:
    """The factors that vary, and the cells that have a `value`."""
    factors = tuple(name for name in (*anova_factors(cells), "template") if name in cells and cells[name].nunique() > 1)
    return factors, cells.assign(value=cells[metric].astype(float)).dropna(subset="value")


def _anova(cells: pd.DataFrame, metric: str) -> list[tuple[Effect, dict[str, float], str]]:
    """Each effect, with its numbers and its notes."""
    factors, data = _design(cells, metric)
    effects = [effect for size in range(1, len(factors) + 1) for effect in combinations(factors, size)]
    if obstacle := _obstacle(cells, metric):
        return [(effect, {}, obstacle) for effect in effects or [FACTORS[:1]]]

    is_one_seed, sizes = not data.duplicated(list(factors)).any(), [data[factor].nunique() for factor in factors]
    axes = [[factors.index(factor) for factor in effect] for effect in effects]
    blocks = data.pivot(index="seed", columns=list(factors), values="value").sort_index(axis=1).dropna()
    notes = [] if is_one_seed else _design_notes(data, factors, len(blocks))
    if is_per_item(data, metric) and len(blocks):
        whole = data[data["seed"].isin(blocks.index)].groupby(list(factors))
        blocks = pd.DataFrame({levels: item_means(same[items_of(metric)]) for levels, same in whole})
        notes.append("p_repeated takes the items for blocks")
        if not is_one_seed:
            notes.append("F and p, which take seeds, overstate the evidence")
    elif metric.startswith("score"):
        notes.append(f"without {items_of(metric)}, every p holds for these very items alone")
    rows = []
    for effect, own, fixed in zip(effects, axes, _fixed_effects(data, factors, sizes, axes), strict=True):
        numbers = fixed | _repeated_measures(blocks.to_numpy(), sizes, own)
        lacking = ""
        if "F" not in numbers:
            cause = "each cell has one seed" if is_one_seed else "the seeds do not differ"
            lacking = f"no F: {cause}, so there is no error variance"
        elif "p_repeated" not in numbers and len(blocks) > 1:
            lacking = "no p_repeated: the effect is the same for every seed"
        rows.append((effect, numbers, join_notes(lacking, *notes)))
    return rows


def _obstacle(cells: pd.DataFrame, metric: str) -> str:
    """Why there is no ANOVA, or nothing."""
    factors, data = _design(cells, metric)
    if not factors:
        return "no ANOVA: strategy, steps and unmask_temp each have one value; vary at least one"
    if data.empty:
        return f"no ANOVA: no cell has a value of {metric}"
    present = set(data[list(factors)].itertuples(index=False, name=None))
    for levels in product(*(cells[factor].unique() for factor in factors)):
        if levels not in present:
            cell = ", ".join(f"{factor} {level}" for factor, level in zip(factors, levels, strict=True))
            return f"no ANOVA: it needs every combination of levels, and {cell} has no value of {metric}"
    if len(data) == len(present) and not ("template" in factors and is_per_item(data, metric)):
        return "no ANOVA: with one seed per cell there is no error variance; run two or more seeds"
    return ""


def _fixed_effects(
    data: pd.DataFrame, factors: Effect, sizes: list[int], effects: list[list[int]]
) -> list[dict[str, float]]:
    """Each effect is given by its factors' places. Without an error variance, none has numbers."""
    centred = data["value"] - data["value"].mean()
    by_cell = centred.groupby([data[factor] for factor in factors])
    total, residual = float((centred**2).sum()), float(((centred - by_cell.transform("mean")) ** 2).sum())
    if residual <= _NEGLIGIBLE * float((data["value"] ** 2).sum()):
        return [{} for _ in effects]
    means, counts = (each.to_numpy().reshape(sizes) for each in (by_cell.mean(), by_cell.size()))
    df_residual, found = len(data) - means.size, []
    for axes in effects:
        # Type II equals the paper's table when cells are balanced, and does not depend on the order when not.
        own, df = _type_two_sum(means, counts, axes), math.prod(sizes[axis] - 1 for axis in axes)
        f_value = own / df / (residual / df_residual)
        test = {"df": df, "df_residual": df_residual, "F": f_value, "p": special.fdtrc(df, df_residual, f_value)}
        found.append(test | {"partial_eta2": own / (own + residual), "eta2": own / total})
    return found


def _repeated_measures(blocks: np.ndarray, sizes: list[int], axes: list[int]) -> dict[str, float]:
    """The test has Greenhouse and Geisser's correction. `blocks` is (seeds or items, cells)."""
    if (count := len(blocks)) < 2:
        return {}
    # Of each block's cells, only the part that belongs to the effect is kept.
    contrasts = blocks.reshape(count, *sizes)
    for axis, size in enumerate(sizes):
        mean = contrasts.mean(axis=axis + 1, keepdims=True)
        contrasts = contrasts - mean if axis in axes else mean * math.sqrt(size)
    contrasts = contrasts.reshape(count, -1)
    spread, df = contrasts - contrasts.mean(axis=0), math.prod(sizes[axis] - 1 for axis in axes)
    # Either product has the covariance's eigenvalues, so the smaller one is taken.
    covariance = (spread @ spread.T if count < spread.shape[1] else spread.T @ spread) / (count - 1)
    error = np.trace(covariance)
    if error <= _NEGLIGIBLE * (blocks**2).sum():
        return {}
    f_value = count * (contrasts.mean(axis=0) ** 2).sum() / error
    epsilon = error**2 / (df * (covariance**2).sum())
    p_value = special.fdtrc(epsilon * df, epsilon * df * (count - 1), f_value)
    return {"F_repeated": f_value, "epsilon": epsilon, "p_repeated": p_value}


def _design_notes(data: pd.DataFrame, factors: Effect, whole_seeds: int) -> list[str]:
    notes = []
    seeds = data["seed"].nunique()
    if data.groupby(list(factors)).size().nunique() > 1:
        notes.append("cells have unequal numbers of seeds, so sums of squares are of type II")
    if whole_seeds < 2:
        notes.append("no p_repeated: fewer than two seeds have every cell")
    elif whole_seeds < seeds:
        notes.append(f"p_repeated uses the {whole_seeds} of {seeds} seeds that have every cell")
    if seeds < 3:
        notes.append(f"{seeds} seeds, where the protocol asks for three")
    if "samples_hash" in data and data.duplicated(["seed", "samples_hash"]).any():
        notes.append("some cells have identical samples, which p counts as independent")
    return notes


def _type_two_sum(means: np.ndarray, counts: np.ndarray, effect: Collection[int]) -> float:
    """What the effect of these axes adds to all effects that do not contain it. Every cell needs a value or more.

    The arrays have an axis for each factor. The time grows only as the number of cells.
    """
    terms = [frozenset(np.flatnonzero(chosen).tolist()) for chosen in product((False, True), repeat=means.ndim)]
    others = [term for term in terms if not term.issuperset(effect)]
    added = _residuals(means, counts, others) - _residuals(means, counts, [*others, frozenset(effect)])
    return float((added**2).sum())


def _residuals(means: np.ndarray, counts: np.ndarray, terms: list[frozenset[int]]) -> np.ndarray:
    """Of the weighted least squares over the cells. With each term, `terms` has all of its parts.

    The terms that hold the longest axis are fitted for each of its levels alone, so no matrix grows with its square.
    """
    longest = int(np.argmax(means.shape))
    values, weights = (np.moveaxis(each, longest, 0).reshape(means.shape[longest], -1, 1) for each in (means, counts))
    weights, sizes = np.sqrt(weights), {axis: size for axis, size in enumerate(means.shape) if axis != longest}

    def design(chosen: list[frozenset[int]]) -> np.ndarray:
        """(levels, the other axes' cells, columns)"""
        columns = (_columns(term, sizes) for term in chosen)
        return weights * np.hstack([np.empty((values.shape[1], 0)), *columns])

    own = np.linalg.qr(design([term for term in terms if longest in term])).Q
    joined = np.concatenate([weights * values, design([t for t in terms if t | {longest} not in terms])], axis=2)
    rest = (joined - own @ (own.swapaxes(1, 2) @ joined)).reshape(means.size, -1)
    shared = np.linalg.qr(rest[:, 1:]).Q
    return np.asarray(rest[:, 0] - shared @ (shared.T @ rest[:, 0]))


def _columns(term: frozenset[int], sizes: dict[int, int]) -> np.ndarray:
    """A row for each cell of these axes, and a column for each of the term's degrees of freedom."""
    columns: np.ndarray = np.ones((1, 1))
    for axis, size in sizes.items():
        columns = np.kron(columns, np.eye(size)[:, 1:] if axis in term else np.ones((size, 1)))
    return columns
