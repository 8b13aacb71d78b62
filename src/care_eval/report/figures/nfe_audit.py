"""Counted passes at equal nominal steps."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, key, mark_bars, strategy_keys, strategy_style
from care_eval.report.wording import cell_text

_GROUP_WIDTH = 0.84
_LEVEL_LABELS_UP_TO = 16


def applies(view: SettingView) -> bool:
    return True


def draw(panels: SubFigure, view: SettingView) -> None:
    axes = panels.subplots()
    shared = view.passes.groupby("steps")["strategy"].transform("size") > 1
    # Steps that were found for one strategy's budget say nothing of equal steps.
    passes = view.passes[shared] if shared.any() else view.passes
    groups = list(passes.groupby("steps"))
    width = _GROUP_WIDTH / max(len(group) for _, group in groups)
    rotation = 0 if len(passes) <= _LEVEL_LABELS_UP_TO else 90
    for place, (steps, group) in enumerate(groups):
        places = [place + (number - (len(group) - 1) / 2) * width for number in range(len(group))]
        colours = [strategy_style(strategy)["color"] for strategy in group["strategy"]]
        bars = axes.bar(places, group["nfe"], width * 0.9, color=colours)
        for bar, strategy in zip(places, group["strategy"], strict=True):
            mark_bars(axes, [bar], strategy)
        labels = [cell_text("nfe", nfe) for nfe in group["nfe"]]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        axes.bar_label(bars, labels, fontsize=7, padding=2.5, rotation=rotation, bbox=backing)
        axes.hlines(steps, places[0] - width * 0.6, places[-1] + width * 0.6, colors="black", linestyles="--", lw=0.8)
    axes.set_xticks(range(len(groups)), [str(steps) for steps, _ in groups])
    axes.set(xlabel="Nominal steps", ylabel="Counted passes (NFE)", ymargin=0.12)
    add_legend(panels, [*strategy_keys(passes), key("Nominal count", color="black", linestyle="--")])


pages = RowPerSetting(draw, applies)
