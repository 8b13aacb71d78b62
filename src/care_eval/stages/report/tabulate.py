"""From scores to a study's tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from care_eval.analysis.cells import cells_table, partial_of, with_human_rows
from care_eval.analysis.comparison import with_conclusions
from care_eval.analysis.curves import OWN_DIAL
from care_eval.analysis.groups import methods_of
from care_eval.analysis.several_answers import PROMPTS, RESULTS, TEXTS
from care_eval.analysis.terms import OWN_NOISE_LAW
from care_eval.analysis.trials import with_trials
from care_eval.analysis.unspent import left_out_note, with_unmet_column
from care_eval.planning.products import caption, find_product
from care_eval.planning.record import StudyRecord
from care_eval.report.latex import as_caption
from care_eval.report.printed import printed_table
from care_eval.report.tables import as_markdown, readable_table
from care_eval.stages.failures import Failure, partial_note
from care_eval.stages.listings import failed_cells, nothing_to_tabulate, shards_by_seed, unmet_in
from care_eval.stages.record import outdate_on_request, read_record
from care_eval.stages.report.inputs import StudyTables, excuse_if_partial
from care_eval.store.files import read_table, table_bytes
from care_eval.store.manifests import read_manifest
from care_eval.store.ownership import Ledger
from care_eval.store.samples import read_scored_samples
from care_eval.study.declarations.axis import CELL_COLUMNS, OPTIONAL, optional_in
from care_eval.study.declarations.metric import adopt_metrics
from care_eval.study.fingerprints import sha256
from care_eval.study.keys import digest
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT
from care_eval.tasks.prompts import Prompts


def gather_cells(layout: Layout, record: Path) -> None:
    """Join the scores that the study's manifests list into its cells table."""
    study = read_record(record)
    failed = failed_cells(layout.store, study)
    cells = _with_results(joined_cells(layout.store, study), layout.store, study)
    table = layout.table(study.name, "cells")
    before = sha256(table) if table.exists() else None
    save_table(layout, study.name, study.settings, "cells", cells, cells, partial_note(failed), failed)
    if sha256(table) != before:
        outdate_on_request(layout, study.name)


def joined_cells(store: StorePaths, study: StudyRecord) -> pd.DataFrame:
    scores = [row for stem in study.score_shards for row in _scores(store, stem)]
    if not scores:
        raise nothing_to_tabulate(store, study)
    rows = pa.concat_tables(scores, promote_options="permissive").to_pandas()
    rows = rows.fillna(OPTIONAL).astype({name: CELL_COLUMNS[name] for name in optional_in(rows)})
    rows["model"] = [study.labels.get(setup, name) for setup, name in zip(rows["setup"], rows["model"], strict=True)]
    rows["strategy"] = rows["strategy"].replace(study.twin_names)
    rows["featurizer"] = rows["featurizer"].replace(study.featurizers)
    rows.insert(rows.columns.get_loc("prefix_tokens"), "corpus", rows["setup"].map(study.corpora))
    if study.templates:
        own = [DEFAULT if TASKS[task].takes_template else "" for task in rows["task"]]
        names = [study.templates.get(setup, name) for setup, name in zip(rows["setup"], own, strict=True)]
        rows.insert(rows.columns.get_loc("prefix_tokens"), "template", names)
    if study.own_dials:
        rows[OWN_DIAL] = methods_of(rows).map(study.own_dials)
    if study.own_noise_laws:
        rows[OWN_NOISE_LAW] = methods_of(rows).map(study.own_noise_laws)
    adopt_metrics(rows)
    return with_trials(cells_table(with_unmet_column(rows, unmet_in(store, study))), study)


def _scores(store: StorePaths, stem: str) -> Iterator[pa.Table]:
    files, details = read_manifest(store.manifest("score", stem), store, trust_times=True)
    # A manifest lists its cells' scores first, then the readings behind them.
    for place, file in enumerate(files[: details["cells"]]):
        served = sorted((b for b in details.get("budgets", ()) if b["cell"] == place), key=lambda b: b["nfe"])
        numbers = pa.list_(pa.int64())
        columns = {
            "samples_file": pa.array([store.relative(store.samples_behind(file))]),
            "by_steps": pa.array([all(budget["by_steps"] for budget in served)]),
            "budgets": pa.array([[budget["nfe"] for budget in served]], numbers),
            "saturated_budgets": pa.array([[budget["nfe"] for budget in served if budget["saturated"]]], numbers),
            "budget_strategies": pa.array([[budget["strategy"] for budget in served]], pa.list_(pa.string())),
        }
        if any("dial" in budget for budget in served):
            columns["budget_dials"] = pa.array([[budget.get("dial", "") for budget in served]])
        row = read_table(file)[0]
        for name, column in columns.items():
            row = row.append_column(name, column)
        yield row


def _with_results(cells: pd.DataFrame, store: StorePaths, study: StudyRecord) -> pd.DataFrame:
    """Adds what pools several seeds' answers without the store. No user's code runs, as `verify` does this too."""
    has_seeds = cells.groupby("setup")["seed"].transform("nunique") > 1
    pooled = cells[has_seeds & cells["task"].map(lambda task: TASKS[task].results is not None)]
    if pooled.empty:
        return cells
    shards, rows, results = shards_by_seed(store, study), {}, dict[tuple[str, str, str], Any]()
    for (setup, seed), same in pooled.groupby(["setup", "seed"]):
        shard = shards[setup, seed]
        read, prompts = shard.prompts.corpus.info.results, Prompts.load(store.prompts(shard.prompts.stem)).prompts
        assert read is not None
        asked = digest([(prompt.prefix, prompt.reference) for prompt in prompts])
        for place, file, scored_hash in same[["samples_file", "samples_hash"]].itertuples():
            texts = read_scored_samples(store, file, scored_hash)["text"].to_pylist()
            if (key := (setup, asked, digest(texts))) not in results:
                results[key] = read(shard, prompts, texts)
            rows[place] = {PROMPTS: asked, TEXTS: digest(texts), RESULTS: results[key]}
    return cells.join(pd.DataFrame.from_dict(rows, orient="index"))


def derive_table(layout: Layout, record: Path, name: str) -> None:
    """Compute one table from the cells table."""
    tables, product = StudyTables.at(layout, record), find_product("table", name)
    study, cells = tables.study, tables.cells
    try:
        table, warning = product.make(*tables.inputs(product, cells)), partial_of(cells)
        if product.is_concluded:
            table = with_conclusions(table, cells, tables.errors)
    except Exception as error:
        table, warning = pd.DataFrame(), excuse_if_partial(cells, error)
    marked = tables.with_leaders(product, table)
    save_table(layout, study.name, study.settings, name, table, cells, warning, marked=marked)


def save_table(
    layout: Layout,
    study: str,
    settings: dict[str, Any],
    name: str,
    table: pd.DataFrame,
    cells: pd.DataFrame,
    warning: str = "",
    failed: Sequence[Failure] = (),
    marked: pd.DataFrame | None = None,
) -> None:
    """A partial study's `warning` opens the caption, and is a column too, since pandas shows no caption.

    `marked` is the table `with_leaders`.
    """
    legend = f"{warning} {caption('table', name)} {left_out_note(cells)}".strip()
    provenance: dict[str, Any] = {"study": study, "table": name, "caption": legend, "settings": settings}
    provenance |= {"failed": failed} if failed else {}
    stored = table.assign(partial=warning) if warning else table
    shown = with_human_rows(table) if name == "cells" else table
    printed = printed_table(find_product("table", name), shown if marked is None else marked, cells, warning=warning)
    contents: dict[str, str | bytes] = {
        "parquet": table_bytes(pa.Table.from_pandas(stored, preserve_index=False), provenance),
        "md": as_markdown(readable_table(name, shown), legend),
        "tex": printed.latex,
        "caption.tex": as_caption(printed.caption, f"tab:{name}"),
    }
    for suffix, content in contents.items():
        Ledger.of_study(layout, study).write(layout.table(study, name, suffix), content)
