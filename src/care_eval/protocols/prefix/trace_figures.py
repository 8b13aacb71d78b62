"""Figures of how a canvas changes from step to step, and the files with their numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from care_eval.analysis.traces import STATES, Traces
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, add_note, strategy_keys, strategy_label, strategy_style
from care_eval.report.tables import as_csv
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.strategies import BASELINE, HEADLINE, parse_strategy

# They differ in lightness too, so the figure survives a print in grey.
_COLOURS = ("#F4F4F4", "#9CC3E0", "#000000", "#D55E00", "#F0C419", "#7B3294")
_MOST_PANELS = 5
_MARKERS_PER_LINE = 5


def _has_traces(view: SettingView) -> bool:
    return view.traces is not None


def _draw_token_stability(panels: SubFigure, view: SettingView) -> None:
    """One sample's positions, step by step: without remasking, with it, and under its twin."""
    assert view.traces is not None
    traces, shown = view.traces, _shown_strategies(list(view.traces.samples))
    row = panels.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)[0]
    used = set(range(STATES.index("remasked") + 1))
    for axes, strategy in zip(row, shown, strict=True):
        states = traces.states(strategy)
        used |= set(np.unique(states))
        for number, colour in enumerate(_COLOURS):
            axes.add_collection(
                PolyCollection(_runs(np.equal(states, number)), color=colour, linewidth=0, antialiased=False)
            )
        title = strategy_label(strategy, 70 // len(shown))
        axes.set(title=title, xlabel="Step", ylabel="Position", ylim=(states.shape[1] - 0.5, -0.5))
        axes.set_xlim(-0.5, max(len(traces.samples[name][0]) for name in shown) - 0.5)
        axes.locator_params(integer=True)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.label_outer()
    keys = [Patch(facecolor=_COLOURS[n], edgecolor="#999999", linewidth=0.3, label=STATES[n]) for n in sorted(used)]
    add_legend(panels, keys, f"{traces.level}\n{traces.noise}\nseed {traces.seed}, first sample")
    _add_caveats(panels, traces, shown)


def _shown_strategies(strategies: list[str]) -> list[str]:
    """A user's own come first, and the paper's three, before any other takes the room."""
    papers = {BASELINE, HEADLINE, parse_strategy(HEADLINE).twin.text}
    own = [name for name in strategies if _is_own(name)]
    main = [name for name in strategies if parse_strategy(name).stored.text in papers]
    chosen = main if len(main) >= len(papers) and not own else strategies
    ranked = sorted(chosen, key=lambda name: (name != BASELINE, name not in own, name not in main))
    return [name for name in strategies if name in ranked[:_MOST_PANELS]]


def _is_own(strategy: str) -> bool:
    return any(part and not part.built_in for part in (parse_strategy(strategy), parse_strategy(strategy).order))


def _runs(holds: np.ndarray) -> list[np.ndarray]:
    """A rectangle for each run of steps at one position, which keeps a vector file small."""
    positions, steps = np.nonzero(np.diff(holds.T, prepend=False, append=False))
    runs = zip(positions[::2], steps[::2], steps[1::2], strict=True)
    return [np.array([(start, y), (end, y), (end, y + 1), (start, y + 1)]) - 0.5 for y, start, end in runs]


def write_token_stability(path: Path, warning: str, views: Sequence[SettingView]) -> None:
    found = _traced(views)
    settings = [about | {"caveat": traces.caveat(list(traces.samples))} for about, traces in found]
    arrays = {"states": np.array(STATES), "settings": np.array([pd.Series(about).to_json() for about in settings])}
    if warning:
        arrays["partial"] = np.array(warning)
    for number, (_, traces) in enumerate(found):
        arrays |= {f"{number}/{strategy}": traces.states(strategy) for strategy in traces.samples}
    with path.open("wb") as output:
        np.savez_compressed(output, allow_pickle=False, **arrays)


token_stability = RowPerSetting(_draw_token_stability, _has_traces)


def _draw_replacement_rate(panels: SubFigure, view: SettingView) -> None:
    """How many tokens each step takes back for each that was visible, and how many stay visible."""
    assert view.traces is not None
    rates = view.traces.replacement_rates()
    lost, visible = panels.subplots(1, 2, sharex=True)
    strategies, every = list(rates.groupby("strategy", sort=False)), max(1, rates["step"].max() // _MARKERS_PER_LINE)
    for number, (strategy, rows) in enumerate(strategies):
        # Strategies with one schedule lie on one line, so their markers take turns.
        style = strategy_style(strategy) | {"markevery": (number * every // len(strategies), every), "markersize": 3.5}
        error = rows["rate_se"].fillna(0)
        lost.plot(rows["step"], rows["rate"], linewidth=0.7, **style)
        lost.fill_between(
            rows["step"], rows["rate"] - error, rows["rate"] + error, color=style["color"], alpha=0.2, lw=0
        )
        visible.plot(rows["step"], rows["visible"], linewidth=0.7, **style)
    lost.set(xlabel="Step", ylabel="Remasks per visible token")
    visible.set(xlabel="Step", ylabel="Visible tokens", ylim=(0, 1.03 * view.setting["generate_tokens"]))
    lost.locator_params("x", integer=True)
    title = f"{view.traces.level}\n{view.traces.noise}\n{rates['samples'].min()} samples"
    add_legend(panels, strategy_keys(rates), title)
    _add_caveats(panels, view.traces, list(view.traces.samples))


def _add_caveats(panels: SubFigure, traces: Traces, shown: list[str]) -> None:
    add_note(panels, f"{traces.left_out(shown)} {traces.caveat(shown)}".strip())


def write_replacement_rate(path: Path, warning: str, views: Sequence[SettingView]) -> None:
    shown = ("model", "task", "token_temp", *OPTIONAL, "level", "unmask_temp", "seed")
    tables = [
        traces.replacement_rates().assign(**{name: about[name] for name in shown if name in about})
        for about, traces in _traced(views)
    ]
    table = pd.concat(tables or [pd.DataFrame()]).round(6)
    path.write_text(as_csv(table.assign(partial=warning) if warning else table), encoding="utf-8")


def _traced(views: Sequence[SettingView]) -> list[tuple[dict[str, Any], Traces]]:
    """Each setting's traces, after what they are of."""
    found = ((view.setting, view.traces) for view in views if view.traces is not None)
    return [(setting | {"level": t.level, "unmask_temp": t.unmask_temp, "seed": t.seed}, t) for setting, t in found]


replacement_rate = RowPerSetting(_draw_replacement_rate, _has_traces)
