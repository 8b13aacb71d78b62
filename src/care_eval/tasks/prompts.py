"""Prompts with their human continuations, and the file that holds them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from care_eval.store.files import read_table, write_table

_SCHEMA = pa.schema(
    {
        "role": pa.string(),
        "prompt_id": pa.int64(),
        "prefix": pa.string(),
        "prefix_ids": pa.list_(pa.int64()),
        "reference": pa.string(),
        "reference_ids": pa.list_(pa.int64()),
    }
)
# How a text can begin that belongs to the word before it.
_ATTACHED = re.compile(
    r"""[,;:!?…%)\]}”»、。，；：！？）]  # punctuation that closes
    | \.(?!\w)  # a full stop, and not .5
    | ['"’][,;:!?.)]*(?:\s|$)  # a quote that closes
    | ['’](?i:s|t|d|m|re|ve|ll)\b  # a contraction
    | -[^\W\d] | —\S  # a hyphen or a dash between words""",
    re.VERBOSE,
)


def spaced(prefix: str, reference: str) -> str:
    """The reference with the space that it needs after the prefix, as a model's continuation brings its own."""
    if not prefix[-1:].strip() or not reference[:1].strip() or _ATTACHED.match(reference):
        return reference
    return f" {reference}"


@dataclass(frozen=True)
class Prompt:
    prompt_id: int
    prefix: str
    prefix_ids: list[int]
    reference: str
    reference_ids: list[int]


@dataclass(frozen=True)
class Prompts:
    prompts: list[Prompt]
    #: These come from other documents. Only their references are used, for `mauve_human`.
    others: list[Prompt]
    #: The resolved revisions of the model and of the corpus.
    revisions: Mapping[str, str]
    #: It is equal for models with the same tokenizer, and empty if that is not known.
    vocabulary: str = ""
    #: Counts of what was left out of the corpus.
    notes: Sequence[str] = field(default=(), compare=False)

    def save(self, path: Path, settings: Mapping[str, Any]) -> None:
        roles = (("prompt", self.prompts), ("other", self.others))
        rows = [{"role": role, **vars(prompt)} for role, prompts in roles for prompt in prompts]
        provenance = {"settings": settings, "revisions": self.revisions, "vocabulary": self.vocabulary}
        write_table(path, pa.Table.from_pylist(rows, _SCHEMA), provenance | {"notes": self.notes})

    @classmethod
    def load(cls, path: Path) -> Self:
        table, provenance = read_table(path)
        roles: dict[str, list[Prompt]] = {"prompt": [], "other": []}
        for row in table.to_pylist():
            roles[row.pop("role")].append(Prompt(**row))
        vocabulary, notes = provenance.get("vocabulary", ""), tuple(provenance.get("notes", ()))
        return cls(roles["prompt"], roles["other"], provenance["revisions"], vocabulary, notes)
