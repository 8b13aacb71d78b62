"""A strategy's dial, as it is declared."""

import pytest
from support.plugins import save_strategies

from care_eval.errors import UserError
from care_eval.plugins.definitions import generators_in
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.strategies import STRATEGIES, parse_strategy

SOURCE = """
from care_eval import RemaskingStrategy
raise SystemExit("It is read, and not run.")

class Mine(RemaskingStrategy):
    tau = 0.9
    k = 2
    word = "a"
    dial = {}
"""


def plugin_with(folder, dial):
    return generators_in(str(save_strategies(folder, SOURCE.format(dial))))[0]


@pytest.mark.parametrize(
    ("written", "read"),
    [('("tau", 0, 1)', ("tau", 0.0, 1.0)), ('["k", 1, 8]', ("k", 1, 8)), ('("k", 1, 8.0)', ("k", 1.0, 8.0))],
)
def test_a_plug_in_declares_its_dial_and_keeps_it_when_recorded(tmp_path, written, read):
    plugin = StrategyPlugin.model_validate_json(plugin_with(tmp_path, written).to_json())
    assert repr(tuple(parse_strategy("Mine").with_plugin({"Mine": plugin}).dial)) == repr(read)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('"tau"', "Name a setting and its range"),
        ('("tau", 1)', "Name a setting and its range"),
        ('("tua", 0, 1)', "tau"),
        ('("word", 0, 1)', "dial of Mine"),
        ('("tau", 1, 0)', "the lower one first"),
        ('("tau", 0, "1")', "two finite numbers"),
        ('("tau", 0, 1e999)', "two finite numbers"),
        ('("tau", 0, 1 / 2)', "write Mine.dial out"),
    ],
)
def test_a_wrong_dial_is_refused(tmp_path, written, message):
    with pytest.raises(UserError, match=message):
        plugin_with(tmp_path, written)


@pytest.mark.parametrize(
    ("name", "dial", "is_open"),
    [
        ("none", None, False),
        ("t2m", None, False),
        ("threshold:block=8", "tau", True),
        ("threshold:tau=0.9", "tau", False),
        ("twin:wino", "tau", True),
        ("t2m:tau=0.4,on=threshold", "on.tau", True),
        ("t2m:on=factor,on.f=1", "on.f", False),
        ("t2m:on=margin", None, False),
    ],
)
def test_a_name_leaves_its_dial_open_or_sets_it(name, dial, is_open):
    strategy = parse_strategy(name)
    assert (strategy.dial and strategy.dial.setting, strategy.open_dial is not None) == (dial, is_open)


def test_each_adaptive_order_has_a_dial_whose_ends_are_allowed():
    for name, declared in STRATEGIES.items():
        assert declared.sampler or (declared.dial is not None) == parse_strategy(name).has_adaptive_order
        for end in declared.dial[1:] if declared.dial else ():
            assert declared.settings[declared.dial.setting].read(str(end), declared.dial.setting, declared.name) == end
