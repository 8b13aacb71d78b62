"""A study's figures and tables, copied into the site with captions and previews."""

from base64 import b64encode
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2

from care_eval.errors import UserError
from care_eval.planning.products import caption
from care_eval.site.folder import copy, write_script
from care_eval.site.sources import Source

_PIXELS_PER_POINT = 2.5


def add_gallery(assets: Path, source: Source) -> dict[str, list[dict[str, Any]]]:
    folder = assets / "studies" / source.id
    for file in (*source.figures, *source.tables):
        copy(file, folder / file.name)
        # From disk, a browser opens a linked file, and saves only what a script hands it.
        write_script(folder / f"{file.name}.js", "FILE", b64encode(file.read_bytes()).decode())
    figures = [
        {"name": pdf.stem, "caption": caption("figure", pdf.stem), **_preview(pdf, folder / f"{pdf.stem}.png")}
        # Results first.
        for pdf in sorted(source.figures, key=lambda pdf: pdf.stem == "workflow")
    ]
    tables = [
        {"name": name, "caption": caption("table", name), "files": [f.name for f in source.tables if f.stem == name]}
        for name in dict.fromkeys(file.stem for file in source.tables)
    ]
    return {"figures": figures, "tables": tables}


def _preview(pdf: Path, png: Path) -> dict[str, int]:
    """Of the first page, since phones show no PDF within a page."""
    try:
        with closing(pypdfium2.PdfDocument(pdf.read_bytes())) as document:
            image = document[0].render(scale=_PIXELS_PER_POINT).to_pil()
            image.save(png, compress_level=3)
            return {"pages": len(document), "width": image.width, "height": image.height}
    except pypdfium2.PdfiumError as error:
        raise UserError(f"Cannot read the figure {pdf} ({error}). Delete it, or run its study again.") from None
