"""An equal unmask_temp is equal noise, or the strategy says that it is not."""

import pytest
from support.denoisers import Mixing, run

from care_eval.study.declarations.strategy import NoiseLaw
from care_eval.study.strategies import STRATEGIES, parse_strategy

LENGTH = 12
MODEL, PROMPTS = Mixing(LENGTH), [(n,) for n in range(3)]


@pytest.mark.parametrize("name", [*STRATEGIES, "twin:p2", "twin:remdm_cap", "t2m:on=dus", "remdm_cap:on=margin"])
def test_the_declared_law_says_whether_unmask_temp_is_heard(name):
    calm, noisy = (run(MODEL, name, LENGTH, 4, PROMPTS, unmask_temp).tokens for unmask_temp in (0, 5))
    assert calm.equal(noisy) == (parse_strategy(name).noise_law in (NoiseLaw.RANDOM, NoiseLaw.DEAF))


def test_a_rule_has_the_law_of_its_order():
    for text in ("high_entropy", "twin:p2", "maskgit", "remdm_cap:on=threshold", "mine", "t2m:on=mine"):
        assert parse_strategy(text).noise_law == parse_strategy("none").noise_law
    assert parse_strategy("mine:on=entropy").noise_law == parse_strategy("entropy").noise_law == "noise on entropy"
    assert parse_strategy("remdm_cap").noise_law == parse_strategy("random_order").noise_law
