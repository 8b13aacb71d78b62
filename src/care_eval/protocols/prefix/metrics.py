"""The metrics of continued texts, in the order of the cells table. The first that gets verdicts is the main one."""

from care_eval.study.declarations import resolve
from care_eval.study.declarations.metric import Metric

METRICS = (
    Metric("acceptance", "Accepted", higher=True, verdicts=False, human=""),
    Metric("mauve", "MAUVE", higher=True, gap=0.05, anova=True),
    Metric("mauve_pooled", "MAUVE, pooled", higher=True, verdicts=False, human=""),
    Metric("mauve_unfiltered", "MAUVE, unfiltered", higher=True, verdicts=False, human=""),
    Metric(
        "ppl",
        "Perplexity",
        lambda texts: texts.perplexity,
        higher=False,
        decimals=1,
        compared_decimals=2,
        anova=True,
        needs="a token to score",
    ),
    Metric("self_bleu", "Self-BLEU", "metrics.measure:self_bleu_of", higher=False, decimals=4, needs="two texts"),
    Metric("distinct_3", "Distinct-3", "metrics.measure:distinct_of", higher=True, needs="a text of three words"),
    Metric("entropy", "Entropy", "metrics.measure:entropy_of", decimals=2, verdicts=False, needs=""),
    Metric(
        "bigram_sq",
        "Squared distance from the truth",
        "metrics.readings:squared_bigram_distance",
        of="chain",
        higher=False,
        decimals=4,
        compared_decimals=4,
        anova=True,
        short_label="Bigram distance",
    ),
    Metric(
        "bigram_tv",
        "Distance from the truth (bigram TV, biased)",
        lambda chain, prefixes, samples: resolve("metrics.readings:bigram_distance")(chain, samples),
        of="chain",
        higher=False,
        verdicts=False,
        anova=True,
        human="{}_floor",
        caveat="bigram_tv is biased towards cold samplers: judge by bigram_sq",
        short_label="Bigram TV",
    ),
)
