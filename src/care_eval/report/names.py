"""What a paper calls strategies, columns and settings, in the place of their code names."""

import re
from collections.abc import Mapping

from care_eval.analysis.groups import higher_is_better
from care_eval.study.declarations.metric import metric_named
from care_eval.study.strategies import STRATEGIES, TWIN, parse_strategy

Names = Mapping[str, str]

# Any other built-in strategy is its name with spaces.
_STRATEGIES = {
    **{"none": "No remasking", "random": "Random remasking", "conf_entropy": "Confidence × entropy"},
    **{"maskgit": "MaskGIT", "entropy": "Entropy order", "entropy_top_p": "Entropy order, nucleus", "core": "CoRe"},
    **{f"remdm_{kind}": f"ReMDM-{kind}" for kind in ("cap", "rescale", "conf", "loop")},
    **{name: name.upper() for name in ("rcr", "p2", "t2m", "wino", "klass", "dus", "sdar", "bd3lm")},
    **{"eb_sampler": "EB-Sampler", "llada2": "LLaDA2.0", "llada2_edit": "LLaDA2.1", "fast_dllm_v2": "Fast-dLLM v2"},
    "human": "Human",
}
_COLUMNS = {
    **{"nfe": "NFE", "nfe_min": "Least NFE", "nfe_max": "Most NFE", "flops": "FLOPs", "unmask_temp": "Unmask temp."},
    **{"se": "SE", "df": "df", "df_residual": "Residual df", "t": "t", "p": "p", "F": "F", "k": "k", "n": "Samples"},
    **{"p_holm": "p (Holm)", "p_repeated": "p (repeated)", "eta2": "η²", "partial_eta2": "Partial η²"},
    **{"ci_low": "95% low", "ci_high": "95% high", "two_se": "Two-SE rule", "unit": "Paired by", "level": "Compute"},
    **{"baseline_mean": "Baseline", "size": "Size of gap", "pass_at_1": "Pass@1", "y_max": "Best score"},
    **{"seconds_low": "95% low", "seconds_high": "95% high", "notes": "Note", "gen_ppl": "Perplexity"},
    **{"none_mauve": "Baseline MAUVE", "none_ppl": "Baseline perplexity", "acceptance": "Accepted"},
    **{"bigram_sq": "Distance from truth", "bigram_tv": "Bigram TV", "ppl_distance": "Log PPL distance"},
}
_WORDS = {
    **{"nfe": "NFE", "flops": "FLOPs", "mauve": "MAUVE", "ppl": "PPL", "se": "SE", "ci": "interval", "temp": "temp."},
    **{"a": "A", "b": "B", "bleu": "BLEU"},
}
_IN_PROSE = {"unmask_temp": "unmasking temperature", "token_temp": "token temperature"}
_STRATEGY_COLUMNS = ("strategy", "a", "b", "baseline", "method")


def strategy_name(text: str, names: Names | None = None) -> str:
    """An author's name for just these settings comes first, and then one for the strategy."""
    names, strategy = names or {}, parse_strategy(text)
    base = strategy.name
    if text in names:
        return names[text]
    if strategy.is_twin:
        return f"Twin of {strategy_name(text.removeprefix(TWIN), names)}"
    own = base.removeprefix("pb_").replace("_", " ").capitalize() if base in STRATEGIES else base
    settings = text.partition(":")[2].replace("=true", "").replace("_", " ").replace("=", " ").replace(",", ", ")
    return names.get(base, _STRATEGIES.get(base, own)) + f" ({settings})" * bool(settings)


def column_name(column: str, names: Names | None = None) -> str:
    metric = metric_named(column)
    label = (metric.short_label or metric.label) if metric.label != column else ""
    words = " ".join(_WORDS.get(word, word) for word in column.split("_"))
    return (names or {}).get(column) or _COLUMNS.get(column) or label or words[:1].upper() + words[1:]


def heading_of(column: str, names: Names | None = None) -> str:
    """With an arrow that points to the better side."""
    known = column not in _COLUMNS or metric_named(column).label != column
    higher = higher_is_better(column) if known and not column.endswith(("_se", "_gap")) else None
    return column_name(column, names) + {True: " ↑", False: " ↓", None: ""}[higher]


def value_name(column: str, value: str, names: Names | None = None) -> str:
    """Of a table's cell that holds a code name."""
    if column in _STRATEGY_COLUMNS:
        return strategy_name(value, names)
    if column == "metric":
        return heading_of(value, names)
    return in_prose(value) if column == "effect" else (names or {}).get(value, value)


def in_prose(text: str) -> str:
    return re.sub(rf"\b({'|'.join(_IN_PROSE)})\b", lambda found: _IN_PROSE[found[0]], text)
