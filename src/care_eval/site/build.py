"""From studies and submissions to a static site."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from care_eval.site.content import site_content
from care_eval.site.entries import cell_key
from care_eval.site.folder import new_site, write_script
from care_eval.site.gallery import add_gallery
from care_eval.site.reading import study_source, submission_sources
from care_eval.site.samples import SampleReader
from care_eval.site.sources import Source
from care_eval.stages.record import read_record
from care_eval.store.ownership import Ledger
from care_eval.study.layout import SUBMISSIONS, Layout

SAMPLES_PER_CELL = 25


def study_site(layout: Layout, record: Path) -> None:
    """Write the site of one study, with the submissions in the working directory's `submissions`."""
    study = read_record(record).name
    sources = [study_source(layout.results(study))]
    if SUBMISSIONS.is_dir():
        sources += submission_sources(SUBMISSIONS, None, lambda reason: print(reason, file=sys.stderr))
    write_site(layout.site(study).parent, sources)
    Ledger.of_study(layout, study).adopt([layout.site(study)])


def write_site(into: Path, sources: Sequence[Source], samples: int = SAMPLES_PER_CELL) -> list[Source]:
    """Gives the sources as the site shows them, with all of their warnings."""
    shown, files = [], {}
    with new_site(into) as assets:
        for source in _named_apart(sources):
            sampled = _add_samples(assets, source, samples)
            files[source.id] = add_gallery(assets, source) | {"sampled": sampled}
            lacking = len(source.cells) - len(sampled) if samples else 0
            warning = f"The samples of {lacking} of {len(source.cells)} cells were not at hand, so the site lacks them."
            shown.append(replace(source, warnings=source.warnings + [warning] * bool(lacking)))
        write_script(assets / "data.js", "SITE", site_content(shown, files))
    return shown


def _named_apart(sources: Sequence[Source]) -> Iterator[Source]:
    """Every run's folder is `outputs` by default, and a name stands in menus and in downloads."""
    seen = Counter[str]()
    for source in sources:
        seen[source.name] += 1
        yield source if seen[source.name] == 1 else replace(source, name=f"{source.name} ({seen[source.name]})")


def _add_samples(assets: Path, source: Source, limit: int) -> list[str]:
    """A file for each cell, which the page loads when it is asked for. Gives the keys of those that have one."""
    reader, keys = SampleReader(source, limit), []
    for cell in source.cells.to_dict("records") if limit else ():
        if (samples := reader.read(cell)) is not None:
            keys.append(cell_key(cell["samples_file"]))
            write_script(assets / "samples" / source.id / f"{keys[-1]}.js", "SAMPLES", samples)
    return keys
