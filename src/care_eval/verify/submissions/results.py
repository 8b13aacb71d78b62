"""The part of a submission that follows from its cells table: results with their uncertainty, and badges."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.groups import FACTORS, ITEMS, by_setting, is_per_item, is_text, text_cells
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import BY_SEED
from care_eval.notes import NOTE_COLUMNS, notes_of
from care_eval.protocols.prefix.checklist import REQUIREMENTS, checklist_table
from care_eval.study.declarations.metric import added_metrics, columns_of, metrics_of
from care_eval.verify.submissions.document import Badge, Conditions, Estimate, Result, Submission

_JUDGED = [metric for metric in metrics_of("texts") if metric.verdicts]
_OF_TEXT = (
    *(metric.column for metric in _JUDGED),
    *("acceptance", "mauve_pooled", "mauve_unfiltered"),
    *(metric.human_column for metric in _JUDGED if metric.human),
)
#: The columns of a cell's scores that results and badges rest on.
REPORTED = ("n", "nfe", "nfe_max", "remasks", *_OF_TEXT, "ppl_true", "score", ITEMS)
_RELATIVE_TOLERANCE = 1e-6


def results_of(cells: pd.DataFrame) -> tuple[Result, ...]:
    return tuple(
        _result(setting, seeds.sort_values("seed"))
        for setting, group in by_setting(cells)
        for _, seeds in group.groupby(list(FACTORS), sort=False)
    )


def _result(setting: dict[str, Any], seeds: pd.DataFrame) -> Result:
    first = seeds.reindex(columns=["model", *FACTORS, *Conditions.model_fields]).to_dict("records")[0]
    plain: dict[str, Any] = {name: None if pd.isna(value) else value for name, value in first.items()}
    metrics = ("nfe", "remasks", *(_OF_TEXT if is_text(setting["task"]) else ["score"]))
    lacking = columns_of(added_metrics(beyond=seeds))
    return Result(
        conditions=Conditions(**{name: plain.pop(name) for name in Conditions.model_fields}),
        **plain,
        seeds=seeds["seed"].tolist(),
        metrics={metric: _estimate(seeds, metric) for metric in metrics if metric not in lacking},
        samples=tuple(f"store/{file}" for file in seeds["samples_file"]),
        notes=tuple(dict.fromkeys(str(each) for cell in seeds.to_dict("records") for each in notes_of(cell))),
    )


def _estimate(seeds: pd.DataFrame, metric: str) -> Estimate:
    numbers = dict(zip(("mean", "se", "ci_low", "ci_high"), estimate(seeds, metric, BY_SEED)[:4], strict=True))
    return Estimate(
        **{name: _number(value) for name, value in numbers.items()},
        unit="item" if is_per_item(seeds, metric) else "seed",
        by_seed=tuple(map(_number, seeds[metric].astype(float))),
    )


def _number(value: float) -> float | None:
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


def untrue_claims(submission: Submission, results: tuple[Result, ...], badges: tuple[Badge, ...]) -> Iterator[str]:
    """Each way in which a submission's results and badges differ from these, which its cells give."""
    stated, derived = ({_label(result): result for result in side} for side in (submission.results, results))
    if len(stated) < len(submission.results):
        yield "A result is listed twice"
    yield from (f"{label} is left out of the results" for label in derived if label not in stated)
    yield from (f"{label} has no samples" for label in stated if label not in derived)
    for label in (label for label in stated if label in derived):
        # With other seeds every number differs, and would hide the cause.
        keys = None if stated[label].seeds == derived[label].seeds else {"seeds"}
        yield from differences(f"{label}:", *(side[label].model_dump(include=keys) for side in (stated, derived)))
    for badge, earned in zip(submission.badges, badges, strict=True):
        where = f"Badge {earned.point} ({earned.requirement}):"
        yield from differences(where, badge.model_dump(), earned.model_dump())


def _label(result: Result) -> str:
    made = result.conditions
    task = f"{made.task} ({made.corpus}, {made.n} of {made.prefix_tokens}+{made.generate_tokens} tokens)"
    temperatures = f"unmask_temp {result.unmask_temp!r}, token_temp {made.token_temp!r}"
    return f"{result.model}, {task}, {result.strategy} at {result.steps} steps, {temperatures}"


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
