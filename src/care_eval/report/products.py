"""The tables and figures that all protocols share."""

from care_eval.deferred import deferred_imports
from care_eval.study import requirements as needs
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import EACH_OWN, Metric, added_metrics
from care_eval.study.declarations.product import FIRST, Product, Shown

with deferred_imports():
    from care_eval.analysis.anova import study_anova
    from care_eval.analysis.cells import nfe_audit_table, seconds_table
    from care_eval.analysis.comparison import conclusions_table
    from care_eval.analysis.contrasts import compute_matched_table, contrasts_table
    from care_eval.analysis.main_table import main_table
    from care_eval.analysis.rankings import reversals_table
    from care_eval.analysis.trials import tuning_table
    from care_eval.report import curve_figures, figures, names

CONCLUSION = (
    "The conclusion is the strategy's against the baseline. For text it rests on MAUVE, perplexity, Self-BLEU and "
    "Distinct-3 together."
)
#: The columns of a table that `is_concluded`.
CONCLUDED = "conclusion? free_at? rival_vote?"
LESS_STRATEGY = dict.fromkeys(("gap", "joint_gap"), "baseline - strategy")
HOLM = "The verdict is the strategy's, by a paired t test with Holm's correction over one metric's rows."
SIZE = (
    "size says whether the 95% interval lies within the smallest gap that matters (equivalent), beyond it (matters) or "
    "across it (unclear), and more_samples how many further samples a side would settle an open question."
)
JOINT = "joint_gap is the gap when both sides have as many texts and share MAUVE's buckets."
MEANING = f"{SIZE} {JOINT} The test and the interval hold for both gaps."
COUNTED = "NFE is the counted forward passes of a sample."
CURVES = "A line joins one method's points, and costs are per sample. Bars are one standard error."
_EVERY_METRIC = " ".join([*(metric.column for metric in declared(Metric)), EACH_OWN])

PRODUCTS = (
    Product(
        "table",
        "cells",
        "every metric of every cell",
        needs.nothing,
        "The Parquet file has all columns, unrounded.",
        inputs=(),
        shown=Shown(
            "strategy steps unmask_temp seed",
            f"nfe mauve ppl self_bleu distinct_3 score {EACH_OWN}",
            more=_EVERY_METRIC,
        ),
    ),
    Product(
        "table",
        "main",
        "each method's score and cost",
        needs.nothing,
        f"It has the study's budgets, or its step counts if it has none. {CONCLUSION} A mean over tasks weighs them "
        "alike, and is not tested.",
        make=main_table,
        marks_best=True,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "strategy",
            f"mauve ppl score nfe flops {EACH_OWN}",
            "model level task",
            "unmask_temp",
            listed=f"unmask_temp level strategy {CONCLUDED} dial? nfe flops? status? mauve? ppl? score? {EACH_OWN}?",
            legend=COUNTED,
        ),
    ),
    Product(
        "table",
        "conclusions",
        "whether each strategy is better than the baseline at equal compute",
        needs.baseline_and_another,
        f"{CONCLUSION} A strategy is better if it has a significant win, after Holm's correction over all rows and "
        "metrics, and no estimated loss that matters.",
        make=conclusions_table,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "strategy level",
            "nfe baseline_nfe conclusion",
            sections="unmask_temp",
            listed="conclusion sentence",
            legend=CONCLUSION,
        ),
    ),
    Product(
        "table",
        "nfe_audit",
        "nominal steps against counted passes",
        needs.nothing,
        "A saturated strategy fills the canvas before its steps run out. tokens_per_forward is the tokens before the "
        "end token, over the passes.",
        make=nfe_audit_table,
        shown=Shown(
            "strategy",
            "nfe flops",
            "steps",
            more="nfe_min nfe_max nfe_per_step query_rows flops tokens_per_forward nfe_with_writes remasks restored "
            "edits saturated",
            at_asked_steps=True,
            legend=COUNTED,
        ),
    ),
    Product(
        "table",
        "compute_matched",
        "each strategy within each budget",
        needs.budgets,
        "A strategy is matched if its measured cost is within 5% or one step of the budget, saturated if it cannot "
        f"spend that much, and missed otherwise. {CONCLUSION} The gap and the verdict are in MAUVE alone, "
        f"or in a task's score. {HOLM} {MEANING}",
        make=compute_matched_table,
        marks_best=True,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "strategy",
            "ppl mauve score flops gap",
            "budget",
            "unmask_temp",
            listed=f"unmask_temp budget strategy {CONCLUDED} dial? steps nfe flops? status "
            "ppl? mauve? bigram_sq? bigram_tv? score? "
            + "".join(f"{name}? " for name in added_metrics())
            + f"{EACH_OWN}? gap joint_gap? se unit p_holm verdict size more_samples? across_templates?",
            signs=LESS_STRATEGY,
            legend="The gap is in MAUVE, or in the score.",
        ),
    ),
    Product(
        "table",
        "contrasts",
        "each strategy against none at equal steps",
        needs.baseline,
        f"{CONCLUSION} More passes count as a loss. {HOLM} {MEANING} two_se is "
        "the paper's rule of two standard errors, which finds differences that are not there.",
        make=contrasts_table,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "strategy steps",
            "gap",
            "unmask_temp",
            "metric",
            beside="baseline_nfe nfe",
            listed=f"metric strategy steps unmask_temp {CONCLUDED} baseline_nfe? nfe? baseline_mean mean human gap "
            "joint_gap? se unit t df p p_holm verdict size? more_samples? two_se",
            signs=LESS_STRATEGY,
            where={"metric": FIRST},
        ),
    ),
    Product(
        "table",
        "anova",
        "the effects of strategy, unmask_temp and steps",
        needs.replicated_factor,
        "partial_eta2 is an effect's share of itself plus the error, and eta2 its share of all variance. p takes "
        "seeds for independent replicates, as the paper does; p_repeated takes them for blocks, with the "
        "Greenhouse-Geisser correction, and is the one to trust.",
        make=study_anova,
        inputs=("cells", "study"),
        shown=Shown(
            "effect",
            "df F p partial_eta2 p_repeated notes",
            sections="grid metric",
            listed="grid metric effect df df_residual F p partial_eta2 eta2 p_repeated",
            where={"grid": FIRST, "metric": FIRST},
            legend="p takes seeds for independent replicates. p (repeated) takes them for blocks, with the "
            "Greenhouse-Geisser correction, and is the one to trust.",
        ),
    ),
    Product(
        "table",
        "reversals",
        "rankings that flip between equal steps, equal NFE and equal FLOPs, or between metrics",
        needs.two_strategies,
        "Each lead is a mean paired difference. A star marks one that passes Holm's correction, and a reversal is "
        "supported if both sides have one. The others may be noise.",
        make=reversals_table,
        inputs=("cells", "errors_by_document"),
        shown=Shown(
            "a b",
            "a_leads b_leads",
            sections="between unmask_temp",
            listed="between unmask_temp a b a_leads b_leads supported unit",
            where={"supported": True},
            legend="Each lead is a mean paired difference, and a star marks one that passes Holm's correction.",
        ),
    ),
    Product(
        "table",
        "tuning",
        "every setting that was tried for each method, and the one that was chosen",
        needs.tuning,
        "The values are from documents that the study's tests never see. The chosen ones are the best of several, and "
        "so too good to report. A shortfall is how far the worst of the metrics beside it lies behind the references, "
        "in smallest gaps that matter.",
        make=tuning_table,
        inputs=("study",),
        shown=Shown(
            "method",
            "settings unmask_temp token_temp trials value",
            sections="metric level",
            listed="level method trials strategy dial? unmask_temp steps nfe status? "
            "mauve? ppl? self_bleu? distinct_3? metric value chosen",
            where={"chosen": True},
            legend="The value is the aim's, on documents that no test sees.",
            prepare=names.with_settings_in_words,
        ),
    ),
    Product(
        "table",
        "seconds",
        "the time that a sample takes, in the model and in the sampler",
        needs.timing,
        "Cells took turns on one device, after a warm-up and without reusing passes. Each round has other prompts, and "
        "the 95% interval is over the rounds. The passes and FLOPs are those of the timed samples.",
        make=seconds_table,
        inputs=("cells", "timings"),
        shown=Shown(
            "strategy steps",
            "nfe flops seconds model_seconds tokens_per_second notes",
            sections="device batch_size unmask_temp",
            more="seconds_low seconds_high model_seconds sampler_seconds tokens_per_second",
            legend="Cells took turns on one device, after a warm-up. The interval is over rounds with other prompts.",
        ),
    ),
    Product(
        "printout",
        "compare",
        "one strategy beside others",
        shown=Shown(
            "b metric",
            "a_nfe b_nfe a_mean b_mean gap p_holm verdict cost_ratio notes",
            sections="a budget a_unmask_temp b_unmask_temp a_token_temp",
            listed="metric a b budget? a_unmask_temp b_unmask_temp a_token_temp a_steps b_steps a_nfe b_nfe "
            "a_flops? b_flops? a_trials? b_trials? a_mean b_mean human? gap joint_gap? ci_low ci_high p_holm two_se? "
            "verdict size? more_samples? across_templates? by",
            signs=dict.fromkeys(("gap", "joint_gap"), "a - b"),
            legend="The verdict is A's.",
        ),
    ),
    Product(
        "figure",
        "workflow",
        "the rules that this study runs",
        needs.nothing,
        "Each has its number of jobs.",
        make=figures.workflow,
        inputs=("rule_graph",),
    ),
    Product(
        "figure",
        "nfe_audit",
        "counted passes at equal nominal steps",
        needs.nothing,
        "The dashed line is the nominal count.",
        make=figures.nfe_audit,
        inputs=("views",),
    ),
    Product(
        "figure",
        "curves",
        "each method's quality against its cost",
        needs.curve,
        CURVES,
        make=curve_figures.curves,
        inputs=("cells", "errors_by_document"),
    ),
    Product(
        "figure",
        "quality_vs_flops",
        "quality against the FLOPs of a sample",
        needs.uneven_passes,
        f"FLOPs are those of the matrix products, with the prompt's rows. {CURVES}",
        make=curve_figures.quality_vs_flops,
        inputs=("cells", "errors_by_document"),
    ),
    Product(
        "figure",
        "tuning",
        "the aim of tuning against each setting that was tried",
        needs.tuning,
        "A point is a trial, and a line joins the best at each value. The trials are on documents that the study's "
        "tests never see.",
        make=figures.tuning,
        inputs=("tuning",),
    ),
)
