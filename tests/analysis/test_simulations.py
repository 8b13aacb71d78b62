"""Equal strategies must seldom get a verdict or an effect, and the advised seeds must give the promised power."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.cells import made_up

from care_eval.analysis import anova
from care_eval.analysis.comparison import comparison_table
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.selection import Side, find_pairs
from care_eval.analysis.verdicts import cautious_deviation, units_needed

SEVEN = ["none", *"abcdef"]


def at_most_five_percent(hits):
    return np.mean(hits) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / len(hits))


def table_of(values, strategies, **columns):
    """`values` is (strategies, 2 temperatures, seeds)."""
    index = pd.MultiIndex.from_product([strategies, [0, 0.25], range(values.shape[2])])
    table = index.to_frame(index=False, name=["strategy", "unmask_temp", "seed"])
    return table.assign(steps=8, value=values.ravel(), **columns)


def shared_noise(rng):
    # Cells of a seed share its prompts, and those of one temperature their noise on the order.
    return table_of(rng.normal(size=3) * 3 + rng.normal(size=(2, 3)) * 2 + rng.normal(size=(3, 2, 3)), SEVEN[:3])


def unequal_variances(rng):
    return table_of(rng.normal(size=3) + rng.normal(size=(3, 2, 3)) * np.array([0.3, 1, 5])[:, None, None], SEVEN[:3])


def seven_levels(rng):
    # Six remasking rules move together against none, which is far from spherical.
    together = rng.normal(size=3) * 3 * (np.arange(7) > 0)[:, None, None]
    return table_of(together + rng.normal(size=(7, 2, 3)) * rng.uniform(0.3, 1, size=(7, 1, 1)), SEVEN)


def per_item(rng):
    # Each strategy is lucky on other items, and as good as the others over all possible items.
    chance = 1 / (1 + np.exp(rng.normal(size=100) * 2 + rng.normal(size=(3, 1, 1, 100)) * 2))
    items = (rng.random((3, 2, 3, 100)) < chance).astype(float)
    return table_of(items.mean(axis=3), SEVEN[:3], item_scores=list(items.reshape(-1, 100)))


@pytest.mark.parametrize("simulate", [shared_noise, unequal_variances, seven_levels, per_item])
def test_equal_strategies(simulate):
    rng, verdicts, effects = np.random.default_rng(0), [], []
    metric = "score" if simulate is per_item else "mauve"
    for _ in range(250):
        cells = simulate(rng).rename(columns={"value": metric})
        verdicts.append((contrasts_table(cells, BY_SEED, [metric])["verdict"] != "inconclusive").any())
        p_values = anova.anova_table(cells, metric)["p_repeated"]
        assert p_values.notna().all()
        effects.append((p_values <= 0.05).tolist())
    print(f"{simulate.__name__}: verdicts {np.mean(verdicts):.1%}, effects up to {np.mean(effects, axis=0).max():.1%}")
    assert at_most_five_percent(verdicts)
    assert all(at_most_five_percent(hits) for hits in zip(*effects, strict=True))


def test_per_item_scores_would_mislead_a_test_over_seeds():
    rng = np.random.default_rng(0)
    tables = (per_item(rng).rename(columns={"value": "score"}).drop(columns="item_scores") for _ in range(100))
    assert not at_most_five_percent([(contrasts_table(t, BY_SEED, ["score"])["p"] <= 0.05).iloc[0] for t in tables])


def test_the_published_variance_needs_nineteen_seeds_if_it_is_exact():
    assert units_needed(0.05, 0.04195 * math.sqrt(3), 0.05) == 19


@pytest.mark.parametrize(("deviation", "alpha"), list(product([0.03, 0.07], [0.05, 0.05 / 4])))
def test_the_advised_seeds_give_the_power_and_a_variance_taken_for_exact_does_not(deviation, alpha):
    rng, found = np.random.default_rng(1), {"advised": [], "exact": []}
    for _ in range(150):
        pilot = rng.normal(0.05, deviation, 3).std(ddof=1)
        for name, assumed in (("advised", cautious_deviation(pilot, 2)), ("exact", pilot)):
            studies = rng.normal(0.05, deviation, (20, units_needed(0.05, assumed, alpha)))
            found[name].append((stats.ttest_1samp(studies, 0, axis=1).pvalue <= alpha).mean())
    print(f"sd {deviation}, alpha {alpha}: power", {name: f"{np.mean(power):.1%}" for name, power in found.items()})
    assert np.mean(found["advised"]) >= 0.8 > np.mean(found["exact"])


def test_compare_advises_for_the_correction_that_it_will_apply():
    values = {"none": [0.5, 0.6, 0.7], "random": [0.55, 0.58, 0.79]}
    cells = pd.concat(made_up(name, 8, 8, mauve=v, unmask_temp=t) for name, v in values.items() for t in (0, 0.25))
    table = comparison_table(find_pairs(cells, Side("random"), Side("none"))[0], cells, BY_SEED, ["mauve"])
    upper = np.std([0.05, -0.02, 0.09], ddof=1) * math.sqrt(2 / (-2 * math.log(0.8)))
    count = int(table["needed"].iloc[0])
    rng = np.random.default_rng(0)
    power = [
        (stats.ttest_1samp(rng.normal(0.05, upper, (20000, n)), 0, axis=1).pvalue <= 0.025).mean()
        for n in (count - 3, count)
    ]
    assert power[0] < 0.8 <= power[1] + 0.005
