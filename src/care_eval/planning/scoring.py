"""Which models and settings score a set of prompts, and in which version."""

from typing import Any

from care_eval.errors import UserError
from care_eval.planning.registry import Registry
from care_eval.study.config import Study
from care_eval.study.declarations import declared
from care_eval.study.declarations.task import ScorerCorrection, Task
from care_eval.study.shards import ScoreShard, Scoring, Shard
from care_eval.study.specs import ModelSpec, PromptSet


def scoring_of(shards: list[Shard], study: Study, registry: Registry) -> Scoring:
    prompts, ngram = shards[0].prompts, registry.resolve("ngram")
    # ngram stands for no model, since there is nothing of it to fetch.
    fields: dict[str, Any] = {"evaluator": ngram, "featurizer": ngram, "mauve_buckets": 0}
    task, plugin = prompts.corpus.info, registry.plugins.task(prompts.corpus.task)
    return Scoring(
        **fields | task.scoring(shards, study, registry),
        match=study.match if task.takes_match else None,
        stop=prompts.template.stop if prompts.template else (),
        scorer=plugin.scorer if plugin else None,
        metrics=registry.plugins.metrics_for(task.name),
        likelihood_draws=likelihood_draws(prompts, study),
        version=_latest_version(_scorer_of(prompts)),
    )


def _scorer_of(prompts: PromptSet) -> str:
    return "markov" if prompts.model.is_chain else prompts.corpus.task


def _latest_version(scorer: str) -> int:
    return 1 + len(corrections_since(scorer, 1))


def later_corrections(shard: ScoreShard) -> tuple[ScorerCorrection, ...]:
    """Gives the corrections that a stored shard's scores do not have."""
    scorer = _scorer_of(shard.prompts)
    if shard.scoring.version > _latest_version(scorer):
        raise UserError(f"A later care-eval scored {shard.prompts.folder}. Upgrade.")
    return corrections_since(scorer, shard.scoring.version)


def resolve_scorers(evaluator: str, featurizer: str, registry: Registry) -> tuple[ModelSpec, ModelSpec]:
    scorers = registry.resolve(evaluator, "evaluator"), registry.resolve(featurizer, "featurizer")
    if scorers[0].family not in ("auto", "autoregressive"):
        raise UserError(f"The evaluator must be an autoregressive model such as gpt2-xl, not {evaluator!r}.")
    if scorers[1].family not in ("auto", "autoregressive", "masked_lm", "ngram"):
        raise UserError(f"The featurizer must be ngram or a model such as gpt2-xl, not {featurizer!r}.")
    return scorers


def likelihood_draws(prompts: PromptSet, study: Study) -> int:
    model = prompts.model
    if prompts.corpus.info.has_choices and model.family != "autoregressive" and not model.is_maskless:
        return study.likelihood_draws
    return 0


#: By the name of a task, of a family such as lm_eval:, or markov, whose scorer is the same for every corpus.
CORRECTIONS: dict[str, tuple[ScorerCorrection, ...]] = {
    "markov": (ScorerCorrection("gave no bigram_sq, and its bigram_tv can rank a cold sampler above the truth"),),
    **{task.name: task.corrections for task in declared(Task)},
}


def corrections_since(scorer: str, version: int) -> tuple[ScorerCorrection, ...]:
    family, colon, _ = str(scorer).partition(":")
    return CORRECTIONS.get(family + colon, ())[max(0, version - 1) :]


def earlier_scorer(corrections: tuple[ScorerCorrection, ...]) -> str:
    return f"an earlier scorer, which {'; and '.join(correction.fault for correction in corrections)}"
