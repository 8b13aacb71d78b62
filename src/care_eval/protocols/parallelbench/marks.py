"""A ParallelBench cell's scores, from its whole canvases and with the quirks that published numbers rest on."""

import json
from collections.abc import Sequence
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.metrics.scorers import OwnMetrics, Scored, Scorer, Scorers
from care_eval.notes import note
from care_eval.protocols.answers.marks import answer_columns, cut_off, marked_columns, own_metric_columns, reader_of
from care_eval.protocols.answers.replies import Answer, Reader, answer_in
from care_eval.protocols.parallelbench.names import GROUPS, PB_TASKS, TEXT_TASKS
from care_eval.store.samples import canvas_texts
from care_eval.study.cells import Cell
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import ModelSpec
from care_eval.tasks.prompts import Prompts

if TYPE_CHECKING:
    from care_eval.metrics.networks import NetworkFeaturizer


_IS_STRICT = {"score": False, "score_strict": True}
# The layer that the bert-score package reads, by the depth of a RoBERTa.
_BERTSCORE_LAYERS = {24: 17, 12: 10}
_SECONDS_TO_ANSWER = 120


def outputs_of(samples: pa.Table, task: str, edition: str | None, read: Reader = answer_in) -> list[Answer]:
    stops = [] if edition == "2025" else [GROUPS[PB_TASKS[task][0]].stop]
    return [read(*pair, stops) for pair in zip(samples["prefix"].to_pylist(), canvas_texts(samples), strict=True)]


def outputs_by_sample(shard: ScoreShard, prompts: Prompts, samples: pa.Table, store: StorePaths) -> dict[str, Any]:
    corpus, docs = shard.prompts.corpus, [json.loads(prompt.reference) for prompt in prompts.prompts]
    outputs = outputs_of(samples, corpus.task, corpus.edition, reader_of(corpus.task, shard.scoring))
    return answer_columns(docs, [(each.text, doc["answer"]) for each, doc in zip(outputs, docs, strict=True)])


def output_scorer(shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> Scorer:
    corpus, scoring, own_metrics = shard.prompts.corpus, shard.scoring, OwnMetrics(shard.scoring.metrics, scorers)
    name, docs = PB_TASKS[corpus.task][1], [json.loads(prompt.reference) for prompt in prompts.prompts]
    answers = [doc["answer"] for doc in docs]

    def score(cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        given = outputs_of(samples, corpus.task, corpus.edition, reader_of(corpus.task, scoring))
        outputs, further, notes = [each.text for each in given], {"edition": corpus.edition}, list[str]()
        if corpus.task in TEXT_TASKS:
            marks, factor = _text_marks(name, answers, outputs, scorers, scoring)
            if "bertscore_score" in marks:
                further["bertscore_model"] = scorers.featurizer_name
            if scoring.languagetool is None:
                notes.append(note("no_grammar"))
            else:
                clean, further["languagetool_version"] = _grammar_marks(scorers, scoring.languagetool, outputs)
                marks |= {"grammar_score": clean, "score": clean * factor if corpus.edition == "2025" else clean}
        else:
            pairs = list(zip(answers, outputs, strict=True))
            marks = {key: [is_right(name, *pair, strict) for pair in pairs] for key, strict in _IS_STRICT.items()}
        if docs[0]["solutions"] is not None:
            marks["ambiguous"] = [doc["solutions"] > 1 for doc in docs]
        marks["tokens_per_step"] = cell.prompts.generate_tokens / np.asarray(samples["nfe"])
        marks["input_length"] = [len(prompt.prefix_ids) for prompt in prompts.prompts]
        marks["output_length"] = samples["text_tokens"].to_pylist()
        columns = marked_columns(outputs, marks) | further | cut_off(cell, samples, given)
        return columns | own_metric_columns(own_metrics, shard, prompts.prompts, samples), [note("marked"), *notes], ()

    return score


def _text_marks(
    name: str, answers: Sequence[Any], outputs: list[str], scorers: Scorers, scoring: Scoring
) -> tuple[dict[str, Any], np.ndarray]:
    """All but grammar, and what the 2025 edition multiplies grammar by. An empty output scores 0 throughout."""
    filled, pairs = np.array([bool(output.strip()) for output in outputs]), list(zip(outputs, answers, strict=True))
    if name == "summarization":
        scores = [rouge(output, answer["summary"]) for output, answer in pairs]
        marks = {f"{kind}_score": np.array([score[kind] for score in scores]) for kind in scores[0]}
        return marks, marks["rougeL_score"]
    if name == "paraphrasing":
        marks = {"inv_bleu_score": filled * np.array([1 - bleu(output, answer["text"]) for output, answer in pairs])}
        if scoring.featurizer.source is not None:
            texts = [outputs, [answer["text"] for answer in answers]]
            marks["bertscore_score"] = scorers.stored(
                "bertscore", scoring.featurizer, texts, lambda: {"f1": bertscores(scorers.network_featurizer, *texts)}
            )["f1"]
        return marks, np.prod(list(marks.values()), axis=0)
    included = np.array([float(all(word in output for word in answer["words"])) for output, answer in pairs])
    return {"inclusion_score": included}, included


def _grammar_marks(scorers: Scorers, address: str, texts: list[str]) -> tuple[np.ndarray, str]:
    """1 for each text that is not empty and has no error; and the server's version."""

    def compute() -> dict[str, np.ndarray]:
        are_clean, versions = zip(*(check_grammar(address, text.strip() or "Empty.") for text in texts), strict=True)
        clean = [float(is_clean and bool(text.strip())) for is_clean, text in zip(are_clean, texts, strict=True)]
        return {"clean": np.array(clean), "version": np.array(versions, dtype=object)}

    stored = scorers.stored("grammar", ModelSpec(name="languagetool"), [[address], texts], compute)
    return stored["clean"], ", ".join(sorted(set(stored["version"])))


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
        layers = network.body(input_ids=ids.input_ids.to(network.body.device), output_hidden_states=True).hidden_states
        return torch.nn.functional.normalize(layers[_BERTSCORE_LAYERS.get(len(layers) - 1, -1)][0].float(), dim=-1)

    def f1(text: str, reference: str) -> float:
        similarity = states(text) @ states(reference).T
        precision, recall = (float(similarity.amax(dim=side)[1:-1].mean()) for side in (1, 0))
        return 2 * precision * recall / (precision + recall)

    return np.array([f1(a, b) if a.strip() and b.strip() else 0.0 for a, b in zip(texts, references, strict=True)])


def check_grammar(address: str, text: str) -> tuple[bool, str]:
    """Whether LanguageTool finds no error in en-US, and its version. A server that fails never makes a text wrong."""
    url = address.rstrip("/").removesuffix("/check").removesuffix("/v2") + "/v2/check"
    try:
        with urlopen(url, urlencode({"language": "en-US", "text": text}).encode(), _SECONDS_TO_ANSWER) as reply:
            content = json.load(reply)
        return len(content["matches"]) == 0, str(content["software"]["version"])
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{url} did not answer as a LanguageTool server does ({type(error).__name__}: {error}). "
            "Start one there, or leave the address out. Stored samples are kept."
        ) from None


def require_server(scoring: Scoring) -> None:
    if scoring.languagetool is not None:
        check_grammar(scoring.languagetool, "Ready.")
