"""A study's results beside the paper's numbers, which never fill a result."""

import math
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import by_budget
from care_eval.analysis.groups import TUNED_AXIS, by_setting, is_text, join_notes
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.tasks import TASKS

Row = dict[str, Any]
CREDIT = "Shah, Chakraborty and Gupta, arXiv 2607.24763"
INCONSISTENCIES = {
    1: "none cannot spend more than 128 passes on 128 tokens, by the paper's own count",
    2: "this table has a perplexity near 7 for every strategy, where the paper's others have 16 to 25",
    3: "this pair equals the paper's origin and entropy at unmask_temp 0, and neither of those remasks",
    4: "given as a mean of three seeds, but equal to the first seed's value",
    5: "the paper gives both .770 and .834 for this cell",
    6: "given with no standard error, though the paper's jump from .663 to .976 rests on it",
    7: "the authors' site does not say at which strategy, steps and unmask_temp this was measured",
}
_MAIN = {"model": "llada-8b-base", "task": "openwebtext_prefix"}
_TEXT_SETUP = {"prefix_tokens": 64, "generate_tokens": 128, "token_temp": 1, "n": 250, "evaluator": "llama-3-8b"}
_ITEMS = {"humaneval": 100, "gsm8k": 200}


def reported_numbers() -> pd.DataFrame:
    """Transcribed from the authors' site. `up_to` ends a reported range, and an empty `steps` means any."""
    with files("care_eval.protocols.prefix").joinpath("reported.csv").open("rb") as file:
        table = pd.read_csv(file, comment="#", keep_default_na=False, na_values=[""])
    return table.assign(inconsistency=table["inconsistency"].map(INCONSISTENCIES).fillna(""), reported_by=CREDIT)


def paper_setting(task: str) -> Row:
    """The columns of a setting, as far as the paper gives them. Its featurizer is not known."""
    sizes = _TEXT_SETUP
    if not is_text(task):
        sizes = {"generate_tokens": 128, "token_temp": 0, "n": _ITEMS[task], "evaluator": ""}
    return {"task": task, "corpus": TASKS[task].source, "featurizer": "", **sizes}


def reproduction_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A prefix task's setting that the paper lacks is set beside its main one, and gets no differences."""
    reported, rows = reported_numbers(), []
    # The paper has one token_temp, so tuned ones are kept apart too.
    for setting, group in by_setting(cells.drop(columns=TUNED_AXIS, errors="ignore")):
        choices = [setting, setting | {"task": _MAIN["task"]}, setting | {"model": _MAIN["model"]}, _MAIN]
        candidates = (
            reported[(reported["model"] == choice["model"]) & (reported["task"] == choice["task"])]
            for choice in (choices if is_text(setting["task"]) else choices[:1])
        )
        budgeted = by_budget(group)
        for number in next(filter(len, candidates), reported[:0]).to_dict("records"):
            rows.append(setting | _beside(number, setting, group if pd.isna(number["budget"]) else budgeted, errors))
    return pd.DataFrame(rows)


def _beside(number: Row, setting: Row, cells: pd.DataFrame, errors: ErrorsByDocument) -> Row:
    levels = {name: number[name] for name in ("strategy", "steps", "budget", "unmask_temp")}
    are_equal = [cells[name].to_numpy() == value for name, value in levels.items() if pd.notna(value)]
    mean, se, seeds = _ours(cells[np.all(are_equal, axis=0)], number["metric"], errors)
    differences, notes = ", ".join(_differences(number, setting)), []
    if number["inconsistency"]:
        notes.append(f"inconsistent: {number['inconsistency']}")
    if seeds and differences:
        notes.append(f"not comparable: another {differences}")
    return {
        "source": number["source"],
        "reported_model": number["model"],
        "reported_task": number["task"],
        "reported_by": CREDIT,
        **levels,
        "metric": number["metric"],
        "reported": number["value"],
        "reported_up_to": number["up_to"],
        "ours": mean,
        "ours_se": se,
        "seeds": seeds,
        "difference": math.nan if notes or pd.notna(number["up_to"]) else mean - number["value"],
        "inconsistent": bool(number["inconsistency"]),
        "notes": join_notes(*notes),
    }


def _ours(cells: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> tuple[float, float, int]:
    """The mean, its standard error, and the seeds."""
    if cells.empty or (values := cells.groupby("seed")[metric].mean().dropna()).empty:
        return math.nan, math.nan, 0
    # A number for any steps is set beside a mean over several cells of each seed, whose error is by seed.
    return values.mean(), estimate(cells, metric, errors).se if cells["seed"].is_unique else values.sem(), len(values)


def _differences(number: Row, setting: Row) -> Iterator[str]:
    expected = {"model": number["model"], **paper_setting(number["task"])}
    del expected["featurizer"]
    if number["metric"] != "ppl":
        del expected["evaluator"]
    # Of the metrics of text, only MAUVE and Distinct-3 move with the number of texts.
    if is_text(number["task"]) and number["metric"] not in ("mauve", "distinct_3"):
        del expected["n"]
    yield from (name for name, value in expected.items() if setting[name] != value)
    yield from optional_levels(setting)
    # The paper's featurizer is not known, but MAUVE's usual ones are these.
    if number["metric"] == "mauve" and setting["featurizer"] not in ("gpt2-large", "gpt2-xl"):
        yield "featurizer"
