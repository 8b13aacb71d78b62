import pandas as pd
import pytest

from care_eval.analysis.selection import named_by
from care_eval.study.declarations.strategy import StrategyPlugin

MINE = StrategyPlugin(
    name="mine", class_name="Mine", remasks=True, defaults={"a": 1, "b": 0.5}, source="mine.py", fingerprint="0"
)
# Each row's strategy, its budget, and the setting that was found for that.
ROWS = pd.DataFrame(
    [
        ("random", None, None),
        ("random:fraction=0.3", None, None),
        ("random:fraction=0.3,on=margin", None, None),
        ("twin:high_entropy", None, None),
        ("twin:high_entropy", 8, None),
        ("threshold", None, None),
        ("threshold", 8, "tau=0.4"),
        ("threshold:tau=0.9", 8, None),
        ("threshold:block=4", 8, "tau=0.3"),
        ("threshold:tau=0.9,block=4", 8, None),
        ("mine", None, None),
        ("mine:a=2", None, None),
    ],
    columns=["strategy", "budget", "dial"],
)


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("random", [0, 1]),
        ("random:fraction=0.15", [0]),
        ("random: block=0, fraction=.30", [1]),
        ("random:on=margin", [2]),
        ("random:fraction=0.2", []),
        ("twin:random", [3]),
        ("twin:high_entropy", [3, 4]),
        ("threshold", [5, 6, 7, 8, 9]),
        ("threshold:tau=0.9", [5, 7]),
        ("threshold:block=4", [8]),
        ("threshold:block=4,tau=0.9", [9]),
        ("mine", [10, 11]),
        ("mine:b=0.5", [10]),
        ("mine:b=0.5,a=2", [11]),
        ("margin", []),
    ],
)
def test_what_a_name_stands_for(name, places):
    assert list(ROWS.index[named_by(name, ROWS, lambda: {"mine": MINE})]) == places


def test_without_its_plug_in_a_name_is_found_as_the_tables_spell_it():
    assert [list(ROWS.index[named_by(name, ROWS)]) for name in ("mine:a=2.0", "mine:a=1")] == [[11], []]
    assert named_by("mine:a=2", ROWS[:0]).empty
