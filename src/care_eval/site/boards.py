"""Boards: the entries that may be ranked together."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import unmet_budgets, unmet_notes
from care_eval.analysis.cells import pareto_front
from care_eval.analysis.groups import is_text
from care_eval.analysis.paired import Spreads
from care_eval.analysis.views import setting_views
from care_eval.planning.registry import builtin_models
from care_eval.protocols.prefix.checklist import checklist_table
from care_eval.protocols.prefix.reproduction import reported_numbers
from care_eval.protocols.prefix.tables import COMPARABLE
from care_eval.site.entries import Entry, Estimate, Level, human_estimates, measured_entries, run_key
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import in_words, optional_levels, without_defaults
from care_eval.study.keys import digest
from care_eval.study.templates import DEFAULT

PAPER = "paper"
# Two local corpora can share a file name, MAUVE moves with its number of buckets, and BERTScore with its network.
_ALSO_COMPARABLE = ("corpus_revision", "mauve_buckets", "bertscore_model", "own_setup", "match")


@dataclass(frozen=True)
class Run:
    """One source's cells of one model on a board."""

    id: str
    source: str
    model: str
    checklist: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: By level, why strategies of the study have no entry there.
    unmet: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Board:
    id: str
    #: What all of its entries share. A board of the paper's has `task` and `table`.
    setting: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    human: dict[str, Estimate] = field(default_factory=dict)


def is_public(model: str) -> bool:
    """Whether anyone can load it by this name, as by a registry name or a hub id and not by a folder's."""
    return model in builtin_models() or (model.count("/") == 1 and model[0].isalnum())


def measured_boards(sources: Mapping[str, pd.DataFrame], spreads: Mapping[str, Spreads] | None = None) -> list[Board]:
    """From each source's cells table, and its errors by document."""
    boards: dict[str, Board] = {}
    held = defaultdict(list)
    for source, cells in sources.items():
        for setting, group, entries in measured_entries(source, cells, (spreads or {}).get(source)):
            shared = group.reindex(columns=[*COMPARABLE, *_ALSO_COMPARABLE]).head(1).to_dict("records")[0]
            # A column of whole numbers turns to floats where another task leaves gaps in it.
            shared = {name: _whole(value) for name, value in without_defaults(shared).items() if pd.notna(value)}
            if shared.get("template") in ("", DEFAULT):
                del shared["template"]
            if axes := in_words(optional_levels(shared)):
                shared["axes"] = ", ".join(axes)
            scorers = [setting["evaluator"], setting["featurizer"]] * is_text(setting["task"])
            # Another source's scorer in a folder of the same name may have other weights. NAME@REVISION has not.
            named = all(is_public(name) or "@" in name for name in scorers)
            if "bertscore_score" in group and group["bertscore_score"].notna().any():
                # Scores from before the network was recorded could be any network's.
                named &= "bertscore_model" in shared
            key = digest(shared, "" if named else source)
            board = boards.setdefault(key, Board(key, shared))
            board.entries += entries
            board.runs.append(_run(source, setting, group))
            held[key].append(group)
    for key, board in boards.items():
        board.human = human_estimates(pd.concat(held[key]))
        _mark_fronts(board.entries)
    return list(boards.values())


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _run(source: str, setting: dict[str, Any], cells: pd.DataFrame) -> Run:
    (view,) = setting_views(cells)
    points = checklist_table(cells)[["requirement", "status", "evidence"]].to_dict("records") if view.is_text else []
    budgets = unmet_budgets(cells).groupby("budget")
    unmet = {str(stored_budget(budget)): unmet_notes(rows) for budget, rows in budgets}
    return Run(run_key(source, setting), source, setting["model"], points, view.shortfalls + view.flags, unmet)


def reported_boards() -> list[Board]:
    """One for each of the paper's tables: they disagree with each other, and their featurizer is not known."""
    # The diversity figure has further metrics of the sweep's cells.
    numbers = reported_numbers().replace({"source": {"diversity": "sweep"}})
    boards = []
    for (table, task), rows in numbers.groupby(["source", "task"], sort=False):
        board = Board(digest(PAPER, table, task), {"task": task, "table": table})
        levels = rows.groupby(["model", "strategy", "unmask_temp", "steps", "budget"], sort=False, dropna=False)
        board.entries = [_reported_entry(board.id, same.to_dict("records")) for _, same in levels]
        board.runs = [Run(digest(board.id, model), PAPER, model) for model in rows["model"].unique()]
        _mark_fronts(board.entries)
        boards.append(board)
    return sorted(boards, key=lambda board: board.setting["table"] != "leaderboard")


def _reported_entry(board: str, numbers: list[dict[str, Any]]) -> Entry:
    model, strategy, unmask_temp, steps, budget = (
        numbers[0][name] for name in ("model", "strategy", "unmask_temp", "steps", "budget")
    )
    amounts = {}
    if pd.notna(steps):
        amounts[f"{steps:.0f} steps"] = Level(round(steps), budgeted=False)
    elif pd.notna(budget):
        amounts[f"NFE {budget:.0f}"] = Level(round(budget), budgeted=True)
    return Entry(
        id=digest(board, model, strategy, unmask_temp, list(amounts)),
        source=PAPER,
        model=model,
        run=digest(board, model),
        strategy=strategy,
        unmask_temp=unmask_temp,
        steps=steps if pd.notna(steps) else None,
        levels=list(amounts),
        amounts=amounts,
        metrics={n["metric"]: Estimate(n["value"], up_to=n["up_to"], doubt=n["inconsistency"]) for n in numbers},
    )


def _mark_fronts(entries: list[Entry]) -> None:
    """Among all entries, those of its unmask_temp, those of its model, and those of both."""
    placed = [entry for entry in entries if {"mauve", "ppl"} <= entry.metrics.keys()]
    points = pd.DataFrame(
        [(e.metrics["mauve"].mean, e.metrics["ppl"].mean, e.unmask_temp, e.model, "") for e in placed],
        columns=["mauve", "ppl", "temp", "model", "all"],
    )
    for scope in ("all", "temp", "model", "temp model"):
        for _, rivals in points.groupby(scope.split()):
            for place in rivals.index[pareto_front(rivals[["mauve", "ppl"]])]:
                placed[place].fronts.append(scope)
