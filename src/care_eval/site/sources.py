"""The studies and submissions that a site shows, each with the tier that its evidence gives it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import distance_of, is_text, text_cells
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.errors import UserError
from care_eval.notes import note
from care_eval.stages.record import product_files, read_record, record_in, require_current
from care_eval.stages.report.stored_texts import StoredTexts, errors_by_document
from care_eval.store.files import read_table
from care_eval.store.format1 import stored_cell, stored_prompts, without_paths
from care_eval.store.ownership import Ledger
from care_eval.study.cells import version_notes
from care_eval.study.declarations.metric import added_metrics
from care_eval.study.keys import digest
from care_eval.study.layout import Layout
from care_eval.study.strategies import parse_strategy
from care_eval.verify.submissions.entries import MALFORMED, EvidenceFolder, SubmittedEntry

PAPER_REPORTED, SELF_EVALUATED = "paper-reported", "self-evaluated"
_CHECKED = "Its checksums hold, its results follow from its cells, and its passes are those of its raw samples."
_COMPARED = {
    "tokens": "their tokens were the same",
    "metrics": "their passes and metrics agreed within an interval, which proves less than equal tokens",
}


@dataclass(frozen=True)
class Source:
    """A study or a submission."""

    #: It is safe as a file name.
    id: str
    name: str
    tier: str
    #: What the tier rests on.
    evidence: str
    cells: pd.DataFrame
    #: Gives the file for a path within its store.
    locate: Callable[[str], Path]
    #: Whether it was made on this machine, so that the local folders that it names may be opened.
    is_own: bool
    #: Labels and values, shown as given. The page makes a link of a web address and of nothing else.
    about: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The files of figures and of readable tables, each named for its product.
    figures: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    anova: pd.DataFrame | None = None
    errors: ErrorsByDocument = field(default_factory=ErrorsByDocument)


def study_source(folder: Path) -> Source:
    """Reads the folder of a `care-eval run`, or results/STUDY in a clone. The store may be absent."""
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
    warnings = version_warnings(cells, store.inside)
    if partial := partial_of(cells):
        warnings.insert(0, partial)
    tested = without_paths(read_table(anova)[0].to_pandas()) if anova in files else None
    if not cells.equals(relabelled := without_paths(cells)):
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
        errors=errors_by_document(layout, whole.name),
    )


def submission_source(entry: SubmittedEntry, relative: Path) -> Source:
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

    def locate(file: str) -> Path:
        return evidence.path(f"store/{file}")

    warnings = [f"{contradiction}." for contradiction in entry.submission.contradictions]
    if texts is None:
        warnings.append("Its store holds files that it does not list, so its errors and tests are only over seeds.")
    return Source(
        id=digest(entry.submission.model_dump(mode="json")),
        # The publisher chooses the folder's name, where a submitter could declare anyone's.
        name=relative.parent.as_posix() if relative.parent.name else relative.stem,
        tier=entry.tier,
        evidence=f"{_CHECKED} {rerun}",
        cells=entry.cells,
        locate=locate,
        is_own=False,
        errors=ErrorsByDocument(measure=texts and texts.if_readable),
        about=[(label, value) for label, value in facts.items() if value],
        warnings=warnings + version_warnings(entry.cells, locate),
    )


def version_warnings(cells: pd.DataFrame, locate: Callable[[str], Path]) -> list[str]:
    """Names the cells that another version of their strategy or metrics made, where their samples are at hand."""
    declared = {text: parse_strategy(text).built_in for text in cells["strategy"].unique()}
    corrected, stored = [text for text, strategy in declared.items() if strategy and strategy.corrections], []
    for file in cells.loc[cells["strategy"].isin(corrected), "samples_file"].unique():
        with suppress(UserError, *MALFORMED):
            stored.append(stored_cell(read_table(locate(file))[1]["settings"]))
    lacking = added_metrics(cells, has_chain=bool(distance_of(cells))) if cells["task"].map(is_text).any() else []
    before = [f"These scores are from before {name}, and lack it." for name in lacking]
    return version_notes(stored) + before + _cut_warnings(cells, locate)


def _cut_warnings(cells: pd.DataFrame, locate: Callable[[str], Path]) -> list[str]:
    cut, warnings = text_cells(cells[cells["packed"].isna()] if "packed" in cells else cells), []
    for file in cut.drop_duplicates("model")["samples_file"]:
        with suppress(UserError, *MALFORMED):
            if (model := stored_prompts(read_table(locate(file))[1]["settings"]).model).is_packed:
                warnings.append(f"{note('cut_packed', model=model.name)}.")
    return warnings
