"""Writing the site's files."""

import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from care_eval.errors import UserError
from care_eval.store.ownership import Ledger, refuse_unless

_PAGE = Path(__file__).with_name("page")
_INDEX, _ASSETS = "index.html", "assets"
#: Tells an earlier site, which may be replaced, from someone's own files.
_MARK = "care-eval-site.txt"


@contextmanager
def new_site(into: Path) -> Iterator[Path]:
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
            copy(file, assets / file.relative_to(_PAGE / _ASSETS))
        copy(
            Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))), assets / "plotly.min.js"
        )
        (assets / _MARK).write_text("care-eval replaces this folder and ../index.html at each build.\n")
        yield assets
        copy(_PAGE / _INDEX, Path(temporary, _INDEX))
        Ledger.within(into / _ASSETS).put({into / name: Path(temporary, name) for name in (_ASSETS, _INDEX)})
    # GitHub Pages then serves the files as they are.
    (into / ".nojekyll").touch()


def copy(file: Path, to: Path) -> None:
    """Without the permissions, which an installed package may have as read-only."""
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, to)


def write_script(path: Path, name: str, content: Any) -> None:
    """JSON as a script that sets `window.NAME`, because a page that is opened from disk cannot fetch a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(_plain(content), allow_nan=False, separators=(",", ":"))
    path.write_text(f"window.{name} = {text};\n", encoding="ascii")


def _plain(value: Any) -> Any:
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if pd.isna(value) or (isinstance(value, float) and math.isinf(value)) else value
