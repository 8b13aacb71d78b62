"""Tables as Markdown and a terminal list them."""

import pandas as pd

from care_eval.report.tables import readable_table
from care_eval.study.declarations.product import Shown


def listed(shown, **row):
    (subtable,) = readable_table("compare", pd.DataFrame([row]), shown)
    return dict(zip(subtable.columns, *subtable.rows, strict=True))


def test_a_papers_keys_and_values_come_first_and_empty_columns_are_left_out():
    shown = Shown("strategy", "mauve ppl", "steps", more="remasks")
    found = listed(shown, remasks=3, ppl=None, mauve=0.5, mauve_se=0.01, steps=8, strategy="none", other=1)
    assert list(found.items()) == [("strategy", "none"), ("steps", "8"), ("mauve", "0.500 ± 0.010"), ("remasks", "3")]


def test_an_interval_stands_once():
    ends = {"x_low": 1.0, "x_high": 3.0}
    assert listed(Shown(listed="x"), x=2.0, **ends) == {"x": "2.000 (1.000 to 3.000)"}
    assert listed(Shown(listed="x"), x="2 (1 to 3)", **ends) == {"x": "2 (1 to 3)"}
    assert listed(Shown(listed="x x_low x_high"), x=2.0, **ends) == {"x": "2.000", "x_low": "1.000", "x_high": "3.000"}
