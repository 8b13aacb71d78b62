"""Reading the samples that a site shows, with their references and the tokens for their replays."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import ByteLevelBPETokenizer, Tokenizer
from tokenizers.decoders import DecodeStream

from care_eval.analysis.groups import is_text
from care_eval.analysis.traces import flips, remasked_tokens
from care_eval.errors import UserError
from care_eval.metrics.readings import is_english
from care_eval.models.downloads import model_folder, tokenizer_folder
from care_eval.protocols.prefix.prompts import canvases_file
from care_eval.records.boundaries import spelt_out
from care_eval.site.sources import Source
from care_eval.store.files import read_table
from care_eval.store.format1 import stored_prompts
from care_eval.store.samples import samples_hash
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus, ModelSpec, PromptSet
from care_eval.verify.submissions.entries import MALFORMED


class _Spelling(NamedTuple):
    #: Spells each of a sample's tokens, as it reads among the others.
    in_place: Callable[[Sequence[int]], list[str]]
    #: Spells a token that was remasked, and so has no place in the text.
    alone: Callable[[int], str]


class SampleReader:
    def __init__(self, source: Source, limit: int) -> None:
        self._source, self._limit = source, limit
        self._references = cache(self._read_references)
        self._speller = cache(self._load_speller)
        self._words = cache(self._read_words)

    def read(self, cell: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Gives a cell's first samples, or None unless the store has the very ones that its numbers came from."""
        try:
            return self._read(cell)
        except MALFORMED:
            return None

    def _read(self, cell: dict[str, Any]) -> list[dict[str, Any]] | None:
        table, provenance = read_table(self._source.locate(cell["samples_file"]))
        if samples_hash(table) != cell["samples_hash"]:
            return None
        prompts = stored_prompts(provenance["settings"])
        references = self._references(prompts)
        if prompts.model.is_chain:
            spelling = self._words(prompts.corpus)
        else:
            spelling = self._speller(prompts.model, provenance["revisions"]["model"])
        marks: Any = cell.get("item_scores")
        samples, whole = [], self._whole_texts(cell)
        for place, row in enumerate(table.slice(0, self._limit).to_pylist()):
            sample = {name: row[name] for name in ("prompt_id", "prefix", "text", "nfe", "remasks")}
            sample["reference"] = references.get(row["prompt_id"])
            scored = whole[place] if whole else row["text"]
            sample["text"], sample["rejected"] = spelt_out(scored), is_text(cell["task"]) and not is_english(scored)
            sample["mark"] = marks[place] if hasattr(marks, "__len__") else None
            if row["trace"]:
                sample |= _replay(row, spelling)
            samples.append(sample)
        return samples

    def _whole_texts(self, cell: dict[str, Any]) -> list[Any]:
        if cell.get("packed") is not True:
            return []
        file = canvases_file(StorePaths(Path()), cell["setup"], cell["samples_hash"])
        return read_table(self._source.locate(file.as_posix()))[0]["text"].to_pylist()

    def _read_references(self, prompts: PromptSet) -> dict[int, str]:
        try:
            table, _ = read_table(self._source.locate(StorePaths(Path()).prompts(prompts.stem).as_posix()))
        except UserError:
            return {}
        rows = table.select(["role", "prompt_id", "reference"]).to_pylist()
        return {row["prompt_id"]: spelt_out(row["reference"]) for row in rows if row["role"] == "prompt"}

    def _read_words(self, corpus: Corpus) -> _Spelling | None:
        try:
            table, _ = read_table(self._source.locate(StorePaths(Path()).chain(corpus).as_posix()))
        except UserError:
            return None
        words = [f" {word}" for word in table["word"].to_pylist()]
        return _Spelling(lambda ids: [words[token] for token in ids], words.__getitem__)

    def _load_speller(self, model: ModelSpec, revision: str) -> _Spelling | None:
        """Reads the tokenizer's files, if this machine has them. Downloads nothing, and runs no plug-in."""
        may_open = re.fullmatch("[0-9a-f]{40}", revision) if model.on_hub else self._source.is_own
        if model.family == "plugin" or not may_open:
            return None
        try:
            folder = model_folder(model.model_copy(update={"revision": revision}), None)
            folder = tokenizer_folder(folder, model.adapter if self._source.is_own else None)
        except (UserError, OSError, ValueError):
            return None
        whole, parts = folder / "tokenizer.json", [folder / "vocab.json", folder / "merges.txt"]
        try:
            if whole.is_file():
                tokenizer = Tokenizer.from_file(str(whole))
            else:
                tokenizer = Tokenizer.from_str(ByteLevelBPETokenizer(*map(str, parts)).to_str())
        except Exception:  # The library raises no narrower class.
            return None

        def spell(ids: Sequence[int]) -> list[str]:
            stream = DecodeStream(skip_special_tokens=False)
            return [stream.step(tokenizer, token) or "" for token in ids]

        return _Spelling(spell, lambda token: tokenizer.decode([token], skip_special_tokens=False))


def _replay(row: dict[str, Any], spelling: _Spelling | None) -> dict[str, Any]:
    events, tokens = row.get("events"), spelling and _tokens(row, spelling)
    replay = {"flips": flips(row["trace"], events), "length": len(row["trace"][0]), "tokens": tokens}
    name = spelling.alone if spelling and tokens else "#{}".format
    drafts = list(map(name, remasked_tokens(events))) if events else None
    return replay | {"has_events": events is not None, "drafts": drafts}


def _tokens(row: dict[str, Any], spelling: _Spelling) -> list[str] | None:
    """Gives None unless they spell the sample's text, but for spaces."""
    tokens = spelling.in_place(row["token_ids"])
    spelt, text = ("".join(each.split()) for each in ("".join(tokens), row["text"]))
    return tokens if len(tokens) == len(row["token_ids"]) and spelt.startswith(text) else None
