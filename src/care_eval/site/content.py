"""All that the page shows, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from care_eval import __version__
from care_eval.analysis.groups import is_text
from care_eval.errors import UserError
from care_eval.planning.abilities import require_able
from care_eval.planning.registry import Registry, builtin_models
from care_eval.protocols.prefix.reproduction import CREDIT
from care_eval.report.look import Look, places_of
from care_eval.site.boards import PAPER, Board, equalize, measured_boards, reported_boards
from care_eval.site.commands import reproduction
from care_eval.site.entries import METRICS, Entry, run_key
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
    strategies = sorted(
        {name for board in boards for e in board.entries for name in (e.strategy, e.line)}, key=strategy_rank
    )
    # Measured methods take the first colours, which for one study are those of its PDFs.
    look = Look(places=places_of(e.strategy for board in measured for e in board.entries) | places_of(strategies))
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
        "strategies": [_strategy(name, look) for name in strategies],
        "protocol": [(name, STRATEGIES[name].summary) for name in (BASELINE, *PROTOCOL_RULES)],
        "offers": _offers(),
        "min_flops": MIN_FLOPS,
    }


def _prominence(board: Board) -> tuple[int, ...]:
    """The first board is the front page: real networks' texts, within a budget, and of those the most."""
    unbudgeted = not any(entry.budgets for entry in board.entries)
    runs, entries = len(board.runs), len(board.entries)
    return not is_text(board.setting["task"]), board.entries[0].of_a_chain, unbudgeted, -runs, -entries


def board_content(board: Board) -> dict[str, Any]:
    passes, flops = (found and asdict(found) for found in (equalize(board.entries, unit) for unit in ("nfe", "flops")))
    runs = [
        asdict(run) | reproduction(board.setting, [entry for entry in board.entries if entry.run == run.id])
        for run in board.runs
    ]
    shown = {"entries": list(map(_entry, board.entries)), "runs": runs, "open": _is_open(board.setting)}
    return asdict(replace(board, entries=[])) | shown | {"equalizer": passes, "flops_equalizer": flops}


def _entry(entry: Entry) -> dict[str, Any]:
    """The page knows a limit by its text, and takes a budget that the entry meets for one of its own."""
    shown = asdict(entry)
    for budget, spent in shown.pop("meets"):
        shown["limits"].append(budget)
        shown["budgets"].append(spent)
    amounts = {str(limit): {"amount": limit.amount, "budgeted": limit.is_budget} for limit in shown.pop("limits")}
    return shown | {"levels": list(amounts), "amounts": amounts, "line": entry.line}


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


def _strategy(name: str, look: Look) -> dict[str, str]:
    style = look.style(name)
    strategy = parse_strategy(name)
    described = {"name": name, "method": strategy.method, "summary": getattr(strategy.built_in, "summary", "")}
    return described | {"color": style["color"], "symbol": _SYMBOLS[style["marker"]]}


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
