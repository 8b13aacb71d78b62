"""Figures of how a canvas changes from step to step, and the files with their numbers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.traces import STATES, Traces
from care_eval.analysis.views import SettingView
from care_eval.report.panels import SHARING_INCHES, Group, GroupPerSetting
from care_eval.report.style import printed, strategy_keys, strategy_label, strategy_style
from care_eval.report.tables import as_csv
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.strategies import BASELINE, HEADLINE, parse_strategy, strategy_rank

# They differ in lightness too, so the figure survives a print in grey.
_COLOURS = ("#F4F4F4", "#9CC3E0", "#000000", "#D55E00", "#F0C419", "#7B3294")
_MOST_PANELS = 5
_MARKERS_PER_LINE = 5
_BY_STEP = {"rate": "Remasks per visible token", "visible": "Visible tokens"}
_where_traced = partial(GroupPerSetting, applies=lambda view: view.traces is not None)


@_where_traced
def token_stability(view: SettingView) -> Group:
    """One sample's positions, step by step: without remasking, with it, and under its twin."""
    traces = cast(Traces, view.traces)
    shown = _shown_strategies(list(traces.samples))
    steps = max(len(traces.samples[name][0]) for name in shown)
    panels = [partial(_draw_states, traces=traces, strategy=strategy, steps=steps) for strategy in shown]
    notes = _notes(traces, shown, f"the first sample of seed {traces.seed}")
    return Group(view.setting, [panels], notes, SHARING_INCHES, least_height=1.2)


def _draw_states(axes: Axes, traces: Traces, strategy: str, steps: int) -> list[Artist]:
    states = traces.states(strategy)
    for number, colour in enumerate(_COLOURS):
        runs = _runs(np.equal(states, number))
        axes.add_collection(PolyCollection(runs, color=colour, linewidth=0, antialiased=False))
    axes.set(title=strategy_label(strategy), xlabel="Step", ylabel="Position")
    axes.set(xlim=(-0.5, steps - 0.5), ylim=(states.shape[1] - 0.5, -0.5))
    axes.locator_params(integer=True)
    used = sorted({*range(STATES.index("remasked") + 1), *np.unique(states)})
    return [Patch(fc=_COLOURS[n], ec="#999999", linewidth=0.3, label=STATES[n].capitalize()) for n in used]


def _shown_strategies(strategies: list[str]) -> list[str]:
    """A user's own come first, and the paper's three, before any other takes the room."""
    papers = {BASELINE, HEADLINE, parse_strategy(HEADLINE).twin.text}
    own = list(filter(_is_own, strategies))
    main = [name for name in strategies if parse_strategy(name).stored.text in papers]
    chosen = main if len(main) >= len(papers) and not own else strategies
    ranked = sorted(chosen, key=lambda name: (name != BASELINE, name not in own, name not in main))
    return sorted(ranked[:_MOST_PANELS], key=strategy_rank)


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


@_where_traced
def replacement_rate(view: SettingView) -> Group:
    """How many tokens each step takes back for each that was visible, and how many stay visible."""
    traces = cast(Traces, view.traces)
    rates = traces.replacement_rates()
    panels = [partial(_draw_by_step, rates=rates, column=column) for column in _BY_STEP]
    return Group(view.setting, [panels], _notes(traces, list(traces.samples), f"{rates['samples'].min()} samples"))


def _draw_by_step(axes: Axes, rates: pd.DataFrame, column: str) -> list[Artist]:
    strategies, every = list(rates.groupby("strategy", sort=False)), max(1, rates["step"].max() // _MARKERS_PER_LINE)
    for number, (strategy, rows) in enumerate(strategies):
        # Strategies with one schedule lie on one line, so their markers take turns.
        style = strategy_style(strategy, markevery=(number * every // len(strategies), every), markersize=3)
        axes.plot(rows["step"], rows[column], linewidth=0.7, **style)
        if column == "rate":
            low, high = (rows["rate"] + side * rows["rate_se"].fillna(0) for side in (-1, 1))
            axes.fill_between(rows["step"], low, high, color=style["color"], alpha=0.2, linewidth=0)
    axes.set(xlabel="Step", ylabel=_BY_STEP[column])
    axes.locator_params("x", integer=True)
    return strategy_keys(rates)


def _notes(traces: Traces, shown: list[str], samples: str) -> list[str]:
    """Says what is shown, and names each strategy of the setting that is not."""
    noise = "as tuned" if np.isnan(traces.unmask_temp) else f"{traces.unmask_temp:g}"
    # A tuned method has another setting at another budget, and is shown all the same.
    present = set(map(strategy_label, traces.samples))
    lacking = {
        "for want of room": [strategy_label(name) for name in traces.samples if name not in shown],
        "not run here": [label for label in map(strategy_label, traces.absent) if label not in present],
    }
    left_out = (f"Left out, {why}: {in_a_list(names)}" for why, names in lacking.items() if names)
    return [f"At {traces.level} and unmasking temperature {noise}; {samples}", *left_out, printed(traces.caveat(shown))]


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
