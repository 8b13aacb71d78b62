"""All of a figure's settings on one page."""

import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from support.cells import SETTING, joined, made_up
from support.figures import faults

from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.report.figures import nfe_audit
from care_eval.report.look import Look, looking
from care_eval.report.pages import house_style, wrapped
from care_eval.report.panels import FitsNoPage, Group, one_page
from care_eval.report.style import key, strategy_label

MODELS = ("llada-8b-instruct", "tiny-a2d-qwen-06b", "dream-7b-base", "llada-moe-7b-a1b")
NAMES = {"random": "A method with a name that is far longer than one column of a paper is wide (ours)"}


def panel(strategy, high=1):
    def draw(axes):
        axes.plot([0, 1], [0, high])
        axes.set(title=strategy_label(strategy), xlabel="Passes for k answers", ylabel="Remasks per visible token")
        axes.set_xticks([0, 0.1, 0.25, 1], ["0", "0.1", "0.25", "1"])
        return [key(strategy_label(strategy), gid=strategy, marker="o")]

    return draw


def drawn(groups, **look):
    with house_style(), looking(Look(names=NAMES, **look)):
        (page,) = one_page(groups)
    return page


def groups_of(models, *panels, **others):
    return [Group(SETTING | {"model": model}, [panels], **others) for model in models]


@pytest.mark.parametrize("inches", [3.25, 5.5])
def test_long_names_wrap_and_nothing_is_cut_off(inches):
    page = drawn(groups_of(MODELS[:2], panel("remdm_cap"), panel("random")), inches=inches)
    assert (page.get_figwidth(), len(page.axes), faults(page)) == (inches, 4, [])
    (legend,) = page.legends
    assert [" ".join(text.get_text().split()) for text in legend.texts] == [NAMES["random"], "ReMDM-cap"]
    assert page.axes[2].get_title("left").replace("-\n", "-").split() == ["(b)", "Tiny-A2D-Qwen-0.6B"]


def test_the_check_finds_each_kind_of_fault():
    page = Figure(figsize=(2, 1))
    for x, y, words, size in (
        (0.9, 0.8, "cut off", 8),
        (0, 0.5, "high_entropy", 8),
        (0, 0.5, "over", 8),
        (0, 0.1, "a", 4),
    ):
        page.text(x, y, words, size=size)
    found = " ".join(faults(page))
    assert all(words in found for words in ("is cut off", "high_entropy", "runs into", "too small"))


def test_a_name_breaks_only_at_a_space_or_a_hyphen():
    font = FontProperties(size=8)
    assert wrapped("Twin of ReMDM-cap", 0.8, font) == "Twin of\nReMDM-cap"
    assert wrapped("Twin of ReMDM-cap", 0.01, font) == "Twin\nof\nReMDM-\ncap"


def test_a_scale_is_shared_within_a_setting_and_a_note_names_its_settings():
    groups = groups_of(MODELS[:1], panel("none"), panel("none", 10), notes=["all"])
    groups += groups_of(MODELS[1:3], panel("none"), notes=["all", "some"])
    page = drawn(groups)
    assert [round(axes.get_ylim()[1]) for axes in page.axes] == [11, 11, 1, 1]
    assert page.get_label().startswith("OpenWebText, 250 samples")
    assert page.get_label().endswith(". All. (b–c) Some.")


def test_what_fits_no_page_is_refused_with_what_to_choose_or_else_trimmed():
    groups = groups_of(MODELS, panel("none"), least_height=2)
    with pytest.raises(FitsNoPage, match="4 settings, as with --where model=llada-8b-instruct;"):
        drawn(groups, inches=2, tallest=4)
    with pytest.raises(FitsNoPage, match=r"needs a width of 4\.5 inches"):
        drawn(groups_of(MODELS[:1], panel("none"), least_width=4), inches=3.25, tallest=8)
    page = drawn(groups, inches=2, tallest=4, trims=True)
    assert (len(page.axes), page.get_figheight() < 4, "no room for 3 more" in page.get_label()) == (1, True, True)


def test_the_audit_of_passes_has_no_bars_for_what_a_dial_found():
    dialled = (
        made_up(f"threshold:tau={tau}", 32, nfe, [nfe], budget_dials=[[f"tau={tau}"]] * 3, by_steps=False)
        for tau, nfe in ((0.2, 8), (0.6, 16))
    )
    cells = joined(made_up("none", 32, 32, budget_dials=[[]] * 3), *dialled)
    with house_style():
        (page,) = nfe_audit(setting_views(cells.assign(nfe_min=1, nfe_max=1, saturated=False), BY_SEED))
    assert [bar.get_height() for bar in page.axes[0].patches] == [32]
    assert "own parameter are left out" in page.get_label()
