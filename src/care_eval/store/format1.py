"""How format 1 spells cells and budgets, and how what earlier releases stored is read as today's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import GenericAlias
from typing import Any

from pydantic import PositiveInt, TypeAdapter

from care_eval.study.bounds import MIN_FLOPS
from care_eval.study.cells import Cell
from care_eval.study.declarations.axis import AXES, OPTIONAL, optional_levels, without_defaults
from care_eval.study.fields import Spec
from care_eval.study.keys import digest
from care_eval.study.layout import Layout
from care_eval.study.limit import Limit
from care_eval.study.shards import Shard
from care_eval.study.specs import PromptSet
from care_eval.study.strategies import StrategyPlugin, parse_strategy

_ROW_TYPE: Any = GenericAlias(tuple, (str, int, *(axis.kind for axis in AXES)))
_ROW: TypeAdapter[Any] = TypeAdapter(_ROW_TYPE)
# How release 0.1.0, which stored no codes, worded the flags. It is history, so it never changes.
_FLAG_WORDS = {
    "endings differ": "endings_differ",
    "lengths differ": "lengths_differ",
    "nothing was remasked": "nothing_remasked",
    "for want of a module": "missing_modules",
    "samples identical": "identical_samples",
}


def stored_budget(amount: float) -> Limit:
    """Format 1 has a budget as a bare number. FLOPs begin above the most passes, so its size tells its unit."""
    return Limit("flops" if amount >= MIN_FLOPS else "nfe", int(amount))


class _StoredShard(Spec):
    """A cell is a row: its strategy, its steps or budget, and its levels. Defaults of optional axes may be left off."""

    prompts: PromptSet
    decodings: tuple[tuple[Any, ...], ...]
    budgets: tuple[tuple[Any, ...], ...] = ()
    plugins: tuple[StrategyPlugin, ...] = ()
    likelihood_draws: int = 0
    #: The strategy's version in each of `decodings`, and then of `budgets`. Empty if all are 1.
    versions: tuple[PositiveInt, ...] = ()


def shard_json(shard: Shard) -> str:
    """For a job's parameters and its manifest."""
    versions = tuple(cell.version for cell in shard.work)
    return _StoredShard(
        prompts=shard.prompts,
        decodings=tuple(map(_row, shard.cells)),
        budgets=tuple(map(_row, shard.budget_cells)),
        plugins=shard.plugins,
        likelihood_draws=shard.likelihood_draws,
        versions=versions if max(versions, default=1) > 1 else (),
    ).to_json()


def _row(cell: Cell) -> tuple[Any, ...]:
    levels = cell.axes if optional_levels(cell.axes) else without_defaults(cell.axes)
    return cell.strategy.text, cell.limit.amount, *levels.values()


def read_shard(text: str) -> Shard:
    stored, cells = _StoredShard.model_validate_json(text), []
    plugins = {plugin.name: plugin for plugin in stored.plugins}
    for place, row in enumerate((*stored.decodings, *stored.budgets)):
        strategy, amount, axes = _read_row(row)
        limit = Limit("steps", amount) if place < len(stored.decodings) else stored_budget(amount)
        version = stored.versions[place] if stored.versions else 1
        cells.append(Cell(stored.prompts, parse_strategy(strategy).with_plugin(plugins), limit, axes, version))
    return Shard(stored.prompts, tuple(cells), stored.likelihood_draws)


def _read_row(row: Sequence[Any]) -> tuple[str, int, dict[str, Any]]:
    left_off = [axis.default for axis in AXES[len(row) - 2 :] if axis.name in OPTIONAL]
    strategy, amount, *levels = _ROW.validate_python((*row, *left_off))
    return strategy, amount, {axis.name: level for axis, level in zip(AXES, levels, strict=True)}


def stored_settings(cell: Cell) -> dict[str, Any]:
    """All that is declared about a cell, for the provenance of its file."""
    settings = cell.prompts.model_dump(mode="json")
    settings |= {"strategy": cell.strategy.text, cell.limit.unit: cell.limit.amount, **without_defaults(cell.axes)}
    if cell.strategy.plugin:
        settings["plugin"] = cell.strategy.plugin.model_dump(mode="json")
    if cell.version > 1:
        settings["strategy_version"] = cell.version
    return settings


def stored_prompts(settings: Mapping[str, Any]) -> PromptSet:
    """From the `stored_settings` of a cell."""
    return PromptSet.model_validate({key: settings[key] for key in PromptSet.model_fields if key in settings})


def stored_cell(settings: Mapping[str, Any]) -> Cell:
    """From the `stored_settings` of a file of samples."""
    parts = StrategyPlugin.model_validate(settings["plugin"]).parts if "plugin" in settings else []
    strategy = parse_strategy(settings["strategy"]).with_plugin({part.name: part for part in parts})
    axes = {axis.name: settings.get(axis.name, axis.default) for axis in AXES}
    limit = Limit("steps", settings["steps"])
    return Cell(stored_prompts(settings), strategy, limit, axes, settings.get("strategy_version", 1))


def todays_skipped(product: tuple[str, str, str]) -> tuple[str, str, str]:
    """Earlier releases wrote the word "needs" before what a skipped product lacks."""
    kind, name, lack = product
    return kind, name, lack.removeprefix("needs ")


def uncoded_notes(notes: str) -> list[tuple[str, str | None]]:
    """Each sentence of a row that has no `note_codes`, with its code if it is a flag."""
    sentences = filter(None, notes.split("; "))
    return [(text, next((code for words, code in _FLAG_WORDS.items() if words in text), None)) for text in sentences]


def without_path(label: str) -> str:
    """Tables exist that tell two models or corpora of one name apart by their paths."""
    return f"{Path(label).name}@{digest(label)[:8]}" if label.startswith("/") else label


def file_in_ledger(layout: Layout, study: str, name: str) -> Path:
    """A ledger without a list of outdated files has no folders in its names, but for those of captions."""
    folder, _, file = name.rpartition("/")
    if file.endswith(".pdf") or folder not in ("", "tables"):
        return layout.figure(study, "").with_name(file)
    others = (layout.summary, layout.archive, layout.report, layout.site, layout.rule_graph)
    return next((place(study) for place in others if place(study).name == file), layout.figure_data(study, file))
