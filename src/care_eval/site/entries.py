"""A leaderboard's entries: each strategy's means over seeds, with what the study's tables say of it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Arm, contests
from care_eval.analysis.budgets import by_level, found_dial, has_budgets, limit_of
from care_eval.analysis.comparison import all_conclusions
from care_eval.analysis.contrasts import compute_matched_table, contrasts_table
from care_eval.analysis.groups import TUNED_AXIS, by_setting, distance_of, is_tuned, temperatures_in
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import in_words, optional_levels
from care_eval.study.declarations.metric import adopt_metrics, main_metrics, metric_named, own_metrics
from care_eval.study.keys import digest
from care_eval.study.limit import Limit
from care_eval.study.strategies import parse_strategy

#: A row of one of the study's tables.
Row = Mapping[Any, Any]
METRICS = (*main_metrics(), "acceptance", "remasks")
_TEST = "baseline gap se ci_low ci_high p p_holm verdict notes unit size more_samples across_templates"
_PAIR = "strategy unmask_temp level baseline baseline_level equal_compute"
_CONCLUSION = f"{_PAIR} conclusion sentence gains losses free_at"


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
class Standing:
    """How an entry fares at one step count or budget."""

    limit: Limit
    #: What it made of a budget.
    status: str | None = None
    #: By metric, the tests of the baseline at this limit minus the entry.
    tests: dict[str, Row] = field(default_factory=dict)
    #: They are against that baseline, and against the one at another limit if only that one costs the same.
    conclusions: list[Row] = field(default_factory=list)


@dataclass
class Entry:
    """A row of a board: one strategy at one unmask_temp and cost, over all seeds."""

    id: str
    source: str
    model: str
    #: Equal for the entries of one source that may be tested against each other.
    run: str
    strategy: str
    #: What a chart joins it to. That is the method if it was tuned, since each budget then has other settings.
    line: str
    unmask_temp: float
    #: The mean, where a budget afforded the seeds different steps.
    steps: float | None
    metrics: dict[str, ShownValue]
    #: The step counts and budgets that it was run for.
    limits: list[Limit] = field(default_factory=list)
    #: It has one for each of those, and for each other budget of its board that it meets, by the limit's text.
    standings: dict[str, Standing] = field(default_factory=dict)
    #: The counted passes. A reported entry has none.
    nfe: float | None = None
    nfe_range: tuple[float, float] | None = None
    flops: float | None = None
    #: Whether it left steps unused, so that more of them would change nothing.
    saturated: bool = False
    #: The setting that a budget's search found, as in `tau=0.6`.
    dial: str | None = None
    #: A baseline may have settings, such as the blocks that all others have too.
    is_baseline: bool = False
    #: Each seed's cell has its `id`, `seed`, `n`, `values` and `notes`.
    cells: list[dict[str, Any]] = field(default_factory=list)
    #: Where it is on the Pareto front, as `boards` names the scopes.
    fronts: list[str] = field(default_factory=list)
    #: If its settings and unmask_temp were tuned: the best of how many it is.
    trials: int | None = None
    #: It is set where tuning chose it too. Otherwise it is the board's.
    token_temp: float | None = None
    #: Whether its model is a word chain, which scores its own texts.
    of_a_chain: bool = False
    #: Whether its plug-in computes so much itself that passes do not measure its cost.
    has_own_work: bool = False

    def add(self, limit: Limit, status: str | None = None) -> None:
        self.limits.append(limit)
        self.standings[str(limit)] = Standing(limit, status)

    def cost(self, unit: str) -> float | None:
        """Its passes or FLOPs, if they were counted and are a measure of its cost."""
        return None if unit == "nfe" and self.has_own_work else getattr(self, unit)

    @property
    def rival(self) -> tuple[str, float | None]:
        """A budget has one place for all of a run's entries that agree in this."""
        return self.line, None if self.trials else self.unmask_temp


class Results:
    """One source's entries. All is tested by the functions that make a study's tables, and over all of its cells."""

    def __init__(self, source: str, cells: pd.DataFrame, errors: ErrorsByDocument = BY_SEED) -> None:
        adopt_metrics(cells)
        self._source = source
        self._by_row: dict[tuple[str, str, float, str], Entry] = {}
        self.entries: list[Entry] = []
        #: By run, the conclusions about strategies that cannot meet a budget, and so have no entry at it.
        self.unmet = defaultdict[str, list[Row]](list)
        for setting, group in by_setting(by_level(cells)):
            self._add_entries(run_key(source, setting), group, errors)
        for row in contrasts_table(cells, errors).to_dict("records"):
            self._add_test(row, Limit("steps", row["steps"]))
        if has_budgets(cells):
            for row in compute_matched_table(cells, errors, each_metric=True).dropna(subset="nfe").to_dict("records"):
                self._add_test(row, stored_budget(int(row["budget"])))
        for row in all_conclusions(cells, errors).to_dict("records"):
            entry = self.entry_of(row, row["level"]) if pd.notna(row["nfe"]) else None
            concluded = entry.standings[row["level"]].conclusions if entry else self.unmet[run_key(source, row)]
            concluded.append({name: row.get(name) for name in _CONCLUSION.split()})

    def entry_of(self, row: Row, level: str) -> Entry:
        return self._by_row[run_key(self._source, row), row["strategy"], row["unmask_temp"], level]

    def _add_test(self, row: Row, limit: Limit) -> None:
        tests = self.entry_of(row, str(limit)).standings[str(limit)].tests
        tests[row["metric"]] = {name: row.get(name) for name in _TEST.split()}

    def _add_entries(self, run: str, levels: pd.DataFrame, errors: ErrorsByDocument) -> None:
        """A step count and a budget that led to the same cells are one entry."""
        entries: dict[str, Entry] = {}
        for _, seeds in levels.groupby(["strategy", "unmask_temp", "level"], sort=False):
            seeds = seeds.sort_values("seed")
            first, limit = seeds.iloc[0], limit_of(seeds)
            # All budgets that a dial meets have the same steps.
            found = seeds[["seed", "steps"]].to_numpy().tolist(), *found_dial(seeds).values()
            key = digest(run, first["strategy"], *seeds[temperatures_in(seeds)].iloc[0], *found)
            if key not in entries:
                entries[key] = _entry(key, self._source, run, seeds, errors)
            entries[key].add(limit, first["status"] if limit.is_budget else None)
            self._by_row[run, first["strategy"], first["unmask_temp"], str(limit)] = entries[key]
        self.entries += entries.values()
        for arm, baseline in contests(levels):
            if arm is baseline:
                self._by_row[run, arm.strategy, arm["unmask_temp"], arm["level"]].is_baseline = True


def _entry(key: str, source: str, run: str, seeds: pd.DataFrame, errors: ErrorsByDocument) -> Entry:
    arm, dial = Arm(seeds), found_dial(seeds).get("dial")
    return Entry(
        id=key,
        source=source,
        model=arm["model"],
        run=run,
        strategy=arm.strategy,
        line=parse_strategy(arm.strategy).method if is_tuned(seeds) else arm.strategy,
        unmask_temp=arm["unmask_temp"],
        steps=arm.steps,
        metrics=estimates(seeds, errors),
        nfe=arm.nfe,
        nfe_range=(seeds["nfe_min"].min(), seeds["nfe_max"].max()),
        flops=None if math.isnan(arm.flops) else arm.flops,
        # A searched dial leaves steps unused by design, and would spend more at another value.
        saturated=not dial and bool(seeds["saturated"].all()),
        dial=dial,
        cells=[_cell(row, own_metrics(seeds)) for row in seeds.to_dict("records")],
        trials=int(arm["trials"]) if is_tuned(seeds) else None,
        token_temp=arm["token_temp"] if TUNED_AXIS in seeds else None,
        of_a_chain=bool(distance_of(seeds)),
        has_own_work=arm.has_own_work,
    )


def cell_id(cell: Row) -> str:
    """The page finds a cell's file of samples by it."""
    return digest(cell["samples_file"])


def _cell(row: Row, own: list[str]) -> dict[str, Any]:
    values = {name: row[name] for name in (*METRICS, *own, "nfe", "steps") if pd.notna(row.get(name))}
    return {"id": cell_id(row), "values": values, **{key: row[key] for key in ("seed", "n", "notes")}}


def estimates(cells: pd.DataFrame, errors: ErrorsByDocument = BY_SEED) -> dict[str, ShownValue]:
    measured = (metric for metric in (*METRICS, *own_metrics(cells)) if metric in cells and cells[metric].notna().any())
    return {metric: _estimate(cells, metric, errors) for metric in measured}


def _estimate(cells: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> ShownValue:
    mean, se, low, high, unit = estimate(cells, metric, errors)
    # Equal values say nothing of the spread, so the page claims no interval.
    ends = (math.nan, math.nan) if math.isclose(low, high, rel_tol=1e-11) else (low, high)
    least, greatest = metric_named(metric).within
    if least <= mean <= greatest:
        ends = max(ends[0], least), min(ends[1], greatest)
    return ShownValue(mean, se, *ends, seeds=int(cells[metric].count()), unit=unit)


def run_key(source: str, setting: Row) -> str:
    token_temp = "tuned" if TUNED_AXIS in setting else float(setting["token_temp"])
    return digest(source, setting["setup"], token_temp, *in_words(optional_levels(setting)))
