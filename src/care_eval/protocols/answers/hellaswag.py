"""HellaSwag in two ways: the lettered option that an answer chooses, and the likelihood of each ending."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.models.codec import Codec
from care_eval.protocols.answers.items import Doc, Question, ReadOut
from care_eval.records import Record
from care_eval.store.files import read_if_whole, write_table
from care_eval.store.locks import locked
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import ITEMS_PER_FILE, StorePaths
from care_eval.study.shards import Piece, ScoreShard, Shard
from care_eval.tasks.prompts import Prompt, Prompts

if TYPE_CHECKING:
    from care_eval.models.generators import Generator


LETTERS = "ABCD"

# Markdown and LaTeX, which change no choice.
_DRESS = re.compile(r"[*_$`{}]|\\(?:text|textbf|mathbf|mathrm)\b|\\[()\[\]]")
_NOUN = r"(?:option|answer|ending|choice|letter|continuation|one)"
_GOOD = r"(?:correct|right|best|likeliest|most (?:plausible|likely|logical|natural))"
_OTHERS = r"(?:other|rest|first|second|third|fourth|last)"
_VERBS = r"(?:is|isn['’]t|seems|would|fits|makes|does|doesn['’]t|cannot|because|as|since|and|or|nor|not|rather)\b"
# What may stand just before a letter, as in "option (B)", and what may close it.
_LEAD_IN = rf"(?:{_NOUN} )?[(\[]?\Z"
_CLOSE = r"[)\]]?"

# "A" before a word is an article, unless that word is one such as "is". So is "a" before any word.
_LETTER = re.compile(
    rf"(?<![\w'’.-])(?:[BCD]|A(?! (?!{_VERBS})\w))(?![\w'’-])"  # a capital by itself
    rf"|(?i:\b{_NOUN}(?: is| would be)?[:\s(\[]+)(?:[A-Db-d]|a(?! \w))(?![\w'’-]|\.\w)"  # the answer is b
    r"|(?:\A[(\[]?|\()[a-d](?=[).:\]](?!\w)| *$)",  # (b), or b. at the very start
    re.MULTILINE,
)

# These are matched against the text before a letter, or the text after it.
_FINAL = re.compile(r"(?i:\bfinal (?:answer|choice)(?: is)?|\\boxed)[:\s(\[]*(?i:option )?[(\[]?\Z")
_CHOSEN_BEFORE = re.compile(
    rf"(?i)(?:\banswer|{_GOOD}(?: {_NOUN})?|\b(?:choose|pick|go with))(?: is| would be)?[:\s(\[]+{_LEAD_IN}"
)
_CHOSEN_AFTER = re.compile(rf"(?i){_CLOSE} (?:(?:is|seems|fits) (?:the )?(?:{_GOOD}|answer)|best fits|makes the most)")
_DENIAL = r"(?:\b(?:not|neither|nor|than|unlike|except|instead of|rules? out|eliminate)|n['’]t|cannot)"
_REJECTED_BEFORE = re.compile(rf"(?i){_DENIAL}(?: (?:be|choose|pick))? {_LEAD_IN}")
_PREFERRED = re.compile(rf"(?i)\b(?:less \w+|worse) than {_LEAD_IN}")
# The ", C and D" of "A, C and D are wrong". A verb in the singular is about the last of a list alone.
_REST_OF_LIST = rf"(?:(?:,| and|, and) [(\[]?[A-D]\b{_CLOSE})+(?!{_CLOSE} (?:is|does|seems|makes))"
_LINKING_VERB = r"[:,]? (?:- )?(?:(?:is|are|does|do|would|can|seems?|makes?) ?)?"
# The "not" of "B, not A" is about what follows it.
_OWN_NOT = rf"(?:not|less so)\b(?! (?:{_NOUN}s? )?[(\[]?(?-i:[A-DX])\b| sure| (?:any of )?the {_OTHERS})"
_REJECTED_AFTER = re.compile(
    rf"(?i){_CLOSE}(?:{_REST_OF_LIST})?{_LINKING_VERB}"
    rf"(?:{_OWN_NOT}|n['’]t|no\b(?! doubt| other)|less\b(?! so)"
    r"|wrong|incorrect|implausible|unlikely|worse|a trap|irrelevant|unrelated)"
)
_ALONE_ON_ITS_LINE = re.compile(r"[).:\]]* *(?:\n|\Z)")
_AT_THE_END = re.compile(r"[).\]]* *$")

# "A or B" and "A/B" choose neither.
_HEDGE = re.compile(r"(?<![\w'’])(?:[A-D](?:,? or |, |/))+[A-D](?<!, [A-D])(?![\w'’-]| is)")
_LIST_OF_OPTIONS = re.compile(r"(?m)^ *\(?A\) *\n+ *\(?B\)(?: *\n+ *\(?[CD]\))* *$")
# An empty line after a colon ends no paragraph.
_PARAGRAPH_END = re.compile(r"(?<![:\s])\s*\n\s*\n")
# A base model goes on to make up the next question, letters and all.
_NEXT_QUESTION = re.compile(r"Which ending|\n\s*(?:Question|Q):|\nA\. [^\n]*\nB\. ")


def read(records: Sequence[Record]) -> list[Doc]:
    from datasets import Dataset, disable_progress_bars
    from lm_eval.tasks.hellaswag.utils import process_docs

    rows = []
    for record in records:
        endings, label = record.value("endings"), str(record.value("label")).strip()
        are_texts = isinstance(endings, list) and all(isinstance(each, str) for each in endings)
        if not are_texts or len(endings) != len(LETTERS):
            raise UserError(f"{record.place}: endings must be a list of four texts. Use JSON Lines or Parquet.")
        if label not in ("0", "1", "2", "3"):
            raise UserError(f"{record.place}: label must be 0 to 3, not {label!r:.20}. Use the validation split.")
        texts = {name: record.text(name) for name in ("activity_label", "ctx_a", "ctx_b")}
        rows.append({**texts, "endings": endings, "label": label})
    disable_progress_bars()
    return [{name: doc[name] for name in ("query", "choices", "gold")} for doc in process_docs(Dataset.from_list(rows))]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    options = "".join(f"{letter}. {ending}\n" for letter, ending in zip(LETTERS, doc["choices"], strict=True))
    return Question(f"{doc['query']}\n\nWhich ending is the most plausible? Give its letter.\n{options}Answer:")


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    chosen = [choice_in(answer, doc["choices"]) for answer, doc in zip(answers, docs, strict=True)]
    return {
        "score": [float(choice == doc["gold"]) for choice, doc in zip(chosen, docs, strict=True)],
        "unanswered": [float(choice is None) for choice in chosen],
    }


def extract(doc: Doc, answer: str, shard: ScoreShard) -> int | None:
    return choice_in(answer, doc["choices"])


def read_out(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    choice = choice_in(answer, doc["choices"])
    return None if choice is None else LETTERS[choice], LETTERS[doc["gold"]]


def choice_in(answer: str, endings: Sequence[str]) -> int | None:
    """A letter that is called final; else the ending or letter that it begins with; else the one that it settles on."""
    endings = [ending.strip() for ending in endings]
    text = _plain(answer, endings)
    named = [(found.end() - 1, found[0][-1].upper()) for found in _LETTER.finditer(text)]
    named = [(at, letter) for at, letter in named if not _is_rejected(text[:at], text[at + 1 :])]
    final = [letter for at, letter in named if _FINAL.search(text[:at])]
    quoted = [letter for ending, letter in _by_length(endings) if answer.strip().startswith(ending)]
    opening = [letter for at, letter in named if at < 2 and _ALONE_ON_ITS_LINE.match(text, at + 1)]
    chosen = [letter for at, letter in named if _CHOSEN_BEFORE.search(text[:at]) or _CHOSEN_AFTER.match(text, at + 1)]
    # Later paragraphs may be about something else, unless the letter is stated or stands alone.
    first_paragraph = len(_PARAGRAPH_END.split(text)[0])
    first = [letter for at, letter in named if at < first_paragraph or _AT_THE_END.match(text, at + 1)]
    cited = [letter for ending, letter in _by_length(endings) if " " in ending and ending.rstrip(".") in text]
    ranked = (final[-1:], quoted, opening, chosen[-1:], first, cited if len(cited) == 1 else [])
    return next((LETTERS.index(letters[0]) for letters in ranked if letters), None)


def _by_length(endings: Sequence[str]) -> list[tuple[str, str]]:
    return sorted(((e, letter) for e, letter in zip(endings, LETTERS, strict=False) if e), key=lambda e: -len(e[0]))


def _plain(answer: str, endings: Sequence[str]) -> str:
    """Without markup, and without the endings after their letters, whose words are not the model's own."""
    text = _DRESS.sub("", answer.replace("\\boxed{", "\\boxed "))
    for ending, letter in _by_length(endings):
        words = re.escape(_DRESS.sub("", ending).strip().rstrip("."))
        text = re.sub(rf"(?i)\b{letter}[.):]+ +[\"“(]?{words}(?!\w)\.?[\"”)]?", f"{letter})", text)
    # The options, repeated as a list, choose nothing.
    text = _LIST_OF_OPTIONS.sub("", text).strip()
    # X is no option, but keeps the place of those that it stands for.
    return _HEDGE.sub("X", _NEXT_QUESTION.split(text)[0]).strip()


def _is_rejected(before: str, after: str) -> bool:
    return bool((_REJECTED_BEFORE.search(before) and not _PREFERRED.search(before)) or _REJECTED_AFTER.match(after))


def estimate_likelihoods(
    shard: Shard,
    prompts: Prompts,
    store: StorePaths,
    known: Mapping[int, dict[str, Any]],
    model: Callable[[], "Generator"],
) -> None:
    """No strategy changes them, so they are stored apart from the cells, a few items to a file.

    `known` has the rows, by prompt id, that need no model. The pieces of a split shard take the files in turn.
    """
    draws, piece = shard.likelihood_draws, shard.piece or Piece(stage="piece")
    provenance = {"settings": shard.prompts.model_dump(mode="json") | {"draws": draws}, "revisions": prompts.revisions}

    def row(prompt: Prompt) -> dict[str, Any]:
        if prompt.prompt_id in known:
            return known[prompt.prompt_id]
        return _likelihoods(model(), prompt, draws, shard.prompts.seed)

    with locked(store.lock(f"choices-{shard.prompts.key}-{piece.name}"), f"the endings of {shard.prompts.stem}"):
        for number, file in enumerate(store.choices(shard.prompts, draws, len(prompts.prompts))):
            if number % piece.of == piece.number and read_if_whole(file) is None:
                items = prompts.prompts[number * ITEMS_PER_FILE :][:ITEMS_PER_FILE]
                write_table(file, pa.Table.from_pylist(list(map(row, items))), provenance)


def _likelihoods(generator: "Generator", prompt: Prompt, draws: int, seed: int) -> dict[str, Any]:
    # These need torch, which marking does not.
    from care_eval.decoding.likelihood import masked_likelihood
    from care_eval.decoding.noise import Noise

    if not generator.denoiser.has_masks:
        # Planning cannot tell that of a fine-tune on the hub.
        return {"prompt_id": prompt.prompt_id, "likelihoods": None, "nfe": 0}
    doc, noise, size = json.loads(prompt.reference), Noise(seed, [prompt.prompt_id]), generator.memory.fitting(0)[0]
    found = [
        masked_likelihood(generator.denoiser, doc["query_ids"], ending, draws, noise, size)
        for ending in doc["choice_ids"]
    ]
    likelihoods, passes = zip(*found, strict=True)
    return {"prompt_id": prompt.prompt_id, "likelihoods": likelihoods, "nfe": sum(passes)}


def mark_likelihoods(docs: Sequence[Doc], likelihoods: Sequence[Sequence[float]]) -> dict[str, list[float]]:
    """lm-eval's acc, and its acc_norm, which divides by each ending's length in characters."""
    golds, lengths = [doc["gold"] for doc in docs], [[max(1, len(e)) for e in doc["choices"]] for doc in docs]
    ranked = {"score_likelihood": np.array(likelihoods), "score_likelihood_norm": np.array(likelihoods) / lengths}
    return {name: (values.argmax(axis=1) == golds).astype(float).tolist() for name, values in ranked.items()}


def choice_tokens(doc: Doc, codec: Codec) -> Doc:
    """Each ending's tokens after the query's, as plain text for every model."""
    query, endings = codec.encode_choices(doc["query"], [f" {ending}" for ending in doc["choices"]])
    return {"query_ids": query, "choice_ids": endings}
