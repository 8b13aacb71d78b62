import pytest
from support.studies import config_of

from care_eval.study.config import parse_config
from care_eval.study.plan import plan_study


@pytest.mark.parametrize(
    ("strategies", "built"),
    [
        (["high_entropy", "high_entropy:fraction=0.05"], True),
        (["high_entropy:fraction=0.05", "high_entropy:fraction=0.05,block=6"], False),
        (["high_entropy:fraction=0.05", "random:fraction=0.3"], False),
    ],
)
def test_the_fraction_table_needs_one_rule_at_two_fractions(strategies, built):
    record = plan_study(parse_config(config_of(strategies=strategies)), "test").record
    assert ("remask_fraction" in record.tables) == built
