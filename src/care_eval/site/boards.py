"""Boards, whose entries may be ranked together, and what each strategy on one affords within any budget."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from care_eval.analysis.budgets import MATCHED, SATURATED, equal_nfe, most_equal_to
from care_eval.analysis.cells import pareto_front
from care_eval.analysis.comparison import all_conclusions
from care_eval.analysis.groups import TUNED_AXIS, is_text
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.analysis.unspent import unmet_budgets, unmet_notes
from care_eval.analysis.views import setting_views
from care_eval.planning.registry import builtin_models
from care_eval.protocols.prefix.checklist import checklist_table
from care_eval.protocols.prefix.reproduction import reported_numbers
from care_eval.protocols.prefix.tables import COMPARABLE
from care_eval.site.conclusions import ShownConclusion, count_for_budget, shown_conclusion
from care_eval.site.entries import Entry, ShownValue, human_estimates, measured_entries, run_key
from care_eval.study.declarations.axis import in_words, optional_levels, without_defaults
from care_eval.study.keys import digest
from care_eval.study.limit import Limit
from care_eval.study.strategies import StrategySpec, parse_strategy
from care_eval.study.templates import DEFAULT

PAPER = "paper"
# Two local corpora can share a file name, MAUVE moves with its number of buckets, and BERTScore with its network.
_ALSO_COMPARABLE = ("corpus_revision", "mauve_buckets", "bertscore_model", "own_setup", "match")
UNDER = "under budget"
_MOST_EVEN_STOPS = 64


@dataclass(frozen=True)
class BoardRun:
    """One source's cells of one model on a board."""

    id: str
    source: str
    model: str
    checklist: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: By level, why strategies of the study have no entry there.
    unmet: dict[str, list[str]] = field(default_factory=dict)
    conclusions: list[ShownConclusion] = field(default_factory=list)


@dataclass
class Board:
    id: str
    #: What all of its entries share. A board of the paper's has `task` and `table`.
    setting: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)
    runs: list[BoardRun] = field(default_factory=list)
    human: dict[str, ShownValue] = field(default_factory=dict)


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
        own_errors = (errors or {}).get(source, BY_SEED)
        settings = list(measured_entries(source, cells, own_errors))
        concluded = all_conclusions(cells, own_errors).to_dict("records")
        for setting, group, entries in settings:
            shared = _shared_setting(group)
            key = digest(shared, "" if _has_known_scorers(setting, group) else source)
            board = boards.setdefault(key, Board(key, shared))
            board.entries += entries
            run = _run(source, setting, group)
            run.conclusions.extend(
                shown_conclusion(row, entries) for row in concluded if run_key(source, row) == run.id
            )
            board.runs.append(run)
            held[key].append(group)
    for key, board in boards.items():
        board.human = human_estimates(pd.concat(held[key]))
        _mark_fronts(board.entries)
        budgets = dict.fromkeys(limit for entry in board.entries for limit in entry.limits if limit.is_budget)
        for run, budget in product(board.runs, budgets):
            count_for_budget(budget, [entry for entry in board.entries if entry.run == run.id], run.conclusions)
    return list(boards.values())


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


def _run(source: str, setting: dict[str, Any], cells: pd.DataFrame) -> BoardRun:
    (view,) = setting_views(cells, BY_SEED)
    points = checklist_table(cells)[["requirement", "status", "evidence"]].to_dict("records") if view.is_text else []
    unmet = {str(level): unmet_notes(rows) for level, rows in unmet_budgets(cells).groupby("level", sort=False)}
    return BoardRun(run_key(source, setting), source, setting["model"], points, view.shortfalls + view.flags, unmet)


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
    limits = []
    if pd.notna(steps):
        limits.append(Limit("steps", round(steps)))
    elif pd.notna(budget):
        limits.append(Limit("nfe", round(budget)))
    return Entry(
        id=digest(board, model, strategy, unmask_temp, list(map(str, limits))),
        source=PAPER,
        model=model,
        run=digest(board, model),
        strategy=strategy,
        unmask_temp=unmask_temp,
        steps=steps if pd.notna(steps) else None,
        limits=limits,
        metrics={n["metric"]: ShownValue(n["value"], up_to=n["up_to"], doubt=n["inconsistency"]) for n in numbers},
    )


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


class Afforded(NamedTuple):
    #: The costliest run within the budget.
    entry: str
    status: str
    #: These are interpolated between that run and the next, unless a job searched this budget's steps.
    estimated_steps: int | None


_Series = tuple[str, list[Afforded | None]]


class _Counted(NamedTuple):
    cost: float
    steps: float
    entry: Entry


@dataclass(frozen=True)
class Equalizer:
    #: Any budget between two of them affords the runs of the lower one, with the same status.
    budgets: list[int]
    #: For each run, strategy and unmask_temp: its cheapest entry, and what it affords within each of the budgets.
    series: list[_Series]
    #: Those of the budgets at which a slider stops.
    stops: list[int] = field(default_factory=list)


def equalize(entries: Sequence[Entry], unit: str = "nfe") -> Equalizer | None:
    """Works from the counts of the runs that were made. Gives None if that unit, `nfe` or `flops`, was not counted."""
    rivals: dict[tuple[str, float | None], dict[StrategySpec, list[_Counted]]] = {}
    for entry in entries:
        if unit == "nfe" and entry.has_own_work:
            continue
        if (cost := getattr(entry, unit)) is not None and entry.steps is not None:
            strategy = parse_strategy(entry.line)
            temperature = None if entry.trials else entry.unmask_temp
            rivals.setdefault((entry.run, temperature), defaultdict(list))[strategy].append(
                _Counted(cost, entry.steps, entry)
            )
    if not rivals:
        return None
    costs = {run.cost for group in rivals.values() for runs in group.values() for run in runs}
    declared = {limit.amount for entry in entries for limit in entry.limits if limit.unit == unit}
    stops = _with_even_stops({*map(math.ceil, costs), *declared}, unit)
    # A status can change just past each of these. The page's numbers hold 15 digits.
    ends = {*costs, *map(most_equal_to, costs), *declared}
    budgets = sorted(stops | {math.floor(end * (1 + 1e-12)) + 1 for end in ends})
    return Equalizer(budgets, [each for group in rivals.values() for each in _series(group, budgets)], sorted(stops))


def _with_even_stops(stops: set[int], unit: str) -> set[int]:
    spacing = max(1, max(stops) / _MOST_EVEN_STOPS)
    stride = 2 ** math.floor(math.log2(spacing)) if unit == "nfe" else 10 ** math.ceil(math.log10(spacing))
    return stops | {stop for stop in range(stride, max(stops), stride) if stop > min(stops)}


def _series(rivals: dict[StrategySpec, list[_Counted]], budgets: list[int]) -> Iterator[_Series]:
    ordered = {strategy: sorted(runs, key=lambda run: (run.cost, run.steps)) for strategy, runs in rivals.items()}
    for strategy, runs in ordered.items():
        controlled = [own for other, own in ordered.items() if not other.is_twin and other.twin == strategy.stored]
        afforded = [_searched(runs, b) or _beside(controlled, runs, b) or _afforded(runs, b) for b in budgets]
        yield runs[0].entry.id, afforded


def _searched(runs: list[_Counted], budget: int) -> Afforded | None:
    """The run whose steps a job found for just this budget."""
    for run in runs:
        for declared in run.entry.budgets:
            if declared["budget"] == budget and declared["status"] in (MATCHED, SATURATED):
                return Afforded(run.entry.id, declared["status"], None)
    return None


def _beside(controlled: list[list[_Counted]], twins: list[_Counted], budget: int) -> Afforded | None:
    """As in a budget's search, a twin has the steps of what it controls for, and can spend no more than they cost."""
    for runs in controlled:
        found = _searched(runs, budget) or _afforded(runs, budget)
        steps = [run.steps for run in runs if found and found.status != UNDER and run.entry.id == found.entry]
        if twin := next((run for run in twins if run.steps in steps and run.cost <= budget), None):
            return Afforded(twin.entry.id, MATCHED if equal_nfe(twin.cost, budget) else SATURATED, None)
    return None


def _afforded(runs: list[_Counted], budget: int) -> Afforded | None:
    within, beyond = [run for run in runs if run.cost <= budget], [run for run in runs if run.cost > budget]
    if not within:
        return None
    same_cost = [run for run in within if run.cost == within[-1].cost]
    best, longest = same_cost[0], same_cost[-1]
    # One saturated run does not show a limit: with more steps, an order that skips some would spend more.
    # A twin skips steps all along, so its canvas is never full early, and only its cost shows the limit.
    at_limit = not beyond and (
        (longest.steps > best.steps and longest.entry.saturated)
        or longest.steps >= 1.5 * best.steps
        or any(declared["status"] == SATURATED for run in same_cost for declared in run.entry.budgets)
    )
    status = SATURATED if at_limit and best.cost < budget else MATCHED if equal_nfe(best.cost, budget) else UNDER
    steps = None
    if beyond and best.cost < budget and not (best.entry.saturated or beyond[0].entry.saturated):
        share = (budget - best.cost) / (beyond[0].cost - best.cost)
        steps = math.floor(best.steps + share * (beyond[0].steps - best.steps))
    return Afforded(best.entry.id, status, steps)
