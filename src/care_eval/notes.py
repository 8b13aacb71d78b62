"""What a reader should know about a cell. Code reads a note's code and values, and only people read its sentence."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from care_eval.store.format1 import uncoded_notes

WORDING = {
    "filtered": "{accepted} scored, {empty} empty and {foreign} not English",
    "all_rejected": "no metrics: the filter rejected every text",
    "no_value": "no {column}: it needs {needs}",
    "no_mauve": "no {name}: {reason}",
    "too_few_texts": "too few texts ({texts} against {references}; {needed} a side needed)",
    "too_many_buckets": "fewer texts than the {buckets} buckets",
    "noisy_mauve": "MAUVE is noisy: {texts} texts a side, under {needed}",
    "quick_mauve": "MAUVE is by the quick k-means, and equals mauve-text's only within the noise of its seeds",
    "halved_references": "mauve_human sets a random half of the references against the rest",
    "few_other_documents": "the corpus has only {documents} other documents for mauve_human",
    "estimated_self_bleu": "self_bleu is an estimate from {texts:,} texts drawn with a fixed seed",
    "endings_differ": (
        "endings differ: {texts:.0%} of the texts and {references:.0%} of the references end a sentence, "
        "so read mauve_pooled"
    ),
    "lengths_differ": "lengths differ: the texts average {texts:.0f} tokens, the references {references:.0f}",
    "windowed_ppl": (
        "the canvas of {canvas} tokens passes the context of {evaluator}, {context}, "
        "so ppl is read in windows that overlap by half"
    ),
    "cut_features": "MAUVE sees the first {seen} of {tokens} generated tokens",
    "saturated": "saturated: {nfe:.0f} passes fill the canvas, of {steps} steps allowed",
    "nothing_remasked": (
        "nothing was remasked: the canvas is too short, fills during the warm-up, or has no token to doubt"
    ),
    "packed": "packed: {texts:.0%} of the texts and {references:.0%} of the references go on after an end token",
    "cut_packed": "{model} is packed, but these scores are of its texts up to the first end token. Score them again",
    "suppressed_eos": "end-of-text tokens were suppressed",
    "own_temperatures": "drawn at temperatures of its own, from {first:g} towards {last:g}, and ended by argmax",
    "stops_at_end": "this model stops after the block that holds an end token",
    "identical_samples": "samples identical to {strategy} at {steps} steps and unmask_temp {unmask_temp:g}",
    "marked": "no text metrics: answers are marked, and none is filtered",
    "missing_modules": "{programs} of {items} programs fail for want of a module in the sandbox: {modules}",
    "unparsed": "{answers} of {items} answers count as wrong because math-verify could not read or compare them",
    "all_items": "all {items} items are used, of {asked} asked for",
    "own_examples": "the worked examples are the data file's first rows, not the training split's",
    "drawn_examples": "the worked examples are drawn from the data file, not from the training split",
    "cut_prompts": "{prompts} of {items} prompts exceed the model's context, and lost their beginning",
    "no_references": "no MAUVE and no human values: the prompts have no references",
    "no_likelihood": "no score_likelihood: the masked estimate needs a model with masks",
    "no_grammar": "not scored: grammar needs the address of a LanguageTool server",
}
#: The notes that change how a whole table is read, worded to follow "3 of 12 cells".
FLAGS = {
    "endings_differ": "end a sentence more or less often than their references, which moves mauve: see mauve_pooled",
    "lengths_differ": "are shorter or longer than their references, which moves MAUVE",
    "nothing_remasked": "use a remasking strategy but remasked nothing",
    "missing_modules": "have programs that import a module which the sandbox lacks: see their notes",
    "unparsed": "have answers that math-verify could not read, which count as wrong: see the column unparsed",
    "own_temperatures": "are drawn at their strategy's own temperatures, not at the one given: see their notes",
    "identical_samples": "have the same samples as another cell",
}
NOTE_COLUMNS = ("note_codes", "notes")
#: The code of a plain sentence, such as one that a model's loader or a user's scorer gives.
OTHER = "other"


class Note(str):
    """Prints and joins as its sentence."""

    code: str
    values: dict[str, Any]


def note(code: str, **values: Any) -> Note:
    return _note(WORDING[code].format(**values), code, values)


def _note(text: str, code: str, values: dict[str, Any]) -> Note:
    made = Note(text)
    made.code, made.values = code, values
    return made


def note_columns(notes: Iterable[str]) -> dict[str, str]:
    """The sentence is stored with its code, so that a submission still verifies after a note is reworded."""
    coded = [each if isinstance(each, Note) else _note(each, OTHER, {}) for each in notes]
    return {"note_codes": json.dumps([vars(each) | {"text": each} for each in coded]), "notes": "; ".join(coded)}


def notes_of(cell: Mapping[str, Any]) -> list[Note]:
    """Reads a row of scores or of a cells table, whichever release stored it."""
    if isinstance(stored := cell.get("note_codes"), str):
        return [_note(**each) for each in json.loads(stored)]
    return [_note(text, code or OTHER, {}) for text, code in uncoded_notes(cell["notes"])]
