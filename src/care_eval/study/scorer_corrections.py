"""What has changed in a scorer. Each change raises its version, so that only its cells are scored again."""

from typing import NamedTuple


class Correction(NamedTuple):
    #: What was wrong with the scorer before it, to follow "an earlier scorer, which".
    fault: str
    #: The columns whose values it changes. Without any, it only adds some.
    columns: tuple[str, ...] = ()


#: By the name of a task, or markov. Add at the end, and never remove: a version is a place in these lists.
CORRECTIONS: dict[str, tuple[Correction, ...]] = {
    "markov": (Correction("gave no bigram_sq, and its bigram_tv can rank a cold sampler above the truth"),),
    "humaneval": (Correction("missed code among prose and fences, and ran it without numpy", ("score", "timed_out")),),
    "gsm8k": (Correction("misread headings, boxes and LaTeX's numbers", ("score_numeric", "unanswered")),),
    "hellaswag": (Correction("missed some letters and took rejected ones", ("score", "unanswered")),),
}


def scorer_version(scorer: str) -> int:
    return 1 + len(CORRECTIONS.get(scorer, ()))


def corrections_since(scorer: str, version: int) -> tuple[Correction, ...]:
    return CORRECTIONS.get(scorer, ())[max(0, version - 1) :]


def earlier_scorer(corrections: tuple[Correction, ...]) -> str:
    return f"an earlier scorer, which {'; and '.join(correction.fault for correction in corrections)}"
