"""One sample's positions, step by step: without remasking, with it, and under its twin."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from care_eval.analysis.traces import STATES
from care_eval.analysis.views import SettingView
from care_eval.protocols.prefix.figures.replacement_rate import add_caveat, traced
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, strategy_label
from care_eval.study.strategies import BASELINE, HEADLINE, STRATEGIES, base_name, order_of, shared_twin, twin_of

# They differ in lightness too, so the figure survives a print in grey.
_COLOURS = ("#F4F4F4", "#9CC3E0", "#000000", "#D55E00", "#F0C419", "#7B3294")
_MOST_PANELS = 5


def applies(view: SettingView) -> bool:
    return view.traces is not None


def draw(panels: SubFigure, view: SettingView) -> None:
    assert view.traces is not None
    traces, wanted = view.traces, (BASELINE, HEADLINE, twin_of(HEADLINE))
    # A user's own strategies first, and the paper's three, before any other takes the room.
    ranked = sorted(
        traces.samples, key=lambda name: (name != BASELINE, not _is_own(name), shared_twin(name) not in wanted)
    )
    first = [name for name in ranked if _is_own(name) or shared_twin(name) in wanted]
    chosen = (first if len(first) >= len(wanted) and not any(map(_is_own, first)) else ranked)[:_MOST_PANELS]
    shown = [name for name in traces.samples if name in chosen]
    row = panels.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)[0]
    used = set(range(STATES.index("remasked") + 1))
    for axes, strategy in zip(row, shown, strict=True):
        states = traces.states(strategy)
        used |= set(np.unique(states))
        for number, colour in enumerate(_COLOURS):
            axes.add_collection(
                PolyCollection(_runs(np.equal(states, number)), color=colour, linewidth=0, antialiased=False)
            )
        axes.set(
            title=strategy_label(strategy, 70 // len(shown)),
            xlabel="Step",
            ylabel="Position",
            ylim=(states.shape[1] - 0.5, -0.5),
        )
        axes.set_xlim(-0.5, max(len(traces.samples[name][0]) for name in shown) - 0.5)
        axes.locator_params(integer=True)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.label_outer()
    keys = [Patch(facecolor=_COLOURS[n], edgecolor="#999999", linewidth=0.3, label=STATES[n]) for n in sorted(used)]
    add_legend(panels, keys, f"{traces.level}\n{traces.noise}\nseed {traces.seed}, first sample")
    add_caveat(panels, traces.left_out(shown), traces.caveat(shown))


def _is_own(strategy: str) -> bool:
    return bool({base_name(strategy), base_name(order_of(strategy))} - {"", *STRATEGIES})


def _runs(holds: np.ndarray) -> list[np.ndarray]:
    """A rectangle for each run of steps at one position, which keeps a vector file small."""
    positions, steps = np.nonzero(np.diff(holds.T, prepend=False, append=False))
    runs = zip(positions[::2], steps[::2], steps[1::2], strict=True)
    return [np.array([(start, y), (end, y), (end, y + 1), (start, y + 1)]) - 0.5 for y, start, end in runs]


def write_data(path: Path, warning: str, views: Sequence[SettingView]) -> None:
    found = traced(views)
    settings = [about | {"caveat": traces.caveat(list(traces.samples))} for about, traces in found]
    arrays = {"states": np.array(STATES), "settings": np.array([pd.Series(about).to_json() for about in settings])}
    arrays |= {"partial": np.array(warning)} if warning else {}
    for number, (_, traces) in enumerate(found):
        arrays |= {f"{number}/{strategy}": traces.states(strategy) for strategy in traces.samples}
    with path.open("wb") as output:
        np.savez_compressed(output, allow_pickle=False, **arrays)


pages = RowPerSetting(draw, applies)
