"""Reading the traces that figures show, and writing their numbers."""

from pathlib import Path

import numpy as np
import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import by_setting, text_cells
from care_eval.analysis.traces import STATES, Traces, traced_cells
from care_eval.report.tables import as_csv
from care_eval.stages.record import read_record
from care_eval.stages.report.tabulate import read_cells
from care_eval.store.files import atomic, read_table, write_text
from care_eval.study.layout import Layout, StorePaths


def read_traces(store: StorePaths, cells: pd.DataFrame) -> Traces | None:
    """Of one setting; None if it has no canvas to show."""
    shown = traced_cells(text_cells(cells))
    if shown.empty:
        return None
    samples, events = {}, {}
    for strategy, file in zip(shown["strategy"], shown["samples_file"], strict=True):
        table, _ = read_table(store.inside(file))
        rows = table.filter(table["trace"].is_valid()).to_pylist()
        samples[strategy], events[strategy] = [row["trace"] for row in rows], [row.get("events") for row in rows]
    level, unmask_temp, seed = shown[["level", "unmask_temp", "seed"]].iloc[0]
    return Traces(level, unmask_temp, seed, samples, events)


def write_figure_data(layout: Layout, record: Path, file: str) -> None:
    """Write the numbers behind the figure of token stability, or of the replacement rate."""
    study = read_record(record)
    cells = read_cells(layout, study)
    found = [(setting, read_traces(layout.store, group)) for setting, group in by_setting(cells)]
    marks = {"partial": partial_of(cells)} if partial_of(cells) else {}
    traced = [
        (setting | {"level": traces.level, "unmask_temp": traces.unmask_temp, "seed": traces.seed}, traces)
        for setting, traces in found
        if traces is not None
    ]
    path = layout.figure_data(study.name, file)
    if file.endswith(".csv"):
        shown = ("model", "task", "token_temp", "level", "unmask_temp", "seed")
        tables = [
            traces.replacement_rates().assign(**{name: about[name] for name in shown}) for about, traces in traced
        ]
        write_text(path, as_csv(pd.concat(tables or [pd.DataFrame()]).round(6).assign(**marks)))
        return
    settings = [about | {"caveat": traces.caveat(list(traces.samples))} for about, traces in traced]
    arrays = {"states": np.array(STATES), "settings": np.array([pd.Series(about).to_json() for about in settings])}
    arrays |= {name: np.array(text) for name, text in marks.items()}
    for number, (_, traces) in enumerate(traced):
        arrays |= {f"{number}/{strategy}": traces.states(strategy) for strategy in traces.samples}
    with atomic(path) as temporary, temporary.open("wb") as output:
        np.savez_compressed(output, allow_pickle=False, **arrays)
