"""How settings, columns and numbers are written."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import TUNED_AXIS, is_text
from care_eval.report.names import (
    OURS,
    Names,
    capitalised,
    data_name,
    model_name,
    setting_name,
    setting_text,
    task_name,
)
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import in_words, optional_levels
from care_eval.study.declarations.metric import metric_named
from care_eval.study.keys import PARTS
from care_eval.study.limit import flops_text
from care_eval.study.tasks import TASKS

LEAST_SHORTFALL = (
    "the least shortfall, which is how far the worst of the text metrics lies behind the references, in smallest gaps "
    "that matter"
)
#: Columns of words, which are set flush left.
TEXT_COLUMNS = {
    *("strategy", "grid", "metric", "effect", "verdict", "saturated", "notes", "status", "two_se", "noisy", "model"),
    *("between", "a", "b", "a_leads", "b_leads", "supported", "requirement", "evidence", "source", "reported_model"),
    *("level", "task", "method", "unmasking", "edition", "matched", "reads", "baseline", "unit", "size", "by"),
    *("chosen", "across_templates", "recipe", "met", "device", "conclusion", "sentence", "free_at", "dial"),
    *("rival_vote", "decoy", "fools", "caught_by"),
}
#: Columns whose values are in the unit of their row's `metric`.
METRIC_VALUES = {
    *("baseline_mean", "mean", "human", "gap", "se", "ci_low", "ci_high", "reported", "ours", "difference"),
    *("twin", "schedule", "schedule_ci", "remasking", "remasking_ci", "a_mean", "b_mean", "value"),
}
# The columns that are no metric, and have other than three decimals.
_BY_DECIMALS = {
    1: "ppl_human ppl_true none_ppl gen_ppl percent PB90 PB80 PB70 PB60 AUP y_max tokens_per_second",
    2: "F F_repeated t epsilon nfe_per_step schedule_share tokens_per_step tokens_per_forward speed least most support",
    4: "gap joint_gap se ci_low ci_high mauve_joint_gap self_bleu_se bigram_kl_se bigram_sq_se",
}
_DECIMALS = {column: decimals for decimals, columns in _BY_DECIMALS.items() for column in columns.split()}
_AS_GIVEN = {
    *("seed", "seeds", "n", "n_accepted", "n_samples", "df", "df_residual", "point", "tasks", "max_tokens", "texts"),
    *("unmask_temp", "token_temp", "a_unmask_temp", "b_unmask_temp", "a_token_temp", "b_token_temp", "temperature"),
    *("rounds", "batch_size", "fraction", "k", "alg_temp", "alg_threshold", "alg_factor", "block_length", "setting"),
    *("documents", "more_samples", "a_trials", "b_trials", "trials", "a_points", "b_points", "empty"),
}
_MEAN_COUNTS = {
    *("nfe", "baseline_nfe", "nfe_min", "nfe_max", "none_nfe", "twin_nfe", "a_nfe", "b_nfe"),
    *("query_rows", "nfe_with_writes", "edits", "remasks", "steps", "a_steps", "b_steps"),
}
# The words for each part of a setting, in a terminal and in a paper.
_DETAILS = {
    **{"corpus": "corpus {}", "template": "template {}", "n": "{} samples", "prefix_tokens": "prefix {}"},
    **{"generate_tokens": "{:g} generated", "token_temp": "token_temp {}", TUNED_AXIS: "{} as tuned"},
    **{"evaluator": "evaluator {}", "featurizer": "featurizer {}"},
}
_PHRASES = {
    **{"model": "{}", "task": "{}", "variant": "{}", "corpus": "data {}", "template": "template {}"},
    **{"n": "{:g} {units}", "generate_tokens": "{:g} generated tokens", "prefix_tokens": "a prefix of {:g}"},
    **{"token_temp": "token temperature {:g}", TUNED_AXIS: "{} as tuned"},
    **{"evaluator": "perplexity by {}", "featurizer": "MAUVE on {}"},
}


def heading(setting: Mapping[str, Any]) -> str:
    return " on ".join(str(setting[name]) for name in ("model", "task") if name in setting)


def details(setting: Mapping[str, Any]) -> str:
    given = _applying(setting)
    phrases = (phrase.format(given[name]) for name, phrase in _DETAILS.items() if name in given)
    return ", ".join([*phrases, *in_words(optional_levels(setting))])


def _applying(setting: Mapping[str, Any]) -> dict[str, Any]:
    """The parts of a setting that have a value, and a meaning for its task."""
    unused = [] if is_text(setting.get("task", "")) else ["prefix_tokens", "evaluator", "featurizer"]
    if setting.get("prefix_tokens") == 0:
        unused.append("prefix_tokens")
    return {name: value for name, value in setting.items() if pd.notna(value) and value != "" and name not in unused}


def printed_settings(
    settings: Sequence[Mapping[str, Any]], names: Names = OURS, with_model: bool = True
) -> tuple[list[str], str]:
    """For a paper: the shortest titles that tell the settings apart, and sentences for the caption with all else."""
    phrases = [setting_phrases(setting, names) for setting in settings]
    # Two files can be called alike but for their endings.
    alike = [tuple(own.items()) for own in phrases]
    for setting, own, key in zip(settings, phrases, alike, strict=True):
        if len({other.get("corpus") for other, its in zip(settings, alike, strict=True) if its == key}) > 1:
            own["corpus"] = f"data {setting['corpus']}"
    varied = [name for name in dict.fromkeys(chain(*phrases)) if len({own.get(name) for own in phrases}) > 1]
    telling = [name for name in varied if name in ("model", "task")]
    for name in varied:
        if _distinct(phrases, [*telling, name]) > _distinct(phrases, telling):
            telling.append(name)
    titles = [_joined(own, telling) for own in phrases]
    shared = _joined(phrases[0], [name for name in phrases[0] if name not in varied]) if phrases else ""
    if shared and "model" in varied:
        shared = capitalised(shared)
    sentences = [shared, *_further(phrases, [name for name in varied if name not in telling], telling)]
    if not with_model:
        titles = [_joined(own, [name for name in telling if name != "model"]) for own in phrases]
    return titles, " ".join(f"{each}." for each in sentences if each)


def _further(phrases: Sequence[Mapping[str, str]], rest: Sequence[str], telling: Sequence[str]) -> Iterator[str]:
    """What goes with a model or a task, such as its number of items, is said once for all that have it."""
    by_cause = defaultdict(list)
    for name in rest:
        causes = (own for own in (["task"], ["model"]) if _distinct(phrases, [*own, name]) == _distinct(phrases, own))
        by_cause[tuple(next(causes, telling))].append(name)
    for cause, names in by_cause.items():
        having = defaultdict(list)
        for own in phrases:
            having[_joined(own, names)].append(_joined(own, cause))
        usual = max(having, key=lambda words: len(having[words])) if len(cause) > 1 and "" not in having else ""
        yield from (f"{in_a_list(own)}: {words}" for words, own in having.items() if words not in ("", usual))
        yield f"Otherwise {usual}" if usual else ""


def setting_phrases(setting: Mapping[str, Any], names: Names) -> dict[str, str]:
    """By column, a paper's words for each part of a setting that applies to its task."""
    given = _applying(setting)
    task, corpus = given.get("task", ""), whole_corpus(given.get("corpus", ""))
    words = given | {name: model_name(given.get(name, ""), names) for name in ("model", "evaluator", "featurizer")}
    words |= {"task": task_name(task, names), "corpus": data_name(corpus, names)}
    words["template"] = given.get("template", "").replace("_", " ")
    words[TUNED_AXIS] = setting_name(given.get(TUNED_AXIS, ""))
    if given.get("evaluator") == given.get("model"):
        words["evaluator"] = "the model itself"
    if task in TASKS and corpus in (task, TASKS[task].source):
        given.pop("corpus", None)
    elif task in ("questions", "prompts") and corpus:
        # These tasks are nothing but the user's file.
        words["task"] = words["corpus"]
        del given["corpus"]
    units = "samples" if is_text(task) else "items"
    phrases = {name: phrase.format(words[name], units=units) for name, phrase in _PHRASES.items() if name in given}
    return phrases | {name: setting_text(name, level) for name, level in optional_levels(setting).items()}


def whole_corpus(label: str) -> str:
    """A corpus's label, without the part of it that tuning or the tests have."""
    return label.removesuffix(PARTS["tuning"]).removesuffix(PARTS["test"])


def _distinct(phrases: Sequence[Mapping[str, str]], names: Sequence[str]) -> int:
    return len({tuple(map(own.get, names)) for own in phrases})


def _joined(phrases: Mapping[str, str], names: Sequence[str]) -> str:
    chosen = {name: phrase for name, phrase in phrases.items() if name in names}
    where = " on ".join(chosen.pop(name) for name in ("model", "task") if name in chosen)
    return ", ".join(filter(None, [where, *chosen.values()]))


def cell_text(column: str, value: Any, places: int | None = None) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "" if column == "notes" else "-"
    if isinstance(value, bool) or column in ("saturated", "noisy", "supported", "chosen"):
        return "yes" if value else "no"
    if column == "budget":
        # A stored table has nothing but the number.
        return stored_budget(value).amount_text
    if column.endswith("flops"):
        return flops_text(value)
    if column in _AS_GIVEN:
        return f"{value:.12g}"
    if column in _MEAN_COUNTS:
        return f"{value:.1f}".removesuffix(".0")
    if column == "p" or column.startswith("p_"):
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    usual = _DECIMALS.get(column, metric_named(column).decimals)
    return f"{value:.{usual if places is None else places}f}"


def with_error(column: str, mean: float, error: float | None, places: int | None = None) -> str:
    return cell_text(column, mean, places) + ("" if pd.isna(error) else f" ± {cell_text(column, error, places)}")


def one_line(text: str) -> str:
    """A line break would end a row or start a heading, and a control character would reach TeX or a terminal."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", text)).split())
