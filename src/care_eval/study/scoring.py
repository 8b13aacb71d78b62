"""Which models and settings score a set of prompts."""

from care_eval.errors import UserError
from care_eval.protocols.parallelbench.names import PREFIX, TEXT_TASKS
from care_eval.study.config import Study
from care_eval.study.registry import Registry
from care_eval.study.requirements import sweeps_token_temp
from care_eval.study.scorer_corrections import Correction, corrections_since, scorer_version
from care_eval.study.specs import ModelSpec, PromptSet, ScoreShard, Scoring, Shard, default_buckets

_PARAPHRASING = f"{PREFIX}text_writing_paraphrasing"


def scoring_of(shards: list[Shard], study: Study, registry: Registry) -> Scoring:
    prompts, ngram = shards[0].prompts, registry.resolve("ngram")
    version = scorer_version(scorer_of(prompts))
    if prompts.corpus.info.kind != "prefix":
        # Answers are marked by their task, so no model is fetched but BERTScore's.
        server = study.languagetool if prompts.corpus.task in TEXT_TASKS else None
        needs_bert = server and (prompts.corpus.task, prompts.corpus.edition) == (_PARAPHRASING, "2025")
        featurizer = registry.resolve(study.bertscore_model, "bertscore_model") if needs_bert else ngram
        draws = likelihood_draws(prompts, study)
        return Scoring(
            evaluator=ngram,
            featurizer=featurizer,
            mauve_buckets=0,
            likelihood_draws=draws,
            languagetool=server,
            version=version,
        )
    is_markov = prompts.model.family == "markov"
    evaluator, featurizer = (
        (prompts.model, ngram) if is_markov else resolve_scorers(study.evaluator, study.featurizer, registry)
    )
    sweeps = sweeps_token_temp(cell for shard in shards for cell in shard.work)
    buckets = study.mauve_buckets or default_buckets(prompts.samples)
    return Scoring(evaluator=evaluator, featurizer=featurizer, mauve_buckets=buckets, frontier=sweeps, version=version)


def scorer_of(prompts: PromptSet) -> str:
    return "markov" if prompts.model.family == "markov" else prompts.corpus.task


def later_corrections(shard: ScoreShard) -> tuple[Correction, ...]:
    """Those that a stored shard's scores do not have."""
    scorer = scorer_of(shard.prompts)
    if shard.scoring.version > scorer_version(scorer):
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
    return study.likelihood_draws * (prompts.corpus.info.has_choices and prompts.model.family != "autoregressive")
