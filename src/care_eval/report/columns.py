"""Which columns each table shows to people. The Parquet file holds all."""

from typing import NamedTuple

from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric, main_metrics


class Shown(NamedTuple):
    """A column marked ± has its standard error beside it, and one marked ~ its interval.

    One marked ? is left out where it is empty.
    """

    columns: str
    #: A column whose values become columns, which then hold each of `values` in turn, followed by `after`.
    across: str | None = None
    values: str = ""
    after: str = ""
    percent: bool = False


_METRICS = " ".join(f"{name}±?" for name in main_metrics())
_DOWNSTREAM, _AGAINST_NONE = "unmask_temp level strategy nfe status? score±", "gap se p_holm verdict"

SHOWN = {
    "cells": Shown("strategy steps unmask_temp seed " + " ".join(f"{metric.column}?" for metric in declared(Metric))),
    "nfe_audit": Shown("strategy steps nfe nfe_min nfe_max nfe_per_step remasks saturated"),
    "compute_matched": Shown(
        "unmask_temp budget strategy steps nfe status ppl±? mauve±? bigram_sq±? bigram_tv±? score±? "
        "gap se p_holm verdict"
    ),
    "deterministic": Shown(f"strategy steps nfe {_METRICS}"),
    "stochasticity": Shown("strategy steps", "unmask_temp", "mauve± ppl± bigram_sq± bigram_tv±"),
    "contrasts": Shown(
        "metric strategy steps unmask_temp baseline_mean mean human gap se t df p p_holm verdict two_se"
    ),
    "anova": Shown("grid metric effect df df_residual F p partial_eta2 eta2 p_repeated"),
    "remask_fraction": Shown(f"strategy fraction steps unmask_temp nfe remasks {_METRICS}"),
    "twin_control": Shown(
        "metric strategy baseline steps unmask_temp baseline_mean twin mean schedule schedule_ci remasking "
        "remasking_ci schedule_share"
    ),
    "seeds": Shown("strategy steps unmask_temp", "seed", "mauve", "mean se noisy"),
    "acceptance": Shown("strategy", "unmask_temp", "acceptance"),
    "leaderboard": Shown("model strategy steps unmask_temp none_mauve± mauve± none_ppl± ppl± gap± pass_at_1?"),
    "reversals": Shown("between unmask_temp a b a_leads b_leads supported"),
    "humaneval": Shown(f"{_DOWNSTREAM} timed_out missing_module? {_AGAINST_NONE}"),
    "gsm8k": Shown(f"{_DOWNSTREAM} score_strict score_numeric {_AGAINST_NONE}"),
    "hellaswag": Shown(f"{_DOWNSTREAM} unanswered score_likelihood score_likelihood_norm {_AGAINST_NONE}"),
    "checklist": Shown("point requirement status evidence"),
    "reproduction": Shown(
        "source reported_model strategy steps budget? unmask_temp metric reported reported_up_to? ours± difference"
    ),
    "parallelbench": Shown(
        "task edition? method k? steps? alg_threshold? alg_factor? block_length? temperature? alg_temp? seed? "
        "score score_strict nfe tokens_per_step",
        percent=True,
    ),
    "pb_means": Shown("unmasking setting tasks speed score", percent=True),
    "pbx": Shown("model edition? method block_length? temperature? alg_temp? tasks PB90~ PB80~ PB70~ PB60~"),
    "frontier": Shown("model strategy unmask_temp level token_temp nfe entropy~ gen_ppl~"),
    "frontier_matched": Shown("model strategy unmask_temp level nfe matched target reads value~"),
    "frontier_dominance": Shown("a b start end least~ most~ verdict support supported"),
    "compare": Shown(
        "metric a_unmask_temp a_token_temp a_steps b_steps a_nfe b_nfe gap ci_low ci_high p_holm two_se verdict"
    ),
}
TEXT_COLUMNS = {
    *("strategy", "grid", "metric", "effect", "verdict", "saturated", "notes", "status", "two_se", "noisy", "model"),
    *("between", "a", "b", "a_leads", "b_leads", "supported", "requirement", "evidence", "source", "reported_model"),
    *("level", "task", "method", "unmasking", "edition", "matched", "reads", "baseline"),
}
#: Columns whose values are in the unit of their row's `metric`.
METRIC_VALUES = {
    *("baseline_mean", "mean", "human", "gap", "se", "ci_low", "ci_high", "reported", "ours", "difference"),
    *("twin", "schedule", "schedule_ci", "remasking", "remasking_ci"),
}
