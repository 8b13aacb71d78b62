"""Scoring texts that were made anywhere."""

from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from care_eval.analysis.groups import join_notes
from care_eval.errors import UserError
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.scorers import Scorers
from care_eval.models.downloads import download_model
from care_eval.records import read_records
from care_eval.records.boundaries import BOUNDARY, Leftovers
from care_eval.study.bounds import MAX_SAMPLES
from care_eval.study.shards import default_buckets
from care_eval.study.specs import ModelSpec

# Fewer texts with an end token within them are strays. In OpenWebText, about one stretch of 128 tokens in nine has one.
_PACKED_SHARE = 0.05
_SAME_LENGTH = 0.1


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
    token_ids = [_encode(tokenizer, text) for text in texts]
    longest = max(len(ids) for ids in token_ids)
    if _needs_packing(texts, human_texts, longest, tokenizer):
        if any(prefixes + human_prefixes):
            skipped.append("only the texts are packed, which moves MAUVE: let references run on into other documents")
        else:
            count, human_texts = len(human_texts), _packed(tokenizer, human_texts, longest)
            human_prefixes = [""] * len(human_texts)
            skipped.append(
                f"{count} references were packed like the texts, into {len(human_texts)} of {longest} tokens"
            )
    cut = [_cut(tokenizer, text, longest) for text in human_texts] if longest else human_texts
    human_ids = [_encode(tokenizer, text) for text in cut]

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
    leftovers = Leftovers(tokenizer.all_special_tokens, tokenizer.eos_token)
    rows = [leftovers.removed(*row) for row in rows]
    notes += leftovers.notes(what)
    return [prefix for prefix, _ in rows], [text for _, text in rows]


def _encode(tokenizer: Any, text: str) -> list[int]:
    from care_eval.metrics.networks import encode

    return list(encode(tokenizer, text, add_special_tokens=False, verbose=False)["input_ids"])


def _token_ends(tokenizer: Any, text: str) -> list[int]:
    """Where each token ends in the text. A boundary is one token."""
    ends, start = [], 0
    for document in text.split(BOUNDARY):
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        ends += [start + end for _, end in tokenizer(document, return_offsets_mapping=True, **options).offset_mapping]
        start += len(document) + len(BOUNDARY)
        ends.append(start)
    return ends[:-1]


def _cut(tokenizer: Any, text: str, tokens: int) -> str:
    """MAUVE collapses when one side is longer, as whole documents are than continuations."""
    ends = _token_ends(tokenizer, text)
    return text if len(ends) <= tokens else text[: ends[tokens - 1]].rstrip()


def _needs_packing(texts: list[str], references: list[str], length: int, tokenizer: Any) -> bool:
    """Whether packed texts stand against whole documents. References that were cut to the texts' length are none."""
    if sum(BOUNDARY in text for text in texts) < _PACKED_SHARE * len(texts) or BOUNDARY in "".join(references):
        return False
    return any(abs(len(_encode(tokenizer, text)) - length) > _SAME_LENGTH * length for text in references)


def _packed(tokenizer: Any, documents: list[str], length: int) -> list[str]:
    """The documents in a row, cut into texts of that many tokens. A shorter rest is left out."""
    whole = BOUNDARY.join(filter(None, documents))
    cuts = [0, *_token_ends(tokenizer, whole)[length - 1 :: length]][: MAX_SAMPLES + 1]
    return [whole[start:end].removeprefix(BOUNDARY).rstrip() for start, end in pairwise(cuts)] or [whole]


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
