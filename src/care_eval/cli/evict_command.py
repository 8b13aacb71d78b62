"""`care-eval evict`."""

from argparse import Namespace

from care_eval.errors import UserError
from care_eval.store.samples import evict, matching_files
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.layout import Layout
from care_eval.study.strategies import parse_strategy


def execute(arguments: Namespace) -> None:
    store = Layout(arguments.outputs).store
    if not store.root.is_dir():
        raise UserError(f"There is no store at {store.root}. Run this in a clone, or give --outputs.")
    wanted = {column: values for column in CELL_COLUMNS if (values := getattr(arguments, column))}
    if not wanted:
        raise UserError("Say which cells to evict, with --model, --strategy, --seed or another column.")
    if "strategy" in wanted:
        wanted["strategy"] = [
            # A plug-in's name is taken as the tables spell it, since its file may be gone.
            (strategy.canonical().stored if strategy.built_in else strategy).text
            for strategy in map(parse_strategy, wanted["strategy"])
        ]
    paths = matching_files(store, wanted)
    if not paths:
        raise UserError(f"No cell in {store.root} matches. Give values as the cells table has them.")
    for path in paths:
        print(path)
        if arguments.yes:
            evict(store, path)
    print(f"Evicted {len(paths)} cells." if arguments.yes else f"Add --yes to evict these {len(paths)} cells.")
