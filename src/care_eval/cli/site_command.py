"""`care-eval site`: builds a site from the results that there are, and runs nothing."""

import sys
from argparse import Namespace
from pathlib import Path

from care_eval.errors import UserError
from care_eval.site.build import SAMPLES_PER_CELL, write_site
from care_eval.site.reading import study_source, submission_sources
from care_eval.study.layout import Layout


def execute(arguments: Namespace) -> None:
    samples = SAMPLES_PER_CELL if arguments.samples is None else arguments.samples
    if samples < 0:
        raise UserError(f"--samples must be at least 0, but it is {samples}.")
    given = arguments.outputs or arguments.submissions
    sources = [study_source(folder) for folder in (arguments.outputs or () if given else _studies_here())]
    if arguments.submissions:
        sources += submission_sources(arguments.submissions, arguments.receipts, _warn)
    for source in write_site(arguments.into, list({source.id: source for source in sources}.values()), samples):
        print(f"{source.name}: {len(source.cells)} cells, {source.tier}.", *source.warnings)
    if not sources:
        _warn("Note: the site has only the paper's numbers. Add results with --outputs or --submissions.")
    print(f"Site: {(arguments.into / 'index.html').resolve().as_uri()}")


def _studies_here() -> list[Path]:
    folders = [Path("outputs"), *sorted(Path("results").glob("*"))]
    return [folder for folder in folders if Layout(folder).table("", "cells").is_file()]


def _warn(message: str) -> None:
    print(message, file=sys.stderr)
