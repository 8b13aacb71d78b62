"""The plug-ins that a store's cells say they were made by. Read without pyarrow, which planning cannot wait for."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from care_eval.study.keys import slug
from care_eval.study.layout import StorePaths
from care_eval.study.shards import Shard
from care_eval.study.specs import ModelSpec, PromptSet, StrategyPlugin

PluginSpec = ModelSpec | StrategyPlugin
# A Parquet file ends with the length of its footer, and a mark.
_LENGTH_BYTES, _END_BYTES = 4, 8
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)


class Stored(NamedTuple):
    plugin: PluginSpec
    cell: Path
    prompts: PromptSet


def plugins_of_jobs(store: StorePaths) -> Iterator[PluginSpec]:
    """As finished jobs were given them. A cell's own record has lost the order of the settings, which spells names."""
    for manifest in sorted((store.root / "manifests" / "generate").rglob("*.json")):
        with suppress(*_UNREADABLE):
            shard = Shard.model_validate_json(json.loads(manifest.read_bytes())["shard"])
            yield from shard.plugins
            if shard.prompts.model.family == "plugin":
                yield shard.prompts.model


def stored_plugins(store: StorePaths, like: PluginSpec) -> Iterator[Stored]:
    """Of the cells in the folders where those of `like` would be, finished jobs' or not."""
    pattern = f"{slug(like.name)}/*/*" if isinstance(like, ModelSpec) else f"*/*/*{slug(like.name)[:50]}*"
    for cell in sorted((store.root / "samples").glob(f"{pattern}/*.parquet")):
        # A damaged cell is reported by whoever needs it.
        with suppress(*_UNREADABLE):
            settings = json.JSONDecoder().raw_decode(_from_provenance(cell))[0]["settings"]
            prompts = PromptSet.of_cell(settings)
            if prompts.model.family == "plugin":
                yield Stored(prompts.model, cell, prompts)
            if "plugin" in settings:
                yield Stored(StrategyPlugin.model_validate(settings["plugin"]), cell, prompts)


def begun_after(store: StorePaths, stored: Stored) -> int:
    """A time in nanoseconds at which no job can have begun the cell: that of its prompts. 0 if it is unknown."""
    with suppress(*_UNREADABLE):
        # The manifest's, since a copy of the store may have later times.
        prompts = json.loads(store.manifest("prompts", stored.prompts.stem).read_bytes())["files"][0]
        return min(int(prompts["mtime_ns"]), stored.cell.stat().st_mtime_ns)
    return 0


def _from_provenance(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(-_END_BYTES, 2)
        file.seek(-_END_BYTES - int.from_bytes(file.read(_LENGTH_BYTES), "little"), 2)
        footer = file.read().decode("latin-1")
    return footer[footer.rindex('{"format_version"') :]
