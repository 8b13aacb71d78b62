"""`care-eval compare`."""

from argparse import Namespace
from collections.abc import Iterator

import pandas as pd

from care_eval.analysis.groups import by_setting
from care_eval.analysis.power import MOST_UNITS
from care_eval.api.results import load
from care_eval.cli.parsing import flags_of
from care_eval.report.tables import as_json, as_text, readable_table

_LEGEND = (
    "gap is {a} minus {b}, paired over {unit}s, with its 95% interval. The verdict is {a}'s, by p_holm: Holm's\n"
    "correction over one metric's rows. two_se is the paper's rule, which finds differences that are not there."
)
_PPL_WARNING = "Lower perplexity counts as a win, but repetitive text has it too: read it with the other metrics."


def execute(arguments: Namespace) -> None:
    flags = flags_of(arguments)
    study, prints_json = load(flags.pop("outputs")), flags.pop("json")
    table = study.compare(**flags)
    if prints_json:
        print(as_json(table))
    else:
        print(as_text(readable_table("compare", table)), *_remarks(table), sep="\n\n")


def _remarks(table: pd.DataFrame) -> Iterator[str]:
    first = table.iloc[0]
    yield _LEGEND.format(a=first["a"], b=first["b"], unit="s or ".join(table["unit"].unique()))
    if ((table["metric"] == "ppl") & (table["outcome"] != "inconclusive")).any():
        yield _PPL_WARNING
    inconclusive = table[table["outcome"] == "inconclusive"]
    for setting, rows in by_setting(inconclusive):
        where = f" on {setting['model']}, {setting['task']}" * (table["setup"].nunique() > 1)
        if lines := [_advice(row, where) for _, row in rows.dropna(subset=["smallest_gap", "df"]).iterrows()]:
            yield "\n".join(lines)
    if (inconclusive["smallest_gap"].notna() & inconclusive["seeds"].lt(2) & inconclusive["p"].isna()).any():
        yield "One seed gives no variance, so no test and no advice. Run three or more."


def _advice(row: pd.Series, where: str) -> str:
    def count(column: str) -> str:
        return f"over {MOST_UNITS:,}" if pd.isna(row[column]) else f"{row[column]:,.0f}"

    return (
        f"To detect a gap of {row['smallest_gap']:g} in {row['metric']}{where} "
        f"at unmask_temp {row['a_unmask_temp']:g}, token_temp {row['a_token_temp']:g} "
        f"and NFE {row['a_nfe']:.0f} with 80% power, run {count('needed')} {row['unit']}s in all "
        f"({count('needed_if_variance_exact')} if the variance of these {row['df'] + 1:.0f} were exact)."
    )
