"""Scoring texts that were made anywhere."""

from itertools import islice
from pathlib import Path
from typing import Any

from care_eval.analysis.cells import join_notes
from care_eval.errors import UserError
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.scorers import Scorers
from care_eval.models.loading.downloads import download_model
from care_eval.records import read_records
from care_eval.records.leftovers import Leftovers
from care_eval.study.limits import MAX_SAMPLES
from care_eval.study.shards import default_buckets
from care_eval.study.specs import ModelSpec


def score_files(generations: Path, references: Path, evaluator: ModelSpec, featurizer: ModelSpec) -> dict[str, Any]:
    """The metric columns of the cells table. Counts that only a run can know are None."""
    skipped: list[str] = []
    generated, written = _read(generations, skipped), _read(references, skipped)
    if not any(Leftovers().removed(*row)[1] for row in written):
        raise UserError(f"Every text in {references} is empty. Give human texts to compare with.")
    for model in (evaluator, featurizer):
        if model.source is not None:
            download_model(model, None)

    scorers = Scorers(evaluator, featurizer, None)
    tokenizer = scorers.evaluator.tokenizer
    prefixes, texts = _bare(generated, tokenizer, "texts", skipped)
    human_prefixes, human_texts = _bare(written, tokenizer, "references", skipped)
    token_ids = [_encode(tokenizer, text)["input_ids"] for text in texts]
    longest = max(len(ids) for ids in token_ids)
    cut = [_cut(tokenizer, text, longest) for text in human_texts] if longest else human_texts
    human_ids = [_encode(tokenizer, text)["input_ids"] for text in cut]

    human = Texts.read(human_prefixes, cut, human_ids, scorers, scorers)
    measurer = Measurer(human, None, default_buckets(min(len(texts), len(cut))))
    columns, notes = measurer.measure(Texts.read(prefixes, texts, token_ids, scorers, scorers))

    if shortened := sum(short != whole for short, whole in zip(cut, human_texts, strict=True)):
        notes.append(f"{shortened} references were cut to the longest text's {longest} tokens")
    if empty := int((~human.filled).sum()):
        notes.append(f"{empty} empty references were left out")
    if longest > (limit := scorers.feature_limit):
        notes.append(f"MAUVE sees the first {limit} tokens of a text")
    notes += _prefix_notes(prefixes, texts, human_prefixes) + skipped
    notes.append("entropy counts the evaluator's tokens; nfe, remasks and score cannot be told from texts")
    names = {"evaluator": evaluator.name, "featurizer": featurizer.name}
    return {**columns, **dict.fromkeys(("nfe", "remasks", "score")), **names, "notes": join_notes(*notes)}


def _read(path: Path, notes: list[str]) -> list[tuple[str, str]]:
    records = islice(read_records(path, ["text"], notes.append), MAX_SAMPLES + 1)
    rows = [(r.text("prefix") if "prefix" in r.fields else "", r.text("text")) for r in records]
    if len(rows) > MAX_SAMPLES:
        raise UserError(f"{path} passes the limit of {MAX_SAMPLES:,} texts. Score a sample of them.")
    if not rows:
        raise UserError(f"{path} holds no texts. Give rows with the field `text`.")
    return rows


def _bare(rows: list[tuple[str, str]], tokenizer: Any, what: str, notes: list[str]) -> tuple[list[str], list[str]]:
    leftovers = Leftovers(tokenizer.all_special_tokens)
    rows = [leftovers.removed(*row) for row in rows]
    notes += leftovers.notes(what)
    return [prefix for prefix, _ in rows], [text for _, text in rows]


def _encode(tokenizer: Any, text: str) -> Any:
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)


def _cut(tokenizer: Any, text: str, tokens: int) -> str:
    """MAUVE collapses when one side is longer, as whole documents are than continuations."""
    offsets = _encode(tokenizer, text)["offset_mapping"]
    return text if len(offsets) <= tokens else text[: offsets[tokens - 1][1]].rstrip()


def _prefix_notes(prefixes: list[str], texts: list[str], human_prefixes: list[str]) -> list[str]:
    pairs = [(prefix, text) for prefix, text in zip(prefixes, texts, strict=True) if prefix and text]
    notes = []
    if 2 * sum(text.startswith(prefix) for prefix, text in pairs) > len(pairs):
        notes.append("most texts repeat their prefix, which flatters every metric: give the continuation alone")
    elif 2 * sum(prefix[-1].isalnum() and text[0].isalnum() for prefix, text in pairs) > len(pairs):
        notes.append("most texts join their prefix without a space, which raises ppl: keep the leading space")
    if any(prefixes) != any(human_prefixes):
        notes.append("only one side has prefixes, so ppl and ppl_human do not compare")
    return notes
