"""A task's items, in either edition or of our own making, and their prompts."""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, permutations, product
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.protocols.answers.items import Question
from care_eval.protocols.answers.prompts import Items, encode_questions
from care_eval.protocols.parallelbench.names import GROUPS, PB_TASKS, stem_of
from care_eval.records import Record, read_document, read_records
from care_eval.store.hub import Pin, snapshot
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus, PromptSet
from care_eval.tasks.prompts import Prompts

# The names in the 2026 edition's one example for each list task.
_QUEUE, _NEWCOMER = ("Patrick Hicks", "Roy Ortiz", "Eric Reynolds"), "Virginia Hayes"
_ANSWER_FIELDS = {
    **dict.fromkeys(("shuffle", "remove_random"), ("input",)),
    **dict.fromkeys(("insert_random", "replace_random"), ("input", "word")),
    **{f"words_to_sentence_{level}": ("words",) for level in ("easy", "medium", "hard")},
    **{"latin_square_n4": ("symbols",), "summarization": ("summary",), "paraphrasing": ("text",)},
}

# What items of our own are made of. They are in our own words, so scores on them are not ParallelBench's.
ITEMS = 100
_GIVEN = ("Ada", "Bruno", "Chloe", "Dev", "Elsa", "Femi", "Greta", "Hugo", "Ines", "Jonas", "Kira", "Leo", "Mina")
_FAMILY = ("Ash", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Pine", "Rowan", "Willow")
_WISHES = {
    "copy": "Write it out again, unchanged.",
    "reverse": "Write it out from last to first.",
    "sort": "Write it out in alphabetical order of the whole names.",
    "shuffle": "Write it out in any other order.",
    "insert_index": 'Add "{word}" so that it has index {index}, counting from 0.',
    "remove_index": "Drop the name with index {index}, counting from 0.",
    "replace_index": 'Put "{word}" in the place of the name with index {index}, counting from 0.',
    "insert_random": 'Add "{word}" wherever you like.',
    "remove_random": "Drop any one name.",
    "replace_random": 'Put "{word}" in the place of any one name.',
}
_TEMPLATES = {
    **{name: f"Here is a list: {{context}}\n{wish} Reply with the list alone." for name, wish in _WISHES.items()},
    "latin_square_n4": "Arrange {symbols} in four comma-separated rows, so that no row or column repeats one.",
    "sudoku_n4": "Complete this small Sudoku, in which _ is a blank. Reply with its four rows alone.\n{puzzle}",
}


def ask_items(prompts: PromptSet, store: StorePaths) -> Prompts:
    """Takes the first items, as upstream's `--limit` does."""
    corpus, samples = prompts.corpus, prompts.samples
    records, revision = _records(corpus, store)
    # One spare, which may have to serve as the example.
    rows = [(record, _parsed(record, PB_TASKS[corpus.task][1])) for record in islice(records, samples + 1)]
    if not rows:
        raise UserError(f"{corpus.data or corpus.task} has no rows. Give the task's items.")
    shared = None if corpus.templates is None else _template(Path(corpus.templates), corpus)
    items = []
    for number, (record, row) in enumerate(rows[:samples]):
        template = shared or record.text("prompt")
        _, other = rows[1] if number == 0 and len(rows) > 1 else rows[0]
        example = _example(corpus, row, other)
        turns = () if example is None else ((_filled(template, example, record), _reply(example)),)
        doc = {"answer": row["answer"], "solutions": _solutions(corpus, row)}
        items.append((doc, Question(_filled(template, row, record), turns=turns)))
    return encode_questions(prompts, store, Items(lambda chat: dict(enumerate(items)), revision))


def _records(corpus: Corpus, store: StorePaths) -> tuple[Iterator[Record], str]:
    group, name = PB_TASKS[corpus.task]
    if corpus.edition == GENERATED:
        return (Record(f"generated item {n}", row) for n, row in enumerate(generated_rows(name))), GENERATED
    if corpus.data is not None and corpus.fingerprint is not None:
        require_unchanged(Path(corpus.data), corpus.fingerprint, [corpus.templates] if corpus.templates else [])
        return read_records(Path(corpus.data)), corpus.fingerprint
    from datasets import load_dataset

    source = corpus.info.source
    folder = Pin(store, source, corpus.revision).download(
        lambda commit: snapshot(source, commit, ["*"], kind="dataset")
    )
    try:
        rows = load_dataset(str(folder), f"{group}-{name}", split="test", streaming=True)
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{source} has no test split of {group}-{name}: {error}. Give a folder with --data.") from None
    return (Record(f"{source}, {group}-{name}, row {n}", row) for n, row in enumerate(rows, start=1)), folder.name


def _parsed(record: Record, name: str) -> dict[str, Any]:
    """The hub stores objects as JSON. A list that is an answer stays text."""
    row = {field: record.value(field) for field in ("input", "answer")}
    for field, value in row.items():
        with suppress(ValueError, TypeError):
            row[field] = parsed if isinstance(parsed := json.loads(value), dict | str) else value
    fields, answer = _ANSWER_FIELDS.get(name), row["answer"]
    fits = isinstance(answer, str) if fields is None else isinstance(answer, dict) and {*fields} <= answer.keys()
    if not fits or not isinstance(row["input"], dict):
        needed = "text" if fields is None else f"an object with {', '.join(fields)}"
        raise UserError(f"{record.place} is no item of {name}: input must be an object, and answer {needed}.")
    return row


def _template(file: Path, corpus: Corpus) -> str:
    stem = stem_of(corpus.task, str(corpus.edition))
    templates: Any = read_document(file)
    try:
        return str(templates[stem]["prompt"])
    except (KeyError, TypeError):
        raise UserError(f"{file} has no prompt under {stem}. Restore ParallelBench's own file.") from None


def _example(corpus: Corpus, row: Mapping[str, Any], other: Mapping[str, Any]) -> Mapping[str, Any] | None:
    group, name = PB_TASKS[corpus.task]
    if not GROUPS[group].shots:
        return None
    if corpus.edition == "2026" and group == "waiting_line":
        return list_item(name, _QUEUE, _NEWCOMER, 3 if name.startswith("insert") else 1, [_QUEUE[n] for n in (0, 2, 1)])
    example = next(iter(row["input"].get("icl_examples") or ()), other)
    if example is row:
        raise UserError(f"{corpus.task} has one item and no worked example for it. Give more items.")
    return dict(example)


def _reply(example: Mapping[str, Any]) -> str:
    return str(example["answer"]["example"] if isinstance(example["answer"], dict) else example["answer"])


def _filled(template: str, row: Mapping[str, Any], record: Record) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in row["input"]:
            raise UserError(f"{record.place} has no value for {found[0]} in its template. Are both of one edition?")
        return str(row["input"][found[1]])

    return re.sub(r"\{(\w+)\}", value, template).replace("\\n", "\n")


def _solutions(corpus: Corpus, row: Mapping[str, Any]) -> int | None:
    if PB_TASKS[corpus.task][1] != "sudoku_n4":
        return None
    return len(sudoku_solutions(str(row["input"].get("puzzle", row["input"].get("sudoku", "")))))


def generated_rows(name: str) -> Iterator[dict[str, Any]]:
    """The rows have the layout of the 2026 edition, and each has a worked example."""
    luck = random.Random(name)
    for number in range(ITEMS):
        row, example = (_item(name, 3 + 4 * number // ITEMS, luck) for _ in range(2))
        yield row | {"prompt": _TEMPLATES[name], "input": row["input"] | {"icl_examples": [example]}}


def list_item(name: str, names: Sequence[str], word: str, index: int, shuffled: Sequence[str]) -> dict[str, Any]:
    edit = name.partition("_")[0]
    results = {
        "copy": names,
        "reverse": names[::-1],
        "sort": sorted(names),
        "shuffle": shuffled,
        "insert": [*names[:index], word, *names[index:]],
        "remove": [*names[:index], *names[index + 1 :]],
        "replace": [*names[:index], word, *names[index + 1 :]],
    }
    example, has_many = json.dumps(list(results[edit])), name == "shuffle" or name.endswith("_random")
    answer = {"input": list(names), "word": word, "example": example} if has_many else example
    return {"input": {"context": json.dumps(list(names)), "word": word, "index": index}, "answer": answer}


def sudoku_solutions(puzzle: str) -> list[str]:
    """The puzzle is a 4 x 4 grid, in which whatever is not 1 to 4 is a blank."""
    clues = [(place, digit) for place, digit in enumerate(puzzle.strip()) if digit in "1234"]
    return [grid for grid in _sudokus() if all(grid[place : place + 1] == digit for place, digit in clues)]


def _item(name: str, length: int, luck: random.Random) -> dict[str, Any]:
    if name == "latin_square_n4":
        symbols = luck.sample("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", 4)
        example = "\n".join(",".join(symbols[shift:] + symbols[:shift]) for shift in luck.sample(range(4), 4))
        return {"input": {"symbols": f"[{', '.join(symbols)}]"}, "answer": {"symbols": symbols, "example": example}}
    if name == "sudoku_n4":
        return _sudoku_item(luck)
    word, *names = (" ".join(pair) for pair in luck.sample(list(product(_GIVEN, _FAMILY)), length + 1))
    shuffled = luck.choice(list(permutations(names))[1:])
    return list_item(name, names, word, luck.randrange(length + name.startswith("insert")), shuffled)


def _sudoku_item(luck: random.Random) -> dict[str, Any]:
    while True:
        grid = luck.choice(_sudokus())
        blanks = luck.sample([place for place, digit in enumerate(grid) if digit != "\n"], 6)
        puzzle = "".join("_" if place in blanks else digit for place, digit in enumerate(grid))
        if len(sudoku_solutions(puzzle)) == 1:
            return {"input": {"puzzle": puzzle}, "answer": grid}


@cache
def _sudokus() -> list[str]:
    rows = ["".join(row) for row in permutations("1234")]
    bands = [(a, b) for a, b in product(rows, repeat=2) if len({*a[:2], *b[:2]}) == 4]
    grids = (top + bottom for top, bottom in product(bands, repeat=2))
    return ["\n".join(grid) for grid in grids if all(len(set(column)) == 4 for column in zip(*grid, strict=True))]
