"""The part of a submission that follows from its cells table: results with their uncertainty, and badges."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import ITEMS, by_setting, is_text, text_cells
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.notes import NOTE_COLUMNS, notes_of
from care_eval.protocols.prefix.checklist import REQUIREMENTS, checklist_table
from care_eval.study.declarations.metric import added_metrics, columns_of, metrics_of
from care_eval.study.limit import Limit
from care_eval.verify.submissions.document import Badge, Budget, Conditions, Estimate, Result, Submission

_JUDGED = [metric for metric in metrics_of("texts") if metric.verdicts]
_OF_TEXT = (
    *(metric.column for metric in _JUDGED),
    *("acceptance", "mauve_pooled", "mauve_unfiltered"),
    *(metric.human_column for metric in _JUDGED if metric.human),
)
#: The columns of a cell's scores that results and badges rest on.
REPORTED = ("n", "nfe", "nfe_max", "remasks", *_OF_TEXT, "ppl_true", "score", ITEMS)
_RELATIVE_TOLERANCE = 1e-6
_ERROR = {"se", "ci_low", "ci_high", "unit"}


def results_of(cells: pd.DataFrame, errors: ErrorsByDocument, version: int) -> tuple[Result, ...]:
    """One for each strategy, unmask_temp, and step count or budget, as that version of the format has them."""
    if version == 1:
        rows, errors = cells.assign(level=cells["steps"], budgeted=False), BY_SEED
    else:
        rows = by_level(cells)
    return tuple(
        _result(seeds.sort_values("seed"), errors)
        for _, group in by_setting(rows)
        for _, seeds in group.groupby(["strategy", "unmask_temp", "level"], sort=False)
    )


def _result(seeds: pd.DataFrame, errors: ErrorsByDocument) -> Result:
    columns = ["model", "strategy", "unmask_temp", "budgeted", *Conditions.model_fields, *Budget.model_fields]
    row = seeds.reindex(columns=columns).to_dict("records")[0]
    first: dict[Any, Any] = {name: None if pd.isna(value) else value for name, value in row.items()}
    metrics = ("nfe", "remasks", *(_OF_TEXT if is_text(first["task"]) else ["score"]))
    lacking, steps = columns_of(added_metrics(beyond=seeds)), float(seeds["steps"].mean())
    return Result(
        conditions=Conditions(**{name: first[name] for name in Conditions.model_fields}),
        **{name: first[name] for name in ("model", "strategy", "unmask_temp")},
        budget=Budget(**{name: first[name] for name in Budget.model_fields}) if first["budgeted"] else None,
        steps=int(steps) if steps.is_integer() else steps,
        seeds=seeds["seed"].tolist(),
        metrics={metric: _estimate(seeds, metric, errors) for metric in metrics if metric not in lacking},
        samples=tuple(f"store/{file}" for file in seeds["samples_file"]),
        notes=tuple(dict.fromkeys(str(each) for cell in seeds.to_dict("records") for each in notes_of(cell))),
    )


def _estimate(seeds: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> Estimate:
    *numbers, unit = estimate(seeds, metric, errors)
    named = dict(zip(("mean", "se", "ci_low", "ci_high"), map(_number, numbers), strict=True))
    return Estimate.model_validate(named | {"unit": unit, "by_seed": list(map(_number, seeds[metric].astype(float)))})


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def badges_of(cells: pd.DataFrame) -> tuple[Badge, ...]:
    """A point earns its badge if every prefix task meets it in full."""
    texts = text_cells(cells)
    judged = [] if texts.empty else checklist_table(texts).to_dict("records")
    badges = []
    for point, requirement in enumerate(REQUIREMENTS, start=1):
        rows = [row for row in judged if row["point"] == point]
        evidence = tuple(f"{row['task']}: {row['evidence']}" for row in rows) or ("no prefix task was run",)
        earned = {row["status"] for row in rows} == {"met"}
        badges.append(Badge(point=point, requirement=requirement, earned=earned, evidence=evidence))
    return tuple(badges)


#: It takes a metric with its stated and its derived estimate, and says whether the stated error may stand.
Excuse = Callable[[str, Estimate, Estimate], bool]


def untrue_claims(
    submission: Submission, cells: pd.DataFrame, errors: ErrorsByDocument, excuse: Excuse
) -> Iterator[str]:
    """Each way in which a submission's results and badges differ from those that its cells give."""
    results = results_of(cells, errors, submission.format_version)
    stated, derived = ({_label(result): result for result in side} for side in (submission.results, results))
    if len(stated) < len(submission.results):
        yield "A result is listed twice"
    yield from (f"{label} is left out of the results" for label in derived if label not in stated)
    yield from (f"{label} has no samples" for label in stated if label not in derived)
    for label in (label for label in stated if label in derived):
        theirs, ours = stated[label], derived[label]
        # With other seeds every number differs, and would hide the cause.
        keys = None if theirs.seeds == ours.seeds else {"seeds"}
        shared = theirs.metrics.keys() & ours.metrics.keys()
        excused = {name: _ERROR for name in shared if excuse(name, theirs.metrics[name], ours.metrics[name])}
        sides = (side.model_dump(include=keys, exclude={"metrics": excused}) for side in (theirs, ours))
        yield from differences(f"{label}:", *sides)
    for badge, earned in zip(submission.badges, badges_of(cells), strict=True):
        where = f"Badge {earned.point} ({earned.requirement}):"
        yield from differences(where, badge.model_dump(), earned.model_dump())


def _label(result: Result) -> str:
    made = result.conditions
    task = f"{made.task} ({made.corpus}, {made.n} of {made.prefix_tokens}+{made.generate_tokens} tokens)"
    temperatures = f"unmask_temp {result.unmask_temp!r}, token_temp {made.token_temp!r}"
    limit = Limit(result.budget.unit, result.budget.amount) if result.budget else f"{result.steps} steps"
    return f"{result.model}, {task}, {result.strategy} at {limit}, {temperatures}"


def differences(where: str, stated: Any, derived: Any) -> Iterator[str]:
    """Between two JSON values, each with the keys that lead to it."""
    if isinstance(stated, dict) and isinstance(derived, dict):
        for key in {**derived, **stated}:
            yield from differences(
                f"{where}{' ' if where.endswith(':') else '.'}{key}", stated.get(key), derived.get(key)
            )
    elif not agree(stated, derived):
        yield f"{where} is {stated!r:.200} in the submission, but the evidence gives {derived!r:.200}"


def agree(one: Any, other: Any) -> bool:
    """Equal, but for the rounding of another processor."""
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-12)
    return bool(one == other)


def differing_columns(stated: pd.DataFrame, rebuilt: pd.DataFrame) -> Iterator[str]:
    """A later release may add columns, so only the stated table's are compared."""
    for column in (column for column in stated if column not in NOTE_COLUMNS):
        try:
            pd.testing.assert_series_equal(stated[column], rebuilt[column], rtol=_RELATIVE_TOLERANCE, check_dtype=False)
        except (AssertionError, KeyError):
            yield column
