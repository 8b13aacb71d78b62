"""The record of which study a folder's tables and figures belong to."""

from pathlib import Path

from care_eval.store.files import read_json, write_json
from care_eval.study.exhibits import OWN_FILES
from care_eval.study.layout import Layout, caption_files
from care_eval.study.planning.jobs import TABLE_SUFFIXES
from care_eval.study.planning.plan import StudyRecord
from care_eval.study.planning.products import PRODUCTS, figure_files


def record_study(layout: Layout, study: StudyRecord) -> None:
    """Write the record, and remove what an earlier grid left, so that no old table passes for a new one."""
    path = layout.record(study.name, study.key)
    for file in (
        *path.parent.glob("study-*.json"),
        *product_files(layout, study.name),
        *_paper_files(layout, study.name),
    ):
        file.unlink(missing_ok=True)
    write_json(path, {"study": study.model_dump(mode="json")})


def product_files(layout: Layout, study: str) -> list[Path]:
    """All that any grid could build."""
    files = [layout.summary(study), layout.report(study), layout.archive(study), layout.site(study)]
    for product in PRODUCTS:
        if product.kind == "figure":
            files += figure_files(layout, study, product.name)
        else:
            files += [layout.table(study, product.name, suffix) for suffix in TABLE_SUFFIXES]
    return files + caption_files(files)


def _paper_files(layout: Layout, study: str) -> list[Path]:
    """Only those that care-eval wrote: an author may keep others beside them."""
    captions = list(layout.paper(study).glob("*.caption.tex"))
    chosen = [caption.with_suffix("").with_suffix(suffix) for caption in captions for suffix in (".tex", ".pdf")]
    return [*captions, *chosen, *(layout.paper(study, name) for name in OWN_FILES)]


def read_record(path: Path) -> StudyRecord:
    return StudyRecord.model_validate(read_json(path)["study"])
