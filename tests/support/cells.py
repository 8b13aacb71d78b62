"""Rows of a cells table with made-up values."""

import pandas as pd

SETTING = {
    "model": "llada-8b-base",
    "task": "openwebtext_prefix",
    "corpus": "Skylion007/openwebtext",
    "prefix_tokens": 64,
    "generate_tokens": 128,
    "n": 250,
    "token_temp": 1.0,
    "evaluator": "llama-3-8b",
    "featurizer": "gpt2-xl",
}
VALUES = {"mauve": 0.5, "ppl": 20.0, "self_bleu": 0.02, "distinct_3": 0.9, "entropy": 4.0}
OTHERS = {
    "by_steps": True,
    "n_accepted": 250,
    "n_empty": 0,
    "acceptance": 1.0,
    "remasks": 0.0,
    "unmask_temp": 0.0,
    "notes": "",
}
NULLS = ("ppl_true", "bigram_tv", "bigram_tv_floor", "score", "mauve_pooled")


def made_up(strategy, steps, nfe, budgets=(), saturated=(), seeds=(42, 43, 44), **columns):
    """A row per seed. A column is one value, or a list with one for each seed."""
    humans = {f"{name}_human": value for name, value in VALUES.items()}
    given = SETTING | VALUES | humans | OTHERS | dict.fromkeys(NULLS, float("nan")) | columns
    rows = pd.DataFrame({"seed": seeds, "strategy": strategy, "steps": steps, "nfe": nfe, **given})
    rows["nfe"] = rows["nfe"].astype(float)
    rows["setup"] = rows["model"] + rows["task"]
    rows["samples_hash"] = [f"{strategy}{row.nfe}{row.unmask_temp}{row.seed}" for row in rows.itertuples()]
    rows["budget_strategies"] = [[strategy] * len(budgets)] * len(rows)
    return rows.assign(budgets=[list(budgets)] * len(rows), saturated_budgets=[list(saturated)] * len(rows))


def joined(*parts):
    return pd.concat(parts, ignore_index=True)


def answered(strategy, task, marks, budget=8, nfe=None, **columns):
    """One seed's marks on a benchmark, within a budget."""
    scores = {"score": sum(marks) / len(marks), "item_scores": [list(map(float, marks))], "n": len(marks)}
    given = {"task": task, "corpus": task, "by_steps": False, **dict.fromkeys(VALUES, float("nan")), **scores}
    rows = made_up(strategy, budget, nfe or budget, [budget], seeds=(42,), **given | columns)
    return rows.assign(samples_hash=rows["samples_hash"] + task)
