"""`care-eval anova`."""

from argparse import Namespace
from dataclasses import replace

import pandas as pd

from care_eval.analysis.anova import anova_table, has_anova
from care_eval.analysis.budgets import MISSED
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.groups import FACTORS, SETTING, join_notes
from care_eval.analysis.score_tables import Part, crossed_parts, grids_of, read_score_table
from care_eval.errors import UserError
from care_eval.records.record import field_name
from care_eval.report.tables import Section, as_json, as_text, readable_table

_ANOVA_LEGEND = (
    "partial_eta2 is an effect's share of itself plus the error, eta2 its share of all variance.\n"
    "p treats seeds as independent replicates, as the paper does. p_repeated treats the seed as a block,\n"
    "with the Greenhouse-Geisser correction: trust it when the cells of a seed share prompts and noise."
)
_CONTRASTS_LEGEND = (
    "gap is none minus the strategy, paired over seeds. The verdict is the strategy's, by p_holm.\n"
    "two_se is the paper's rule of two standard errors, which finds differences that are not there."
)


def execute(arguments: Namespace) -> None:
    metric = field_name(arguments.metric)
    cells = read_score_table(arguments.file, metric)
    parts = list(crossed_parts(cells, grids_of(arguments.file)))
    table = pd.concat([_anova_of(part, metric) for part in parts], ignore_index=True)
    if not any(has_anova(part.cells, metric) for part in parts):
        shared = cells.groupby("strategy")["steps"].agg(frozenset).nunique() < 2
        advice = "" if shared or parts[0].budgeted else " If these steps match budgets, add a column `budget`."
        raise UserError(f"{arguments.file} gives {table['notes'].iloc[0]}.{advice}")
    if arguments.json:
        print(as_json(table))
        return
    print(as_text(readable_table("anova", table)), _ANOVA_LEGEND, sep="\n\n")
    if sections := _contrasts(cells, parts, metric):
        print("", as_text(sections), "", _CONTRASTS_LEGEND, sep="\n")


def _anova_of(part: Part, metric: str) -> pd.DataFrame:
    table = anova_table(part.cells, metric, part.budgeted)
    table["notes"] = [join_notes(notes, *part.notes) for notes in table["notes"]]
    return table if part.grid is None else table.assign(grid=part.grid)


def _contrasts(cells: pd.DataFrame, parts: list[Part], metric: str) -> list[Section]:
    """At equal steps, and then within each budget that was not missed."""
    budgeted = [part.cells[part.cells["status"] != MISSED] for part in parts if part.budgeted]
    stepped = [cells] if "by_steps" in cells else [part.cells for part in parts if not part.budgeted]
    sections = []
    for level, frames in (("steps", stepped), ("budget", budgeted)):
        if frames:
            rows = pd.concat(frames, ignore_index=True)
            rows = rows.drop_duplicates([name for name in (*SETTING, *FACTORS, "seed") if name in rows])
            for section in readable_table("contrasts", contrasts_table(rows, [metric])):
                sections.append(replace(section, columns=[level if c == "steps" else c for c in section.columns]))
    return sections
