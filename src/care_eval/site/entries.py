"""A leaderboard's entries: each strategy's results over seeds, with intervals and verdicts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Arm
from care_eval.analysis.budgets import by_budget, by_level, equal_nfe, found_dial, has_own_work, limit_of
from care_eval.analysis.contrasts import compute_matched_table, contrasts_table
from care_eval.analysis.groups import (
    TUNED_AXIS,
    by_setting,
    distance_of,
    human_by_seed,
    is_tuned,
    judged_metrics,
    temperatures_in,
)
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.study.declarations.axis import in_words, optional_levels
from care_eval.study.declarations.metric import adopt_metrics, main_metrics, metric_named, own_metrics
from care_eval.study.keys import digest
from care_eval.study.limit import Limit
from care_eval.study.strategies import StrategySpec, parse_strategy

METRICS = (*main_metrics(), "acceptance", "remasks")
_TEST = (
    *("baseline", "gap", "joint_gap", "se", "ci_low", "ci_high", "p", "p_holm", "verdict", "notes", "unit", "size"),
    *("more_samples", "across_templates"),
)


@dataclass(frozen=True)
class ShownValue:
    """An entry's value in one metric."""

    mean: float
    se: float | None = None
    #: The 95% interval, cut to the values that the metric can have.
    low: float | None = None
    high: float | None = None
    #: A reported number can be a range that ends here, and can have something wrong with it.
    up_to: float | None = None
    doubt: str = ""
    #: How many seeds have a value.
    seeds: int | None = None
    #: What the standard error is over.
    unit: str = ""


@dataclass
class Entry:
    """A row of a board: one strategy at one unmask_temp and cost, over all seeds."""

    id: str
    source: str
    model: str
    #: Equal for the entries of one source that may be tested against each other.
    run: str
    strategy: str
    unmask_temp: float
    #: The mean, where a budget afforded the seeds different steps.
    steps: float | None
    #: The step counts and budgets that it stands for.
    limits: list[Limit]
    metrics: dict[str, ShownValue]
    #: The counted passes. A reported entry has none.
    nfe: float | None = None
    nfe_range: tuple[float, float] | None = None
    saturated: bool = False
    #: By metric, the tests of the baseline minus this entry at equal steps. `equal` says whether they cost the same.
    contrasts: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: For each `budget` that it serves: its `status`, the main metric's test, and the `tests` by metric.
    budgets: list[dict[str, Any]] = field(default_factory=list)
    #: The board's budgets that it spends, though it was run by steps, each with a record like those in `budgets`.
    meets: list[tuple[Limit, dict[str, Any]]] = field(default_factory=list)
    #: Each seed's cell has its `id`, `seed`, `n`, `values` and `notes`.
    cells: list[dict[str, Any]] = field(default_factory=list)
    #: Where it is on the Pareto front, as `boards` names the scopes.
    fronts: list[str] = field(default_factory=list)
    #: If its settings and unmask_temp were tuned: the best of how many it is.
    trials: int | None = None
    #: It is set where tuning chose it too. Otherwise it is the board's.
    token_temp: float | None = None
    flops: float | None = None
    #: Whether its model is a word chain, which scores its own texts.
    of_a_chain: bool = False
    #: Whether its plug-in computes so much itself that passes do not measure its cost.
    has_own_work: bool = False

    @property
    def spec(self) -> StrategySpec:
        return parse_strategy(self.strategy)

    @property
    def line(self) -> str:
        """What a chart joins it to. Tuning chooses a method's settings anew for each budget."""
        return self.spec.method if self.trials else self.strategy

    @property
    def budget_amounts(self) -> list[int]:
        return [limit.amount for limit in self.limits if limit.is_budget]


def _estimate(cells: pd.DataFrame, metric: str, errors: ErrorsByDocument = BY_SEED) -> ShownValue | None:
    if metric not in cells or cells[metric].isna().all():
        return None
    mean, se, low, high, unit = estimate(cells, metric, errors)
    # Equal values say nothing of the spread, so the page claims no interval.
    ends = (math.nan, math.nan) if math.isclose(low, high, rel_tol=1e-11) else (low, high)
    least, greatest = metric_named(metric).within
    if least <= mean <= greatest:
        ends = max(ends[0], least), min(ends[1], greatest)
    return ShownValue(mean, se, *ends, seeds=int(cells[metric].count()), unit=unit)


def estimates(cells: pd.DataFrame, errors: ErrorsByDocument = BY_SEED) -> dict[str, ShownValue]:
    return {metric: found for metric in (*METRICS, *own_metrics(cells)) if (found := _estimate(cells, metric, errors))}


def human_estimates(cells: pd.DataFrame) -> dict[str, ShownValue]:
    return estimates(human_by_seed(cells, [*METRICS, *own_metrics(cells)]))


def run_key(source: str, setting: Mapping[str, Any]) -> str:
    token_temp = "tuned" if TUNED_AXIS in setting else float(setting["token_temp"])
    return digest(source, setting["setup"], token_temp, *in_words(optional_levels(setting)))


def cell_id(samples_file: str) -> str:
    return digest(samples_file)


def measured_entries(
    source: str, cells: pd.DataFrame, errors: ErrorsByDocument = BY_SEED
) -> Iterator[tuple[dict[str, Any], pd.DataFrame, list[Entry]]]:
    """Each setting with its cells and entries. Holm's correction runs over all of `cells`, as in a study's tables."""
    adopt_metrics(cells)
    contrasts = contrasts_table(cells, errors).to_dict("records")
    matched = compute_matched_table(cells, errors, each_metric=True).to_dict("records") if len(by_budget(cells)) else []
    for setting, group in by_setting(cells):
        run = run_key(source, setting)
        entries = _entries(source, run, group, errors)
        for row in (row for row in contrasts if run_key(source, row) == run):
            entry, test = _test(row, [e for e in entries if Limit("steps", row["steps"]) in e.limits])
            entry.contrasts[row["metric"]] = test | {"baseline_nfe": row["baseline_nfe"]}
        for row in (row for row in matched if run_key(source, row) == run and pd.notna(row["nfe"])):
            entry, test = _test(row, [e for e in entries if row["budget"] in e.budget_amounts])
            if row["metric"] == judged_metrics(group)[0]:
                entry.budgets.append({"budget": row["budget"], "status": row["status"], "tests": {}} | test)
            entry.budgets[-1]["tests"][row["metric"]] = test
        yield setting, group, entries


def _test(row: Mapping[str, Any], rivals: list[Entry]) -> tuple[Entry, dict[str, Any]]:
    """The entry that a table's row is about, among those with its limit, and that row's test."""
    entry = {(e.strategy, e.unmask_temp): e for e in rivals}[row["strategy"], row["unmask_temp"]]
    # A tuned entry has the temperature that suits it, and competes at any.
    met = (e for e in rivals if e.unmask_temp == entry.unmask_temp or e.trials)
    baseline = next((other for other in met if other.strategy == row.get("baseline")), None)
    equal = baseline is not None and _cost_the_same(entry, baseline)
    return entry, {name: row.get(name) for name in _TEST} | {"equal": equal}


def _cost_the_same(one: Entry, other: Entry) -> bool:
    """FLOPs decide where they were counted, but one more pass of the same cost is allowed, as it is without them."""
    passes = one.nfe or 1, other.nfe or 1
    if one.flops is None or other.flops is None:
        return equal_nfe(*passes) and not (one.has_own_work or other.has_own_work)
    alike = equal_nfe(*passes) and equal_nfe(one.flops / passes[0], other.flops / passes[1])
    return alike or equal_nfe(one.flops, other.flops)


def _entries(source: str, run: str, cells: pd.DataFrame, errors: ErrorsByDocument) -> list[Entry]:
    """A step count and a budget that led to the same cells are one entry."""
    entries: dict[str, Entry] = {}
    groups = by_level(cells).groupby(["strategy", "unmask_temp", "level"], sort=False)
    for (strategy, unmask_temp, _), seeds in groups:
        seeds, temperatures = seeds.sort_values("seed"), seeds[temperatures_in(seeds)].iloc[0]
        # All budgets that a dial meets have the same steps.
        found = seeds[["seed", "steps"]].to_numpy().tolist(), *found_dial(seeds).values()
        key = digest(run, strategy, *temperatures, *found)
        if key not in entries:
            entries[key] = Entry(
                id=key,
                source=source,
                model=seeds["model"].iloc[0],
                run=run,
                strategy=strategy,
                unmask_temp=unmask_temp,
                steps=seeds["steps"].mean(),
                limits=[],
                metrics=estimates(seeds, errors),
                nfe=seeds["nfe"].mean(),
                flops=None if math.isnan(flops := Arm(seeds).flops) else flops,
                of_a_chain=bool(distance_of(seeds)),
                has_own_work=has_own_work(seeds),
                nfe_range=(seeds["nfe_min"].min(), seeds["nfe_max"].max()),
                saturated=bool(seeds["saturated"].all()),
                trials=int(seeds["trials"].iloc[0]) if is_tuned(seeds) else None,
                token_temp=seeds["token_temp"].iloc[0] if TUNED_AXIS in seeds else None,
                cells=[_cell(row, own_metrics(seeds)) for row in seeds.to_dict("records")],
            )
        entries[key].limits.append(limit_of(seeds))
    return list(entries.values())


def _cell(row: dict[str, Any], own: list[str]) -> dict[str, Any]:
    values = {name: row[name] for name in (*METRICS, *own, "nfe", "steps") if pd.notna(row.get(name))}
    return {"id": cell_id(row["samples_file"]), "values": values, **{key: row[key] for key in ("seed", "n", "notes")}}
