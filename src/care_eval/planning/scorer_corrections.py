"""What has changed in a scorer. Each change raises its version, so that only its cells are scored again."""

from care_eval.study.declarations import declared
from care_eval.study.declarations.task import Correction, Task

#: By the name of a task, of a family such as lm_eval:, or markov, whose scorer is the same for every corpus.
CORRECTIONS: dict[str, tuple[Correction, ...]] = {
    "markov": (Correction("gave no bigram_sq, and its bigram_tv can rank a cold sampler above the truth"),),
    **{task.name: task.corrections for task in declared(Task)},
}


def scorer_version(scorer: str) -> int:
    return 1 + len(corrections_since(scorer, 1))


def corrections_since(scorer: str, version: int) -> tuple[Correction, ...]:
    family, colon, _ = str(scorer).partition(":")
    return CORRECTIONS.get(family + colon, ())[max(0, version - 1) :]


def earlier_scorer(corrections: tuple[Correction, ...]) -> str:
    return f"an earlier scorer, which {'; and '.join(correction.fault for correction in corrections)}"
