"""The tables and figures that a study can build, with their captions and what each needs of its grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from care_eval.errors import unknown_name
from care_eval.study import requirements as needs
from care_eval.study.layout import Layout


@dataclass(frozen=True)
class Product:
    kind: Literal["table", "figure"]
    name: str
    summary: str
    obstacle: needs.Requirement = needs.nothing
    #: What a reader must know besides the summary.
    legend: str = ""

    @property
    def caption(self) -> str:
        return f"{self.summary[0].upper()}{self.summary[1:]}. {self.legend}".strip()


_MEANS = "Values are means over seeds, with one standard error."
_HUMAN = "The human reference is the prompts' own continuations; its MAUVE sets them against other documents."
_HOLM = "The verdict is the strategy's, by a paired t test with Holm's correction over one metric's rows."
_RESAMPLED = "Intervals are 95%, from resampling whole samples at each temperature."
_ITEMS = f"The standard error and the test are over items. The gap is none minus the strategy. {_HOLM}"

_TABLES: list[tuple[str, str, needs.Requirement, str]] = [
    ("cells", "every metric of every cell", needs.nothing, "The Parquet file has all columns, unrounded."),
    (
        "nfe_audit",
        "nominal steps against counted passes",
        needs.nothing,
        "A saturated strategy fills the canvas before its steps run out.",
    ),
    (
        "compute_matched",
        "each strategy within each budget of passes",
        needs.budgets,
        "A strategy is matched if its measured NFE is within 5% or one step of the budget, saturated if it cannot "
        f"spend that much, and missed otherwise. The gap is none minus the strategy, in MAUVE or in a task's score. "
        f"{_HOLM}",
    ),
    ("deterministic", "all strategies and metrics at unmask_temp 0", needs.no_order_noise, _MEANS),
    ("stochasticity", "quality by strategy, steps and unmask_temp", needs.two_temperatures, _MEANS),
    (
        "contrasts",
        "each strategy against none at equal steps",
        needs.baseline,
        f"The gap is none minus the strategy. {_HOLM} Equal steps are not equal compute. two_se is "
        "the paper's rule of two standard errors, which finds differences that are not there.",
    ),
    (
        "anova",
        "the effects of strategy, unmask_temp and steps",
        needs.replicated_factor,
        "partial_eta2 is an effect's share of itself plus the error, and eta2 its share of all variance. p takes "
        "seeds for independent replicates, as the paper does; p_repeated takes them for blocks, with the "
        "Greenhouse-Geisser correction, and is the one to trust.",
    ),
    ("remask_fraction", "quality against the share of tokens remasked", needs.two_fractions, _MEANS),
    (
        "twin_control",
        "how much of a remasking strategy's effect its schedule alone has",
        needs.twins,
        "The twin never remasks but drains the canvas alike. The schedule's effect is the twin minus the baseline, and "
        "remasking's is the strategy minus the twin, each with half of its 95% interval. The share is the "
        "schedule's part of their sum, given only where that sum's interval excludes zero.",
    ),
    ("seeds", "each seed's MAUVE", needs.text, "A row is noisy if its standard error is 0.03 or more."),
    ("acceptance", "the share of texts that pass the English filter", needs.text, "Over all steps and seeds."),
    (
        "leaderboard",
        "models side by side, with and without remasking",
        needs.text_baseline,
        f"The gap is in MAUVE: none minus the strategy, paired over seeds. {_MEANS}",
    ),
    (
        "reversals",
        "rankings that flip between equal steps and equal NFE, or between metrics",
        needs.two_strategies,
        "Each lead is a mean paired difference. A star marks one that passes Holm's correction, and a reversal is "
        "supported if both sides have one. The others may be noise.",
    ),
    ("humaneval", "HumanEval pass@1", needs.task("humaneval"), _ITEMS),
    (
        "gsm8k",
        "GSM8K accuracy with four worked examples",
        needs.task("gsm8k"),
        "score is lm-eval's flexible-extract and score_strict its strict-match, which compare strings; "
        f"score_numeric compares numbers. {_ITEMS}",
    ),
    (
        "hellaswag",
        "HellaSwag accuracy",
        needs.task("hellaswag"),
        "score is that of a generated letter. score_likelihood and score_likelihood_norm are lm-eval's acc and "
        f"acc_norm by the masked likelihood, which no strategy changes. {_ITEMS}",
    ),
    ("checklist", "the protocol's seven points, judged from the cells", needs.text, ""),
    (
        "reproduction",
        "this study's results beside the numbers reported by Shah, Chakraborty and Gupta (arXiv 2607.24763)",
        needs.reported,
        "A difference is given only where the model, task, sizes and scorers are theirs, and the reported number "
        "has no known inconsistency.",
    ),
    (
        "parallelbench",
        "ParallelBench's scores and speeds, by task and setting",
        needs.parallelbench,
        "Scores are percentages. tokens_per_step is the mean over items of max_tokens over the counted passes.",
    ),
    (
        "pbx",
        "the most tokens per step at which each method reaches a mean score of 90, 80, 70 and 60",
        needs.parallelbench,
        "Each has a 95% bootstrap interval over items, in which never reaching the level counts as 0.",
    ),
    ("frontier", "entropy and generative perplexity at each token_temp", needs.frontier, _RESAMPLED),
    (
        "frontier_matched",
        "perplexity at matched entropy, and entropy at matched perplexity",
        needs.frontier,
        f"The targets are the human text's, unless others were asked for. Nothing is extrapolated. {_RESAMPLED}",
    ),
    (
        "frontier_dominance",
        "whether one frontier lies below another over the band of entropies",
        needs.frontier,
        "least and most bound a's perplexity minus b's from start to end. support is the share of resamples with the "
        f"same verdict, which is supported if the interval of the nearer bound excludes zero. {_RESAMPLED}",
    ),
]

_FIGURES: list[tuple[str, str, needs.Requirement, str]] = [
    ("workflow", "the rules that this study runs", needs.nothing, "Each has its number of jobs."),
    ("nfe_audit", "counted passes at equal nominal steps", needs.nothing, "The dashed line is the nominal count."),
    (
        "pareto",
        "perplexity against MAUVE, with the front",
        needs.text,
        f"Markers are filled at unmask_temp 0, and their area grows with NFE. {_MEANS} {_HUMAN}",
    ),
    ("mauve_vs_nfe", "quality against counted passes, per unmask_temp", needs.text, f"{_MEANS} {_HUMAN}"),
    (
        "token_stability",
        "the state of each position after each step, for one sample",
        needs.canvases,
        "A token can be committed and remasked, or replaced, within one step.",
    ),
    (
        "frontier_overlay",
        "perplexity against MAUVE, beside MAUVE by strategy and unmask_temp",
        needs.text,
        f"At one step count. {_MEANS} {_HUMAN}",
    ),
    (
        "interaction",
        "the effect of unmask_temp on MAUVE and perplexity",
        needs.two_temperatures,
        f"Lines that are not parallel show an interaction. {_MEANS} {_HUMAN}",
    ),
    (
        "replacement_rate",
        "each step's remasks, per token that was visible before it",
        needs.canvases,
        "Beside it, the tokens that are visible. Means over up to ten samples, with one standard error.",
    ),
    ("diversity", "diversity against unmask_temp", needs.two_temperatures, f"At one step count. {_MEANS}"),
    (
        "strategy_profiles",
        "each strategy's profile over five measures",
        needs.text,
        "Each axis runs from the lowest to the highest value in the figure, so a small difference can fill it.",
    ),
    (
        "gap_heatmap",
        "the MAUVE gap over steps and unmask_temp",
        needs.text_baseline,
        "The gap is none minus the strategy, with one standard error. A star marks a verdict of the contrasts table.",
    ),
    (
        "effect_sizes",
        "the ANOVA's effect sizes",
        needs.text_factor,
        "Of the largest grid. A star marks p_repeated of at most 0.05.",
    ),
    (
        "truth_distance",
        "each sampler's distance from the true distribution",
        needs.known_truth,
        f"The distance between distributions of word pairs, beside that of as many true texts. {_MEANS}",
    ),
    (
        "speed_quality",
        "ParallelBench's mean score against tokens per step",
        needs.parallelbench,
        "Bars are one standard error over items.",
    ),
    (
        "frontier",
        "generative perplexity against entropy, over token_temp",
        needs.frontier,
        f"The band holds the middle half of human texts of the same length and tokenizer. {_RESAMPLED}",
    ),
]
#: The module of `analysis` that computes it; but for `anova`, with the function NAME_table.
TABLE_MODULES = {name: name for name, *_ in _TABLES} | {
    "nfe_audit": "cells",
    "anova": "grid_anova",
    "compute_matched": "matched",
    "twin_control": "twins",
    **dict.fromkeys(("deterministic", "stochasticity", "remask_fraction", "seeds", "acceptance"), "summaries"),
    **dict.fromkeys(("humaneval", "gsm8k", "hellaswag"), "downstream"),
    **dict.fromkeys(("frontier", "frontier_matched", "frontier_dominance"), "frontiers"),
    "pbx": "parallelbench",
}
#: The table that a figure is drawn from, besides the cells table.
FIGURE_TABLES = {"gap_heatmap": "contrasts", "effect_sizes": "anova"}
#: The figures that show traces, and the file with their numbers.
FIGURE_DATA = {"token_stability": "heatmap_data.npz", "replacement_rate": "replacement_rate_data.csv"}

PRODUCTS = (
    *(Product("table", *fields) for fields in _TABLES),
    *(Product("figure", *fields) for fields in _FIGURES),
)


def chosen_products(names: Sequence[str] | None) -> list[Product]:
    """Those of the given names, with the tables that they are made from."""
    known = [product.name for product in PRODUCTS]
    for name in (name for name in names or () if name not in known):
        raise unknown_name("table or figure", name, known, "Choose from `care-eval list`.")
    wanted = {"cells", *(names or known)}
    wanted |= {table for figure, table in FIGURE_TABLES.items() if figure in wanted}
    return [product for product in PRODUCTS if product.name in wanted]


def caption(kind: str, name: str) -> str:
    return next(product.caption for product in PRODUCTS if (product.kind, product.name) == (kind, name))


def figure_files(layout: Layout, study: str, name: str) -> list[Path]:
    """The PDF, and the file with its numbers if it has one."""
    files = [layout.figure(study, name)]
    files += [layout.figure_data(study, FIGURE_DATA[name])] if name in FIGURE_DATA else []
    return files + ([layout.rule_graph(study)] if name == "workflow" else [])
