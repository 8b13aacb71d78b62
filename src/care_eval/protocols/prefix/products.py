"""The tables and figures of prefix tasks."""

from functools import partial
from typing import Any

from care_eval.deferred import Function, deferred_imports
from care_eval.protocols.prefix import needs
from care_eval.report.products import CONCLUDED, CONCLUSION, COUNTED, CURVES, JOINT, LESS_STRATEGY
from care_eval.study.declarations.metric import EACH_OWN, added_metrics, main_metrics
from care_eval.study.declarations.product import BY_DOCUMENT, FIRST, Product, Shown
from care_eval.study.requirements import Requirement, text

with deferred_imports():
    from care_eval.analysis.paired import by_document_table
    from care_eval.protocols.prefix import figures, tables, trace_figures
    from care_eval.protocols.prefix.checklist import checklist_table
    from care_eval.protocols.prefix.decoys import decoys_table
    from care_eval.protocols.prefix.reproduction import reproduction_table
    from care_eval.report.curve_figures import mauve_vs_nfe

_MEANS = "Values are means over seeds, with one standard error, which is by document wherever the tests are."
_BARS = "Points are means over seeds, and bars one standard error."
_HUMAN = "The human reference is the prompts' own continuations; its MAUVE sets them against other documents."
_METRICS = " ".join(main_metrics())
_ERRORS = " ".join(f"{name}_se?" for name in main_metrics())
_FOUR = "ppl mauve self_bleu distinct_3"
_ADDED = "".join(f"{name}?," for name in added_metrics())
_table = partial(Product, "table", inputs=("text_cells", "errors_by_document"))


def _figure(name: str, make: Function, summary: str, obstacle: Requirement, legend: str, **rest: Any) -> Product:
    return Product("figure", name, summary, obstacle, legend, make, rest.pop("inputs", ("views",)), **rest)


PRODUCTS = (
    _table(
        BY_DOCUMENT,
        "the standard errors by document that the other tables' tests rest on",
        text,
        "A row with one strategy is of its mean over seeds, and one with two is of a minus b. " + JOINT,
        make=by_document_table,
        inputs=("text_cells", "stored_texts"),
        shown=Shown(
            "a a_steps b b_steps b_unmask_temp",
            "mauve_se ppl_se self_bleu_se distinct_3_se",
            sections="a_unmask_temp",
            listed=f"a a_steps a_unmask_temp b? b_steps? b_unmask_temp? documents mauve_joint_gap? {_ERRORS}",
            signs={"mauve_joint_gap": "a - b"},
        ),
    ),
    _table(
        "deterministic",
        "all strategies and metrics at unmask_temp 0",
        needs.no_order_noise,
        _MEANS,
        make=tables.deterministic_table,
        marks_best=True,
        shown=Shown(
            "strategy", f"nfe {_FOUR} bigram_kl", sections="steps", more=_METRICS, at_asked_steps=True, legend=COUNTED
        ),
    ),
    _table(
        "stochasticity",
        "quality by strategy, steps and unmask_temp",
        needs.two_temperatures,
        _MEANS,
        make=tables.stochasticity_table,
        marks_best=True,
        shown=Shown(
            "strategy steps",
            "mauve ppl",
            "unmask_temp",
            beside="nfe",
            listed=f"strategy steps nfe unmask_temp=mauve,ppl,{_ADDED}bigram_sq?,bigram_tv?",
            at_asked_steps=True,
        ),
    ),
    _table(
        "remask_fraction",
        "quality against the share of tokens remasked",
        needs.two_fractions,
        _MEANS,
        make=tables.remask_fraction_table,
        marks_best=True,
        shown=Shown(
            "strategy", "fraction nfe remasks mauve ppl distinct_3", sections="steps unmask_temp", more=_METRICS
        ),
    ),
    _table(
        "twin_control",
        "how much of a remasking strategy's effect its schedule alone has",
        needs.twins,
        "The twin never remasks but drains the canvas alike. The schedule's effect is the twin minus the baseline, and "
        "remasking's is the strategy minus the twin, each with half of its 95% interval. The share is the "
        "schedule's part of their sum, given only where that sum's interval excludes zero.",
        make=tables.twin_control_table,
        shown=Shown(
            "strategy steps",
            "schedule remasking",
            "unmask_temp",
            "metric",
            listed="metric strategy baseline steps unmask_temp baseline_nfe? twin_nfe nfe? baseline_mean twin mean "
            "schedule schedule_ci remasking remasking_ci schedule_share unit",
            signs={"schedule": "twin - baseline", "remasking": "strategy - twin"},
            where={"metric": FIRST},
            legend="The twin never remasks, but drains the canvas alike.",
        ),
    ),
    _table(
        "seeds",
        "each seed's MAUVE",
        text,
        "A row is noisy if its standard error is 0.03 or more.",
        make=tables.seeds_table,
        shown=Shown(
            "strategy steps",
            "mauve",
            "unmask_temp seed",
            listed="strategy steps nfe? unmask_temp seed=mauve mean se noisy",
            at_asked_steps=True,
        ),
    ),
    _table(
        "acceptance",
        "the share of texts that pass the English filter",
        text,
        "Over all steps and seeds.",
        make=tables.acceptance_table,
        inputs=("text_cells",),
        shown=Shown(
            "strategy",
            "acceptance",
            "unmask_temp",
            listed="strategy unmask_temp=acceptance",
            legend="Over all steps and seeds.",
        ),
    ),
    _table(
        "leaderboard",
        "models side by side, with and without remasking",
        needs.text_baseline,
        f"Both sides have equal steps, which cost unequal passes. {CONCLUSION} The gap is in MAUVE alone. {_MEANS}",
        make=tables.leaderboard_table,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "model",
            "none_mauve mauve none_ppl ppl none_nfe nfe gap pass_at_1",
            sections="strategy steps unmask_temp",
            listed=f"model strategy steps unmask_temp {CONCLUDED} none_nfe nfe none_mauve mauve none_ppl ppl gap unit "
            "pass_at_1?",
            signs=LESS_STRATEGY,
            legend="The gap is in MAUVE.",
        ),
    ),
    _table(
        "decoys",
        "the metrics that plainly bad texts fool",
        text,
        "Each decoy has its reference's length. It is the references' 32 commonest words at random, the reference's "
        "first half twice, or its first 4 words over and over. A metric catches a decoy if it rates it worse than the "
        "human text by more than the smallest gap that matters, and is fooled otherwise. Values are means over seeds, "
        "and are not tested.",
        make=decoys_table,
        inputs=("text_cells", "stored_texts"),
        shown=Shown(
            "decoy",
            f"{_FOUR} fools",
            more=f"{_METRICS} {EACH_OWN} fools caught_by",
            legend="A decoy fools a metric unless that rates it worse than the human text by a gap that matters.",
        ),
    ),
    _table(
        "checklist",
        "the protocol's seven points, judged from the cells",
        text,
        make=checklist_table,
        inputs=("text_cells",),
        shown=Shown("requirement", "status evidence", listed="point requirement status evidence"),
    ),
    _table(
        "reproduction",
        "this study's results beside the numbers reported by Shah, Chakraborty and Gupta (arXiv 2607.24763)",
        needs.reported_task,
        "A difference is given only where the model, task, sizes and scorers are theirs, and the reported number "
        "has no known inconsistency.",
        make=reproduction_table,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "strategy steps unmask_temp",
            "reported ours difference notes",
            sections="source reported_model metric budget",
            listed="source reported_model strategy steps budget? unmask_temp metric reported reported_up_to? ours "
            "difference",
            signs={"difference": "ours - reported"},
            legend="A difference is given only where the model, task, sizes and scorers are theirs.",
        ),
    ),
    _figure(
        "pareto",
        figures.pareto,
        "perplexity against MAUVE, with the front",
        text,
        f"A marker's area grows with its passes (NFE). {_BARS} {_HUMAN}",
    ),
    _figure(
        "mauve_vs_nfe",
        mauve_vs_nfe,
        "MAUVE against counted passes",
        text,
        f"{CURVES} {_HUMAN}",
        inputs=("text_cells", "errors_by_document"),
    ),
    _figure(
        "token_stability",
        trace_figures.token_stability,
        "the state of each position after each step, for one sample",
        needs.canvases,
        "A token can be committed and remasked, or replaced, within one step.",
        inputs=("traced_views",),
        data_file="heatmap_data.npz",
        write_data=trace_figures.write_token_stability,
    ),
    _figure(
        "frontier_overlay",
        figures.frontier_overlay,
        "perplexity against MAUVE, beside MAUVE by strategy and unmask_temp",
        text,
        f"Lines follow unmask_temp. {_BARS} {_HUMAN}",
    ),
    _figure(
        "interaction",
        figures.interaction,
        "the effect of unmask_temp on MAUVE and perplexity",
        needs.two_temperatures,
        f"Lines that are not parallel show an interaction. {_BARS} {_HUMAN}",
    ),
    _figure(
        "replacement_rate",
        trace_figures.replacement_rate,
        "each step's remasks, per token that was visible before it",
        needs.canvases,
        "Beside it, the tokens that are visible. Means over up to ten samples, with one standard error.",
        inputs=("traced_views",),
        data_file="replacement_rate_data.csv",
        write_data=trace_figures.write_replacement_rate,
    ),
    _figure(
        "diversity",
        figures.diversity,
        "diversity against unmask_temp",
        needs.two_temperatures,
        f"Lower Self-BLEU and higher Distinct-3 are more diverse. {_BARS}",
    ),
    _figure(
        "strategy_profiles",
        figures.strategy_profiles,
        "each strategy's profile over five measures",
        text,
        "Each axis runs from a setting's lowest value, inside, to its highest, so a small difference can fill it.",
    ),
    _figure(
        "gap_heatmap",
        figures.gap_heatmap,
        "the MAUVE gap over steps and unmask_temp",
        needs.text_baseline,
        "The gap is the baseline minus the strategy, with one standard error. A star marks one that is significant.",
        inputs=("views", "contrasts"),
    ),
    _figure(
        "effect_sizes",
        figures.effect_sizes,
        "the ANOVA's effect sizes",
        needs.text_factor,
        "A star marks p ≤ 0.05, with seeds as blocks.",
        inputs=("views", "anova"),
    ),
    _figure(
        "truth_distance",
        figures.truth_distance,
        "each sampler's distance from the true distribution",
        needs.known_truth,
        f"It is measured on pairs of neighbouring words, and is shown beside that of as many true texts. {_BARS}",
    ),
)
