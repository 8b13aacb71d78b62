"""The tables and figures of prefix tasks."""

from functools import partial
from typing import Any

from care_eval.deferred import Function, deferred_imports
from care_eval.protocols.prefix import requirements as needs
from care_eval.report.products import JOINT
from care_eval.study.declarations.metric import added_metrics, main_metrics
from care_eval.study.declarations.product import BY_DOCUMENT, Product, Shown
from care_eval.study.requirements import Requirement, text

with deferred_imports():
    from care_eval.analysis.by_document import by_document_table
    from care_eval.protocols.prefix.checklist import checklist_table
    from care_eval.protocols.prefix.figures import (
        diversity,
        effect_sizes,
        frontier_overlay,
        gap_heatmap,
        interaction,
        mauve_vs_nfe,
        pareto,
        replacement_rate,
        strategy_profiles,
        token_stability,
        truth_distance,
    )
    from care_eval.protocols.prefix.leaderboard import leaderboard_table
    from care_eval.protocols.prefix.reproduction import reproduction_table
    from care_eval.protocols.prefix.summaries import (
        acceptance_table,
        deterministic_table,
        remask_fraction_table,
        seeds_table,
        stochasticity_table,
    )
    from care_eval.protocols.prefix.twins import twin_control_table

_MEANS = "Values are means over seeds, with one standard error."
_HUMAN = "The human reference is the prompts' own continuations; its MAUVE sets them against other documents."
_METRICS = " ".join(f"{name}±?" for name in main_metrics())
_ADDED = "".join(f" {name}±" for name in added_metrics())
_table = partial(Product, "table", inputs=("text_cells",))


def _figure(name: str, make: Function, summary: str, obstacle: Requirement, legend: str, **rest: Any) -> Product:
    defaults: dict[str, Any] = {"make": make, "inputs": ("views",)}
    return Product("figure", name, summary, obstacle, legend, **defaults | rest)


PRODUCTS = (
    _table(
        BY_DOCUMENT,
        "the standard errors by document that the other tables' tests rest on",
        text,
        "A row with one strategy is of its mean over seeds, and one with two is of a minus b. " + JOINT,
        make=by_document_table,
        inputs=("text_cells", "stored_texts"),
        shown=Shown(
            "a a_steps a_unmask_temp b? b_steps? b_unmask_temp? documents mauve_joint_gap? "
            + " ".join(f"{name}_se?" for name in main_metrics())
        ),
    ),
    _table(
        "deterministic",
        "all strategies and metrics at unmask_temp 0",
        needs.no_order_noise,
        _MEANS,
        make=deterministic_table,
        marks_best=True,
        shown=Shown(f"strategy steps nfe {_METRICS}"),
    ),
    _table(
        "stochasticity",
        "quality by strategy, steps and unmask_temp",
        needs.two_temperatures,
        _MEANS,
        make=stochasticity_table,
        marks_best=True,
        shown=Shown("strategy steps", "unmask_temp", "mauve± ppl± bigram_sq± bigram_tv±" + _ADDED),
    ),
    _table(
        "remask_fraction",
        "quality against the share of tokens remasked",
        needs.two_fractions,
        _MEANS,
        make=remask_fraction_table,
        marks_best=True,
        shown=Shown(f"strategy fraction steps unmask_temp nfe remasks {_METRICS}"),
    ),
    _table(
        "twin_control",
        "how much of a remasking strategy's effect its schedule alone has",
        needs.twins,
        "The twin never remasks but drains the canvas alike. The schedule's effect is the twin minus the baseline, and "
        "remasking's is the strategy minus the twin, each with half of its 95% interval. The share is the "
        "schedule's part of their sum, given only where that sum's interval excludes zero.",
        make=twin_control_table,
        inputs=("text_cells", "spreads"),
        shown=Shown(
            "metric strategy baseline steps unmask_temp baseline_mean twin mean schedule schedule_ci remasking "
            "remasking_ci schedule_share unit"
        ),
    ),
    _table(
        "seeds",
        "each seed's MAUVE",
        text,
        "A row is noisy if its standard error is 0.03 or more.",
        make=seeds_table,
        shown=Shown("strategy steps unmask_temp", "seed", "mauve", "mean se noisy"),
    ),
    _table(
        "acceptance",
        "the share of texts that pass the English filter",
        text,
        "Over all steps and seeds.",
        make=acceptance_table,
        shown=Shown("strategy", "unmask_temp", "acceptance"),
    ),
    _table(
        "leaderboard",
        "models side by side, with and without remasking",
        needs.text_baseline,
        f"The gap is in MAUVE: none minus the strategy, with its standard error by the unit. {_MEANS}",
        make=leaderboard_table,
        inputs=("cells", "spreads"),
        shown=Shown("model strategy steps unmask_temp none_mauve± mauve± none_ppl± ppl± gap± unit pass_at_1?"),
    ),
    _table(
        "checklist",
        "the protocol's seven points, judged from the cells",
        text,
        make=checklist_table,
        shown=Shown("point requirement status evidence"),
    ),
    _table(
        "reproduction",
        "this study's results beside the numbers reported by Shah, Chakraborty and Gupta (arXiv 2607.24763)",
        needs.reported,
        "A difference is given only where the model, task, sizes and scorers are theirs, and the reported number "
        "has no known inconsistency.",
        make=reproduction_table,
        inputs=("cells",),
        shown=Shown(
            "source reported_model strategy steps budget? unmask_temp metric reported reported_up_to? ours± difference"
        ),
    ),
    _figure(
        "pareto",
        pareto.pages,
        "perplexity against MAUVE, with the front",
        text,
        f"Markers are filled at unmask_temp 0, and their area grows with NFE. {_MEANS} {_HUMAN}",
    ),
    _figure(
        "mauve_vs_nfe",
        mauve_vs_nfe.pages,
        "quality against counted passes, per unmask_temp",
        text,
        f"{_MEANS} {_HUMAN}",
    ),
    _figure(
        "token_stability",
        token_stability.pages,
        "the state of each position after each step, for one sample",
        needs.canvases,
        "A token can be committed and remasked, or replaced, within one step.",
        inputs=("traced_views",),
        data_file="heatmap_data.npz",
        write_data=token_stability.write_data,
    ),
    _figure(
        "frontier_overlay",
        frontier_overlay.pages,
        "perplexity against MAUVE, beside MAUVE by strategy and unmask_temp",
        text,
        f"At one step count. {_MEANS} {_HUMAN}",
    ),
    _figure(
        "interaction",
        interaction.pages,
        "the effect of unmask_temp on MAUVE and perplexity",
        needs.two_temperatures,
        f"Lines that are not parallel show an interaction. {_MEANS} {_HUMAN}",
    ),
    _figure(
        "replacement_rate",
        replacement_rate.pages,
        "each step's remasks, per token that was visible before it",
        needs.canvases,
        "Beside it, the tokens that are visible. Means over up to ten samples, with one standard error.",
        inputs=("traced_views",),
        data_file="replacement_rate_data.csv",
        write_data=replacement_rate.write_data,
    ),
    _figure(
        "diversity",
        diversity.pages,
        "diversity against unmask_temp",
        needs.two_temperatures,
        f"At one step count. {_MEANS}",
    ),
    _figure(
        "strategy_profiles",
        strategy_profiles.pages,
        "each strategy's profile over five measures",
        text,
        "Each axis runs from the lowest to the highest value in the figure, so a small difference can fill it.",
    ),
    _figure(
        "gap_heatmap",
        gap_heatmap.pages,
        "the MAUVE gap over steps and unmask_temp",
        needs.text_baseline,
        "The gap is none minus the strategy, with one standard error. A star marks a verdict of the contrasts table.",
        inputs=("views", "contrasts"),
    ),
    _figure(
        "effect_sizes",
        effect_sizes.pages,
        "the ANOVA's effect sizes",
        needs.text_factor,
        "Of the largest grid. A star marks p_repeated of at most 0.05.",
        inputs=("views", "anova"),
    ),
    _figure(
        "truth_distance",
        truth_distance.pages,
        "each sampler's distance from the true distribution",
        needs.known_truth,
        f"The distance between distributions of word pairs, beside that of as many true texts. {_MEANS}",
    ),
)
