"""Reading what earlier releases stored."""

from pathlib import Path

from care_eval.study.keys import digest
from care_eval.study.layout import Layout


def without_path(label: str) -> str:
    """Tables exist that tell two models or corpora of one name apart by their paths."""
    return f"{Path(label).name}@{digest(label)[:8]}" if label.startswith("/") else label


def file_in_ledger(layout: Layout, study: str, name: str) -> Path:
    """A ledger without a list of outdated files has no folders in its names, but for those of captions."""
    folder, _, file = name.rpartition("/")
    if file.endswith(".pdf") or folder not in ("", "tables"):
        return layout.figure(study, "").with_name(file)
    others = (layout.summary, layout.archive, layout.report, layout.site, layout.rule_graph)
    return next((place(study) for place in others if place(study).name == file), layout.figure_data(study, file))
