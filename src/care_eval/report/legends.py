"""What a printed table's caption says of its signs, and of what its rows have in common."""

from collections.abc import Iterator, Sequence

import pandas as pd

from care_eval.analysis.conclusions import OPEN, VOID, in_a_list
from care_eval.analysis.groups import is_temperature, is_text
from care_eval.analysis.main_table import MEAN
from care_eval.report.look import strategy_name
from care_eval.report.pivot import FLAGS, SYMBOLS, Shape, Words
from care_eval.report.tabular import Sheet
from care_eval.study.declarations.product import Shown
from care_eval.study.strategies import BASELINE

_FOR_A_READER = {OPEN: "undecided", VOID: "no conclusion"}
_BOLD_MEANS = (
    "Bold marks a row that beats another at equal compute and loses to no other, where no test finds a rival ahead."
)


def signs_explained(
    table: pd.DataFrame, sheets: Sequence[Sheet], shapes: Sequence[Shape], words: Words
) -> Iterator[str]:
    """What the signs that occur mean."""
    entries = [entry for sheet in sheets for column in sheet.columns for entry in column.entries]
    spreads, values = {entry.spread[:1] for entry in entries}, {name for shape in shapes for name in shape.values}
    if any("unmask_temp" in shape.across for shape in shapes):
        yield "t is the unmasking temperature."
    if MEAN in list(table.get("task", ())):
        yield "The mean weighs all of a model's accuracies alike, and is not tested."
    yield "± is one standard error." if "±" in spreads else ""
    yield "Brackets hold 95% intervals." if "[" in spreads else ""
    symbols = {entry.symbol[:1] for entry in entries}
    if symbols & {*SYMBOLS.values()}:
        named = table.get("baseline", pd.Series()).dropna()
        baseline = in_a_list(strategy_name(name, words.names) for name in (named if len(named) else [BASELINE]))
        found = ", ".join(
            f"{_FOR_A_READER.get(word, word)} ({sign})" for word, sign in SYMBOLS.items() if sign in symbols
        )
        has_text = any(task != MEAN and is_text(task) for task in table.get("task", ()))
        metrics = ", for text by MAUVE, perplexity, Self-BLEU and Distinct-3 together" if has_text else ""
        yield f"Against {baseline}{metrics}, with Holm's correction, and more compute as a loss: {found}."
    if {"verdict", "p_holm"} & values and "p_holm" in table:
        yield "Tests of one metric have Holm's correction over all rows, shown or not."
        if "joint_gap" not in values and table.get("joint_gap", pd.Series()).notna().any():
            yield "A test of MAUVE must also hold for the gap when both sides share their buckets."
    if any(entry.bold for entry in entries):
        yield _BOLD_MEANS
    rows = table.to_dict("records")
    yield from (f"{flag.sign}{flag.meaning}." for flag in FLAGS if any(map(flag.is_on, rows)))


def shared_keys(table: pd.DataFrame, printed: Shown, shape: Shape, words: Words, tuned: bool) -> Iterator[str]:
    """A key that all rows have in common."""
    for name in sorted({*printed.keys} - {"model", "task", *shape.sections, *shape.rows, *shape.across}):
        if name in table and table[name].nunique() == 1 and not (tuned and is_temperature(name, table)):
            label = words.label(name, key := words.key(name, table.dropna(subset=name).to_dict("records")[0]))
            yield f"{words.title(name)}: {label}." if label == key and name != "level" else f"{label}."
