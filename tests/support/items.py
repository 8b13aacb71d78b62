"""Made-up items in the benchmarks' layouts, for the tests that also run on the real ones."""

import pytest

from support.downstream import saved
from support.paths import real_data

on_both = pytest.mark.parametrize("source", ["made_up", "real"])

_PROBLEMS = [
    ("A ferry makes 7 trips with 12 bicycles each. How many does it carry?", "7 * 12", "84"),
    ("Ines had $2,000 and earned $350.\nWhat has she now?", "2000 + 350", "2,350"),
    ("It is 4 degrees and gets 9 colder. How warm is it?", "4 - 9", "-5"),
    ("Six owls share 18 mice. How many does each get?", "18 / 6", "3"),
    ("A mill grinds 5,000 sacks a day. How many in 300 days?", "5000 * 300", "1,500,000"),
    ("Odo eats both of his 2 plums. How many are left?", "2 - 2", "0"),
]
_GSM8K = [
    {"question": question, "answer": f"That is {sum_} = <<{sum_}={result}>>{result} in all.\n#### {result}"}
    for question, sum_, result in _PROBLEMS
]

# They begin with, or hold, what could pass for an option's letter.
_ENDINGS = [
    "A heron lands on the mast.",
    "takes vitamin C and naps.",
    "[step] Turn to plan B. [substeps] Row home slowly.",
    "ties a knot.",
    "D batteries roll over the deck, one after another.",
    "answers the radio.",
    "I wave a flag.",
]
_HELLASWAG = [
    {"activity_label": "Sailing", "ctx_a": f"[header] A boat leaves pier {n}.", "ctx_b": "the skipper" * (n % 2)}
    | {"endings": (_ENDINGS * 2)[n % 7 :][:4], "label": str(n % 4)}
    for n in range(28)
]


def _problem(name, opening, solution, claim):
    test = f"\n\nMETADATA = {{}}\n\n\ndef check(candidate):\n    assert {claim}\n"
    return {"entry_point": name, "prompt": opening, "canonical_solution": solution, "test": test}


_HUMANEVAL = [
    _problem(
        "widest",
        'from typing import List\n\n\ndef widest(rows: List[str]):\n    """\n    >>> widest([])\n    0\n    """\n',
        "    best = 0\n    for row in rows:\n        best = max(best, len(row))\n\n    return best\n",
        "candidate(['a', 'abc']) == 3",
    ),
    _problem(
        "unlock",
        'def lock(n):\n    return n * 3 + 1\n\n\ndef unlock(n):\n    """Undoes lock."""\n',
        "    # Exact, since lock multiplies.\n    return (n - 1) // 3\n",
        "candidate(lock(8)) == 8",
    ),
    _problem(
        "roots",
        "\ndef roots(numbers):\n    '''Their whole square roots.'''\n",
        "    import math\n\n    def root(n):\n        return math.isqrt(n)\n    return [root(n) for n in numbers]\n\n",
        "candidate([9, 17]) == [3, 4]",
    ),
]
_ROWS = {
    "gsm8k/test": _GSM8K,
    "gsm8k/train_first50": _GSM8K[::-1],
    "hellaswag/validation_1000": _HELLASWAG,
    "humaneval/test": _HUMANEVAL,
}


def items_file(source, name, folder):
    if source == "real":
        return real_data(f"{name}.jsonl.gz")
    saved(path := folder / f"{name.replace('/', '-')}.jsonl", _ROWS[name])
    return path
