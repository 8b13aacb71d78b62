"""A table as a paper prints it: what a reader needs, in a shape that fits, with its caption."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.budgets import by_level, by_steps
from care_eval.analysis.cells import partial_of
from care_eval.analysis.conclusions import OPEN, VOID, in_a_list
from care_eval.analysis.groups import SETTING_AXES, by_setting, is_temperature, is_text, is_tuned, setting_columns
from care_eval.analysis.main_table import MEAN
from care_eval.analysis.unspent import left_out_note
from care_eval.planning.products import find_product
from care_eval.report.names import (
    OURS,
    STRATEGY_COLUMNS,
    Names,
    capitalised,
    column_title,
    in_prose,
    letter,
    model_name,
    one_name_each,
    printed_sentences,
    setting_text,
    settings_text,
    strategy_name,
)
from care_eval.report.pivot import FLAGS, MODEL, SYMBOLS, WHERE, Shape, Words
from care_eval.report.shapes import fitted, is_long, shape_of
from care_eval.report.tables import meant_columns, shown_of
from care_eval.report.tabular import Sheet, as_tabular, paragraph
from care_eval.report.wording import printed_settings
from care_eval.study.declarations.product import FIRST, Product, Shown
from care_eval.study.exhibits import Exhibit
from care_eval.study.limit import UNMET
from care_eval.study.strategies import BASELINE

#: With more settings than this, those with under a third of the largest one's cells are left out.
_FEW_SETTINGS = 3
_FOR_A_READER = {OPEN: "undecided", VOID: "no conclusion"}
_BOLD_MEANS = (
    "Bold marks a row that beats another at equal compute and loses to no other, where no test finds a rival ahead."
)


class PrintedTable(NamedTuple):
    latex: str
    #: As plain text.
    caption: str
    #: Whether it goes on over pages, and so cannot stand in a float.
    is_long: bool = False


def printed_table(
    product: Product,
    table: pd.DataFrame,
    cells: pd.DataFrame,
    exhibit: Exhibit | None = None,
    names: Names = OURS,
    order: Sequence[str] = (),
    warning: str = "",
) -> PrintedTable:
    """The table has only the rows that the `exhibit` chooses, and `order` their strategies as it lists them."""
    exhibit, names, shown = exhibit or Exhibit(of=product.name), one_name_each(cells, names), shown_of(product, table)
    table, left_out = _for_a_reader(table, cells, shown, exhibit)
    opening = f"{warning} {in_prose(capitalised(product.summary), names, [BASELINE])}.".strip()
    if table.empty or not (exhibit.columns or meant_columns(table, shown.values)):
        return PrintedTable(as_tabular([], exhibit.inches, warning), " ".join([opening, *left_out]))
    table = shown.prepare(table) if shown.prepare else table
    words = _words(table, cells, shown, exhibit, names, order)
    table, setting = _with_settings(table, shown, words.names)
    shape = shape_of(table, shown, exhibit, is_tuned(cells))
    # Texts and benchmarks have other metrics, and so headings of their own.
    are_texts = table.groupby(_is_text(table), sort=False)
    sheets, shapes = zip(*(fitted(own.to_dict("records"), shape, words, exhibit) for _, own in are_texts), strict=True)
    values = [name for name in shape.values if any(name in own.values for own in shapes)]
    if cut := [column_title(name, words.names) for name in shape.values if name not in values]:
        left_out.append(f"There is no room for {in_a_list(cut)}.")
    signs, common = _signs(table, shown, sheets, shapes, words), _in_common(table, cells, shown, shape, words)
    caption = " ".join(filter(None, [opening, shown.legend, *signs, *common, setting, *left_out]))
    footnotes = [f"({mark}) {in_prose(note, words.names, words.strategies)}." for note, mark in words.notes.items()]
    goes_on = is_long(sheets, exhibit)
    return PrintedTable(as_tabular(sheets, exhibit.inches, warning, footnotes, goes_on), caption, goes_on)


def printed_comparison(table: pd.DataFrame, cells: pd.DataFrame) -> str:
    """What `compare` found, for a file that stands alone: its sentences, its caption and then its table."""
    settings, pairs = zip(*by_setting(table.drop_duplicates("pair")), strict=True)
    paragraphs = [
        paragraph(" ".join([f"{title}:" if title else "", *printed_sentences(own, cells, {})]))
        for title, own in zip(printed_settings(settings)[0], pairs, strict=True)
    ]
    rows = table.drop(columns="conclusion")
    if "outcome" in table:
        rows = rows.assign(verdict=table["outcome"], notes=table["caveats"])
    printed = printed_table(find_product("printout", "compare"), rows, cells, warning=partial_of(table))
    needs, _, body = printed.latex.partition("\n")
    ratio = " Means are over the shared range of cost. A cost ratio is A's cost over B's at equal quality."
    return "\n".join([needs, *paragraphs, paragraph(printed.caption + (ratio if "cost_ratio" in table else "")), body])


def _is_text(table: pd.DataFrame) -> pd.Series:
    tasks = table.get("task", pd.Series(MEAN, table.index))
    return tasks.map(lambda task: task != MEAN and is_text(task))


def _words(
    table: pd.DataFrame, cells: pd.DataFrame, shown: Shown, exhibit: Exhibit, names: Names, order: Sequence[str]
) -> Words:
    """Strategies that would stand in one place under one name, as a tuned one's dials do, keep their settings."""
    keys = {*setting_columns(table), *shown.keys} & {*table}
    keys = {name for name in keys if not (is_tuned(cells) and is_temperature(name, table))}
    merged = set[str]()
    for column in {*shown.keys} & keys & {*STRATEGY_COLUMNS}:
        places = [table[name] for name in keys - {column}]
        same = table[column].groupby([table[column].map(lambda text: names.get(text, text)), *places], dropna=False)
        merged |= {*table.loc[same.transform("nunique") > 1, column]}
    apart = {text: name for text, name in names.items() if text not in merged or not settings_text(text)}
    has_notes = "notes" in table and "notes" in (exhibit.columns or shown.values.split())
    notes = dict.fromkeys(filter(None, table["notes"].dropna())) if has_notes else {}
    letters = {note: letter(place) for place, note in enumerate(notes)}
    levels = by_level(cells).sort_values(["budgeted", "unit", "amount"])["level"].unique() if "level" in table else ()
    strategies = [*cells["strategy"].unique(), BASELINE]
    return Words(apart, [*order, BASELINE], list(levels), strategies, letters, shown.percent)


def _for_a_reader(
    table: pd.DataFrame, cells: pd.DataFrame, shown: Shown, exhibit: Exhibit
) -> tuple[pd.DataFrame, list[str]]:
    """The rows that are printed unless an author chooses others, and what the caption says of the rest."""
    said = []
    for column, value in shown.where.items():
        if column in table and column not in exhibit.where:
            wanted = table.groupby(table.get("setup", pd.Series(0, table.index)))[column].transform("first")
            table = table[table[column] == (wanted if value is FIRST else value)]
            said += [] if value is FIRST else [f"Only the {column} ones are shown."]
    if "setup" not in table or table.empty:
        return table.copy(), said
    has_only_budgets = {"level", "budget"} <= {*table} and table.dropna(subset="level")["budget"].notna().all()
    if has_only_budgets and not (exhibit.where or exhibit.strategies) and cells["budgets"].str.len().eq(0).any():
        said.append("Runs at a given number of steps are left out.")
    if shown.at_asked_steps and "steps" not in exhibit.where:
        asked = by_steps(cells).groupby("setup")["steps"].agg(set).to_dict()
        pairs = zip(table["setup"], table["steps"], strict=True)
        is_asked = [pd.isna(steps) or steps in asked.get(setup, {steps}) for setup, steps in pairs]
        table = table[is_asked]
        said += [] if all(is_asked) else ["Step counts that only a budget led to are left out."]
    sizes = cells["setup"].value_counts().reindex(table["setup"].dropna().unique())
    small = sizes.index[sizes < sizes.max() / 3]
    if len(sizes) <= _FEW_SETTINGS or small.empty or "model" in shown.keys or {"model", "task"} & {*exhibit.where}:
        return table.copy(), said
    said.append(f"Left out: {len(small)} models or tasks with far fewer runs.")
    return table[~table["setup"].isin(small)].copy(), said


def _with_settings(table: pd.DataFrame, shown: Shown, names: Names) -> tuple[pd.DataFrame, str]:
    """Gives each row its `MODEL` and `WHERE`, and says in words what the settings have besides."""
    columns = [name for name in setting_columns(table) if name == "task" or name not in shown.rows.split()]
    models = [model_name(name, names) for name in table.get("model", [""] * len(table))]
    if not columns:
        return table.assign(**{MODEL: models, WHERE: ""}), ""
    is_mean = table.reindex(columns=["task"])["task"].eq(MEAN)
    groups = table[~is_mean].groupby(columns, sort=False, dropna=False)
    settings = [dict(zip(columns, key, strict=True)) for key, _ in groups]
    titles, shared = printed_settings(settings, names, with_model=False)
    where = groups.ngroup().map(titles.__getitem__).reindex(table.index).astype(object)
    axes = [name for name in SETTING_AXES if name in columns and table[name].nunique() > 1]
    for place, row in table[is_mean].iterrows():
        where[place] = ", ".join(["Mean", *(setting_text(name, row[name]) for name in axes)])
    return table.assign(**{MODEL: models, WHERE: where}), shared


def _signs(
    table: pd.DataFrame, shown: Shown, sheets: Sequence[Sheet], shapes: Sequence[Shape], words: Words
) -> Iterator[str]:
    """What the caption says of the signs that occur."""
    entries = [entry for sheet in sheets for column in sheet.columns for entry in column.entries]
    spreads, values = {entry.spread[:1] for entry in entries}, {name for shape in shapes for name in shape.values}
    for name in (name for name in shown.signs if name in values):
        yield f"{words.title(name)} is {shown.signs[name].replace('a - b', 'A - B').replace(' - ', ' minus ')}."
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
        metrics = ", for text by MAUVE, perplexity, Self-BLEU and Distinct-3 together" if _is_text(table).any() else ""
        yield f"Against {baseline}{metrics}, with Holm's correction, and more compute as a loss: {found}."
    if {"verdict", "p_holm"} & values and "p_holm" in table:
        yield "Tests of one metric have Holm's correction over all rows, shown or not."
        if "joint_gap" not in values and table.get("joint_gap", pd.Series()).notna().any():
            yield "A test of MAUVE must also hold for the gap when both sides share their buckets."
    if any(entry.bold for entry in entries):
        yield _BOLD_MEANS
    rows = table.to_dict("records")
    yield from (f"{flag.sign}{flag.meaning}." for flag in FLAGS if any(map(flag.is_on, rows)))


def _in_common(table: pd.DataFrame, cells: pd.DataFrame, shown: Shown, shape: Shape, words: Words) -> Iterator[str]:
    """What the caption says of all rows: the keys in which they agree, and the budgets that they lack."""
    for name in sorted({*shown.keys} - {"model", "task", *shape.sections, *shape.rows, *shape.across}):
        if name in table and table[name].nunique() == 1 and not (is_tuned(cells) and is_temperature(name, table)):
            label = words.label(name, key := words.key(name, table.dropna(subset=name).to_dict("records")[0]))
            yield f"{words.title(name)}: {label}." if label == key and name != "level" else f"{label}."
    if UNMET not in list(table.get("status", ())):
        own = cells[cells["setup"].isin(table["setup"])] if "setup" in table else cells
        yield in_prose(left_out_note(own), words.names, words.strategies)
    if is_tuned(cells) and "chosen" not in table:
        yield "Each method has its tuned settings."
