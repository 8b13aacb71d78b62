"""What has changed in a scorer. Each change raises its version, so that only its cells are scored again."""

from care_eval.study.declarations.task import Correction
from care_eval.study.tasks import TASKS

#: By the name of a task, or markov, whose scorer is the same for every corpus.
CORRECTIONS: dict[str, tuple[Correction, ...]] = {
    "markov": (Correction("gave no bigram_sq, and its bigram_tv can rank a cold sampler above the truth"),),
    **{name: task.corrections for name, task in TASKS.items()},
}


def scorer_version(scorer: str) -> int:
    return 1 + len(CORRECTIONS.get(scorer, ()))


def corrections_since(scorer: str, version: int) -> tuple[Correction, ...]:
    return CORRECTIONS.get(scorer, ())[max(0, version - 1) :]


def earlier_scorer(corrections: tuple[Correction, ...]) -> str:
    return f"an earlier scorer, which {'; and '.join(correction.fault for correction in corrections)}"
