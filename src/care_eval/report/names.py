"""What a paper calls strategies, settings, models, tasks and columns. An author's `names` come before ours."""

import re
from collections.abc import Iterable, Mapping
from itertools import repeat
from string import ascii_lowercase
from types import MappingProxyType

import pandas as pd

from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import higher_is_better, is_tuned
from care_eval.analysis.unspent import unmet_budgets
from care_eval.planning.registry import builtin_models
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.strategy import NoiseLaw
from care_eval.study.strategies import BASELINE, STRATEGIES, TWIN, parse_strategy
from care_eval.study.tasks import TASKS

Names = Mapping[str, str]
#: Where an author has named nothing.
OURS: Names = MappingProxyType({})

# Any other strategy is its name with spaces.
_STRATEGIES = {
    **{"none": "No remasking", "random": "Random remasking", "conf_entropy": "Confidence × entropy"},
    **{"maskgit": "MaskGIT", "entropy": "Entropy order", "entropy_top_p": "Entropy order, nucleus", "core": "CoRe"},
    **{f"remdm_{kind}": f"ReMDM-{kind}" for kind in ("cap", "rescale", "conf", "loop")},
    **{name: name.upper() for name in ("rcr", "p2", "t2m", "wino", "klass", "dus", "sdar", "bd3lm")},
    **{"eb_sampler": "EB-Sampler", "llada2": "LLaDA2.0", "llada2_edit": "LLaDA2.1", "fast_dllm_v2": "Fast-dLLM v2"},
    "diffusion_gemma": "DiffusionGemma's sampler",
    **{"human": "Human", "info_gain": "Info-Gain", "soar": "SOAR", "dawn": "DAWN", "best_of": "Best of k"},
    **{"pb_random": "Random", "pb_left_to_right": "Left-to-right", "pb_confidence_topk": "Confidence top-k"},
    **{"pb_topk_margin": "Margin top-k", "pb_entropy_topk": "Entropy top-k"},
    **{"pb_confidence_threshold": "Confidence threshold", "pb_confidence_factor": "Confidence factor"},
}
_COLUMNS = {
    **{"nfe": "NFE", "nfe_min": "Least NFE", "nfe_max": "Most NFE", "flops": "FLOPs", "unmask_temp": "Unmask temp."},
    **{"se": "SE", "df": "df", "df_residual": "Residual df", "t": "t", "p": "p", "F": "F", "k": "k", "n": "Samples"},
    **{"p_holm": "p (Holm)", "p_repeated": "p (repeated)", "eta2": "η²", "partial_eta2": "Partial η²"},
    **{"ci_low": "95% low", "ci_high": "95% high", "two_se": "Two-SE rule", "unit": "Paired by", "level": "Compute"},
    **{"baseline_mean": "Baseline", "size": "Size of gap", "pass_at_1": "Pass@1", "y_max": "Best score"},
    **{"seconds_low": "95% low", "seconds_high": "95% high", "notes": "Note", "gen_ppl": "Perplexity"},
    **{"none_mauve": "Baseline MAUVE", "none_ppl": "Baseline perplexity", "acceptance": "Accepted"},
    **{"ppl_distance": "Log PPL distance", "none_nfe": "Baseline NFE", "free_at": "Baseline gets the gain at"},
    **{"rival_vote": "Unbeaten vote", "pass_at_k": "pass@k", "token_temp": "Token temp.", "shortfall": "Shortfall"},
    **{"n_samples": "Items", "alg_temp": "Unmask temp.", "alg_threshold": "Threshold", "alg_factor": "Factor"},
}
_WORDS = {
    **{"nfe": "NFE", "flops": "FLOPs", "mauve": "MAUVE", "ppl": "PPL", "se": "SE", "ci": "interval", "temp": "temp."},
    **{"a": "A", "b": "B", "bleu": "BLEU"},
}
_IN_PROSE = {"unmask_temp": "unmasking temperature", "token_temp": "token temperature", "ppl": "perplexity"}
_SETTINGS = {
    **{"tau": "τ", "eta": "η", "gamma": "γ", "alpha": "α", "rho": "ρ", "eps": "ε", "top_p": "top-p", "cfg": "guidance"},
    **{f"tau_{kind}": f"{kind} τ" for kind in ("edit", "sink", "edge", "induce", "low")},
    **{"alg_threshold": "threshold", "alg_factor": "factor", "alg_temp": "unmasking temperature"},
    **{"t_on": "hold from", "t_off": "hold until"},
}
_MODELS = {
    **{"markov": "Markov chain", "markov-block": "Markov chain in blocks", "ngram": "hashed bigram counts"},
    **{"gpt2-large": "GPT-2 Large", "gpt2-xl": "GPT-2 XL"},
    **{"llada2.0-mini": "LLaDA2.0-mini", "llada2.1-mini": "LLaDA2.1-mini"},
}
_SPELT = "LLaDA MoE A1B SM DiffuLLaMA A2D SDAR TraDo dLLM v2 BD3LM BERT MDLM OWT RoBERTa ModernBERT DistilGPT2"
_MODEL_WORDS = {word.lower(): word for word in _SPELT.split()}
_MODEL_WORDS |= {"gpt2": "GPT-2", "06b": "0.6B", "05b": "0.5B", "diffusiongemma": "DiffusionGemma"}
_TASKS = {
    **{"openwebtext_prefix": "OpenWebText", "lm1b_prefix": "LM1B", "sotu_prefix": "State of the Union"},
    **{name.lower(): name for name in ("HumanEval", "GSM8K", "HellaSwag", "MBPP")},
    "math500": "MATH-500",
}
# A strategy with its settings, a dial, or a name. A flag, a path and a file's name are left as they are.
_WORD = re.compile(
    r"(?<![\w/.-])(?>(?:twin:)?[A-Za-z](?:[\w-]|\.\d)*(?::\d+|:[\w.]+=[\w.+-]*\w(?:,[\w.]+=[\w.+-]*\w)*|=[\d.]*\d)?)"
    r"(?!/|\.[a-z])"
)
STRATEGY_COLUMNS = ("strategy", "a", "b", "baseline", "method")
_PROSE_COLUMNS = ("sentence", "requirement", "evidence", "rival_vote")


def strategy_name(text: str, names: Names = OURS) -> str:
    """An author's name for just these settings comes first, and then one for the method."""
    strategy = parse_strategy(text)
    if text in names:
        return names[text]
    if strategy.is_twin:
        return f"Twin of {strategy_name(text.removeprefix(TWIN), names)}"
    settings = settings_text(text)
    return f"{method_name(text, names)} ({settings})" if settings else method_name(text, names)


def settings_text(text: str) -> str:
    strategy = parse_strategy(text)
    return ", ".join(setting_text(*item) for item in strategy.written if item[0] != "on" or not strategy.order)


def method_name(text: str, names: Names = OURS) -> str:
    """The name of a strategy without its settings, which is how a tuned one is shown."""
    strategy = parse_strategy(text)
    if strategy.method in names:
        return names[strategy.method]
    if strategy.is_twin:
        return f"Twin of {method_name(text.removeprefix(TWIN), names)}"
    name = names.get(strategy.name) or _STRATEGIES.get(strategy.name) or capitalised(_spaced(strategy.name))
    return f"{name} on {method_name(strategy.order.text, names)}" if strategy.order else name


def setting_name(key: str) -> str:
    """What a strategy's setting or a temperature is called within a sentence."""
    order, _, own = key.removesuffix(".").rpartition(".")
    name = _SETTINGS.get(own) or _IN_PROSE.get(own) or _spaced(own)
    return f"the order's {name}" if order else name


def setting_text(key: str, value: object) -> str:
    """As in "τ 0.9". A switch that is on is only its name."""
    text = str(value).removesuffix(".0")
    switch = {"true": setting_name(key), "false": f"no {setting_name(key)}"}
    return switch.get(text.lower()) or f"{setting_name(key)} {_spaced(text)}"


def _dial_text(dial: str) -> str:
    """A value of the column `dial`, such as `tau=0.6 to 0.62`."""
    key, _, found = dial.partition("=")
    return setting_text(key, found) if found else dial


def model_name(model: str, names: Names = OURS) -> str:
    """A user's own model has the name that the user gave it."""
    words = (_MODEL_WORDS.get(word) or capitalised(re.sub(r"(?<=\d)b$", "B", word)) for word in model.split("-"))
    usual = "-".join(words) if model in builtin_models() else model
    return names.get(model) or _MODELS.get(model) or usual


def task_name(task: str, names: Names = OURS) -> str:
    own = task.rpartition(":")[2].removeprefix("parallelbench_")
    return names.get(task) or _TASKS.get(own) or capitalised(_spaced(own))


def data_name(corpus: str, names: Names = OURS) -> str:
    """A user's file goes by its name without the ending."""
    return names.get(corpus) or capitalised(_spaced(re.sub(r"(\.[a-z]+)+(?=$|[+@ ])", "", corpus)))


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def letter(place: int) -> str:
    """What names a panel or a footnote, counted from 0. After z comes aa."""
    return ascii_lowercase[place % 26] * (place // 26 + 1)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def column_title(column: str, names: Names = OURS) -> str:
    metric = metric_named(column)
    label = (metric.short_label or metric.label) if metric.label != column else ""
    return names.get(column) or _COLUMNS.get(column) or label or capitalised(_in_words(column))


def title_in_prose(metric: str, names: Names) -> str:
    """Within a sentence, a word that is no proper name loses its capital."""
    title = column_title(metric, names)
    return title.lower() if metric not in names and title.split()[0][1:].isalpha() and title[1:].islower() else title


def heading_of(column: str, names: Names = OURS) -> str:
    """The column's title, with an arrow that points to the better side."""
    known = column not in _COLUMNS or metric_named(column).label != column
    higher = higher_is_better(column) if known and not column.endswith(("_se", "_gap")) else None
    return column_title(column, names) + {True: " ↑", False: " ↓", None: ""}[higher]


def value_name(column: str, value: str, names: Names = OURS, strategies: Iterable[str] = ()) -> str:
    """What stands in a table's cell in the place of a code name. `strategies` are as for `in_prose`."""
    # A frontier's label stands where other tables have a strategy, which has no spaces.
    if column in _PROSE_COLUMNS or (column in STRATEGY_COLUMNS and " " in value):
        return in_prose(value, names, strategies)
    if column in STRATEGY_COLUMNS:
        return strategy_name(value, names)
    if column in ("model", "reported_model", "evaluator", "featurizer"):
        return model_name(value, names)
    if column == "task":
        return task_name(value, names)
    if column == "metric":
        return column_title(value, names)
    if column == "dial":
        return _dial_text(value)
    return names.get(value) or in_prose(value, names)


def in_prose(text: str, names: Names = OURS, strategies: Iterable[str] = ()) -> str:
    """A stored note or a legend, with a paper's names in the place of code names.

    `none` and `random` are also plain words, so such a name is replaced only if it is among the `strategies`.
    """
    known = {parse_strategy(each).name for each in strategies}
    known |= {name for name in STRATEGIES if "_" in name}

    def printed(found: re.Match[str]) -> str:
        word, name = found[0], parse_strategy(found[0]).name
        if name in known or (name in STRATEGIES and word != name):
            return strategy_name(word, names)
        if word in builtin_models():
            return model_name(word, names)
        if word in TASKS and word not in ("prompts", "questions"):
            return task_name(word, names)
        if word in _IN_PROSE or "=" in word:
            return _IN_PROSE.get(word) or _dial_text(word)
        if "_" not in word and word not in ("nfe", "mauve", "ppl", "flops", "eta2"):
            return word
        is_titled = word in names or word in _COLUMNS or metric_named(word).label != word
        return column_title(word, names) if is_titled else _in_words(word)

    return _WORD.sub(printed, text)


def _in_words(column: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in column.split("_"))


def printed_sentences(conclusions: pd.DataFrame, cells: pd.DataFrame, names: Names) -> list[str]:
    """Each row's sentence, with a paper's names."""
    names, sides = one_name_each(cells, names), conclusions.filter(["strategy", "baseline", "a", "b"])
    printed = []
    for sentence, (_, own) in zip(conclusions["sentence"], sides.iterrows(), strict=True):
        # A law of noise has words such as "random" and "entropy", which are no strategies there.
        parts = re.split(f"({'|'.join(NoiseLaw)})", sentence)
        strategies = ([] if part in list(NoiseLaw) else [BASELINE, *own.dropna()] for part in parts)
        printed.append("".join(map(in_prose, parts, repeat(names), strategies)))
    return printed


def one_name_each(cells: pd.DataFrame, names: Names) -> Names:
    """A tuned method has other settings at each budget, and is shown without them."""
    if not is_tuned(cells):
        return names
    winners = {*cells["strategy"], *by_level(cells)["strategy"], *unmet_budgets(cells)["strategy"]}
    return {strategy: method_name(strategy, names) for strategy in winners} | {**names}


def with_settings_in_words(trials: pd.DataFrame) -> pd.DataFrame:
    return trials.assign(settings=[settings_text(name) or None for name in trials["strategy"]])
