"""How ParallelBench scores one output, with the quirks that published numbers rest on."""

import json
from collections.abc import Sequence
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np

from care_eval.errors import UserError
from care_eval.study.shards import Scoring

if TYPE_CHECKING:
    from care_eval.metrics.networks import NetworkFeaturizer


# The layer that the bert-score package reads, by the depth of a RoBERTa.
_BERTSCORE_LAYERS = {24: 17, 12: 10}
_SECONDS_TO_ANSWER = 120


def is_right(name: str, answer: Any, output: str, strict: bool) -> bool:
    if name == "latin_square_n4":
        return _is_latin_square(output, set(answer["symbols"]))
    if name == "sudoku_n4":
        return _sudoku_rows(output, strict) == answer.split()
    found = _parse_list(output, strict)
    if found is None:
        return False
    if isinstance(answer, str):
        return found == _parse_list(answer, strict=False)
    given, word = list(answer["input"]), answer.get("word")
    if name == "shuffle":
        return sorted(found) == sorted(given) and found != given
    if name == "insert_random":
        return word in found and _without(found, found.index(word)) == given
    if name == "remove_random":
        return any(found == _without(given, place) for place in range(len(given)))
    return any(found == [*given[:place], word, *given[place + 1 :]] for place in range(len(given)))


def _parse_list(text: str, strict: bool) -> list[str] | None:
    """What stands between the last `[` and the next `]`."""
    _, opening, rest = text.rpartition("[")
    inside, closing, _ = rest.partition("]")
    if not strict:
        return [piece.strip(' "') for piece in inside.split(",") if piece.strip()]
    pieces = inside.split(", ")
    quoted = all(len(piece) > 1 and piece[0] == piece[-1] == '"' and '"' not in piece[1:-1] for piece in pieces)
    return [piece[1:-1] for piece in pieces] if opening and closing and quoted else None


def _without(names: Sequence[str], place: int) -> list[str]:
    return [*names[:place], *names[place + 1 :]]


def _is_latin_square(output: str, symbols: set[str]) -> bool:
    lines = ([cell.strip() for cell in line.split(",")] for line in output.split("\n"))
    rows = [cells for cells in lines if set(cells) == symbols][: len(symbols)]
    columns = ({row[place] for row in rows} for place in range(len(symbols)))
    return len(rows) == len(symbols) and all(column == symbols for column in columns)


def _sudoku_rows(output: str, strict: bool) -> list[str]:
    if strict:
        return [line.strip() for line in output.split("\n") if line.strip()]
    digits = ("".join(filter(str.isdigit, line)) for line in output.split("\n"))
    return [row for row in digits if len(row) == 4]


def rouge(text: str, reference: str) -> dict[str, float]:
    """F-measures, on stemmed words."""
    from rouge_score.rouge_scorer import RougeScorer

    scores = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(reference, text)
    return {name: float(score.fmeasure) for name, score in scores.items()}


def bleu(text: str, reference: str) -> float:
    """BLEU of order 4 on 13a tokens, unsmoothed, from 0 to 1."""
    from sacrebleu.metrics import BLEU

    return min(1.0, float(BLEU(smooth_method="none").corpus_score([text], [[reference]]).score) / 100)


def bertscores(network: "NetworkFeaturizer", texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """F1 of greedy cosine matching, without weights or rescaling. Special tokens can be matched, but do not count."""
    import torch

    @torch.inference_mode()
    def states(text: str) -> torch.Tensor:
        ids = network.tokenizer(text.strip(), truncation=True, max_length=network.max_tokens, return_tensors="pt")
        layers = network.body(
            input_ids=ids["input_ids"].to(network.body.device), output_hidden_states=True
        ).hidden_states
        return torch.nn.functional.normalize(layers[_BERTSCORE_LAYERS.get(len(layers) - 1, -1)][0].float(), dim=-1)

    def f1(text: str, reference: str) -> float:
        similarity = states(text) @ states(reference).T
        precision, recall = (float(similarity.amax(dim=side)[1:-1].mean()) for side in (1, 0))
        return 2 * precision * recall / (precision + recall)

    return np.array([f1(a, b) if a.strip() and b.strip() else 0.0 for a, b in zip(texts, references, strict=True)])


class GrammarCheck(NamedTuple):
    clean: bool
    version: str


def check_grammar(address: str, text: str) -> GrammarCheck:
    """Asks LanguageTool, by its default rules of en-US. A server that fails is an error, and never a wrong text."""
    url = address.rstrip("/").removesuffix("/check").removesuffix("/v2") + "/v2/check"
    try:
        with urlopen(url, urlencode({"language": "en-US", "text": text}).encode(), _SECONDS_TO_ANSWER) as reply:
            content = json.load(reply)
        return GrammarCheck(len(content["matches"]) == 0, str(content["software"]["version"]))
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{url} did not answer as a LanguageTool server does ({type(error).__name__}: {error}). "
            "Start one there, or leave the address out. Stored samples are kept."
        ) from None


def require_server(scoring: Scoring) -> None:
    if scoring.languagetool is not None:
        check_grammar(scoring.languagetool, "Ready.")
