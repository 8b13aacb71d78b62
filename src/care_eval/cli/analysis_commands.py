"""The commands that analyse results which may have been made anywhere: `anova` and `frontier`."""

import math
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.analysis.anova import anova_table, has_anova
from care_eval.analysis.budgets import MISSED
from care_eval.analysis.cells import partial_of
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.crossed_parts import CrossedPart, crossed_parts, grids_of
from care_eval.analysis.groups import FACTORS, SETTING, join_notes
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.score_tables import read_score_table
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.planning.products import caption
from care_eval.planning.registry import Registry
from care_eval.planning.scoring import resolve_scorers
from care_eval.protocols.frontiers.points import imported_cells
from care_eval.protocols.frontiers.tables import (
    COMPARABLE,
    frontier_dominance_table,
    frontier_matched_table,
    frontier_table,
)
from care_eval.records.record import field_name
from care_eval.report.names import in_prose
from care_eval.report.tables import Subtable, as_json, as_text, readable_table
from care_eval.stages.report.tabulate import save_table
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.study.layout import Layout

# These import matplotlib, which `anova` does not need.
with deferred_imports():
    from care_eval.protocols.frontiers.figure import page as frontier_page
    from care_eval.report.pages import captioned, house_style, write_pdf

_ANOVA_LEGEND = (
    "partial_eta2 is an effect's share of itself plus the error, eta2 its share of all variance.\n"
    "p treats seeds as independent replicates, as the paper does. p_repeated treats the seed as a block,\n"
    "with the Greenhouse-Geisser correction: trust it when the cells of a seed share prompts and noise."
)
_CONTRASTS_LEGEND = (
    "gap is none minus the strategy, paired over seeds. The verdict is the strategy's, by p_holm.\n"
    "two_se is the paper's rule of two standard errors, which finds differences that are not there."
)
_FRONTIER_EVALUATOR = "gpt2-large"


def anova_command(file: Path, metric: str, json: bool) -> None:
    metric = field_name(metric)
    cells = read_score_table(file, metric)
    parts = list(crossed_parts(cells, grids_of(file)))
    table = pd.concat([_anova_of(part, metric) for part in parts], ignore_index=True)
    if not any(has_anova(part.cells, metric) for part in parts):
        shared = cells.groupby("strategy")["steps"].agg(frozenset).nunique() < 2
        advice = "" if shared or parts[0].budgeted else " If these steps match budgets, add a column `budget`."
        raise UserError(f"{file} gives {table['notes'].iloc[0]}.{advice}")
    if json:
        print(as_json(table))
        return
    print(as_text(readable_table("anova", table)), _ANOVA_LEGEND, sep="\n\n")
    if sections := _contrasts(cells, parts, metric):
        print("", as_text(sections), "", _CONTRASTS_LEGEND, sep="\n")


def _anova_of(part: CrossedPart, metric: str) -> pd.DataFrame:
    table = anova_table(part.cells, metric)
    table["notes"] = [join_notes(notes, *part.notes) for notes in table["notes"]]
    return table if part.grid is None else table.assign(grid=part.grid)


def _contrasts(cells: pd.DataFrame, parts: list[CrossedPart], metric: str) -> list[Subtable]:
    """At equal steps, and then within each budget that was not missed."""
    budgeted = [part.cells[part.cells["status"] != MISSED] for part in parts if part.budgeted]
    stepped = [cells] if "by_steps" in cells else [part.cells for part in parts if not part.budgeted]
    sections = []
    for level, frames in (("steps", stepped), ("budget", budgeted)):
        if frames:
            rows = pd.concat(frames, ignore_index=True)
            rows = rows.drop_duplicates([name for name in (*SETTING, *FACTORS, "seed") if name in rows])
            for section in readable_table("contrasts", contrasts_table(rows, BY_SEED, [metric])):
                sections.append(replace(section, columns=[level if c == "steps" else c for c in section.columns]))
    return sections


def frontier_command(outputs: Path, **flags: Any) -> None:
    entropy, ppl, band = (flags.get(name, ()) for name in ("entropy", "ppl", "band"))
    if not all(map(math.isfinite, [*entropy, *ppl, *band])) or (band and band[0] > band[1]):
        raise UserError("--entropy, --ppl and --band take finite numbers, and --band the lower one first.")
    path, cells, evaluator = Layout(outputs).table("", "cells"), pd.DataFrame(), _FRONTIER_EVALUATOR
    if path.is_file():
        table, provenance = read_table(path)
        cells, evaluator = table.to_pandas(), provenance["settings"]["evaluator"]
    if warning := partial_of(cells):
        print(warning, file=sys.stderr)
    cells = cells[cells["canvas_entropy"].notna()] if "canvas_entropy" in cells else pd.DataFrame()
    if "imports" in flags:
        with redirect_stdout(sys.stderr):
            cells = pd.concat([cells, _imported({"evaluator": evaluator} | flags, cells)], ignore_index=True)
    if cells.empty:
        raise UserError(f"{path} has no sweep of token_temp. Run one with --token_temp 0.8 0.9 1, or give --imports.")

    tables = {
        "frontier": frontier_table(cells),
        "frontier_matched": frontier_matched_table(cells, entropy, ppl),
        "frontier_dominance": frontier_dominance_table(cells, tuple(band) or None),
    }
    # These files stand apart from the study's own, which the workflow keeps.
    layout = Layout(outputs / "frontier")
    settings = {key: str(value) for key, value in {"outputs": outputs, **flags}.items()}
    for name, table in tables.items():
        save_table(layout, "frontier", settings, name, table, cells, warning)
    with Ledger.of_study(layout, "frontier").replacing(layout.figure("", "frontier")) as temporary, house_style():
        (page,) = frontier_page(cells)
        write_pdf(temporary, captioned(page, in_prose(caption("figure", "frontier")), warning))
    for name, table in tables.items():
        if len(table):
            print(as_text(readable_table(name, table)), end="\n\n")
    print(f"Tables and figure: {layout.outputs}")


def _imported(flags: dict[str, Any], own: pd.DataFrame) -> pd.DataFrame:
    """Texts without a prefix join the study's family of their length, tokenizer and evaluator."""
    registry = Registry()
    scorer = resolve_scorers(flags["evaluator"], "ngram", registry)[0]
    tokenizer = registry.resolve(flags["tokenizer"], "tokenizer") if "tokenizer" in flags else scorer
    hosts = own[own["prefix_tokens"] == 0].drop_duplicates(list(COMPARABLE)) if len(own) else own
    length = flags.get("generate_tokens") or (int(hosts["generate_tokens"].iloc[0]) if len(hosts) == 1 else None)
    rows = []
    for cell in imported_cells(flags["imports"], scorer, tokenizer, length):
        shared = [name for name in COMPARABLE if name in cell]
        host = next((row for row in hosts.to_dict("records") if all(row[n] == cell[n] for n in shared)), None)
        place = {"task": "imported texts", "corpus": "unknown", "prefix_tokens": 0} if host is None else host
        rows.append(cell | {name: place[name] for name in COMPARABLE if name not in cell})
    if len(own) and any(row["corpus"] == "unknown" for row in rows):
        print("Note: imports join only a study of their length, tokenizer and evaluator, with prefix_tokens 0.")
    for corpus in sorted({str(row["corpus"]) for row in rows} - {"unknown"}):
        print(f"Note: imports are set against the human text of {corpus}, which suits models trained on the like.")
    return pd.DataFrame(rows)
