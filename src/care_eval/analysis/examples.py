"""The texts on which the sides of a comparison differ most. Both directions get as many, so none is picked by hand."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from care_eval.analysis.arms import Pair
from care_eval.analysis.conclusions import deciding_metrics
from care_eval.analysis.groups import join_notes
from care_eval.analysis.terms import terms_of
from care_eval.errors import UserError
from care_eval.study.keys import digest

_SAME_PROMPT = ["seed", "prompt_id"]
_OF_PROMPT, _OF_SIDE = ("prefix", "reference", "right_answer"), ("text", "answer", "nfe")


def examples_table(
    pairs: Sequence[Pair], samples_of: Callable[[pd.DataFrame], pd.DataFrame], metrics: Sequence[str], count: int
) -> pd.DataFrame:
    """`higher` is the side with the higher value. A pair that never differs has one row, with no text."""
    tables = []
    for place, pair in enumerate(pairs):
        terms = terms_of(pair)
        names = (terms.a, terms.b) if terms.a != terms.b else (f"{terms.a} (a)", f"{terms.b} (b)")
        head = {"pair": place, **pair.setting, "a": names[0], "b": names[1], "where": terms.where}
        head["caveats"] = join_notes(*pair.caveats, terms.void)
        if pair.asks_one_budget and not pair.equal_compute:
            rows = pd.DataFrame({"chosen": [f"There are no examples, since {terms.void}."]})
        else:
            a, b = (samples_of(arm.rows.reset_index()).set_index(_SAME_PROMPT) for arm in (pair.a, pair.b))
            a, b = a.align(b, join="inner", axis="index")
            rows = _most_different(a, b, _ranking_metric(pair, a, metrics), count, names)
        tables.append(pd.DataFrame(head, index=rows.index).join(rows))
    return pd.concat(tables, ignore_index=True)


def _ranking_metric(pair: Pair, samples: pd.DataFrame, asked: Sequence[str]) -> str:
    """The first that a single text has a value of, which MAUVE is not."""
    for metric in (*asked, *deciding_metrics(pair.a)):
        if metric in samples and samples[metric].notna().any():
            return metric
    raise UserError(f"The samples of {pair.a['task']} have no stored score to choose by. Run again, or give --metric.")


def _most_different(a: pd.DataFrame, b: pd.DataFrame, metric: str, count: int, names: tuple[str, str]) -> pd.DataFrame:
    rows = a.filter(_OF_PROMPT).assign(metric=metric)
    for side, samples in (("a", a), ("b", b)):
        values = samples.reindex(columns=[metric])[metric].astype(float)
        if "accepted" in samples:
            values = values.where(samples["accepted"].eq(True))
        rows = rows.assign(**{f"{side}_value": values}).join(samples.filter(_OF_SIDE).add_prefix(f"{side}_"))
    # Perplexities span orders of magnitude, so the largest differences would only be the worst texts.
    gaps = np.log(rows["a_value"] / rows["b_value"]) if metric == "ppl" else rows["a_value"] - rows["b_value"]
    chosen = (
        f"Of {len(rows):,} pairs of texts with the same prompt and seed, {names[0]} has the higher {metric} in "
        f"{(gaps > 0).sum():,} and {names[1]} in {(gaps < 0).sum():,}; it is equal in {(gaps == 0).sum():,}."
    )
    if unscored := gaps.isna().sum():
        lacking = " and ".join(
            f"{rows[f'{side}_value'].isna().sum():,} of {n}" for side, n in zip("ab", names, strict=True)
        )
        chosen += f" {unscored:,} are left out for a text that was rejected or has no value: {lacking}."
    measure = "ratio" if metric == "ppl" else "difference"
    chosen += f" Shown are up to {count} each way with the largest {measure}, ties by lot: extremes, not typical texts."
    rows = rows.assign(size=gaps.abs(), lot=[digest(*map(int, place)) for place in rows.index])
    rows = rows.assign(higher=np.where(gaps > 0, "a", "b"))[rows["size"] > 0]
    ranked = rows.sort_values(["higher", "size", "lot"], ascending=[True, False, True]).reset_index()
    # Greedy seeds write the same answers.
    shown = ranked.drop_duplicates(["prefix", "a_text", "b_text"]).groupby("higher").head(count)
    shown = shown.drop(columns=["size", "lot"]).reset_index(drop=True)
    return shown.reindex(range(max(1, len(shown)))).assign(chosen=chosen)
