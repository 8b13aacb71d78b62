"""A table as a paper prints it: what a reader needs, in a shape that fits, with its caption."""

from collections.abc import Iterator, Sequence
from string import ascii_lowercase
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.budgets import by_level, by_steps, left_out_note, unmet_budgets
from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import FACTORS, is_text, is_tuned, setting_columns, temperatures_in
from care_eval.analysis.main_table import MEAN
from care_eval.errors import UserError, unknown_name
from care_eval.planning.products import find_product
from care_eval.report.look import Names, in_prose, method_name, model_name, settings_text
from care_eval.report.pivot import FLAGS, MODEL, SYMBOL, SYMBOLS, WHERE, Row, Shape, Words, error_column, pivoted
from care_eval.report.tables import meant_columns, shown_of
from care_eval.report.tabular import Sheet, as_tabular, paragraph
from care_eval.report.wording import in_a_list, printed_settings
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.product import FIRST, Printed, Product
from care_eval.study.exhibits import PAGE_INCHES, Exhibit
from care_eval.study.strategies import BASELINE

_BOLD_MEANS = (
    "Bold marks a row that beats another at equal compute and loses to no other, where no test finds a rival ahead."
)
#: With more settings than this, those with under a third of the largest one's cells are left out.
_FEW_SETTINGS = 3
_MEAN = "Mean"
#: A table of more lines does not fit a page with its caption.
_MOST_LINES = 56
#: Columns are grouped only if this share of the places then has a value.
_LEAST_FILLED = 0.5


class PrintedTable(NamedTuple):
    latex: str
    #: As plain text: what the table shows, and the models, tasks and sizes.
    legend: str
    setting: str = ""
    #: Whether it goes on over pages, and so cannot stand in a float.
    is_long: bool = False

    @property
    def caption(self) -> str:
        return f"{self.legend} {self.setting}".strip()


def printed_table(
    product: Product,
    table: pd.DataFrame,
    cells: pd.DataFrame,
    exhibit: Exhibit | None = None,
    names: Names | None = None,
    order: Sequence[str] = (),
    warning: str = "",
) -> PrintedTable:
    """The table has only the rows that the `exhibit` chooses, and `order` their strategies as it lists them."""
    exhibit, names = exhibit or Exhibit(of=product.name), one_name_each(cells, names or {})
    printed, shown = product.printed or _plain(product, table), shown_of(product.name, table)
    table, left_out = _for_a_reader(table, cells, printed, exhibit)
    opening = f"{warning} {in_prose(product.summary[0].upper() + product.summary[1:], names, [BASELINE])}.".strip()
    if table.empty:
        return PrintedTable(as_tabular([], exhibit.inches, warning), opening)
    table, setting = _with_settings(table, printed, names)
    if "conclusion" in table:
        table[SYMBOL] = table["conclusion"].map(SYMBOLS)
    if "settings" in printed.values.split():
        table["settings"] = [settings_text(name) or None for name in table["strategy"]]
    shape = _shape(table, printed, exhibit, is_tuned(cells))
    notes = dict.fromkeys(filter(None, table["notes"].dropna())) if "notes" in shape.values else {}
    letters = {note: ascii_lowercase[n % 26] * (1 + n // 26) for n, note in enumerate(notes)}
    levels = by_level(cells).sort_values(["budgeted", "unit", "amount"])["level"].unique() if "level" in table else ()
    strategies = [*cells["strategy"].unique(), BASELINE]
    words = Words(names, [*order, BASELINE], list(levels), strategies, letters, shown.percent)
    # Texts and benchmarks have other metrics, and so headings of their own.
    kinds = table["task"].map(lambda task: task != MEAN and is_text(task)) if "task" in table else [0] * len(table)
    rows = [own.to_dict("records") for _, own in table.groupby(pd.Series(kinds, table.index), sort=False)]
    sheets, shapes = zip(*(_fitted(own, shape, words, exhibit) for own in rows), strict=True)
    is_long = _is_long(sheets, exhibit)
    footnotes = [f"({letter}) {in_prose(note, names, strategies)}." for note, letter in letters.items()]
    values = [name for name in shape.values if any(name in own.values for own in shapes)]
    signs = {name: sign.replace(" - ", " minus ") for name, sign in shown.signs.items() if name in values}
    sentences = [
        opening,
        "" if exhibit.columns else printed.legend,
        *(f"{words.title(name)} is {sign}." for name, sign in signs.items()),
        *_legend(table, sheets, shapes, words),
        *_shared(table, printed, shape, words, is_tuned(cells)),
        in_prose(left_out_note(cells), names, strategies),
        left_out,
    ]
    latex = as_tabular(sheets, exhibit.inches, warning, footnotes, is_long)
    return PrintedTable(latex, " ".join(filter(None, sentences)), setting, is_long)


def printed_comparison(table: pd.DataFrame, cells: pd.DataFrame) -> str:
    """What `compare` found, for a file that stands alone: its sentences, its caption and then its table."""
    sentences = " ".join(printed_sentences(table.drop_duplicates("pair"), cells, {}))
    rows = table.drop(columns="conclusion")
    if "outcome" in table:
        rows = rows.assign(verdict=table["outcome"], notes=table["caveats"])
    printed = printed_table(find_product("printout", "compare"), rows, cells, warning=partial_of(table))
    needs, _, body = printed.latex.partition("\n")
    return "\n".join([needs, paragraph(sentences), paragraph(printed.caption), body])


def printed_sentences(conclusions: pd.DataFrame, cells: pd.DataFrame, names: Names) -> list[str]:
    """Each row's sentence, with a paper's names."""
    names, sides = one_name_each(cells, names), conclusions.filter(["strategy", "baseline", "a", "b"])
    return [
        in_prose(sentence, names, [BASELINE, *own.dropna()])
        for sentence, (_, own) in zip(conclusions["sentence"], sides.iterrows(), strict=True)
    ]


def one_name_each(cells: pd.DataFrame, names: Names) -> Names:
    """A tuned method has other settings at each budget, and is shown without them."""
    if not is_tuned(cells):
        return names
    winners = {*cells["strategy"], *by_level(cells)["strategy"], *unmet_budgets(cells)["strategy"]}
    return {strategy: method_name(strategy, names) for strategy in winners} | {**names}


def _plain(product: Product, table: pd.DataFrame) -> Printed:
    columns = shown_of(product.name, table).columns.replace("?", "").split()
    keys = [name for name in columns if name in (*FACTORS, "seed", "level", "budget", "metric")]
    return Printed(" ".join(keys), " ".join(name for name in columns if name not in keys), legend=product.legend)


def _for_a_reader(
    table: pd.DataFrame, cells: pd.DataFrame, printed: Printed, exhibit: Exhibit
) -> tuple[pd.DataFrame, str]:
    """The rows that are printed unless an author chooses others, and what the caption says of the rest."""
    for column, value in printed.where.items():
        if column in table and column not in exhibit.where:
            wanted = table.groupby(table.get("setup", pd.Series(0, table.index)))[column].transform("first")
            table = table[table[column] == (wanted if value is FIRST else value)]
    if "setup" not in table or table.empty:
        return table.copy(), ""
    if printed.at_asked_steps and "steps" not in exhibit.where:
        asked = by_steps(cells).groupby("setup")["steps"].agg(set).to_dict()
        pairs = zip(table["setup"], table["steps"], strict=True)
        table = table[[pd.isna(steps) or steps in asked.get(setup, {steps}) for setup, steps in pairs]]
    sizes = cells["setup"].value_counts().reindex(table["setup"].dropna().unique())
    small = sizes.index[sizes < sizes.max() / 3]
    if len(sizes) <= _FEW_SETTINGS or small.empty or "model" in printed.keys or {"model", "task"} & {*exhibit.where}:
        return table.copy(), ""
    return table[~table["setup"].isin(small)].copy(), f"Left out: {len(small)} models or tasks with far fewer runs."


def _with_settings(table: pd.DataFrame, printed: Printed, names: Names) -> tuple[pd.DataFrame, str]:
    """Gives each row its `MODEL` and `WHERE`, and says in words what the settings have besides."""
    columns = [name for name in setting_columns(table) if name == "task" or name not in printed.rows.split()]
    models = [model_name(name, names) if name != "human" else "Human" for name in table.get("model", [""] * len(table))]
    if not columns:
        return table.assign(**{MODEL: models, WHERE: ""}), ""
    is_mean = table.reindex(columns=["task"])["task"].eq(MEAN)
    groups = table[~is_mean].groupby(columns, sort=False, dropna=False)
    settings = [dict(zip(columns, key, strict=True)) for key, _ in groups]
    titles, shared = printed_settings(settings, names, with_model=False)
    where = groups.ngroup().map(titles.__getitem__).reindex(table.index).fillna(_MEAN)
    return table.assign(**{MODEL: models, WHERE: where}), shared


def _shape(table: pd.DataFrame, printed: Printed, exhibit: Exhibit, tuned: bool) -> Shape:
    def listed(columns: str) -> list[str]:
        return [{"model": MODEL, "task": WHERE}.get(name, name) for name in columns.split()]

    def varied(columns: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(columns) if name in table and table[name].nunique() > 1]

    # Tuning gives each method a temperature of its own.
    sections = [name for name in listed(printed.sections) if not (tuned and name in temperatures_in(table))]
    rows, across = listed(printed.rows), listed(printed.across)
    keys = [MODEL, WHERE, *across, *sections, *rows]
    if exhibit.across is not None:
        across = listed(" ".join(exhibit.across).replace("budget", "level" if "level" in keys else "budget"))
        for name in (name for name in across if name not in keys):
            known = printed.keys | {"model", "task"}
            raise unknown_name("column to group by", name, known, f"There are: {', '.join(sorted(known))}.")
    names = [name for name in rows[:1] if name in table and name not in across]
    rows = list(dict.fromkeys([*names, *varied([name for name in rows if name not in across])]))
    sections = varied([name for name in keys if name not in (*across, *rows)])
    beside, values = printed.beside.split(), meant_columns(table, printed.values)
    if exhibit.columns:
        beside, values = [], [name for name in exhibit.columns if name not in (*sections, *rows, *varied(across))]
    elif not _flops_matter(table):
        values = [name for name in values if name != "flops"]
    errors = {error_column(name, table) for name in values if name != "se"} - {"se"}
    beside, values = ([name for name in own if name in table and name not in errors] for own in (beside, values))
    if not values:
        raise UserError(f"Choose a column with values too: {in_a_list(exhibit.columns or ())} only names the rows.")
    values = [name for name in values if table[name].notna().any() and table[name].ne("").any()] or values[:1]
    if SYMBOL in table and table[SYMBOL].notna().any() and "conclusion" not in values:
        values.insert(values.index("gap") + 1 if "gap" in values else len(values), SYMBOL)
    spread = frozenset(name for name in values if error_column(name, table) in table or f"{name}_low" in table)
    spread -= {"gap"} if "se" in values else set()
    return Shape(sections, rows, varied(across), beside, values, spread)


def _flops_matter(table: pd.DataFrame) -> bool:
    """Whether they are a budget, or some passes of one setting cost clearly more than others."""
    if "flops" not in table or "nfe" not in table:
        return False
    a_pass = (table["flops"].astype(float) / table["nfe"]).groupby([table[MODEL], table[WHERE]])
    budgets = table.get("budget", pd.Series()).dropna()
    return bool((a_pass.max() > 1.1 * a_pass.min()).any()) or any(stored_budget(b).unit == "flops" for b in budgets)


def _fitted(rows: list[Row], shape: Shape, words: Words, exhibit: Exhibit) -> tuple[Sheet, Shape]:
    """A study's own table loses its last columns if no shape has room for them, and an author's is refused."""
    values = [name for name in shape.values if any(pd.notna(row.get(name)) for row in rows)] or shape.values[:1]
    usual, sheet = [name for name in values if name != SYMBOL], None
    for count in range(len(usual), 0, -1):
        fewer = shape._replace(values=[name for name in values if name not in usual[count:]])
        for own in _shapes(rows, fewer, words, exhibit):
            sheet, filled = pivoted(rows, own, words)
            inches = sheet.easy_inches if own.with_spread - _asked_errors(own, exhibit) else sheet.least_inches
            if inches <= exhibit.inches and (filled >= _LEAST_FILLED or exhibit.across is not None):
                if count < len(usual) and exhibit.shapes_a_table:
                    raise _too_wide(exhibit, f"Drop {in_a_list(usual[count:])}: --columns {' '.join(usual[:count])}")
                return sheet, own
    if exhibit.shapes_a_table or sheet is None:
        advice = "Group by less with --across, choose" if exhibit.across else "Choose"
        raise _too_wide(exhibit, f"{advice} fewer rows with --where, or shorter --names")
    return sheet, own


def _shapes(rows: list[Row], shape: Shape, words: Words, exhibit: Exhibit) -> Iterator[Shape]:
    """From the widest to the narrowest: errors go unless they were asked for, and then groups become sections."""
    for moved in range(1 if exhibit.across is not None else len(shape.across) + 1):
        # The model and the task are the outermost headings, whether of sections or of columns.
        sections = sorted([*shape.sections, *shape.across[:moved]], key=lambda name: (name != MODEL, name != WHERE))
        across = sorted(shape.across[moved:], key=lambda name: (name != MODEL, name != WHERE))
        names = list(shape.rows)
        while sections and _count(rows, [*sections, *names], words) < 2 * _count(rows, sections, words) > 2:
            names.insert(min(1, len(names)), sections.pop())
        for spread in dict.fromkeys((shape.with_spread, _asked_errors(shape, exhibit))):
            yield shape._replace(sections=sections, rows=names, across=across, with_spread=spread)


def _asked_errors(shape: Shape, exhibit: Exhibit) -> frozenset[str]:
    return frozenset(name for name in shape.with_spread if f"{name}_se" in (exhibit.columns or ()))


def _count(rows: list[Row], columns: list[str], words: Words) -> int:
    keys = {tuple(words.key(name, row) for name in columns) for row in rows}
    return sum(None not in own for own in keys)


def _too_wide(exhibit: Exhibit, advice: str) -> UserError:
    return UserError(
        f"The table {exhibit.of} is wider than {exhibit.inches:g} inches. {advice}. Or give it more --width."
    )


def _is_long(sheets: Sequence[Sheet], exhibit: Exhibit) -> bool:
    """Only a table at a page's width can go on over pages."""
    lines = sum(sheet.lines(exhibit.inches) for sheet in sheets)
    if lines > _MOST_LINES and exhibit.inches < PAGE_INCHES:
        raise UserError(
            f"The table {exhibit.of} has {lines} lines at this width, and a column holds {_MOST_LINES}. "
            "Choose fewer rows with --where or --strategy."
        )
    return lines > _MOST_LINES


def _legend(table: pd.DataFrame, sheets: Sequence[Sheet], shapes: Sequence[Shape], words: Words) -> Iterator[str]:
    """What the signs that occur mean."""
    entries = [entry for sheet in sheets for column in sheet.columns for entry in column.entries]
    spreads, values = {entry.spread[:1] for entry in entries}, {name for shape in shapes for name in shape.values}
    if any("unmask_temp" in shape.across for shape in shapes):
        yield "t is the unmasking temperature."
    if table[WHERE].eq(_MEAN).any():
        yield "The mean weighs all tasks alike, and is not tested."
    yield "± is one standard error." if "±" in spreads else ""
    yield "Brackets hold 95% intervals." if "[" in spreads else ""
    if SYMBOL in values:
        baseline = words.key("strategy", {"strategy": _baseline(table)})
        found = ", ".join(f"{word} ({sign})" for word, sign in SYMBOLS.items() if table[SYMBOL].eq(sign).any())
        has_text = any(task != MEAN and is_text(task) for task in table.get("task", ()))
        metrics = ", for text by MAUVE, perplexity, Self-BLEU and Distinct-3 together" if has_text else ""
        yield f"Against {baseline}{metrics}, with Holm's correction: {found}."
    if {"verdict", "p_holm"} & values:
        yield "Tests of one metric have Holm's correction over all rows, shown or not."
    if any(entry.bold for entry in entries):
        yield _BOLD_MEANS
    rows = table.to_dict("records")
    yield from (f"{flag.sign}{flag.meaning}." for flag in FLAGS if any(map(flag.is_on, rows)))


def _baseline(table: pd.DataFrame) -> str:
    named = (name for column in ("baseline", "b") for name in table.get(column, pd.Series()).dropna())
    return str(next(named, BASELINE))


def _shared(table: pd.DataFrame, printed: Printed, shape: Shape, words: Words, tuned: bool) -> Iterator[str]:
    """A key that all rows have in common."""
    for name in sorted(printed.keys - {"model", "task", *shape.sections, *shape.rows, *shape.across}):
        if name in table and table[name].nunique() == 1 and not (tuned and name in temperatures_in(table)):
            label = words.label(name, words.key(name, table.dropna(subset=name).to_dict("records")[0]))
            yield f"{words.title(name)}: {label}." if name in ("metric", "strategy", "a", "between") else f"{label}."
