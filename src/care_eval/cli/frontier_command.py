"""`care-eval frontier`: a study's frontiers at other targets, and beside texts or points from elsewhere."""

import math
import sys
from argparse import Namespace
from contextlib import redirect_stdout

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.errors import UserError
from care_eval.planning.products import caption
from care_eval.planning.registry import Registry
from care_eval.planning.scoring import resolve_scorers
from care_eval.protocols.frontiers import figure as frontier
from care_eval.protocols.frontiers.imports import imported_cells
from care_eval.protocols.frontiers.tables import (
    COMPARABLE,
    frontier_dominance_table,
    frontier_matched_table,
    frontier_table,
)
from care_eval.report.pages import warned, write_pdf
from care_eval.report.tables import as_text, readable_table
from care_eval.stages.report.tabulate import save_table
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.study.layout import Layout

_BLOGS_EVALUATOR = "gpt2-large"


def execute(arguments: Namespace) -> None:
    numbers = [*(arguments.entropy or ()), *(arguments.ppl or ()), *(arguments.band or ())]
    if not all(map(math.isfinite, numbers)) or (arguments.band and arguments.band[0] > arguments.band[1]):
        raise UserError("--entropy, --ppl and --band take finite numbers, and --band the lower one first.")
    path, cells, evaluator = Layout(arguments.outputs).table("", "cells"), pd.DataFrame(), _BLOGS_EVALUATOR
    if path.is_file():
        table, provenance = read_table(path)
        cells, evaluator = table.to_pandas(), provenance["settings"]["evaluator"]
    if warning := partial_of(cells):
        print(warning, file=sys.stderr)
    cells = cells[cells["canvas_entropy"].notna()] if "canvas_entropy" in cells else pd.DataFrame()
    if arguments.imports:
        with redirect_stdout(sys.stderr):
            cells = pd.concat([cells, _imported(arguments, cells, arguments.evaluator or evaluator)], ignore_index=True)
    if cells.empty:
        raise UserError(f"{path} has no sweep of token_temp. Run one with --token_temp 0.8 0.9 1, or give --imports.")

    tables = {
        "frontier": frontier_table(cells),
        "frontier_matched": frontier_matched_table(cells, arguments.entropy or (), arguments.ppl or ()),
        "frontier_dominance": frontier_dominance_table(cells, arguments.band and tuple(arguments.band)),
    }
    # Apart from the study's own, which the workflow keeps.
    layout = Layout(arguments.outputs / "frontier")
    settings = {key: str(value) for key, value in vars(arguments).items()}
    for name, table in tables.items():
        save_table(layout, "frontier", settings, name, table, warning)
    with Ledger.of_study(layout, "frontier").replacing(layout.figure("", "frontier")) as temporary:
        pages = (warned(page, warning) for page in frontier.pages(cells))
        write_pdf(temporary, pages, f"{warning} {caption('figure', 'frontier')}".lstrip())
    print(
        *(as_text(readable_table(name, table)) for name, table in tables.items() if len(table)), "", sep="\n\n", end=""
    )
    print(f"Tables and figure: {layout.outputs}")


def _imported(arguments: Namespace, own: pd.DataFrame, evaluator: str) -> pd.DataFrame:
    """Texts without a prefix join the study's family of their length, tokenizer and evaluator."""
    registry = Registry()
    scorer = resolve_scorers(evaluator, "ngram", registry)[0]
    tokenizer = registry.resolve(arguments.tokenizer, "tokenizer") if arguments.tokenizer else scorer
    hosts = own[own["prefix_tokens"] == 0].drop_duplicates(list(COMPARABLE)) if len(own) else own
    length = arguments.generate_tokens or (int(hosts["generate_tokens"].iloc[0]) if len(hosts) == 1 else None)
    rows = []
    for cell in imported_cells(arguments.imports, scorer, tokenizer, length):
        shared = [name for name in COMPARABLE if name in cell]
        host = next((row for row in hosts.to_dict("records") if all(row[n] == cell[n] for n in shared)), None)
        place = {"task": "imported texts", "corpus": "unknown", "prefix_tokens": 0} if host is None else host
        rows.append(cell | {name: place[name] for name in COMPARABLE if name not in cell})
    if len(own) and any(row["corpus"] == "unknown" for row in rows):
        print("Note: imports join only a study of their length, tokenizer and evaluator, with prefix_tokens 0.")
    for corpus in sorted({str(row["corpus"]) for row in rows} - {"unknown"}):
        print(f"Note: imports are set against the human text of {corpus}, which suits models trained on the like.")
    return pd.DataFrame(rows)
