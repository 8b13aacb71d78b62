"""The tasks in which a text is continued, and the metrics that compare it with how the human text goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from care_eval.deferred import Function, deferred_imports
from care_eval.study.bounds import QUICK_MAUVE_ABOVE
from care_eval.study.declarations.metric import POSITIVE, SHARE, Metric
from care_eval.study.declarations.task import ScorerCorrection, Task

with deferred_imports():
    from care_eval.metrics.divergence import (
        bigram_distance,
        bigram_divergence,
        bigram_divergence_without_each,
        squared_bigram_distance,
        squared_bigram_distance_without_each,
    )
    from care_eval.metrics.measure import (
        distinct_of,
        distinct_without_each,
        entropy_of,
        entropy_without_each,
        perplexity_without_each,
        self_bleu_of,
        self_bleu_without_each,
    )
    from care_eval.planning.scoring import resolve_scorers
    from care_eval.protocols.prefix.prompts import check_prompts, cut_prefixes, whole_prompts
    from care_eval.protocols.prefix.scorer import TextScorer, context_notes, texts_by_sample
    from care_eval.study.requirements import sweeps_token_temp
    from care_eval.study.shards import default_buckets
    from care_eval.tasks.corpora import sotu_passages

if TYPE_CHECKING:
    from care_eval.planning.registry import Registry
    from care_eval.study.config import Study
    from care_eval.study.shards import Shard


@dataclass(frozen=True, kw_only=True)
class PrefixTask(Task):
    asks: bool = False
    whole_prompts: bool = False
    token_temp: float = 1.0
    holds_out: bool = True
    prompts: Function = cut_prefixes
    scorer: Function = TextScorer
    by_sample: Function = texts_by_sample
    caveats: Function | None = context_notes

    def scoring(self, shards: Sequence["Shard"], study: "Study", registry: "Registry") -> dict[str, Any]:
        prompts = shards[0].prompts
        fields = {
            "mauve_buckets": study.mauve_buckets or default_buckets(prompts.samples),
            "quick_mauve": prompts.samples > QUICK_MAUVE_ABOVE if study.quick_mauve is None else study.quick_mauve,
            "frontier": sweeps_token_temp(cell for shard in shards for cell in shard.work),
        }
        if prompts.model.is_chain:
            return fields | {"evaluator": prompts.model}
        evaluator, featurizer = resolve_scorers(study.evaluator, study.featurizer, registry)
        return fields | {"evaluator": evaluator, "featurizer": featurizer, "packed": prompts.model.is_packed}


OPENWEBTEXT = PrefixTask(
    name="openwebtext_prefix",
    summary="continue web pages from the last 100,000 rows of OpenWebText",
    source="Skylion007/openwebtext",
    revision="79d93d786212f7344586290adb811d4ae6a1762c",
    files="plain_text/train-00079-of-00080.parquet",
    last_rows=100_000,
)
LM1B = PrefixTask(
    name="lm1b_prefix",
    summary="continue runs of unrelated sentences from LM1B's test split",
    source="dvruette/lm1b",
    files="*test*.parquet",
    joins_rows=True,
)
SOTU = PrefixTask(
    name="sotu_prefix",
    summary="continue passages of State of the Union addresses; installed with the package",
    source="sotu",
    revision="0.1.2",
    installed=sotu_passages,
)
PROMPTS = PrefixTask(
    name="prompts",
    summary="continue your own whole prompts: --data with the field text, and optionally reference",
    source="prompts",
    whole_prompts=True,
    prompt_tokens=100,
    prompts=whole_prompts,
    check=check_prompts,
    corrections=(ScorerCorrection("put no space before a reference that begins with a sign or a quote"),),
)


_mauve_variant = partial(Metric, higher=True, gap=0.05, verdicts=False, human="", moves_with_count=True)
_distance = partial(Metric, of="chain", higher=False, anova=True)
# In the order of the cells table. The first that gets verdicts is the main one.
METRICS = (
    Metric("acceptance", "Accepted", higher=True, verdicts=False, human="", within=SHARE),
    Metric("mauve", "MAUVE", higher=True, gap=0.05, anova=True, moves_with_count=True, within=SHARE),
    _mauve_variant("mauve_pooled", "MAUVE, pooled"),
    _mauve_variant("mauve_unfiltered", "MAUVE, unfiltered"),
    Metric(
        "ppl",
        "Perplexity",
        lambda texts: texts.perplexity,
        higher=False,
        decimals=1,
        compared_decimals=2,
        anova=True,
        needs="a token to score",
        relative_gap=0.05,
        human_is_goal=True,
        without_each=perplexity_without_each,
        within=POSITIVE,
    ),
    Metric("ppl_distance", "|log(PPL / human PPL)|", of="columns", higher=False, gap=0.05, verdicts=False, human=""),
    Metric(
        "self_bleu",
        "Self-BLEU",
        self_bleu_of,
        higher=False,
        decimals=4,
        needs="two texts",
        relative_gap=0.1,
        human_is_goal=True,
        without_each=self_bleu_without_each,
        within=SHARE,
    ),
    Metric(
        "distinct_3",
        "Distinct-3",
        distinct_of,
        higher=True,
        gap=0.02,
        needs="a text of three words",
        human_is_goal=True,
        moves_with_count=True,
        without_each=distinct_without_each,
        within=SHARE,
    ),
    Metric(
        "entropy",
        "Entropy",
        entropy_of,
        decimals=2,
        gap=0.05,
        verdicts=False,
        needs="",
        without_each=entropy_without_each,
    ),
    # Of these distances, the first that a table has gets the verdicts. Tables of earlier releases lack the first ones.
    _distance(
        "bigram_kl",
        "Distance from the truth (KL, nats a word)",
        bigram_divergence,
        decimals=4,
        compared_decimals=4,
        short_label="Distance from truth",
        gap=0.02,
        without_each=bigram_divergence_without_each,
    ),
    _distance(
        "bigram_sq",
        "Squared distance of word pairs",
        squared_bigram_distance,
        decimals=4,
        compared_decimals=4,
        verdicts=False,
        caveat="bigram_sq hardly sees impossible pairs: judge by bigram_kl",
        short_label="Bigram squared",
        gap=0.01,
        without_each=squared_bigram_distance_without_each,
    ),
    _distance(
        "bigram_tv",
        "Total variation of word pairs (biased)",
        lambda chain, prefixes, samples: bigram_distance(chain, samples),
        verdicts=False,
        human="{}_floor",
        caveat="bigram_tv is biased towards cold samplers: judge by bigram_kl",
        short_label="Bigram TV",
        within=SHARE,
    ),
)
