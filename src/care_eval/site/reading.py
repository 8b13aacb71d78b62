"""Reading studies and submissions for a site, each with the tier that its evidence gives it."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.paired import Spreads
from care_eval.errors import UserError
from care_eval.site.boards import measured_boards
from care_eval.site.content import board_content
from care_eval.site.samples import version_warnings
from care_eval.site.sources import SELF_EVALUATED, Source
from care_eval.stages.record import product_files, read_record, record_in, require_current
from care_eval.stages.report.stored_texts import StoredTexts, study_spreads
from care_eval.store.files import read_table
from care_eval.store.format1 import without_path
from care_eval.store.ownership import Ledger
from care_eval.study.keys import digest
from care_eval.study.layout import Layout
from care_eval.verify.submissions.entries import (
    MALFORMED,
    Entry,
    EvidenceFolder,
    Receipts,
    find_submissions,
    load_entry,
)

_CHECKED = "Its checksums hold, its results follow from its cells, and its passes are those of its raw samples."
_COMPARED = {
    "tokens": "their tokens were the same",
    "metrics": "their passes and metrics agreed within an interval, which proves less than equal tokens",
}


def study_source(folder: Path) -> Source:
    """From the folder of a `care-eval run`, or from results/STUDY in a clone. The store may be absent."""
    layout, whole = Layout.around(folder), folder.resolve()
    path = layout.table(whole.name, "cells")
    if not path.is_file():
        raise UserError(f"There is no {path}. Give --outputs the folder of a `care-eval run`, or results/STUDY.")
    table, provenance = read_table(path)
    cells, store = table.to_pandas(), layout.store
    if "samples_file" not in cells:
        raise UserError(f"The tables in {folder} are not those of a study. Give the folder of a `care-eval run`.")
    require_current(layout, whole.name, path)
    ledger, record = Ledger.of_study(layout, whole.name), record_in(layout.stored_record(whole.name))
    files = [
        file for file in product_files(layout, whole.name, record) if file.is_file() and not ledger.is_outdated(file)
    ]
    anova = layout.table(whole.name, "anova")
    warnings = [*filter(None, [partial_of(cells)]), *version_warnings(cells, store.inside)]
    tested = _relabelled(read_table(anova)[0].to_pandas()) if anova in files else None
    if not cells.equals(relabelled := _relabelled(cells)):
        cells, files = relabelled, []
        warnings.append("Its tables and figures have paths in them, and are left out until they are built again.")
    return Source(
        id=digest(whole.name, cells[["samples_file", "samples_hash", "evaluator", "featurizer"]].to_numpy().tolist()),
        name=whole.name,
        tier=SELF_EVALUATED,
        evidence="A study that care-eval ran for this site's publisher. It has not been verified by a rerun.",
        cells=cells,
        locate=store.inside,
        is_own=True,
        about=[("Libraries", ", ".join(f"{name} {version}" for name, version in provenance["libraries"].items()))],
        warnings=warnings,
        figures=[file for file in files if file.suffix == ".pdf"],
        tables=[file for file in files if file.suffixes in ([".tex"], [".md"])],
        anova=tested,
        spreads=study_spreads(layout, whole.name),
    )


def _relabelled(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: table[name].map(without_path) for name in ("model", "corpus") if name in table})


def submission_sources(folder: Path, receipts_folder: Path | None, warn: Callable[[str], None]) -> list[Source]:
    """One that has no tier is left out, so that no submitter can keep the site from being built."""
    receipts, sources = Receipts(receipts_folder), []
    receipts.require_apart_from(folder)
    files = find_submissions(folder)
    if not files:
        warn(f"Note: {folder} holds no submission.json.")
    for file in files:
        try:
            source = _submission_source(load_entry(file, receipts), file.relative_to(folder))
            # Cells that would stop the site stop only this.
            for board in measured_boards({source.id: source.cells}, {source.id: source.spreads}):
                board_content(board)
            sources.append(source)
        except UserError as error:
            warn(f"Left out: {error}")
        except (*MALFORMED, OSError) as error:
            warn(f"Left out: {file} cannot be read as a submission ({error!s:.200}). Bundle it anew.")
    return sources


def _submission_source(entry: Entry, relative: Path) -> Source:
    declared, found, receipt = entry.submission.declared, entry.submission.found, entry.receipt
    about, evidence = declared.submission_metadata, EvidenceFolder(entry.file, entry.submission.evidence)
    study = read_record(evidence.path(entry.submission.evidence.record))
    texts = StoredTexts(Layout(evidence.root).store, study) if evidence.has_nothing_else else None
    facts = {
        "Submitter": about.submitter,
        "Date": about.submission_date,
        "Paper": about.paper_title,
        "Paper's address": about.paper_url,
        "Code": about.code_url,
        "Declared model name": declared.model.name,
        "Declared licence": declared.model.license,
        "Declared strategy": declared.strategy.description,
        "Notes": declared.reproducibility.notes,
        "Checkpoints found": ", ".join(found.checkpoints),
        "Devices found": ", ".join((*found.devices, *found.dtypes)),
    }
    rerun = "The site has neither computed its metrics again nor found a receipt of a rerun."
    if receipt is not None:
        rerun = (
            f"{receipt.regenerated} of its {receipt.samples} samples were generated again ({receipt.device}, "
            f"{receipt.date}), and {_COMPARED[receipt.compared]}."
        )
    return Source(
        id=digest(entry.submission.model_dump(mode="json")),
        # The publisher chooses the folder's name, where a submitter could declare anyone's.
        name=relative.parent.as_posix() if relative.parent.name else relative.stem,
        tier=entry.tier,
        evidence=f"{_CHECKED} {rerun}",
        cells=entry.cells,
        locate=lambda file: evidence.path(f"store/{file}"),
        is_own=False,
        spreads=Spreads(measure=texts and texts.if_readable),
        about=[(label, value) for label, value in facts.items() if value],
        warnings=[f"{contradiction}." for contradiction in entry.submission.contradictions]
        + version_warnings(entry.cells, lambda file: evidence.path(f"store/{file}")),
    )
