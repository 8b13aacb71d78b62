"""One strategy against others: a verdict for each metric, and from those a conclusion for each pair of cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_level, mean_flops
from care_eval.analysis.cheap_votes import CheapVotes
from care_eval.analysis.conclusions import conclude, deciding_metrics, word_for
from care_eval.analysis.free_gains import OtherTemperatures
from care_eval.analysis.groups import join_notes, judged_metrics, missed_corrections
from care_eval.analysis.paired import GAP_COLUMNS, ErrorsByDocument
from care_eval.analysis.pairing import TEMPERATURES, Pair
from care_eval.analysis.terms import terms_of
from care_eval.analysis.verdicts import concluded, judged_pair, two_se_rule, with_template_verdicts
from care_eval.planning.scoring import earlier_scorer
from care_eval.study.declarations.metric import metric_named

#: They take the place of the smallest gaps that the metrics declare.
Gaps = Mapping[str, float]
CONCLUSION_COLUMNS = ["conclusion", "sentence", "free_at", "rival_vote"]


def conclusions_of(
    pairs: Sequence[Pair], cells: pd.DataFrame, errors: ErrorsByDocument, gaps: Gaps | None = None
) -> list[dict[str, Any]]:
    """The `CONCLUSION_COLUMNS` of each pair. Holm's correction runs over all deciding metrics of all pairs."""
    levels = by_level(cells)
    others, votes, found = OtherTemperatures(levels, errors), CheapVotes(levels), []
    for pair, tests in zip(pairs, deciding_tests(pairs, errors, gaps), strict=True):
        terms = terms_of(pair)
        word = word_for(tests, terms)
        free, vote = others.against(pair, tests, word), votes.against(pair, tests, word)
        terms = replace(terms, remarks=(*filter(None, (free.clause, vote.clause)), *terms.remarks))
        values = *conclude(tests, terms), free.at or None, vote.name or None
        found.append(dict(zip(CONCLUSION_COLUMNS, values, strict=True)))
    return found


def deciding_tests(
    pairs: Sequence[Pair], errors: ErrorsByDocument, gaps: Gaps | None = None
) -> list[list[dict[Any, Any]]]:
    """For each pair, the tests of its deciding metrics, all under one correction."""
    rows = [
        {"pair": place, **judged_pair(pair.a.rows, pair.b.rows, metric, errors, (gaps or {}).get(metric))}
        for place, pair in enumerate(pairs)
        for metric in deciding_metrics(pd.concat([pair.a.rows, pair.b.rows]))
    ]
    if not rows:
        return []
    return [tests.to_dict("records") for _, tests in concluded(pd.DataFrame(rows), of_first=True).groupby("pair")]


def comparison_table(
    pairs: Sequence[Pair],
    cells: pd.DataFrame,
    errors: ErrorsByDocument,
    metrics: Sequence[str] | None = None,
    gaps: Gaps | None = None,
) -> pd.DataFrame:
    """`gap` is A minus B, and the verdict is A's. Holm's correction runs over one metric's rows.

    The conclusion rests on all deciding metrics, whichever `metrics` get a row.
    """
    rows = (
        conclusion | _row(pair, metric, gaps, errors) | {"pair": place}
        for place, (pair, conclusion) in enumerate(zip(pairs, conclusions_of(pairs, cells, errors, gaps), strict=True))
        for metric in metrics or judged_metrics(pair.a.rows)
    )
    by_metric = pd.DataFrame(rows).groupby("metric", sort=False)
    table = pd.concat([concluded(same, of_first=True) for _, same in by_metric], ignore_index=True)
    table = table.assign(two_se=two_se_rule(table), outcome=table.pop("verdict"))
    outcomes = zip(table["outcome"], table["caveats"], strict=True)
    table["verdict"] = [f"{outcome} ({caveats})" if caveats else outcome for outcome, caveats in outcomes]
    # Within a budget, the steps that it affords may differ between templates.
    steps = table[["a_steps", "b_steps"]].mask(table["budget"].notna(), 0, axis=0)
    question = table[["metric", "a", "b", "budget", "a_unmask_temp", "b_unmask_temp"]].join(steps)
    return with_template_verdicts(table, "outcome", question)


def _row(pair: Pair, metric: str, gaps: Gaps | None, errors: ErrorsByDocument) -> dict[str, Any]:
    test = judged_pair(pair.a.rows, pair.b.rows, metric, errors, (gaps or {}).get(metric))
    if pair.asks_one_budget and not pair.equal_compute:
        test |= dict.fromkeys((*GAP_COLUMNS, "joint_gap"), math.nan) | {"size": None, "notes": "no test: unequal cost"}
    row = {**pair.setting, "metric": metric}
    for name, arm in (("a", pair.a), ("b", pair.b)):
        row |= {name: arm["strategy"], f"{name}_steps": arm.mean("steps"), f"{name}_nfe": arm.nfe}
        row |= {f"{name}_{column}": arm[column] for column in (*TEMPERATURES, "trials") if column in arm.rows}
        row[f"{name}_flops"] = mean_flops(arm.rows)
    row["human"] = pair.a.mean(f"{metric}_human") if f"{metric}_human" in pair.a.rows else math.nan
    row["budget"] = pair.a["amount"] if pair.shares_budget else math.nan
    missed = tuple(each for each in missed_corrections(pair.a.rows) if metric in each.columns)
    stale = f"by {earlier_scorer(missed)}" if missed else ""
    return row | test | {"caveats": join_notes(*pair.caveats, metric_named(metric).caveat, stale)}
