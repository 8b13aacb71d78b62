"""A frontier's points: measured on a study's canvases or on texts from elsewhere, or taken as published."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from care_eval.errors import UserError
from care_eval.metrics.diversity import unigram_entropy
from care_eval.metrics.readings import Likelihoods
from care_eval.metrics.scorers import Scorers
from care_eval.models.downloads import download_model
from care_eval.records import Record, print_note, read_records
from care_eval.records.boundaries import BOUNDARY, Leftovers, without_last_boundaries
from care_eval.study.specs import ModelSpec

# Tokenizing a text anew changes its length a little. A tenth would move perplexity as much as models differ.
_LENGTH_TOLERANCE = 0.02
_LEFTOVERS = Leftovers()


def frontier_columns(token_ids: Sequence[Sequence[int]], likelihoods: Likelihoods) -> dict[str, Any]:
    """A frontier's point: the entropy and likelihood of each whole canvas, with no filter."""
    entropies, (nll, tokens) = [unigram_entropy([ids]) or 0.0 for ids in token_ids], likelihoods
    return {
        "canvas_entropy": float(np.mean(entropies)),
        "gen_ppl": likelihoods.perplexity,
        "sample_entropy": entropies,
        "sample_nll": nll.tolist(),
        "sample_tokens": tokens.tolist(),
    }


def imported_cells(
    files: Sequence[Path], evaluator: ModelSpec, tokenizer: ModelSpec, length: int | None
) -> Iterator[dict[str, Any]]:
    """`length` is the tokens of a sample; without one it is the texts' median."""
    points: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    for file in files:
        records = list(read_records(file, ["model", "nfe", "token_temp"]))
        if not records:
            raise UserError(f"{file} has no rows. Give rows with model, nfe, token_temp, and text or entropy and ppl.")
        for record in records:
            points[_point(record)].append(record)

    @cache
    def codec() -> Any:
        from care_eval.models.codec import Codec
        from care_eval.models.pretrained import load_tokenizer

        download_model(evaluator, None)
        return Codec(load_tokenizer(download_model(tokenizer, None)), frozenset())

    points = {point: _without_line_ends(rows) if "text" in rows[0].fields else rows for point, rows in points.items()}
    ids = {point: [_ids(row, codec) for row in rows] for point, rows in points.items() if "text" in rows[0].fields}
    length = length or (round(median(len(row) for rows in ids.values() for row in rows)) if ids else None)
    scorers = Scorers(evaluator, evaluator, None)
    for point, rows in points.items():
        names = dict(zip(("model", "strategy", "steps", "token_temp"), point, strict=True))
        cell = names | {"nfe": float(names["steps"]), "unmask_temp": 0.0, "setup": "imported", "imported": True}
        cell |= {"n": len(rows), "seed": 0, "budgets": [], "saturated_budgets": [], "generate_tokens": length}
        if point not in ids:
            yield cell | _published(rows)
            continue
        typical = median(map(len, ids[point]))
        if not length or abs(typical - length) > _LENGTH_TOLERANCE * length:
            raise UserError(
                f"The texts of {rows[0].place} and its point have about {typical:.0f} tokens, not {length}. Entropy "
                "compares only at one length: import them apart, with --generate_tokens."
            )
        pairs = zip(rows, ids[point], strict=True)
        texts = [row.text("text") if len(own) <= length else codec().decode(own[:length]) for row, own in pairs]
        texts = [_as_scored(text, codec().tokenizer) for text in texts]
        measured = frontier_columns([row[:length] for row in ids[point]], scorers.likelihoods([""] * len(rows), texts))
        yield cell | measured | {"evaluator": evaluator.name, "vocabulary": codec().vocabulary}


def _point(record: Record) -> tuple[str, str, int, float]:
    def either(name: str, other: str) -> float:
        value = record.number(other if other in record.fields and name not in record.fields else name)
        if not value >= 0:
            raise UserError(f"{record.place} needs a {name} of at least 0. Fill it in.")
        return value

    if not (model := record.text("model").strip()):
        raise UserError(f"{record.place} has no model. Name it.")
    strategy = record.text("strategy").strip() if "strategy" in record.fields else ""
    return model, strategy or "imported", round(either("nfe", "steps")), either("token_temp", "temperature")


def _without_line_ends(rows: list[Record]) -> list[Record]:
    """A canvas may end in a line break, but one that most have was added when they were written."""
    ended = sum(row.text("text").endswith(("\n", "\r")) for row in rows)
    if 2 * ended <= len(rows):
        return rows
    print_note(f"{ended} of {len(rows)} texts from {rows[0].place} on ended in a line break, which was removed")
    return [replace(r, fields=r.fields | {"text": r.text("text").removesuffix("\n").removesuffix("\r")}) for r in rows]


def _special_tokens(tokenizer: Any) -> list[str]:
    """`all_special_tokens` has only those with a role, and so may lack the one that ends a turn."""
    added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return list(filter(None, dict.fromkeys([*tokenizer.all_special_tokens, *added])))


def _as_scored(text: str, tokenizer: Any) -> str:
    """Without special tokens, but for an end token between two documents."""
    for token in _special_tokens(tokenizer):
        text = text.replace(token, BOUNDARY if token == tokenizer.eos_token else "")
    return without_last_boundaries(text.removeprefix(BOUNDARY))


def _require_known_tokens(record: Record, tokenizer: Any) -> None:
    """Another tokenizer's end token would count as several tokens of text, in entropy and in perplexity."""
    for token in dict.fromkeys(found[0] for found in _LEFTOVERS.at_the_end(record.text("text"))):
        if token not in _special_tokens(tokenizer):
            raise UserError(
                f"{record.place} ends in {token}, which is no special token of the tokenizer. "
                "Name the generator's with --tokenizer, or remove it."
            )


def _ids(record: Record, codec: Callable[[], Any]) -> list[int]:
    """The generator's own ids if the row has them. Special tokens count, so a text should spell them out."""
    given = record.fields.get("token_ids")
    _require_known_tokens(record, codec().tokenizer)
    if given is None:
        return list(codec().tokenizer(record.text("text"), add_special_tokens=False, verbose=False)["input_ids"])
    if not isinstance(given, list) or not all(isinstance(token, int) for token in given):
        raise UserError(f"{record.place}: token_ids must be a list of whole numbers. Use JSON Lines or Parquet.")
    spelt = codec().decode([token for token in given if 0 <= token < len(codec().tokenizer)])
    words = set(re.findall(r"\w+", record.text("text")))
    if 2 * len(words & set(re.findall(r"\w+", spelt))) < len(words):
        raise UserError(f"{record.place}: token_ids do not spell its text. Name their tokenizer with --tokenizer.")
    return given


def _published(rows: Sequence[Record]) -> dict[str, Any]:
    if len(rows) > 1:
        raise UserError(f"{rows[1].place} repeats the point of {rows[0].place}. Keep one.")
    entropy, ppl = rows[0].number("entropy"), rows[0].number("ppl")
    if not (entropy >= 0 and ppl >= 1):
        raise UserError(f"{rows[0].place} needs an entropy of at least 0 and a ppl of at least 1.")
    fields = rows[0].fields
    length = rows[0].number("generate_tokens") if "generate_tokens" in fields else math.nan
    scorers = {
        "evaluator": fields.get("evaluator") or "as published",
        "vocabulary": fields.get("tokenizer") or "unknown",
    }
    return {"canvas_entropy": entropy, "gen_ppl": ppl, "n": math.nan, "generate_tokens": length, **scorers}
