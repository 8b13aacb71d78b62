"""Perplexity against MAUVE, with the front of the cells that no other beats in both."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_human_point, key, scale_metric, strategy_keys, strategy_style
from care_eval.report.wording import cell_text

_LARGEST_MARKER = 10


def draw(panels: SubFigure, view: SettingView) -> None:
    axes = panels.subplots()
    means = view.means

    def size(nfe: float) -> float:
        return max(2.5, _LARGEST_MARKER * (nfe / means["nfe"].max()) ** 0.5)

    for row in means.dropna(subset=["mauve", "ppl"]).sort_values("nfe", ascending=False).itertuples():
        style = strategy_style(row.strategy)
        style["markerfacecolor"] = style["color"] if row.unmask_temp == 0 else "none"
        axes.errorbar(row.mauve, row.ppl, row.ppl_se, row.mauve_se, markersize=size(row.nfe), elinewidth=0.5, **style)
    front = means[means["on_front"]].sort_values("mauve")
    axes.plot(front["mauve"], front["ppl"], color="black", linestyle="--", linewidth=0.7, zorder=1)
    keys = [
        *strategy_keys(means),
        key("Unmask temp. 0", marker="o"),
        key("Unmask temp. above 0", marker="o", markerfacecolor="none"),
        *(
            key(f"NFE {cell_text('nfe', nfe)}", marker="o", markersize=size(nfe))
            for nfe in sorted({means["nfe"].min(), means["nfe"].max()})
        ),
        key("Pareto front", color="black", linestyle="--", linewidth=0.7),
        *draw_human_point(axes, view),
    ]

    scale_metric(axes, view, "mauve" if means["mauve"].isna().all() else "ppl")
    axes.set(xlabel="MAUVE (higher is closer to human text)", ylabel="Perplexity")
    add_legend(panels, keys)


pages = RowPerSetting(draw)
