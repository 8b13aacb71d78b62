"""How many tokens each step takes back for each that was visible, and how many stay visible."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import SubFigure

from care_eval.analysis.traces import Traces
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, add_note, strategy_keys, strategy_style
from care_eval.report.tables import as_csv
from care_eval.study.declarations.axis import OPTIONAL

_MARKERS_PER_LINE = 5


def applies(view: SettingView) -> bool:
    return view.traces is not None


def draw(panels: SubFigure, view: SettingView) -> None:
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
    shown = list(view.traces.samples)
    add_caveat(panels, view.traces.left_out(shown), view.traces.caveat(shown))


def add_caveat(panels: SubFigure, *caveats: str) -> None:
    add_note(panels, " ".join(filter(None, caveats)))


def write_data(path: Path, warning: str, views: Sequence[SettingView]) -> None:
    shown = ("model", "task", "token_temp", *OPTIONAL, "level", "unmask_temp", "seed")
    tables = [
        traces.replacement_rates().assign(**{name: about[name] for name in shown if name in about})
        for about, traces in traced(views)
    ]
    table = pd.concat(tables or [pd.DataFrame()]).round(6)
    path.write_text(as_csv(table.assign(partial=warning) if warning else table), encoding="utf-8")


def traced(views: Sequence[SettingView]) -> list[tuple[dict[str, Any], Traces]]:
    """Each setting's traces, after what they are of."""
    found = ((view.setting, view.traces) for view in views if view.traces is not None)
    return [(setting | {"level": t.level, "unmask_temp": t.unmask_temp, "seed": t.seed}, t) for setting, t in found]


pages = RowPerSetting(draw, applies)
