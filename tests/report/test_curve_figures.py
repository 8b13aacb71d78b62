"""What the figures of curves draw."""

import numpy as np
import pandas as pd
import pytest
from support.cells import joined, made_up

from care_eval.analysis.curves import with_seconds
from care_eval.analysis.paired import BY_SEED
from care_eval.report import curve_figures
from care_eval.report.look import Look, looking, places_of

# Each line's strategies and passes.
LINES = {
    "No remasking": [("none", 16, 16), ("none", 64, 64)],
    "Threshold": [("threshold:tau=0.7", 128, 40), ("threshold:tau=0.5", 128, 20)],
    "Threshold (block 8)": [("threshold:tau=0.5,block=8", 128, 30), ("threshold:tau=0.7,block=8", 128, 50)],
}
OTHERS = {"nfe_min": 1, "nfe_max": 1, "text_tokens": 128.0}
CELLS = joined(*(made_up(*cell, mauve=cell[2] / 100, **OTHERS) for line in LINES.values() for cell in line))
CELLS = CELLS.assign(saturated=False, flops=1e9 * CELLS["nfe"], samples_file=CELLS["samples_hash"])


def drawn(figure, cells=CELLS, **chosen):
    with looking(Look(places=places_of(cells["strategy"]), **chosen)):
        (page,) = figure(cells, BY_SEED)
    return page, [bars.lines[0] for bars in page.axes[0].containers]


@pytest.mark.parametrize(("figure", "panels", "per_pass"), [("curves", 4, 1), ("quality_vs_flops", 2, 1e9)])
def test_each_curve_is_one_line_with_a_look_of_its_own(figure, panels, per_pass):
    page, lines = drawn(getattr(curve_figures, figure))
    assert (len(page.axes), page.axes[0].get_xscale()) == (panels, "log")
    assert [text.get_text() for text in page.legends[0].texts] == [*LINES, "Human reference"]
    for line, cells in zip(lines, LINES.values(), strict=True):
        passes = np.sort([nfe for *_, nfe in cells])
        assert line.get_xydata() == pytest.approx(np.column_stack([per_pass * passes, passes / 100]))
    assert len({line.get_marker() for line in lines}) == 3 and lines[1].get_color() == lines[2].get_color()


def test_seconds_are_those_of_the_seed_that_was_timed():
    timed = CELLS.query("seed == 42")
    seconds = pd.DataFrame({"samples_file": timed["samples_file"], "seconds": timed["nfe"] / 8})
    cells = with_seconds(CELLS, seconds.assign(device="cpu", batch_size=4))
    page, lines = drawn(curve_figures.curves, cells, cost="seconds", metrics=("ppl",))
    assert lines[0].get_xydata().tolist() == [[2, 20], [8, 20]]
    assert "Timed on cpu, in batches of 4." in page.get_label()
