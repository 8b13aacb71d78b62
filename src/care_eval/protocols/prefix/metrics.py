"""The metrics of continued texts, in the order of the cells table. The first that gets verdicts is the main one."""

from care_eval.deferred import deferred_imports
from care_eval.study.declarations.metric import POSITIVE, SHARE, Metric

with deferred_imports():
    from care_eval.metrics.by_document import (
        distinct_without_each,
        entropy_without_each,
        perplexity_without_each,
        self_bleu_without_each,
        squared_bigram_distance_without_each,
    )
    from care_eval.metrics.measure import distinct_of, entropy_of, self_bleu_of
    from care_eval.metrics.readings import bigram_distance, squared_bigram_distance

METRICS = (
    Metric("acceptance", "Accepted", higher=True, verdicts=False, human="", within=SHARE),
    Metric("mauve", "MAUVE", higher=True, gap=0.05, anova=True, moves_with_count=True, within=SHARE),
    Metric("mauve_pooled", "MAUVE, pooled", higher=True, gap=0.05, verdicts=False, human="", moves_with_count=True),
    Metric(
        "mauve_unfiltered", "MAUVE, unfiltered", higher=True, gap=0.05, verdicts=False, human="", moves_with_count=True
    ),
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
    Metric(
        "bigram_sq",
        "Squared distance from the truth",
        squared_bigram_distance,
        of="chain",
        higher=False,
        decimals=4,
        compared_decimals=4,
        anova=True,
        short_label="Bigram distance",
        gap=0.01,
        without_each=squared_bigram_distance_without_each,
    ),
    Metric(
        "bigram_tv",
        "Distance from the truth (bigram TV, biased)",
        lambda chain, prefixes, samples: bigram_distance(chain, samples),
        of="chain",
        higher=False,
        verdicts=False,
        anova=True,
        human="{}_floor",
        caveat="bigram_tv is biased towards cold samplers: judge by bigram_sq",
        short_label="Bigram TV",
        within=SHARE,
    ),
)
