"""From names to a conclusion on whole curves."""

import re

import numpy as np
import pytest
from support.cells import joined, made_up

from care_eval.analysis.curve_readings import by_item_or_seed
from care_eval.api.comparing import Matchup
from care_eval.errors import UserError

LUCK = np.random.default_rng(0).random(400)
RISING = {8: 0.2, 16: 0.5, 32: 0.48, 64: 0.8}


def answered(strategy, scores, texts_of=None, **columns):
    """`scores` are by passes. An item that is right at one accuracy is right at every higher one."""
    cells = []
    for place, (nfe, score) in enumerate(scores.items()):
        right = (score > LUCK).astype(float)
        known = {"task": "gsm8k", "n": 400, "score": right.mean(), "nfe_min": nfe, "nfe_max": nfe}
        cell = made_up(strategy, nfe, nfe, seeds=(42,), **known | columns).assign(item_scores=[right])
        cells.append(cell.assign(samples_hash=f"{texts_of}{place}") if texts_of else cell)
    return joined(*cells)


def written(strategy, mauve, ppl, **columns):
    noise = np.random.default_rng(len(strategy)).normal(1, 0.002, (2, 4, 3))
    values = (np.array([mauve * nfe**0.2, ppl / nfe**0.2, 0.02, 0.9])[:, None] for nfe in (8, 32))
    metrics = ("mauve", "ppl", "self_bleu", "distinct_3")
    scores = (dict(zip(metrics, own * moves, strict=True)) for own, moves in zip(values, noise, strict=True))
    return joined(*(made_up(strategy, n, n, **own, **columns) for n, own in zip((8, 32), scores, strict=True)))


def compare(*cells, names=("margin", "none"), cost=None, unequal_temp=False):
    return Matchup(joined(*cells), names, allow_unequal_temp=unequal_temp).curves(by_item_or_seed, cost)


def test_a_method_against_itself_has_gap_0_and_ratio_1():
    (row,) = compare(answered("none", RISING), names=("none", "none")).itertuples()
    assert (row.gap, row.cost_ratio, row.conclusion) == (0, 1, "equivalent")


def test_a_copy_that_wastes_every_other_pass_has_ratio_2():
    cells = answered("margin", {2 * nfe: s for nfe, s in RISING.items()}, "same"), answered("none", RISING, "same")
    (row,) = compare(*cells).itertuples()
    assert (row.cost_ratio, row.cost_ratio_low, row.cost_ratio_high) == pytest.approx((2, 2, 2))
    assert row.conclusion == "worse" and "2.0 times as many passes at equal accuracy (2.0 to 2.0)" in row.sentence
    sentence = compare(*cells, names=("none", "margin"))["sentence"].item()
    assert sentence.startswith("From 16 to 64 passes at unmask_temp 0, none is better than margin in accuracy")
    assert "none takes 2.0 times fewer passes at equal accuracy" in sentence


def test_curves_that_cross_are_a_trade_off_though_their_mean_gap_is_nothing():
    (row,) = compare(answered("margin", {8: 0.4, 32: 0.6}), answered("none", {8: 0.2, 32: 0.8})).itertuples()
    assert row.conclusion == "trade-off" and row.crossings == pytest.approx([16], rel=0.15)
    assert re.search(r"margin trades accuracy at 32 passes \(.*\) for accuracy at 8 passes", row.sentence)
    assert "cross at about 1" in row.sentence and "beyond which none leads" in row.sentence


def test_a_loss_after_a_second_crossing_counts():
    flat = answered("none", dict.fromkeys((8, 16, 32, 64, 128), 0.5))
    (row,) = compare(answered("margin", {8: 0.46, 16: 0.8, 32: 0.9, 64: 0.8, 128: 0.2}), flat).itertuples()
    assert row.conclusion == "trade-off" and "trades accuracy at 128 passes" in row.sentence


def test_a_curve_is_not_better_over_costs_at_which_it_lacks_a_metric():
    dearest = (made_up(name, 64, 64, mauve=mauve) for name, mauve in (("margin", np.nan), ("none", 0.8)))
    assert compare(written("margin", 0.42, 60), written("none", 0.36, 60), *dearest)["conclusion"][0] == "open"


def test_a_model_on_which_a_side_has_no_curve_is_named(capsys):
    lone = answered("margin", {8: 0.2}, model="other"), answered("none", RISING, model="other")
    compare(answered("margin", RISING), answered("none", RISING), *lone)
    assert "Not compared: other on gsm8k" in capsys.readouterr().err


def test_curves_without_a_shared_cost_are_open_and_give_their_ratio():
    (row,) = compare(answered("margin", {4: 0.2, 8: 0.8}), answered("none", {16: 0.2, 32: 0.8})).itertuples()
    assert row.conclusion == "open"
    assert "(4 to 8 passes against 16 to 32 passes)" in row.sentence and "4.0 times fewer passes" in row.sentence


def test_a_saving_in_one_metric_of_text_is_quoted_only_if_no_other_speaks_against_it():
    better, traded = (compare(written("margin", 0.42, ppl), written("none", 0.36, 60)).iloc[0] for ppl in (60, 90))
    assert better["conclusion"] == "better" and "times fewer passes at equal MAUVE" in better["sentence"]
    assert traded["conclusion"] == "trade-off" and "fewer" not in traded["sentence"]


def test_a_gain_that_the_baseline_has_at_another_temperature_is_named():
    cells = written("margin", 0.42, 60), written("none", 0.36, 60), written("none", 0.42, 60, unmask_temp=0.5)
    assert "but against the baseline at unmask_temp 0.5 it is equivalent" in compare(*cells)["sentence"][0]
    crossed = compare(*cells, names=("margin", "none@unmask_temp=0.5"), unequal_temp=True)
    assert "unequal unmask_temp: 0 against 0.5" in crossed["sentence"][0]


def test_of_several_temperatures_that_are_not_beaten_the_best_is_named():
    others = (written("none", mauve, 60, unmask_temp=t) for t, mauve in ((0.25, 0.42), (0.5, 0.48)))
    sentence = compare(written("margin", 0.42, 60), written("none", 0.36, 60), *others)["sentence"][0]
    assert "but against the baseline at unmask_temp 0.5 it is worse" in sentence


def test_a_name_selects_the_dials_settings_and_each_curve_meets_its_rival_in_the_same_blocks():
    cells = [answered(f"none:block={block}", RISING) for block in (8, 32)]
    for block in (8, 32):
        taus = {0.5: {8: 0.4}, 0.7: {32: 0.8}}
        cells += [answered(f"threshold:tau={t},block={block}", own).assign(steps=128) for t, own in taus.items()]
    pairs = [[f"{name}:block={block}" for name in ("threshold", "none")] for block in (32, 8)]
    assert compare(*cells, names=("threshold", "none"))[["a", "b"]].to_numpy().tolist() == pairs
    assert compare(*cells, names=("threshold:block=8", "none"))[["a", "b"]].to_numpy().tolist() == pairs[1:]


def test_dearer_passes_are_compared_in_flops_unless_passes_are_asked_for():
    cells = [answered(name, RISING) for name in ("margin", "none")]
    cells = [own.assign(flops=each * own["nfe"]) for own, each in zip(cells, (3e9, 1e9), strict=True)]
    assert compare(*cells)[["cost", "cost_ratio"]].iloc[0].tolist() == ["flops", pytest.approx(3)]
    assert "equal in passes but not in FLOPs" in compare(*cells, cost="nfe")["sentence"].item()


@pytest.mark.parametrize(
    ("own", "cost", "said"),
    [
        (answered("margin", {8: 0.3}), None, "margin has no curve"),
        (joined(answered("margin", {8: 0.3}), answered("margin:block=4", {16: 0.5})), None, "margin has no curve"),
        (answered("margin", RISING, unmask_temp=0.5), None, "share no temperature"),
        (answered("margin", RISING), "flops", "a count of FLOPs"),
        (answered("margin", RISING, plugin_share=1.0, plugin_flops=1e9), None, "cannot be compared in passes"),
        (answered("random", RISING), None, "There are: none, random"),
    ],
)
def test_what_cannot_be_compared_says_why(own, cost, said):
    with pytest.raises(UserError, match=said):
        compare(own, answered("none", RISING), cost=cost)
