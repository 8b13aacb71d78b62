"""The scorers of the list and puzzle tasks, with the quirks that published numbers rest on."""

from collections.abc import Sequence
from typing import Any


def is_right(name: str, answer: Any, output: str, strict: bool) -> bool:
    if name == "latin_square_n4":
        return _is_latin_square(output, set(answer["symbols"]))
    if name == "sudoku_n4":
        return _sudoku_rows(output, strict) == answer.split()
    found = parse_list(output, strict)
    if found is None:
        return False
    if isinstance(answer, str):
        return found == parse_list(answer, strict=False)
    given, word = list(answer["input"]), answer.get("word")
    if name == "shuffle":
        return sorted(found) == sorted(given) and found != given
    if name == "insert_random":
        return word in found and _without(found, found.index(word)) == given
    if name == "remove_random":
        return any(found == _without(given, place) for place in range(len(given)))
    return any(found == [*given[:place], word, *given[place + 1 :]] for place in range(len(given)))


def parse_list(text: str, strict: bool) -> list[str] | None:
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
