import random
from dataclasses import replace

import pytest
from support.denoisers import PROTOCOL

from care_eval.decoding import foresight
from care_eval.decoding.budgets import count_passes
from care_eval.decoding.foresight import foreseen_cost
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy


@pytest.mark.parametrize("name", PROTOCOL)
def test_the_foreseen_cost_is_what_the_loop_counts(name):
    luck = random.Random(name)
    for _ in range(12):
        length = luck.choice([1, 2, 3, 7, 10, 16])
        steps, fraction = luck.randint(1, 4 * length), luck.choice([0.05, 0.15, 0.3, 0.5, 1])
        built = procedure_of(parse_strategy(name if name == "none" else f"{name}:fraction={fraction}"))
        for procedure in [built] if name == "none" else [built, replace(built, is_twin=True)]:
            assert foreseen_cost(procedure, length, steps) == count_passes(procedure, length, steps), (length, steps)


@pytest.mark.parametrize("text", ["high_entropy:cfg=1", "high_entropy:block=4", "maskgit", "best_of:k=2", "origin"])
def test_other_strategies_are_run(text):
    procedure = procedure_of(parse_strategy(text))
    assert foreseen_cost(procedure, 12, 7) == count_passes(procedure, 12, 7)


def test_a_long_run_of_the_protocol_is_foreseen_from_short_ones(monkeypatch):
    def counted(procedure, length, steps):
        assert steps <= 4
        return count_passes(procedure, length, steps)

    monkeypatch.setattr(foresight, "count_passes", counted)
    assert foreseen_cost(procedure_of(parse_strategy("high_entropy")), 128, 256).max_nfe == 437
