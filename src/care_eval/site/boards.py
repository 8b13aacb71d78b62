"""Boards, whose entries may be ranked together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import MATCHED, by_level, equal_nfe
from care_eval.analysis.cells import pareto_front
from care_eval.analysis.curves import curves_of, fair_cost
from care_eval.analysis.groups import TUNED_AXIS, by_setting, human_by_seed, is_text
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.analysis.views import setting_views
from care_eval.planning.registry import builtin_models
from care_eval.protocols.prefix.checklist import checklist_table
from care_eval.protocols.prefix.reproduction import reported_numbers
from care_eval.protocols.prefix.tables import COMPARABLE
from care_eval.site.entries import METRICS, Entry, Results, Row, ShownValue, Standing, estimates, run_key
from care_eval.study.declarations.axis import in_words, optional_levels, without_defaults
from care_eval.study.declarations.metric import own_metrics
from care_eval.study.keys import digest
from care_eval.study.limit import Limit
from care_eval.study.strategies import BASELINE, parse_strategy
from care_eval.study.templates import DEFAULT

PAPER = "paper"
# Two local corpora can share a file name, MAUVE moves with its number of buckets, and BERTScore with its network.
_ALSO_COMPARABLE = ("corpus_revision", "mauve_buckets", "bertscore_model", "own_setup", "match")


@dataclass(frozen=True)
class BoardRun:
    """One source's cells of one model on a board."""

    id: str
    source: str
    model: str
    checklist: Sequence[Row] = ()
    warnings: Sequence[str] = ()
    #: The conclusions about strategies that cannot meet a budget.
    unmet: Sequence[Row] = ()
    #: As in the study's figure of curves: each one's `strategy`, `restriction` and `entries`, and their cost's unit.
    curves: Sequence[Row] = ()
    cost: str = "nfe"


@dataclass
class Board:
    id: str
    #: What all of its entries share. A board of the paper's has `task` and `table`.
    setting: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)
    runs: list[BoardRun] = field(default_factory=list)
    human: dict[str, ShownValue] = field(default_factory=dict)

    def entries_of(self, run: BoardRun) -> list[Entry]:
        return [entry for entry in self.entries if entry.run == run.id]


def is_public(model: str) -> bool:
    """Whether anyone can load it by this name, as by a registry name or a hub id and not by a folder's."""
    return model in builtin_models() or (model.count("/") == 1 and model[0].isalnum())


def measured_boards(
    sources: Mapping[str, pd.DataFrame], errors: Mapping[str, ErrorsByDocument] | None = None
) -> list[Board]:
    """From each source's cells table, and its errors by document."""
    boards: dict[str, Board] = {}
    held = defaultdict(list)
    for source, cells in sources.items():
        results = Results(source, cells, (errors or {}).get(source, BY_SEED))
        for setting, group in by_setting(cells):
            shared, run = _shared_setting(group), _run(source, setting, group, results)
            key = digest(shared, "" if _has_known_scorers(setting, group) else source)
            board = boards.setdefault(key, Board(key, shared))
            board.entries += [entry for entry in results.entries if entry.run == run.id]
            board.runs.append(run)
            held[key].append(group)
    for key, board in boards.items():
        cells = pd.concat(held[key])
        board.human = estimates(human_by_seed(cells, [*METRICS, *own_metrics(cells)]))
        _mark_fronts(board.entries)
        budgets = {limit for entry in board.entries for limit in entry.limits if limit.is_budget}
        for run, budget in product(board.runs, sorted(budgets)):
            _count_for(budget, board.entries_of(run), run.unmet)
    return list(boards.values())


def _count_for(budget: Limit, entries: Sequence[Entry], unmet: Sequence[Row]) -> None:
    """Where a run did not try a strategy at this budget, its entry that spends the budget stands there too."""
    taken = {entry.rival for entry in entries if budget in entry.limits}
    # A strategy that cannot meet the budget has that conclusion alone, even if its cheapest run is only a pass dearer.
    for row in (row for row in unmet if row["level"] == str(budget)):
        taken |= {(row["strategy"], row["unmask_temp"]), (parse_strategy(row["strategy"]).method, None)}
    meeting = [(cost, e) for e in entries if (cost := e.cost(budget.unit)) and equal_nfe(cost, budget.amount)]
    for _, entry in sorted(meeting, key=lambda pair: (abs(pair[0] - budget.amount), pair[1].steps)):
        if entry.rival not in taken:
            taken.add(entry.rival)
            entry.standings[str(budget)] = _carried_over(entry, budget)


def _carried_over(entry: Entry, budget: Limit) -> Standing:
    """It has the entry's conclusion at equal compute, and its tests if they are against that same baseline."""
    for own in entry.standings.values():
        for concluded in own.conclusions:
            # Within a budget that it did not spend, its baseline had another cost.
            if concluded["equal_compute"] and own.status in (None, MATCHED):
                tests = own.tests if concluded["level"] == concluded["baseline_level"] else {}
                return Standing(budget, MATCHED, tests, [concluded])
    return Standing(budget, MATCHED)


def _shared_setting(cells: pd.DataFrame) -> dict[str, Any]:
    first = cells.reindex(columns=[*COMPARABLE, *_ALSO_COMPARABLE]).head(1).to_dict("records")[0]
    shared = {}
    for name, value in without_defaults(first).items():
        if pd.notna(value):
            # A column of whole numbers turns to floats where another task leaves gaps in it.
            shared[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    if shared.pop(TUNED_AXIS, None):
        shared["token_temp"] = "as tuned"
    if shared.get("template") in ("", DEFAULT):
        del shared["template"]
    if axes := in_words(optional_levels(shared)):
        shared["axes"] = ", ".join(axes)
    return shared


def _has_known_scorers(setting: dict[str, Any], cells: pd.DataFrame) -> bool:
    """Otherwise its cells get a board of their own, since another source's scorers may differ under the same name."""
    # Scores from before the network was recorded could be any network's.
    recorded = cells.reindex(columns=["bertscore_score", "bertscore_model"]).notna()
    if recorded["bertscore_score"].any() and not recorded["bertscore_model"].iloc[0]:
        return False
    # A folder's name says nothing of its weights, but NAME@REVISION does.
    scorers = (setting["evaluator"], setting["featurizer"]) if is_text(setting["task"]) else ()
    return all(is_public(name) or "@" in name for name in scorers)


def _run(source: str, setting: dict[str, Any], cells: pd.DataFrame, results: Results) -> BoardRun:
    key, (view,) = run_key(source, setting), setting_views(cells, BY_SEED)
    points = checklist_table(cells)[["requirement", "status", "evidence"]].to_dict("records") if view.is_text else []
    curves = []
    for curve in curves_of(by_level(cells)):
        rows = (point.iloc[0].to_dict() for point in curve.points)
        entries = [results.entry_of(row, row["level"]).id for row in rows]
        curves.append({"strategy": curve.strategy, "restriction": curve.restriction, "entries": entries})
    warnings = view.shortfalls + view.flags
    return BoardRun(key, source, setting["model"], points, warnings, results.unmet[key], curves, fair_cost(cells))


def reported_boards() -> list[Board]:
    """One for each of the paper's tables: they disagree with each other, and their featurizer is not known."""
    # The diversity figure has further metrics of the sweep's cells.
    numbers = reported_numbers().replace({"source": {"diversity": "sweep"}})
    boards = []
    for (table, task), rows in numbers.groupby(["source", "task"], sort=False):
        board = Board(digest(PAPER, table, task), {"task": task, "table": table})
        levels = rows.groupby(["model", "strategy", "unmask_temp", "steps", "budget"], sort=False, dropna=False)
        board.entries = [_reported_entry(board.id, same.to_dict("records")) for _, same in levels]
        board.runs = [BoardRun(digest(board.id, model), PAPER, model) for model in rows["model"].unique()]
        _mark_fronts(board.entries)
        boards.append(board)
    return sorted(boards, key=lambda board: board.setting["table"] != "leaderboard")


def _reported_entry(board: str, numbers: list[dict[str, Any]]) -> Entry:
    model, strategy, unmask_temp, steps, budget = (
        numbers[0][name] for name in ("model", "strategy", "unmask_temp", "steps", "budget")
    )
    limits = [Limit("steps", round(steps))] if pd.notna(steps) else []
    if not limits and pd.notna(budget):
        limits = [Limit("nfe", round(budget))]
    key = digest(board, model, strategy, unmask_temp, list(map(str, limits)))
    metrics = {n["metric"]: ShownValue(n["value"], up_to=n["up_to"], doubt=n["inconsistency"]) for n in numbers}
    entry = Entry(key, PAPER, model, digest(board, model), strategy, strategy, unmask_temp, steps, metrics)
    entry.is_baseline = strategy == BASELINE
    for limit in limits:
        entry.add(limit)
    return entry


def _mark_fronts(entries: list[Entry]) -> None:
    """An entry can be on the front of all entries, or of those with its unmask_temp, its model, or both."""
    placed = [entry for entry in entries if {"mauve", "ppl"} <= entry.metrics.keys()]
    points = pd.DataFrame(
        [(e.metrics["mauve"].mean, e.metrics["ppl"].mean, e.unmask_temp, e.model, "") for e in placed],
        columns=["mauve", "ppl", "temp", "model", "all"],
    )
    for scope in ("all", "temp", "model", "temp model"):
        for _, rivals in points.groupby(scope.split()):
            for place in rivals.index[pareto_front(rivals[["mauve", "ppl"]])]:
                placed[place].fronts.append(scope)
