from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from care_eval.analysis.paired import BY_SEED, ErrorsByDocument, StandardError, by_document_table, paired
from care_eval.analysis.rankings import all_paired


def sides_of(seeds, task="sotu_prefix"):
    luck, sides = np.random.default_rng(0), []
    for place, own in enumerate(seeds):
        items = luck.random((len(own), 5))
        columns = {"task": task, "setup": "one", "strategy": f"random:fraction=0.{place + 1}", "steps": 8, "nfe": 8}
        columns |= {"mauve": luck.random(len(own)), "ppl": 20.0 + place, "score": items.mean(axis=1), "unmask_temp": 0}
        columns |= {"item_scores": list(items), "samples_hash": [f"{place} {seed}" for seed in own]}
        sides.append(pd.DataFrame(columns, pd.Index(own, name="seed")))
    return sides


@pytest.mark.parametrize("by_document", [False, True])
def test_all_pairs_have_the_tests_that_each_has_alone(by_document):
    sides = sides_of([(1, 2, 3), (3, 1, 2), (1, 2, 3), (1, 3), (2,), (1, 2, 3)])
    sides[2].loc[1, "mauve"] = np.nan
    sides[5]["item_scores"] = None
    errors = BY_SEED
    if by_document:
        cells = pd.concat(sides[:3]).reset_index().assign(ppl_distance=0, self_bleu=0, distinct_3=0, acceptance=1)
        errors = ErrorsByDocument(by_document_table(cells, lambda *_: StandardError(0.1, 20, np.nan, 21)))
    metrics = ["mauve", "ppl", "score"]
    found = all_paired(sides[5:] + sides[:5], metrics, errors)
    pairs = combinations(sides[5:] + sides[:5], 2)
    expected = pd.DataFrame(paired(*pair, metric, errors) for pair in pairs for metric in metrics)
    pd.testing.assert_frame_equal(found[["gap", "p", "unit"]], expected[["gap", "p", "unit"]])
    assert set(found["unit"]) == ({"seed", "item", "document"} if by_document else {"seed", "item"})


@pytest.mark.parametrize("shared", ["", ":block=4"])
def test_errors_are_kept_for_a_baseline_and_whatever_costs_the_same_at_other_steps(shared):
    baseline, rival = sides_of([(1, 2, 3)] * 2)
    baseline = baseline.assign(strategy=f"none{shared}")
    rival = rival.assign(strategy=f"high_entropy{shared}", steps=4)
    cells = pd.concat([baseline, rival]).reset_index().assign(ppl_distance=0, self_bleu=0, distinct_3=0, acceptance=1)
    errors = ErrorsByDocument(by_document_table(cells, lambda *_: StandardError(0.1, 20, np.nan, 21)))
    assert paired(rival, baseline, "ppl", errors)["unit"] == "document"


def test_the_tests_are_scipys():
    sides = sides_of([(1, 2, 3)] * 3, "gsm8k")
    by_seed, by_item = (all_paired(sides, [metric], BY_SEED)["p"].tolist() for metric in ("mauve", "score"))
    pairs = list(combinations(sides, 2))
    assert by_seed == pytest.approx([stats.ttest_rel(a["mauve"], b["mauve"]).pvalue for a, b in pairs])
    means = [[np.stack(side["item_scores"]).mean(axis=0) for side in pair] for pair in pairs]
    assert by_item == pytest.approx([stats.ttest_rel(*pair).pvalue for pair in means])
