"""What an author chooses of a paper's tables and figures. None of it changes a cell or a study's own tables."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator
from pydantic import model_validator as validator

from care_eval.errors import UserError
from care_eval.study.fields import Levels, Section, about

#: The other files of the folder `paper`.
NUMBERS, METHODS, BIBLIOGRAPHY, REPORT = "numbers.tex", "methods.tex", "references.bib", "report.pdf"
TEXT_FILES = (NUMBERS, METHODS, BIBLIOGRAPHY)
PAGE_INCHES, COLUMN_INCHES = 5.5, 3.25
#: A page of nine inches then has room for the caption too.
TALLEST_INCHES = 8
#: The column of what a sample costs, against which curves run.
Cost = Literal["nfe", "flops", "seconds"]
_INCHES = {"page": PAGE_INCHES, "column": COLUMN_INCHES}


def file_name(name: str) -> str:
    is_taken = any(file.startswith(f"{name}.") for file in (*TEXT_FILES, REPORT))
    if is_taken or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
        raise UserError(
            f"{name!r} cannot name a file of the paper. Use letters, digits, - and _, and a name of your own."
        )
    return name


_FileName = Annotated[str, AfterValidator(file_name)]


class Exhibit(Section):
    """A table or figure that you cut from one of the study's."""

    of: str = about(..., "The name of the study's table or figure.")
    strategies: Levels[str] | None = about(None, "The methods or strategies to show, in this order.")
    columns: Levels[str] | None = about(None, "Columns of the table, or metrics of the figure `curves`.")
    across: Levels[str] | None = about(None, "What groups a table's columns, such as `task` or `budget`.")
    cost: Cost | None = about(None, "What the figure `curves` runs against.")
    where: dict[str, Levels[Any]] = about(
        {}, "Only rows with these values, as in `{budget: 32, model: llada-8b-base}`."
    )
    width: Literal["page", "column"] | Annotated[float, Field(ge=2, le=12)] = about(
        "page", "`page`, `column`, or inches."
    )

    @field_validator("width", mode="wrap")
    @classmethod
    def _a_width(cls, given: Any, validated: Callable[[Any], Any]) -> Any:
        try:
            return validated(given)
        except ValidationError:
            raise UserError(f"A width is page, column, or from 2 to 12 inches, and not {given}.") from None

    @property
    def inches(self) -> float:
        return _INCHES[self.width] if isinstance(self.width, str) else self.width

    @property
    def shapes_a_table(self) -> bool:
        return bool(self.columns or self.across) or self.inches != PAGE_INCHES


class Paper(Section):
    """What goes into the folder `paper`. None of it changes a cell."""

    names: dict[str, str] = about({}, "Names to print, as in `{regret: Regret (ours)}`.")
    tables: dict[_FileName, Exhibit] = about({}, "Your tables, by the name of the file to write.")
    figures: dict[_FileName, Exhibit] = about({}, "Your figures, by the name of the file to write.")

    @validator(mode="after")
    def _one_caption_each(self) -> Self:
        for name in self.tables.keys() & self.figures.keys():
            raise UserError(f"A table and a figure are both called {name}, and would share a caption. Rename one.")
        return self
