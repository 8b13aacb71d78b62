"""A figure is one page: a titled group of panels for each model or task, above one legend."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from care_eval.analysis.groups import SETTING_AXES
from care_eval.analysis.views import SettingView
from care_eval.errors import UserError
from care_eval.report.look import look
from care_eval.report.names import capitalised, letter
from care_eval.report.pages import add_legend, fit, thin_out_ticks
from care_eval.report.style import printed
from care_eval.report.wording import printed_settings

#: It draws on the axes, and gives its keys for the legend.
Panel = Callable[[Axes], Iterable[Artist]]
#: The least width of a panel with its gap, and of one that shares its neighbour's vertical axis.
PANEL_INCHES, SHARING_INCHES = 1.25, 0.9
# A panel's height follows its width, within bounds for itself and for all rows together.
_ASPECT, _LOWEST, _HIGHEST, _LOWEST_FIGURE, _HIGHEST_FIGURE = 0.58, 0.85, 1.8, 1.25, 3.6
# About what the first vertical axis and the labels of a row take.
_AXIS_INCHES, _LABELS_INCHES = 0.45, 0.5
_PAD_INCHES, _OUTDENT_INCHES = 0.04, 0.15
_FULL_ENOUGH = 0.8


class FitsNoPage(UserError):
    """The chosen figure is too high, or its panels too wide."""


@dataclass(frozen=True)
class Group:
    """One setting's panels. Those with one label on their vertical axis share it, and a row that is too long wraps."""

    setting: Mapping[str, Any]
    rows: Sequence[Sequence[Panel]]
    #: What the caption must say of them.
    notes: Sequence[str] = ()
    #: What one panel needs.
    least_width: float = PANEL_INCHES
    least_height: float = 0
    projection: str | None = None


class _Spot(NamedTuple):
    group: int
    row: int
    column: int
    span: int


@dataclass(frozen=True)
class GroupPerSetting:
    """Makes a figure with a group for each setting that it applies to."""

    group: Callable[[SettingView], Group]
    applies: Callable[[SettingView], bool] = lambda view: view.is_text

    def __call__(self, views: Sequence[SettingView], table: pd.DataFrame | None = None) -> Iterator[Figure]:
        """Each view is given its own rows of the `table`."""
        views = views if table is None else with_their_rows(views, table)
        return one_page([self.group(view) for view in views if self.applies(view)])


def shortfalls(view: SettingView) -> list[str]:
    return list(map(printed, view.shortfalls))


def with_their_rows(views: Sequence[SettingView], table: pd.DataFrame) -> list[SettingView]:
    """Rows without a level of an axis, as an ANOVA's over that axis, get one view that names no level of it."""
    found: dict[tuple[Any, ...], SettingView] = {}
    for view in views:
        names = [name for name in SETTING_AXES if name in view.setting]
        axes = table.reindex(columns=names)
        is_about = (axes.isna() | (axes == [view.setting[name] for name in names])).all(axis=1)
        rows = table[is_about & (table["setup"] == view.setting["setup"])]
        for are_missing, own in rows.groupby([axes[name].isna() for name in names]):
            spanned = list(compress(names, are_missing))
            setting = {name: value for name, value in view.setting.items() if name not in spanned}
            found.setdefault(tuple(setting.items()), replace(view, setting=setting, table=own))
    return list(found.values())


def one_page(groups: Sequence[Group]) -> Iterator[Figure]:
    """Yields nothing if there are no groups. The page's label holds what its caption must say."""
    if not groups:
        return
    count, tallest = len(groups), look().tallest
    # The panels alone rule most of a large study out, before anything is drawn.
    while count > 1 and _least_inches(groups[:count]) > tallest:
        count -= 1
    if not look().trims:
        _require_room(groups, _least_inches(groups))
    page = _drawn(groups, count)
    if not look().trims:
        _require_room(groups, page.get_figheight())
    while count > 1 and page.get_figheight() > tallest:
        page = _drawn(groups, count := max(1, int(count * tallest / page.get_figheight())))
    yield page


def _drawn(every: Sequence[Group], count: int) -> Figure:
    """The page of the first `count` groups."""
    groups = every[:count]
    panels = _arranged(groups)
    rows, columns, height = _measures(groups, panels)
    page = Figure(figsize=(look().inches, rows * (height + 2 * _LABELS_INCHES)))
    FigureCanvasAgg(page)
    engine = ConstrainedLayoutEngine(h_pad=_PAD_INCHES, w_pad=_PAD_INCHES, hspace=0, wspace=0)
    page.set_layout_engine(engine)
    grid, axes, keys = page.add_gridspec(rows, columns), {}, list[Artist]()
    for spot, panel in panels.items():
        place = grid[spot.row, spot.column : spot.column + spot.span]
        axes[spot] = page.add_subplot(place, projection=groups[spot.group].projection)
        keys += panel(axes[spot])
        fit(axes[spot].yaxis.label, height + 2 * _PAD_INCHES)
    _say_each_once(axes)
    titles, words = printed_settings([group.setting for group in groups], look().names)
    # How the texts wrap and how high the page is follow from how wide the panels turn out.
    engine.execute(page)
    for number, title in enumerate(titles):
        heading = f"{_lettered([number])} {title}" if count > 1 else ""
        _fit_texts([own for spot, own in axes.items() if spot.group == number], heading)
    page.set_figheight(add_legend(page, keys) + rows * (height + 2 * _PAD_INCHES) + _inches_of_labels(axes))
    lacking = [f"The page has no room for {len(every) - count} more of the study's settings."] if every[count:] else []
    page.set_label(" ".join([words, *_notes(groups), *lacking]))
    return page


def _arranged(groups: Sequence[Group]) -> dict[_Spot, Panel]:
    """The widest arrangement that wraps no row needlessly, and has few holes."""
    room = look().inches - _AXIS_INCHES
    most = max(1, int(room / min(group.least_width for group in groups)))

    def merit(panels: Mapping[_Spot, Panel]) -> tuple[int, float]:
        rows, columns, _ = _measures(groups, panels)
        lines = len({(spot.group, spot.row) for spot in panels})
        return -lines, min(_FULL_ENOUGH, sum(spot.span for spot in panels) / (rows * columns))

    return max((_in_lines(groups, across, room) for across in range(most, most // 2, -1)), key=merit)


def _in_lines(groups: Sequence[Group], across: int, room: float) -> dict[_Spot, Panel]:
    """Groups follow one another as words do, in lines of `across` columns."""
    panels, top, bottom, left = dict[_Spot, Panel](), 0, 0, 0
    for number, group in enumerate(groups):
        span, longest = min(across, math.ceil(group.least_width * across / room)), max(map(len, group.rows))
        columns = math.ceil(longest / math.ceil(longest / (across // span)))
        rows = [row[start : start + columns] for row in group.rows for start in range(0, len(row), columns)]
        if left + columns * span > across:
            top, left = bottom, 0
        for y, row in enumerate(rows):
            panels |= {_Spot(number, top + y, left + x * span, span): panel for x, panel in enumerate(row)}
        left, bottom = left + columns * span, max(bottom, top + len(rows))
    return panels


def _measures(groups: Sequence[Group], spots: Collection[_Spot]) -> tuple[int, int, float]:
    """The grid's rows and columns, and the height of a panel."""
    rows, columns = max(spot.row for spot in spots) + 1, max(spot.column + spot.span for spot in spots)
    width = (look().inches - _AXIS_INCHES) / columns * min(spot.span for spot in spots)
    least = max(_LOWEST, _LOWEST_FIGURE / rows, *(group.least_height for group in groups))
    return rows, columns, max(least, min(_HIGHEST, _HIGHEST_FIGURE / rows, _ASPECT * width))


def _least_inches(groups: Sequence[Group]) -> float:
    rows, _, height = _measures(groups, _arranged(groups))
    return rows * (height + 2 * _PAD_INCHES) + _LABELS_INCHES


def _require_room(groups: Sequence[Group], inches_high: float) -> None:
    widest = max(group.least_width for group in groups) + _AXIS_INCHES
    if math.isfinite(look().tallest) and widest > look().inches:
        raise FitsNoPage(
            f"A panel of this figure needs a width of {math.ceil(10 * widest) / 10:g} inches, and has "
            f"{look().inches:g}. Give a greater --width, or choose less with --strategy or --where."
        )
    if inches_high > look().tallest:
        first, columns = groups[0].setting, ("model", "task", "corpus", "template", *SETTING_AXES)
        kept, example = groups, list[str]()
        for name in (name for name in columns if pd.notna(first.get(name))):
            if len(same := [group for group in kept if group.setting.get(name) == first[name]]) < len(kept):
                kept, example = same, [*example, f"{name}={first[name]}"]
        choice = f"some of its {len(groups)} settings, as with --where {' '.join(example)}"
        raise FitsNoPage(
            f"At a width of {look().inches:g} inches this figure is at least {inches_high:.1f} high, and a page has "
            f"room for {look().tallest:g}. Choose {choice if example else 'fewer temperatures or steps with --where'}; "
            "for curves, fewer metrics with --columns; or a greater --width."
        )


def _say_each_once(panels: Mapping[_Spot, Axes]) -> None:
    """Drops each label, title and scale that a neighbour has too."""
    labels = {spot: (axes.get_xlabel(), axes.get_ylabel(), axes.get_title()) for spot, axes in panels.items()}
    firsts: dict[tuple[int, str], Axes] = {}
    for spot, axes in panels.items():
        if (first := firsts.setdefault((spot.group, axes.get_ylabel()), axes)) is not axes:
            axes.sharey(first)
            axes.autoscale_view(scalex=False)
    for spot, axes in panels.items():
        across, up, title = labels[spot]
        for other, neighbour in panels.items():
            if (other.row, other.column + other.span) == (spot.row, spot.column) and labels[other][1] == up:
                axes.set_ylabel("")
                axes.tick_params(labelleft=other.group != spot.group)
            if other == spot._replace(row=spot.row + 1) and labels[other][2] == title:
                neighbour.set_title("")
                if labels[other][0] == across and neighbour.get_xlim() == axes.get_xlim():
                    axes.set_xlabel("")
                    axes.tick_params(labelbottom=False)


def _fit_texts(group: Sequence[Axes], title: str) -> None:
    """The title stands flush left above the group."""
    inches = group[0].figure.dpi_scale_trans.inverted()
    boxes = [axes.get_position(original=True).transformed(axes.figure.transSubfigure + inches) for axes in group]
    for axes, box in zip(group, boxes, strict=True):
        fit(axes.title, box.width + _PAD_INCHES)
        fit(axes.xaxis.label, box.width + _PAD_INCHES)
        thin_out_ticks(axes)
    if title:
        top = [axes.get_title() for axes, box in zip(group, boxes, strict=True) if box.y1 > boxes[0].y0]
        heading = group[0].set_title(title, loc="left", x=-_OUTDENT_INCHES / boxes[0].width, fontweight="bold")
        fit(heading, max(box.x1 for box in boxes) - boxes[0].x0 + _OUTDENT_INCHES)
        # A round panel would shrink towards its middle, and take the title with it.
        group[0].set_anchor("W")
        # Empty lines lift it above the panels' own titles.
        heading.set_text(heading.get_text() + "\n" * max(len(each.splitlines()) for each in top))


def _inches_of_labels(panels: Mapping[_Spot, Axes]) -> float:
    """The height that the rows' titles and horizontal axes take together."""
    above, below = defaultdict[int, float](float), defaultdict[int, float](float)
    for spot, axes in panels.items():
        inner, outer = axes.bbox, axes.get_tightbbox(for_layout_only=True) or axes.bbox
        above[spot.row] = max(above[spot.row], (outer.y1 - inner.y1) / axes.figure.dpi)
        below[spot.row] = max(below[spot.row], (inner.y0 - outer.y0) / axes.figure.dpi)
    return sum(above.values()) + sum(below.values())


def _notes(groups: Sequence[Group]) -> Iterator[str]:
    """Each note once, after the letters of the groups that it is about unless that is all of them."""
    having, about = defaultdict(list), defaultdict(list)
    for number, group in enumerate(groups):
        for note in dict.fromkeys(filter(None, group.notes)):
            having[f"{capitalised(note.rstrip('.'))}."].append(number)
    for note, numbers in having.items():
        about["" if len(numbers) == len(groups) else _lettered(numbers)].append(note)
    return (" ".join([where, *about[where]]).strip() for where in sorted(about, key=bool))


def _lettered(numbers: Sequence[int]) -> str:
    """As in "(a, c–f)"."""
    runs = (list(run) for _, run in groupby(numbers, lambda number: number - numbers.index(number)))
    ends = (map(letter, sorted({run[0], run[-1]})) for run in runs)
    return f"({', '.join(map('–'.join, ends))})"
