"""The record of which study a folder's tables and figures belong to, and what that makes outdated."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.planning.jobs import TABLE_SUFFIXES
from care_eval.planning.products import PRODUCTS, figure_files
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import nothing_to_tabulate
from care_eval.store.files import DamagedFile, is_stamped, read_json, write_json
from care_eval.store.format1 import looks_like_a_part, todays_skipped
from care_eval.store.ownership import Ledger, remove
from care_eval.study.exhibits import REPORT
from care_eval.study.layout import Layout, caption_files

# A plain study lacks the grid for a dozen kinds of product, which would push its results off the screen.
_MOST_REASONS = 3


def record_study(layout: Layout, study: StudyRecord) -> None:
    """Make this the folder's study. What an earlier one left counts as outdated, until it is replaced."""
    path, ledger = layout.record(study.name, study.key), Ledger.of_study(layout, study.name)
    earlier = {file: other for file in path.parent.glob("study-*.json") if (other := record_in(file))}
    manifests = [layout.store.manifest("score", stem) for stem in study.score_shards]
    replaces = any(other.key != study.key for other in earlier.values())
    if replaces and all(file.exists() and not read_json(file)["cells"] for file in manifests):
        raise nothing_to_tabulate(layout.store, study)
    for file, other in earlier.items():
        still_current = product_files(layout, study.name, study) if other.key == study.key else []
        ledger.outdate({*product_files(layout, study.name, other)} - {*still_current})
        if other.model_dump_json(exclude={"skipped"}) != study.model_dump_json(exclude={"skipped"}):
            outdate_on_request(layout, study.name)
        if file != path:
            remove(file, is_stamped)
    write_json(path, {"study": study.model_dump(mode="json")})


def product_files(layout: Layout, study: str, record: StudyRecord | None = None) -> list[Path]:
    """The tables, figures and summary of a record, or else all that any grid could build."""
    files = [layout.summary(study)]
    for product in PRODUCTS:
        if product.kind == "figure" and (record is None or product.name in record.figures):
            files += figure_files(layout, study, product.name)
        if product.kind == "table" and (record is None or product.name in record.tables):
            files += [layout.table(study, product.name, suffix) for suffix in TABLE_SUFFIXES]
    return files + caption_files(files)


def snapshots(layout: Layout, study: str) -> list[Path]:
    """Each shows the study as it was when it was asked for, and stays until it is asked for again."""
    return [layout.archive(study), layout.report(study), layout.site(study)]


def outdate_on_request(layout: Layout, study: str) -> None:
    """After a change to the study's cells, marks the files that are built only on request as outdated."""
    ledger = Ledger.of_study(layout, study)
    # An author's own article may be called report.pdf.
    parts = [file for file in layout.paper(study).glob("*") if is_part(ledger, file) and file.name != REPORT]
    whole = [file for file in (*snapshots(layout, study), layout.paper(study, REPORT)) if ledger.lists(file)]
    ledger.outdate(parts + whole)


def is_part(ledger: Ledger, file: Path) -> bool:
    """Whether care-eval wrote a file of this name into the folder `paper`, where an author keeps others too."""
    return ledger.lists(file) or looks_like_a_part(file)


def require_current(layout: Layout, study: str, file: Path) -> None:
    if Ledger.of_study(layout, study).is_outdated(file):
        raise UserError(f"{file} is outdated, since the last run ended before it was made again. Run that again.")


def read_record(path: Path) -> StudyRecord:
    record = StudyRecord.model_validate(read_json(path)["study"])
    return record.model_copy(update={"skipped": tuple(map(todays_skipped, record.skipped))})


def record_in(path: Path) -> StudyRecord | None:
    with suppress(DamagedFile, KeyError, ValueError):
        return read_record(path)
    return None


def has_cells_of(layout: Layout, study: StudyRecord) -> bool:
    """Whether the folder's cells table is this study's. An earlier release named its record by another key."""
    stored = record_in(layout.stored_record(study.name))
    return stored is not None and stored.key == study.key and layout.table(study.name, "cells").exists()


def retire_products(layout: Layout, study: str) -> None:
    """Remove the tables and figures that only an earlier grid had, once the new one has its cells table."""
    ledger, record = Ledger.of_study(layout, study), record_in(layout.stored_record(study))
    if record is None or ledger.is_outdated(layout.table(study, "cells")):
        return
    for file in sorted({*product_files(layout, study)} - {*product_files(layout, study, record)}):
        if ledger.is_outdated(file):
            ledger.remove(file)


def outdated_among(layout: Layout, study: str, files: Iterable[Path]) -> list[Path]:
    ledger = Ledger.of_study(layout, study)
    return [file for file in files if file.exists() and ledger.is_outdated(file)]


def mention_outdated(layout: Layout, study: str) -> None:
    """No file of the study before may pass for this one's."""
    if left := outdated_among(layout, study, product_files(layout, study)):
        announce(f"{len(left)} files of tables and figures, such as {left[0]}, are outdated until a whole run succeeds")
    if left := outdated_among(layout, study, snapshots(layout, study)):
        names = ", ".join(file.relative_to(layout.results(study)).as_posix() for file in left)
        announce(f"These snapshots still show the study as it was, until you ask for new ones: {names}")


def closing_words(layout: Layout, study: str, summary: str) -> str:
    """What a run prints at its end: the text of its summary, and where its files are."""
    record = read_record(layout.stored_record(study))
    if len(record.lacking) > _MOST_REASONS:
        # The summary ends with a line for each thing that the grid lacks.
        shown = summary.splitlines()[: -len(record.lacking)]
        summary = "\n".join([*shown, f"Not built: what needs another grid. {layout.summary(study)} has the list.\n"])
    return summary + layout.whereabouts(study)
