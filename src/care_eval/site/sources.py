"""Where a site's results come from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from care_eval.analysis.paired import Spreads

PAPER_REPORTED, SELF_EVALUATED = "paper-reported", "self-evaluated"


@dataclass(frozen=True)
class Source:
    """A study or a submission."""

    #: Safe as a file name.
    id: str
    name: str
    tier: str
    #: What the tier rests on.
    evidence: str
    cells: pd.DataFrame
    #: From a path within its store to the file.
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
    spreads: Spreads = field(default_factory=Spreads)
