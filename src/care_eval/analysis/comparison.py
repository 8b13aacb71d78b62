"""Conclusions on pairs of cells: those that a user asks for, and a study's own, of each strategy and the baseline."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.arms import TEMPERATURES, Pair, contests
from care_eval.analysis.budgets import by_level
from care_eval.analysis.conclusions import VOID, deciding_metrics, gains_and_losses, sentence_for, word_for
from care_eval.analysis.groups import (
    by_setting,
    held_equal,
    join_notes,
    judged_metrics,
    missed_corrections,
    setting_columns,
)
from care_eval.analysis.paired import GAP_COLUMNS, ErrorsByDocument, Test, paired
from care_eval.analysis.rivals import Rivals
from care_eval.analysis.terms import terms_of
from care_eval.analysis.unspent import unmet_budgets
from care_eval.analysis.verdicts import concluded, concluded_together, two_se_rule, with_template_verdicts
from care_eval.planning.scoring import earlier_scorer
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import Limit

#: They take the place of the smallest gaps that the metrics declare.
Gaps = Mapping[str, float]
CONCLUSION_COLUMNS = ["conclusion", "sentence", "free_at", "rival_vote"]
#: The site marks them within a sentence. No table has them.
_PHRASES = ["gains", "losses"]


def deciding_tests(pairs: Sequence[Pair], errors: ErrorsByDocument, gaps: Gaps | None = None) -> list[list[Test]]:
    """For each pair, the tests of its deciding metrics, all under one correction."""
    tests = [[_test(pair, metric, errors, gaps) for metric in deciding_metrics(pair.a, pair.b)] for pair in pairs]
    return concluded_together(tests)


def _test(pair: Pair, metric: str, errors: ErrorsByDocument, gaps: Gaps | None) -> Test:
    return paired(pair.a.rows, pair.b.rows, metric, errors, gaps.get(metric) if gaps else None)


def conclusions_of(
    pairs: Sequence[Pair], cells: pd.DataFrame, errors: ErrorsByDocument, gaps: Gaps | None = None
) -> list[dict[str, Any]]:
    """The `CONCLUSION_COLUMNS` of each pair, and the `gains` and `losses` that its sentence names."""
    rivals, found = Rivals(cells, errors), []
    for pair, tests in zip(pairs, deciding_tests(pairs, errors, gaps), strict=True):
        terms = terms_of(pair)
        word = word_for(tests, terms)
        free, vote = rivals.at_other_temperatures(pair, tests, word), rivals.by_vote(pair, tests, word)
        sentence = sentence_for(word, tests, terms, free.clause, vote.clause)
        values = word, sentence, free.name, vote.name, *gains_and_losses(tests, terms)
        found.append(dict(zip([*CONCLUSION_COLUMNS, *_PHRASES], values, strict=True)))
    return found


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
        conclusion | _compared(pair, _test(pair, metric, errors, gaps)) | {"pair": place}
        for place, (pair, conclusion) in enumerate(zip(pairs, conclusions_of(pairs, cells, errors, gaps), strict=True))
        for metric in metrics or judged_metrics(pair.a.rows)
    )
    by_metric = pd.DataFrame(rows).drop(columns=_PHRASES).groupby("metric", sort=False)
    table = pd.concat([concluded(same, of_first=True) for _, same in by_metric], ignore_index=True)
    table = table.assign(two_se=two_se_rule(table), outcome=table.pop("verdict"))
    outcomes = zip(table["outcome"], table["caveats"], strict=True)
    table["verdict"] = [f"{outcome} ({caveats})" if caveats else outcome for outcome, caveats in outcomes]
    # Within a budget, the steps that it affords may differ between templates.
    steps = table[["a_steps", "b_steps"]].mask(table["budget"].notna(), 0, axis=0)
    question = table[["metric", "a", "b", "budget", "a_unmask_temp", "b_unmask_temp"]].join(steps)
    return with_template_verdicts(table, "outcome", question)


def _compared(pair: Pair, test: Test) -> dict[str, Any]:
    metric = test["metric"]
    if pair.asks_one_budget and not pair.equal_compute:
        test |= dict.fromkeys((*GAP_COLUMNS, "joint_gap"), math.nan) | {"size": None, "notes": "no test: unequal cost"}
    row = {**pair.setting, "metric": metric}
    for name, arm in (("a", pair.a), ("b", pair.b)):
        row |= {name: arm.strategy, f"{name}_steps": arm.steps, f"{name}_nfe": arm.nfe}
        row |= {f"{name}_{column}": arm[column] for column in (*TEMPERATURES, "trials") if column in arm.rows}
        row[f"{name}_flops"] = arm.flops
    row |= {"human": pair.a.mean(f"{metric}_human"), "budget": pair.a["amount"] if pair.shares_budget else math.nan}
    missed = tuple(each for each in missed_corrections(pair.a.rows) if metric in each.columns)
    stale = f"by {earlier_scorer(missed)}" if missed else ""
    return row | test | {"caveats": join_notes(*pair.caveats, metric_named(metric).caveat, stale)}


def all_conclusions(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each strategy against the baseline at its own `level`, and at any other level that costs the same.

    The rows at `equal_compute` are the study's question, so the others do not count in their correction.
    """
    pairs, rows = list(_against_baseline(cells)), list[dict[str, Any]]()
    for is_equal in (True, False):
        family = [pair for pair in pairs if pair.is_fair_question == is_equal]
        for pair, conclusion in zip(family, conclusions_of(family, cells, errors), strict=True):
            rows.append(_described(pair) | {"equal_compute": is_equal} | conclusion)
    return pd.DataFrame([*rows, *_unmet(cells)])


def _against_baseline(cells: pd.DataFrame) -> Iterator[Pair]:
    for setting, group in by_setting(by_level(cells)):
        met = list(contests(group))
        baselines = [arm for arm, baseline in met if arm is baseline]
        for arm, baseline in (each for each in met if each[0] not in baselines):
            own = Pair(setting, arm, baseline) if baseline else None
            if own:
                yield own
            if not (own and own.is_fair_question):
                others = (Pair(setting, arm, other) for other in baselines)
                yield from [pair for pair in others if pair.equal_compute and pair.equal_temperatures][:1]


def _described(pair: Pair) -> dict[str, Any]:
    a, b = pair.a, pair.b
    row = pair.setting | {name: a[name] for name in ("strategy", *TEMPERATURES, "level")}
    row |= {"budget": a["amount"] if a["budgeted"] else None, "steps": a.steps, "nfe": a.nfe, "flops": a.flops}
    row |= {"baseline": b.strategy, "baseline_level": b["level"], "baseline_nfe": b.nfe, "baseline_flops": b.flops}
    return row | {"samples": (a.samples, b.samples)}


def _unmet(cells: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for row in unmet_budgets(cells).to_dict("records"):
        budget = Limit(row["unit"], row["amount"]).spent_text(row["amount"])
        sentence = f"At {budget}, nothing follows about {row['strategy']}, since {row['notes']}."
        named = {name: row[name] for name in (*setting_columns(cells), "strategy", "unmask_temp", "level", "budget")}
        named |= dict.fromkeys(("steps", "nfe", "baseline", "samples", *CONCLUSION_COLUMNS, *_PHRASES))
        yield named | {"baseline_level": row["level"], "equal_compute": True, "conclusion": VOID, "sentence": sentence}


def conclusions_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Budgets come first. A strategy is shown at unequal compute only if it never has the baseline's."""
    table = all_conclusions(cells, errors)
    if table.empty:
        return table
    is_answer = table["equal_compute"] & (table["conclusion"] != VOID)
    has_answer = is_answer.groupby([table[name] for name in (*setting_columns(table), "strategy")], dropna=False)
    table = table[table["equal_compute"] | ~has_answer.transform("any")]
    table = table.assign(by_steps=table["budget"].isna(), unequal=~table["equal_compute"])
    order = ["unequal", "by_steps", *held_equal(cells), "budget"]
    table = pd.concat([rows.sort_values(order, kind="stable") for _, rows in by_setting(table)])
    # A saturated cell has the samples of a shorter one, and a budget can lead to the cells of a step count.
    is_repeated = table.duplicated([*setting_columns(table), "strategy", "samples"]) & table["by_steps"]
    return table[~is_repeated].drop(columns=["by_steps", "unequal", "samples", *_PHRASES]).reset_index(drop=True)


def with_conclusions(table: pd.DataFrame, cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Gives each row of a table that sets a strategy against the baseline, at one level, that pair's conclusion."""
    found = all_conclusions(cells, errors) if len(table) else pd.DataFrame()
    if found.empty:
        return table.assign(**dict.fromkeys(CONCLUSION_COLUMNS))
    level = next(name for name in ("level", "budget", "steps") if name in table)
    found = found[found["level"] == found["baseline_level"]]
    if level != "level":
        found = found[found["budget"].notna() == (level == "budget")]
    keys = [name for name in (*setting_columns(found), "strategy", "unmask_temp", level) if name in table]
    # NaN is not equal to itself, so it would match nothing.
    own, asked = (map(tuple, rows[keys].to_numpy(object, na_value=None)) for rows in (found, table))
    by_key = dict(zip(own, found[CONCLUSION_COLUMNS].to_numpy().tolist(), strict=True))
    rows = [by_key.get(key, [None] * len(CONCLUSION_COLUMNS)) for key in asked]
    return table.join(pd.DataFrame(rows, table.index, CONCLUSION_COLUMNS))
