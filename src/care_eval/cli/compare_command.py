"""`care-eval compare`."""

import math
from argparse import Namespace
from collections.abc import Iterator
from textwrap import fill

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import by_setting, join_notes
from care_eval.analysis.verdicts import EQUIVALENT, MOST_UNITS
from care_eval.api.results import load
from care_eval.cli.parsing import flags_of
from care_eval.report.latex import as_latex
from care_eval.report.products import MEANING, SIZE
from care_eval.report.tables import Section, as_json, as_text, readable_table
from care_eval.store.ownership import Ledger
from care_eval.study.strategies import parse_strategy

_LEGEND = (
    "gap is a minus b, paired over {unit}s, with its 95% interval. The verdict is {a}'s, by p_holm: Holm's correction "
    "over one metric's rows. {meaning}"
)
_PPL_WARNING = (
    "Lower perplexity counts as a win, but repetitive text has it too. --metric ppl_distance judges its distance from "
    "the human value."
)
_WIDTH = 120
# Said once above the table if all rows agree.
_OFTEN_EQUAL = (
    *("a", "b", "budget", "a_steps", "b_steps", "a_nfe", "b_nfe", "a_unmask_temp", "b_unmask_temp", "a_token_temp"),
    *("a_flops", "b_flops", "a_trials", "b_trials", "by"),
)


def execute(arguments: Namespace) -> None:
    flags = flags_of(arguments)
    study, prints_json, latex = load(flags.pop("outputs")), flags.pop("json"), flags.pop("latex", None)
    table = study.compare(flags.pop("a"), flags.pop("b"), *flags.pop("further", ()), **flags)
    sections = list(map(_narrowed, readable_table("compare", _for_people(table))))
    units = "s or ".join(table["unit"].unique())
    legend = _LEGEND.format(
        a=parse_strategy(table["a"].iloc[0]).method,
        unit=units,
        meaning=MEANING if table["joint_gap"].notna().any() else SIZE,
    )
    legend += " two_se is the paper's rule, which finds differences that are not there." * ("seed" in units)
    if latex:
        Ledger.beside(latex).write(latex, as_latex(sections, f"{partial_of(table)} {legend}".lstrip()))
    if prints_json:
        print(as_json(table))
    else:
        remarks = _remarks(table, flags.get("unit") != "seed")
        print(as_text(sections), fill(legend, _WIDTH), *remarks, sep="\n\n")


def _for_people(table: pd.DataFrame) -> pd.DataFrame:
    """A verdict's caveats are long, and so stand among the notes."""
    return table.assign(
        by=[f"{row.units:,} {row.unit}{'s' * (row.units != 1)}" for row in table.itertuples()],
        verdict=[row.outcome + " (see note)" * bool(row.caveats) for row in table.itertuples()],
        notes=list(map(join_notes, table["caveats"], table["notes"])),
        two_se=table["two_se"].where(table["unit"] == "seed"),
    )


def _narrowed(section: Section) -> Section:
    columns = dict(zip(section.columns, zip(*section.rows, strict=True), strict=True))
    equal = {name: columns.pop(name)[0] for name in _OFTEN_EQUAL if len(set(columns.get(name, ()))) == 1}
    title = ".\n".join(filter(None, [section.title, "; ".join(f"{name} {text}" for name, text in equal.items())]))
    return Section(title, list(columns), list(map(list, zip(*columns.values(), strict=True))), section.footnotes)


def _remarks(table: pd.DataFrame, wants_documents: bool) -> Iterator[str]:
    if ((table["metric"] == "ppl") & (table["outcome"] != "inconclusive")).any():
        yield fill(_PPL_WARNING, _WIDTH)
    if wants_documents and (table["unit"] == "seed").any():
        yield "Rows are by seed where the texts are too few or not stored here, or the metric has no test by document."
    inconclusive = table[table["outcome"] == "inconclusive"]
    for setting, rows in by_setting(inconclusive[inconclusive["size"].notna() & (inconclusive["size"] != EQUIVALENT)]):
        where = f" on {setting['model']}, {setting['task']}" * (table["setup"].nunique() > 1)
        yield "\n".join(_advice(row, where) for _, row in rows.iterrows())
    untested = inconclusive[inconclusive["p"].isna() & (inconclusive["unit"] != "item")]
    if (untested["smallest_gap"].notna() & untested["seeds"].lt(2)).any():
        yield "One seed gives no variance, so no test and no advice. Run three or more."


def _advice(row: pd.Series, where: str) -> str:
    def count(column: str) -> str:
        return f"over {MOST_UNITS:,}" if pd.isna(row[column]) else f"{row[column]:,.0f}"

    if row["unit"] == "document" and pd.notna(more := row["more_samples"]):
        seeds = math.ceil(more / row["n"])
        return (
            f"To settle {row['metric']}{where} against {row['b']} at unmask_temp {row['a_unmask_temp']:g} and NFE "
            f"{row['a_nfe']:.0f}, add {more:,.0f} samples a side: {seeds:,} more seed{'s' * (seeds > 1)} of {row['n']}."
        )
    return (
        f"To detect a gap of {row['smallest_gap']:.3g} in {row['metric']}{where} "
        f"at unmask_temp {row['a_unmask_temp']:g}, token_temp {row['a_token_temp']:g} "
        f"and NFE {row['a_nfe']:.0f} with 80% power, run {count('needed')} {row['unit']}s in all "
        f"({count('needed_if_variance_exact')} if the variance of these {row['units']} were exact)."
    )
