"""From a registry name, a hub id or a folder to a ModelSpec."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import yaml

from care_eval.errors import UserError, unknown_name
from care_eval.planning.checkpoints import (
    SOFT_MASKING_FILE,
    AdapterFacts,
    adapter_facts,
    has_mdlm_layout,
    is_adapter,
    quantised,
    refuse_quantised,
    settings_in,
    weight_files,
)
from care_eval.plugins.catalogue import Catalogue
from care_eval.plugins.lm_eval_tasks import TEMPLATES, builtin_template
from care_eval.study.config import Config, ModelEntry
from care_eval.study.declarations.family import FAMILIES
from care_eval.study.fingerprints import absolute, combined, fingerprint
from care_eval.study.layout import Layout
from care_eval.study.specs import ModelSpec
from care_eval.study.templates import DEFAULT, Template, read_template

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CACHED_FROM_HUB = re.compile(r".*/models--([\w.-]+?)--([\w.-]+)/snapshots/([0-9a-f]{40})/?", re.ASCII)
_BUILT_IN_FAMILIES = ("markov", "ngram")
_GEMMA = "diffusion_gemma"


@cache
def builtin_models() -> dict[str, ModelEntry]:
    entries = yaml.safe_load(files("care_eval.planning").joinpath("models.yaml").read_text(encoding="utf-8"))
    return {name: ModelEntry.model_validate(entry) for name, entry in entries.items()}


class Registry:
    """The built-in models, with a config's own entries laid over them key by key, and those of plug-ins."""

    def __init__(
        self,
        entries: Mapping[str, ModelEntry] | None = None,
        fingerprints: Mapping[str, str] | None = None,
        plugins: Iterable[str] = (),
        layout: Layout | None = None,
    ) -> None:
        """`layout` has the store, which says under what fingerprint a plug-in's results are kept."""
        #: By absolute path: those given, and those taken since.
        self.fingerprints = dict(fingerprints or {})
        self.entries = dict(builtin_models())
        self._own_sources = {name for name, entry in (entries or {}).items() if entry.source is not None}
        for name, entry in (entries or {}).items():
            if name not in self.entries and not (entry.source or entry.adapter or entry.family in _BUILT_IN_FAMILIES):
                # Left alone, a misspelt override would change nothing, and say nothing.
                raise unknown_name("model", name, self.entries, "A new entry under models needs a source.")
            self.entries[name] = _changed(self.entries.get(name, entry), **entry.model_dump(exclude_unset=True))
        self.layout = layout or Layout()
        store = None if layout is None else layout.store
        self.plugins = Catalogue(dict.fromkeys(map(absolute, plugins)), self.fingerprints, store, self.entries)
        self.entries |= self.plugins.models

    @classmethod
    def of(cls, config: Config, outputs: Path | None = None) -> Self:
        layout = Layout(outputs if config.outputs is None else Path(config.outputs))
        return cls(config.models, config.fingerprints, config.plugins, layout)

    def fingerprint(self, path: str) -> str:
        if path not in self.fingerprints:
            self.fingerprints[path] = fingerprint(Path(path))
        return self.fingerprints[path]

    def template(self, given: str) -> Template | None:
        """A file's is kept as planned, in a list to tell it from a plug-in, so that its results outlive the file."""
        if given == DEFAULT or given in TEMPLATES:
            return None if given == DEFAULT else builtin_template(given)
        if (key := f"{absolute(given)}::template") not in self.fingerprints:
            self.fingerprints[key] = f"[{read_template(Path(absolute(given))).model_dump_json()}]"
        return Template.model_validate_json(self.fingerprints[key][1:-1])

    def portable(self, given: str) -> str:
        """A name for the same model that holds in any working directory."""
        name, equals, source = given.partition("=")
        if equals and name in self.entries:
            return f"{name}={absolute(source) if self._is_local(source) else source}"
        return absolute(given) if given not in self.entries and self._is_local(given) else given

    def resolve(self, given: str, role: str = "model") -> ModelSpec:
        if recorded := self.fingerprints.get(f"{given}::model"):
            # It came by a merge, and is known only as the other study described it.
            return ModelSpec.model_validate_json(recorded[1:-1])
        name, entry = self._look_up(given, role)
        if isinstance(entry, ModelSpec):
            return entry
        local: dict[str, Any] = {}
        if entry.source and self._holds_adapter(entry.source) and not entry.adapter:
            entry = entry.model_copy(update={"source": None, "adapter": entry.source})
        if entry.adapter is not None:
            if role != "model":
                raise UserError(f"The {role} {name} is an adapter. Merge it into its base, and give that folder.")
            adapter = absolute(entry.adapter)
            entry = self._on_its_base(name, _changed(entry, adapter=adapter))
            local["adapter_fingerprint"] = self.fingerprint(adapter)
        if entry.source is None:
            if entry.family not in _BUILT_IN_FAMILIES:
                raise UserError(f"The model {name!r} has no source. Give its hub id or folder.")
        elif self._is_local(entry.source):
            local |= self._of_folder(entry, absolute(entry.source))
        elif not _HUB_ID.fullmatch(entry.source):
            raise UserError(f"The source {entry.source!r} of {name!r} is neither a folder nor a hub id. Correct it.")
        return ModelSpec.model_validate(entry.model_dump(exclude_defaults=True) | local | {"name": name})

    def _of_folder(self, entry: ModelEntry, folder: str) -> dict[str, Any]:
        """The fields of a local checkpoint. With its family, what it cannot run is refused before any job."""
        if folder not in self.fingerprints:
            refuse_quantised(Path(folder), folder)
            if not Path(folder, "config.json").is_file():
                raise UserError(f"{folder} has no config.json. Give the folder that save_pretrained wrote.")
        fields: dict[str, Any] = {"source": folder, "revision": None, "fingerprint": self.fingerprint(folder)}
        fields["memory_gb"] = sum(file.stat().st_size for file in weight_files(Path(folder))) / 1e9 or entry.memory_gb
        if entry.family not in ("auto", _GEMMA):
            return fields
        config, usual = settings_in(Path(folder), "config.json"), FAMILIES[_GEMMA].block_size
        if entry.family == "auto" and entry.packed is None:
            fields["packed"] = self._once_stated(f"{folder}::packed", has_mdlm_layout(config))
        canvas = config.get("model_type") == _GEMMA and (config.get("canvas_length") or usual)
        if size := self._once_stated(f"{folder}::canvas", canvas):
            fields["family"] = _GEMMA
            if entry.block_size in (None, usual):
                fields["block_size"] = size
        return fields

    def _look_up(self, given: str, role: str) -> tuple[str, ModelEntry]:
        if given in self.entries:
            return given, self.entries[given]
        original, equals, source = given.partition("=")
        if not equals or original not in self.entries:
            original, source = "", given
        name = Path(absolute(source)).name if self._is_local(source) else source
        if source.lower().endswith(".gguf"):
            raise quantised(source, "GGUF")
        if self._holds_adapter(source):
            entry = self.entries.get(original, ModelEntry())
            return original if entry.soft_masking else name, _changed(entry, adapter=source)
        if original:
            if self.entries[original].soft_masking:
                raise UserError(f"{source} has no {SOFT_MASKING_FILE}. Give {original} the folder of an adapter.")
            return name, _changed(self.entries[original], source=source)
        if self._is_local(given):
            return name, ModelEntry(source=given)
        if known := self._by_source(given):
            return known
        if _HUB_ID.fullmatch(given):
            return given, ModelEntry(source=given)
        advice = "Give a name from `care-eval list`, a hub id with its owner, or a folder that exists."
        raise unknown_name(role, given, self.entries, advice)

    def _by_source(self, source: str) -> tuple[str, ModelEntry] | None:
        matches = (item for item in self.entries.items() if (item[1].source or "").lower() == source.lower())
        return next((item for item in matches if source and not item[1].soft_masking), None)

    def as_planned(self, key: str, read: Callable[[], Sequence[Any]]) -> list[Any]:
        """What was read from a checkpoint's files is kept with the fingerprints, so that its results outlive them."""
        if key not in self.fingerprints:
            self.fingerprints[key] = json.dumps(read())
        return list(json.loads(self.fingerprints[key]))

    def _once_stated(self, key: str, value: Any) -> Any:
        """As `as_planned`, for what few checkpoints state. Nothing is kept of the others."""
        return self.as_planned(key, lambda: [value])[0] if value or key in self.fingerprints else None

    def _holds_adapter(self, source: str) -> bool:
        folder = absolute(source)
        return self._is_local(source) and (f"{folder}::adapter" in self.fingerprints or is_adapter(Path(folder)))

    def _on_its_base(self, name: str, entry: ModelEntry) -> ModelEntry:
        """An adapter goes on the model that it was trained on, unless the config names a source."""
        folder = Path(str(entry.adapter))
        facts = AdapterFacts(*self.as_planned(f"{folder}::adapter", lambda: self._located(folder)))
        if entry.soft_masking and not facts.soft_masking:
            raise UserError(f"{folder} has no {SOFT_MASKING_FILE}. Give {name} the folder of a soft-masking adapter.")
        entry = _changed(entry, soft_masking=facts.soft_masking)
        if entry.source and (name in self._own_sources or not self._is_source(facts.base)):
            return entry
        if not self._is_source(facts.base):
            raise UserError(
                f"The adapter in {folder} needs its base model, {facts.base or 'which it does not name'}, and that is "
                "neither a folder here nor a hub id. Name the base, as in llada-8b-instruct=FOLDER, or correct "
                "base_model_name_or_path in its adapter_config.json."
            )
        known = self._by_source(facts.base)
        revision = (None if entry.source else entry.revision) or facts.revision or (known and known[1].revision)
        if known and entry.source is None and not facts.soft_masking:
            lent = known[1]
            if facts.has_tokenizer and not lent.chat:
                # It may have been taught to chat, which its own tokenizer then shows.
                lent = _changed(lent, chat=None, family="auto" if lent.family == "masked_lm" else lent.family)
            entry = lent.model_copy(update=entry.model_dump(exclude_defaults=True))
        return _changed(entry, source=facts.base, revision=revision)

    def _located(self, adapter: Path) -> AdapterFacts:
        """With its base as that is found here: training may have run in another folder, or on another machine."""
        facts = adapter_facts(adapter)
        base = facts.base
        if cached := _CACHED_FROM_HUB.fullmatch(base):
            return facts._replace(base=f"{cached[1]}/{cached[2]}", revision=cached[3])
        places = [Path(absolute(base)), *(folder / base for folder in (adapter, *adapter.parents))]
        for place in places if base else ():
            if place.is_dir() and weight_files(place):
                return facts._replace(base=str(place.resolve()))
        return facts._replace(base=self.entries[base].source or "") if base in self.entries else facts

    def _is_source(self, text: str) -> bool:
        return self._is_local(text) or bool(_HUB_ID.fullmatch(text))

    def joint_fingerprint(self, file: str, others: Iterable[str]) -> str:
        return combined(self.fingerprint(file), [self.fingerprint(other) for other in others])

    def _is_local(self, source: str) -> bool:
        return bool(source) and (absolute(source) in self.fingerprints or Path(absolute(source)).is_dir())


def _changed(entry: ModelEntry, **changes: Any) -> ModelEntry:
    # A pinned revision belongs to its source.
    reset = {"revision": None} if "source" in changes else {}
    return entry.model_copy(update=reset | changes)
