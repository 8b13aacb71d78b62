"""From studies and submissions to a static site."""

import shutil
import sys
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pypdfium2
from pydantic_core import to_json

from care_eval.errors import UserError
from care_eval.planning.products import caption
from care_eval.site.boards import measured_boards
from care_eval.site.content import board_content, site_content
from care_eval.site.entries import cell_id
from care_eval.site.samples import SampleReader
from care_eval.site.sources import Source, study_source, submission_source
from care_eval.stages.record import read_record
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.layout import SUBMISSIONS, Layout
from care_eval.verify.submissions.entries import MALFORMED, Receipts, find_submissions, load_entry

SAMPLES_PER_CELL = 25
_PAGE = Path(__file__).with_name("page")
_INDEX, _ASSETS = "index.html", "assets"
#: Tells an earlier site, which may be replaced, from someone's own files.
_MARK = "care-eval-site.txt"
_PIXELS_PER_POINT = 2.5


def study_site(layout: Layout, record: Path) -> None:
    """Write the site of one study, with the submissions in the working directory's `submissions`."""
    study = read_record(record).name
    sources = [study_source(layout.results(study))]
    if SUBMISSIONS.is_dir():
        sources += submission_sources(SUBMISSIONS)
    write_site(layout.site(study).parent, sources)
    Ledger.of_study(layout, study).adopt([layout.site(study)])


def write_site(into: Path, sources: Sequence[Source], samples: int = SAMPLES_PER_CELL) -> list[Source]:
    """Gives the sources as the site shows them, with all of their warnings."""
    shown, files = [], {}
    with _new_site(into) as assets:
        for source in _named_apart(sources):
            sampled = _add_samples(assets, source, samples)
            files[source.id] = _add_gallery(assets, source) | {"sampled": sampled}
            if samples and (lacking := len(source.cells) - len(sampled)):
                cells = f"{lacking} of {len(source.cells)} cells"
                warning = f"The samples of {cells} were not at hand, so the site lacks them."
                source = replace(source, warnings=[*source.warnings, warning])
            shown.append(source)
        _write_script(assets / "data.js", "SITE", site_content(shown, files))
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
            keys.append(cell_id(cell))
            _write_script(assets / "samples" / source.id / f"{keys[-1]}.js", "SAMPLES", samples)
    return keys


@contextmanager
def _new_site(into: Path) -> Iterator[Path]:
    """Yields the folder of assets to add to. An earlier site stays until this one is whole. Other files are kept."""
    if into.exists() and not into.is_dir():
        raise UserError(f"{into} is a file. Give a folder for the site.")
    for name in (_INDEX, _ASSETS):
        refuse_unless(
            lambda _: (into / _ASSETS / _MARK).is_file(),
            into / name,
            "is not from an earlier site, and would be lost. Move it, or give another folder.",
        )
    into.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".building-", dir=into) as temporary:
        assets = Path(temporary, _ASSETS)
        for file in (file for file in (_PAGE / _ASSETS).rglob("*") if file.is_file()):
            _copy(file, assets / file.relative_to(_PAGE / _ASSETS))
        plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        _copy(Path(str(plotly)), assets / "plotly.min.js")
        (assets / _MARK).write_text("care-eval replaces this folder and ../index.html at each build.\n")
        yield assets
        _copy(_PAGE / _INDEX, Path(temporary, _INDEX))
        Ledger.within(into / _ASSETS).put({into / name: Path(temporary, name) for name in (_ASSETS, _INDEX)})
    # GitHub Pages then serves the files as they are.
    (into / ".nojekyll").touch()


def _copy(file: Path, to: Path) -> None:
    """Leaves out the permissions, which an installed package may have as read-only."""
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, to)


def _write_script(path: Path, name: str, content: Any) -> None:
    """JSON as a script that sets `window.NAME`, because a page that is opened from disk cannot fetch a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = to_json(content, ensure_ascii=True, inf_nan_mode="null", fallback=_plain).decode()
    path.write_text(f"window.{name} = {text};\n", encoding="ascii")


def _plain(value: Any) -> Any:
    """The tables have numpy's numbers, and pandas' mark for a missing one."""
    return None if value is pd.NA else value.item()


def _add_gallery(assets: Path, source: Source) -> dict[str, list[dict[str, Any]]]:
    folder = assets / "studies" / source.id
    for file in (*source.figures, *source.tables):
        _copy(file, folder / file.name)
        # From disk, a browser opens a linked file, and saves only what a script hands it.
        _write_script(folder / f"{file.name}.js", "FILE", b64encode(file.read_bytes()).decode())
    figures = [
        {"name": pdf.stem, "caption": caption("figure", pdf.stem), **_preview(pdf, folder / f"{pdf.stem}.png")}
        # The figures with results come first.
        for pdf in sorted(source.figures, key=lambda pdf: pdf.stem == "workflow")
    ]
    tables = [
        {"name": name, "caption": caption("table", name), "files": [f.name for f in source.tables if f.stem == name]}
        for name in dict.fromkeys(file.stem for file in source.tables)
    ]
    return {"figures": figures, "tables": tables}


def _preview(pdf: Path, png: Path) -> dict[str, int]:
    """Draws the first page, since phones show no PDF within a page."""
    try:
        with closing(pypdfium2.PdfDocument(pdf.read_bytes())) as document:
            image = document[0].render(scale=_PIXELS_PER_POINT).to_pil()
            image.save(png, compress_level=3)
            return {"pages": len(document), "width": image.width, "height": image.height}
    except pypdfium2.PdfiumError as error:
        raise UserError(f"Cannot read the figure {pdf} ({error}). Delete it, or run its study again.") from None


def submission_sources(folder: Path, receipts_folder: Path | None = None) -> list[Source]:
    """One that has no tier is left out, so that no submitter can keep the site from being built."""
    receipts, sources = Receipts(receipts_folder), []
    receipts.require_apart_from(folder)
    files = find_submissions(folder)
    if not files:
        print(f"Note: {folder} holds no submission.json.", file=sys.stderr)
    for file in files:
        try:
            source = submission_source(load_entry(file, receipts), file.relative_to(folder))
            # Cells that would stop the site stop only this.
            for board in measured_boards({source.id: source.cells}, {source.id: source.errors}):
                board_content(board)
            sources.append(source)
        except UserError as error:
            print(f"Left out: {error}", file=sys.stderr)
        except (*MALFORMED, OSError) as error:
            print(f"Left out: {file} cannot be read as a submission ({error!s:.200}). Bundle it anew.", file=sys.stderr)
    return sources
