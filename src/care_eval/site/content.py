"""All that the page shows, as plain values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

from matplotlib.colors import to_hex, to_rgb

from care_eval import __version__
from care_eval.analysis.groups import is_text
from care_eval.errors import UserError
from care_eval.planning.abilities import require_able
from care_eval.planning.registry import Registry, builtin_models
from care_eval.protocols.prefix.reproduction import CREDIT
from care_eval.report.look import Look, places_of
from care_eval.site.boards import PAPER, Board, measured_boards, reported_boards
from care_eval.site.commands import reproduction
from care_eval.site.entries import METRICS, run_key
from care_eval.site.equalizer import equalize
from care_eval.site.sources import PAPER_REPORTED, Source
from care_eval.study.bounds import MAX_BUDGET, MAX_FLOPS, MAX_STEPS, MIN_FLOPS
from care_eval.study.declarations.axis import optional_in
from care_eval.study.declarations.metric import metric_named, own_metrics
from care_eval.study.shards import default_buckets
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import (
    AUTOREGRESSIVE,
    BASELINE,
    PROTOCOL_RULES,
    STRATEGIES,
    parse_strategy,
    strategy_rank,
)
from care_eval.study.tasks import TASKS

# Matplotlib's markers under Plotly's names, so that a strategy looks as it does in the PDFs.
_SYMBOLS = {
    **{"o": "circle", "s": "square", "D": "diamond", "d": "diamond-tall", "P": "cross", "X": "x"},
    **{"^": "triangle-up", "v": "triangle-down", "<": "triangle-left", ">": "triangle-right"},
    **{"p": "pentagon", "h": "hexagon", "H": "hexagon2", "*": "star"},
}
# All of these can be seen on white.
_SPARE_COLOURS = [*product((0, 0.3, 0.6, 0.9), (0, 0.2, 0.4, 0.6), (0, 0.3, 0.6, 0.9))]
_EFFECT = ("grid", "metric", "effect", "eta2", "partial_eta2", "p_repeated")
_PAPER = {
    "id": PAPER,
    "name": "CaRE paper",
    "tier": PAPER_REPORTED,
    "evidence": "Transcribed from the authors' site. There are no samples, and care-eval computed none of it.",
    "about": [("Reported by", CREDIT)],
    **{key: [] for key in ("warnings", "figures", "tables", "sampled")},
}
_OFFERED = {name: strategy for name, strategy in STRATEGIES.items() if name != AUTOREGRESSIVE}


def site_content(sources: Sequence[Source], files: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """`files` has each source's `figures`, `tables` and `sampled` cells, by its id."""
    measured = measured_boards({s.id: s.cells for s in sources}, {s.id: s.errors for s in sources})
    boards = sorted(measured, key=_prominence) + reported_boards()
    strategies = {name for board in boards for entry in board.entries for name in (entry.strategy, entry.line)}
    described = ("id", "name", "tier", "evidence", "about", "warnings", "is_own")
    models = dict.fromkeys(run.model for board in boards for run in board.runs)
    own = (name for source in sources for name in own_metrics(source.cells))
    return {
        "version": __version__,
        "sources": [{**{key: getattr(s, key) for key in described}, **files[s.id]} for s in sources] + [_PAPER],
        "boards": [board_content(board) for board in boards],
        "effects": [
            {"run": run_key(source.id, row), **{name: row[name] for name in _EFFECT}}
            for source in sources
            for row in _effects_on_one_board(source)
        ],
        "models": [{"name": name, "summary": getattr(builtin_models().get(name), "summary", "")} for name in models],
        "metrics": [_metric(name) for name in dict.fromkeys([*METRICS, *own])],
        "strategies": [_strategy(name) for name in sorted(strategies, key=strategy_rank)],
        "protocol": [(name, STRATEGIES[name].summary) for name in (BASELINE, *PROTOCOL_RULES)],
        "offers": _offers(),
        "min_flops": MIN_FLOPS,
    }


def _prominence(board: Board) -> tuple[int, ...]:
    """The first board is the front page: real networks' texts, within a budget, and of those the most."""
    unbudgeted = not any(limit.is_budget for entry in board.entries for limit in entry.limits)
    runs, entries = len(board.runs), len(board.entries)
    return not is_text(board.setting["task"]), board.entries[0].of_a_chain, unbudgeted, -runs, -entries


def board_content(board: Board) -> dict[str, Any]:
    looks = _looks([entry.line for entry in board.entries])
    return vars(board) | {
        "entries": [vars(entry) | looks[entry.line] for entry in board.entries],
        "runs": [vars(run) | reproduction(board.setting, board.entries_of(run)) for run in board.runs],
        "equalizers": {unit: equalize(board.entries, unit) for unit in ("nfe", "flops")},
        "open": _is_open(board.setting),
    }


def _looks(lines: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each line of a board has a colour of its own. A method's first has the one of its study's PDFs."""
    look, looks = Look(places=places_of(lines)), dict[str, dict[str, str]]()
    styles = {line: look.style(line) for line in sorted(set(lines), key=strategy_rank)}
    taken = {to_rgb(style["color"]) for style in styles.values()}
    for line, style in styles.items():
        color = style["color"]
        if any(other["color"] == color for other in looks.values()):
            color = to_hex(max(_SPARE_COLOURS, key=lambda spare: min(math.dist(spare, other) for other in taken)))
            taken.add(to_rgb(color))
        looks[line] = {"color": color, "symbol": _SYMBOLS[style["marker"]]}
    return looks


def _effects_on_one_board(source: Source) -> list[dict[str, Any]]:
    """An ANOVA across templates, or across the levels of an optional axis, belongs to no single board."""
    if source.anova is None:
        return []
    needed = ["eta2", "setup", *optional_in(source.cells)]
    return list(source.anova[source.anova.reindex(columns=needed).notna().all(axis=1)].to_dict("records"))


def _metric(name: str) -> dict[str, Any]:
    metric = metric_named(name)
    return {
        "name": name,
        "label": metric.short_label or metric.label,
        "decimals": metric.decimals,
        "higher": metric.higher,
        "within": metric.within,
        "judged": metric.verdicts,
        "caveat": metric.caveat,
    }


def _strategy(name: str) -> dict[str, str]:
    strategy = parse_strategy(name)
    return {"name": name, "method": strategy.method, "summary": getattr(strategy.built_in, "summary", "")}


def _offers() -> dict[str, Any]:
    """What the Submit form offers: the models, and the strategies with their settings."""
    strategies = [
        {
            "name": name,
            "summary": strategy.summary,
            "dial": strategy.dial and strategy.dial.setting,
            "settings": [
                {"name": key, "bounds": each.bounds, **asdict(each)} for key, each in strategy.settings.items()
            ],
        }
        for name, strategy in _OFFERED.items()
    ]
    registry = Registry()
    limits = {"steps": (1, MAX_STEPS), "nfe": (1, MAX_BUDGET), "flops": (MIN_FLOPS, MAX_FLOPS)}
    models = [_model(registry.resolve(name)) for name in builtin_models()]
    return {"models": models, "strategies": strategies, "limits": limits}


def _model(model: ModelSpec) -> dict[str, Any]:
    refused = {}
    for strategy in _OFFERED:
        try:
            require_able(model, parse_strategy(strategy), "steps")
        except UserError as error:
            refused[strategy] = str(error)
    described = model.model_dump(include={"name", "source", "family", "block_size", "soft_masking"})
    return described | {"summary": builtin_models()[model.name].summary, "refused": refused}


def _is_open(setting: Mapping[str, Any]) -> bool:
    """Whether a config that names no local file gives these conditions. Only a chain can join one that it scores."""
    task, scorers = TASKS.get(setting["task"]), [setting.get(role, "") for role in ("evaluator", "featurizer")]
    if task is None or setting.keys() & {"axes", "own_setup"} or not all(name in builtin_models() for name in scorers):
        return False
    usual = task.source, 1, default_buckets(setting["n"])
    return (setting["corpus"], setting["token_temp"], setting.get("mauve_buckets")) == usual
