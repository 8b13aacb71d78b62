"""What is declared of a strategy agrees with its code."""

import pytest

from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import STRATEGIES, parse_strategy


@pytest.mark.parametrize("name", [name for name, each in STRATEGIES.items() if not each.sampler])
def test_a_strategy_is_built_as_it_is_declared(name):
    method, declared = procedure_of(parse_strategy(name)), STRATEGIES[name]
    assert method.adaptive == declared.adaptive
    assert (method.rule is not None) == declared.remasks
    if declared.remasks:
        assert method.rule.reads_shadow == declared.reads_shadow
        assert method.order.reopens_blocks == declared.reopens_blocks
    assert parse_strategy(name).has_adaptive_order == method.order.adaptive
