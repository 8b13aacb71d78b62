"""How format 1 spells cells and budgets, and how what earlier releases stored is read as today's."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import GenericAlias
from typing import Any, NamedTuple

from pydantic import PositiveInt, TypeAdapter

from care_eval.study.bounds import MIN_FLOPS
from care_eval.study.cells import Cell
from care_eval.study.config import Config, Grid
from care_eval.study.declarations.axis import AXES, OPTIONAL, optional_levels, without_defaults
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.exhibits import NUMBERS, REPORT, TEXT_FILES
from care_eval.study.fields import Spec
from care_eval.study.keys import digest, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.limit import Limit
from care_eval.study.shards import Shard
from care_eval.study.specs import ModelSpec, PluginSpec, PromptSet
from care_eval.study.strategies import ON, parse_strategy

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)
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


def restated(table: str, columns: Iterable[str]) -> list[str]:
    """The columns that an archive's tables of version 1 computed otherwise: the errors of means were by seed."""
    if table == "seeds":
        return ["se", "noisy"]
    if table in ("compute_matched", "deterministic", "stochasticity", "remask_fraction", "leaderboard", "reproduction"):
        return [name for name in columns if name.endswith("_se") and name != "gap_se"]
    return []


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
    """A job gets its shard as this text, and its manifest keeps it."""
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
    """Reads the `stored_settings` of a cell."""
    return PromptSet.model_validate({key: settings[key] for key in PromptSet.model_fields if key in settings})


def stored_cell(settings: Mapping[str, Any]) -> Cell:
    """Reads the `stored_settings` of a file of samples."""
    parts = StrategyPlugin.model_validate(settings["plugin"]).parts if "plugin" in settings else []
    strategy = parse_strategy(settings["strategy"]).with_plugin({part.name: part for part in parts})
    axes = {axis.name: settings.get(axis.name, axis.default) for axis in AXES}
    limit = Limit("steps", settings["steps"])
    return Cell(stored_prompts(settings), strategy, limit, axes, settings.get("strategy_version", 1))


def stored_runtimes(provenance: Mapping[str, Any]) -> list[dict[str, str]]:
    """What a cell or a part of one was made on. The parts of earlier releases name only one."""
    return [provenance["runtime"]] if "runtime" in provenance else list(provenance["runtimes"])


def capped(text: str) -> str:
    """Today's name for what a strategy meant at a budget before there were dials: its default, with capped steps."""
    strategy = parse_strategy(text)
    info = (strategy.order or strategy).built_in
    if info is None or info.dial is None:
        return text
    setting = ON + info.dial.setting if strategy.order else info.dial.setting
    default = str(info.settings[info.dial.setting].default).removesuffix(".0")
    return strategy.with_defaults({setting: default}).text


def before_dials(config: Config) -> Config:
    """The config that asks today for the cells which an earlier release made of this one."""

    def todays(grid: Grid) -> Grid:
        has_budgets = grid.nfe or grid.flops
        return grid.model_copy(update={"strategies": tuple(map(capped, grid.strategies))}) if has_budgets else grid

    studies = {
        name: study.model_copy(update={"grids": tuple(map(todays, study.grids))})
        for name, study in config.studies.items()
    }
    return config.model_copy(update={"studies": studies})


def todays_skipped(product: tuple[str, str, str]) -> tuple[str, str, str]:
    """Earlier releases wrote the word "needs" before what a skipped product lacks."""
    kind, name, lack = product
    return kind, name, lack.removeprefix("needs ")


def uncoded_notes(notes: str) -> list[tuple[str, str | None]]:
    """Each sentence of a row that has no `note_codes`, with its code if it is a flag."""
    sentences = filter(None, notes.split("; "))
    return [(text, next((code for words, code in _FLAG_WORDS.items() if words in text), None)) for text in sentences]


def without_paths(table: Any) -> Any:
    """Earlier releases' tables told two models or corpora of one name apart by their paths. Takes a DataFrame."""

    def shown(label: str) -> str:
        return f"{Path(label).name}@{digest(label)[:8]}" if label.startswith("/") else label

    return table.assign(**{name: table[name].map(shown) for name in ("model", "corpus") if name in table})


def file_in_ledger(layout: Layout, study: str, name: str) -> Path:
    """A ledger without a list of outdated files has no folders in its names, but for those of captions."""
    folder, _, file = name.rpartition("/")
    if file.endswith(".pdf") or folder not in ("", "tables"):
        return layout.figure(study, "").with_name(file)
    others = (layout.summary, layout.archive, layout.report, layout.site, layout.rule_graph)
    return next((place(study) for place in others if place(study).name == file), layout.figure_data(study, file))


def looks_like_a_part(file: Path) -> bool:
    """Where a ledger lacks the paper, its parts show themselves by how they begin."""
    if file.name in (*TEXT_FILES, REPORT):
        return _begins(file.with_name(NUMBERS), r"% \input this file in the preamble. Then \care{KEY}")
    name = file.name.partition(".")[0]
    is_exhibit = file.name.removeprefix(name) in (".tex", ".pdf", ".caption.tex")
    return is_exhibit and _begins(file.with_name(f"{name}.caption.tex"), rf"\caption[{name}]".replace("_", r"\_"))


def _begins(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes().startswith(text.encode())


class StoredCell(NamedTuple):
    path: Path
    prompts: PromptSet
    plugin: PluginSpec


def stored_plugins(store: StorePaths, like: PluginSpec) -> Iterator[StoredCell]:
    """The plug-ins of the cells in the folders where those of `like` would be, whether their jobs finished or not."""
    pattern = f"{slug(like.name)}/*/*" if isinstance(like, ModelSpec) else f"*/*/*{slug(like.name)[:50]}*"
    for path in sorted((store.root / "samples").glob(f"{pattern}/*.parquet")):
        # Imported only once there is a cell to ask, since it slows planning down.
        import pyarrow.parquet

        # A damaged cell is reported by whoever needs it.
        with suppress(*_UNREADABLE, pyarrow.ArrowException):
            settings = json.loads(pyarrow.parquet.read_metadata(path).metadata[b"care_eval"])["settings"]
            prompts = stored_prompts(settings)
            if prompts.model.family == "plugin":
                yield StoredCell(path, prompts, prompts.model)
            if "plugin" in settings:
                yield StoredCell(path, prompts, StrategyPlugin.model_validate(settings["plugin"]))


def has_sound_cells(store: StorePaths, plugin: PluginSpec, of_bytes: str, unlisted: list[Path]) -> bool:
    """Whether cells are stored under the plug-in's bytes, and were made with today's `unlisted` files."""
    cells = [cell for cell in stored_plugins(store, plugin) if cell.plugin.fingerprint == of_bytes]
    if not cells or not unlisted:
        return bool(cells)
    # Nothing was recorded of these files, so only their place and their times can vouch for them.
    files = (file for path in unlisted for file in (path.parent.rglob("*") if path.name == "**" else [path]))
    changed = max(max(stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files))
    if all(cell.plugin.source == plugin.source and changed < _begun_after(store, cell) for cell in cells):
        return True
    names = ", ".join(path.name for path in unlisted[:3])
    doubt = f"{len(cells)} stored cells of {plugin.name} may be from another version of {names}"
    print(f"Note: {doubt}. They are kept, but not used.", file=sys.stderr)
    return False


def _begun_after(store: StorePaths, cell: StoredCell) -> int:
    """A time in nanoseconds at which no job can have begun the cell: that of its prompts. 0 if it is unknown."""
    with suppress(*_UNREADABLE):
        # The time is the manifest's, since a copy of the store may have later ones.
        prompts = json.loads(store.manifest("prompts", cell.prompts.stem).read_bytes())["files"][0]
        return min(int(prompts["mtime_ns"]), cell.path.stat().st_mtime_ns)
    return 0


def plugins_of_jobs(store: StorePaths) -> Iterator[PluginSpec]:
    """As finished jobs were given them. A cell's own record has lost the order of the settings, which spells names."""
    for manifest in sorted((store.root / "manifests" / "generate").rglob("*.json")):
        with suppress(*_UNREADABLE):
            shard = read_shard(json.loads(manifest.read_bytes())["shard"])
            yield from shard.plugins
            if shard.prompts.model.family == "plugin":
                yield shard.prompts.model


def moved_plugin(plugin: PluginSpec, file: str) -> PluginSpec:
    """Gives the plug-in as it would be recorded if it lay at `file`, with the files of its folder."""
    old, new = Path(str(plugin.source)).parent, Path(file).parent
    files = (str(new / path.relative_to(old) if path.is_relative_to(old) else path) for path in map(Path, plugin.files))
    return plugin.model_copy(update={"source": file, "files": tuple(files)})
