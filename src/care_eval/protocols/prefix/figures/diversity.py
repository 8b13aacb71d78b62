"""Self-BLEU and Distinct-3 against unmask_temp."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_by_temperature, strategy_keys, swept


def applies(view: SettingView) -> bool:
    return view.is_text and view.means["unmask_temp"].nunique() > 1


def draw(panels: SubFigure, view: SettingView) -> None:
    rows = swept(view.at_one_level())
    directions = {"self_bleu": "lower", "distinct_3": "higher"}
    for axes, (metric, direction) in zip(panels.subplots(1, 2), directions.items(), strict=True):
        human_key = draw_by_temperature(axes, view, rows, metric)
        axes.set_title(f"{direction.capitalize()} is more diverse")
    add_legend(panels, strategy_keys(rows) + human_key, rows["level"].iloc[0])


pages = RowPerSetting(draw, applies)
