"""List and puzzle items of our own, in our own words. Scores on them are not ParallelBench's."""

import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations, product
from typing import Any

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
