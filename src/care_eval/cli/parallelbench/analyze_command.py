"""`pb analyze`."""

import sys
from argparse import Namespace

from care_eval.errors import UserError, unknown_name
from care_eval.planning.products import caption
from care_eval.protocols.parallelbench.files import PARAMETERS, read_results
from care_eval.protocols.parallelbench.pbx import curve, usable
from care_eval.protocols.parallelbench.tables import MEASURES, curves_of, ranked
from care_eval.report.tables import as_csv, as_text, readable_table
from care_eval.store.ownership import Ledger

_EXPORTED = ("model", "task", *PARAMETERS, "score", "score_strict", *MEASURES, "n_samples", "results_file")
_LEGEND = "PBx is the most tokens per step at a mean score of x, with its 95% bootstrap interval; - means never."


def execute(arguments: Namespace) -> int:
    if not arguments.folder.is_dir():
        raise UserError(f"There is no folder {arguments.folder}. Give the --output_path of `pb eval`.")
    order = [name.strip() for name in arguments.sort.split(",")]
    for name in (name for name in order if name not in _EXPORTED):
        raise unknown_name("column", name, _EXPORTED)
    rows = read_results(arguments.folder, arguments.all_runs, _warn)
    if rows.empty:
        print(f"error: {arguments.folder} holds no results_*.json with a result.", file=sys.stderr)
        return 1
    rows = rows.assign(method=rows["unmasking"]).sort_values(order, kind="stable")
    counted, board = usable(rows), ranked(rows, ("model", "method"))
    if len(counted) < len(rows):
        _warn(f"PBx leaves out {len(rows) - len(counted)} of {len(rows)} rows: groups, unscored or of unknown methods.")
    board = board.drop_duplicates("model") if arguments.view == "best" else board

    if arguments.figure is not None:
        from care_eval.protocols.parallelbench import speed_quality

        with Ledger.beside(arguments.figure).replacing(arguments.figure) as temporary:
            speed_quality.save(temporary, list(curves_of(rows, ["model"])), caption("figure", "speed_quality"))
    if arguments.export is not None:
        detail = rows.assign(block_length=rows["block_length"].fillna(rows["max_tokens"]))[list(_EXPORTED)]
        Ledger.beside(arguments.export).write(arguments.export, as_csv(detail if arguments.view == "detail" else board))
        for notes in board.get("notes", []):
            _warn(notes)
        print(f"Wrote {arguments.export}.")
        return 0
    sections = readable_table("pbx", board)
    if arguments.view == "detail":
        means = [curve(own).assign(model=model) for model, own in counted.groupby("model")]
        details = readable_table("parallelbench", rows), *(readable_table("pb_means", table) for table in means)
        sections = [*(section for part in details for section in part), *sections]
    print(as_text(sections), _LEGEND, sep="\n\n")
    return 0


def _warn(message: str) -> None:
    if message:
        print(f"warning: {message}", file=sys.stderr)
