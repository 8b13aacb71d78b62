"""Someone else's study, described by its record and its manifests alone. No file that these name is opened."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from care_eval.errors import UserError
from care_eval.planning.model_corrections import key_of_departures
from care_eval.planning.registry import Registry, builtin_models
from care_eval.planning.union import changed, union
from care_eval.plugins.catalogue import Plugins
from care_eval.plugins.lm_eval_tasks import HARNESS, TEMPLATES, builtin_template
from care_eval.stages.record import read_record
from care_eval.store.files import DamagedFile, read_json
from care_eval.store.format1 import before_dials, read_shard
from care_eval.store.zips import unpack_zip
from care_eval.study.cells import Cell
from care_eval.study.config import Config, Grid, Study
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fingerprints import elsewhere
from care_eval.study.keys import STAGE_VERSIONS, digest
from care_eval.study.layout import Layout
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Corpus, ModelSpec, PluginCode, PromptSet, TaskPlugin
from care_eval.study.templates import DEFAULT
from care_eval.verify.archive import CHECKSUMS, CONTENTS, checksum_faults

Code = TypeVar("Code", bound=PluginCode | StrategyPlugin)
#: The keys of a study that name a model.
SCORERS = ("evaluator", "featurizer", "bertscore_model")


@contextmanager
def opened(other: Path) -> Iterator["OtherStudy"]:
    """An archive is unpacked aside, and must match its checksums."""
    with TemporaryDirectory(prefix="care-eval-") as scratch:
        layout = Layout(Path(scratch)) if other.is_file() else Layout.around(other)
        if other.is_file():
            _unpack(other, Path(scratch))
        if not (record := layout.stored_record(other.resolve().name)).is_file():
            raise UserError(f"{other} holds no study. Give the folder of a `care-eval run`, or an archive.zip.")
        try:
            study = OtherStudy(layout, record)
        except DamagedFile as error:
            raise UserError(
                f"{other} lacks its stored scores, such as {error.path.name}. Get it whole, once its run has ended."
            ) from None
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"The study of {other} cannot be read: {error!s:.300}") from None
        yield study


def _unpack(archive: Path, folder: Path) -> None:
    names = unpack_zip(archive, folder, required=(CONTENTS, CHECKSUMS))
    if fault := next(checksum_faults(folder, names), None):
        raise UserError(f"In {archive}, {fault}. Get it anew.")
    if read_json(folder / CONTENTS).get("stage_versions") != STAGE_VERSIONS:
        raise UserError(f"{archive} was made by other methods than this release's, so its cells cannot be compared.")


class OtherStudy:
    """Its `study` is planned from `fingerprints` and `plugins`, in which each of its files lies `elsewhere`."""

    def __init__(self, layout: Layout, record: Path) -> None:
        self.store, self.record = layout.store, read_record(record)
        self.fingerprints: dict[str, str] = {}
        self.plugins: Plugins = {}
        self.corpus_revisions: dict[str, str] = {}
        #: Those that it has finished.
        self.cells: list[Cell] = []
        scored = [read_json(self.store.manifest("score", stem)) for stem in self.record.score_shards]
        self.failures = sum(len(each.get("failed", ())) for each in scored)
        self.shards = [ScoreShard.model_validate_json(each["shard"]) for each in scored]
        for shard in self.shards:
            for stem in shard.shards:
                self.cells += read_shard(read_json(self.store.manifest("generate", stem))["shard"]).cells
            self._note_plugins(shard)
        for plugin in (part for cell in self.cells if cell.strategy.plugin for part in cell.strategy.plugin.parts):
            self.plugins["strategies", plugin.name] = _away(plugin).model_copy(update={"module": None})
        study = Study.model_validate(self.record.settings)
        if not any("dial" in budget for each in scored for budget in each.get("budgets", ())):
            study = before_dials(Config(studies={"other": study})).studies["other"]
        setups = {shard.prompts.setup_key: shard.prompts for shard in self.shards}.values()
        grids = union(self._for(each, grid) for grid in study.grids for each in setups if _belongs(each, grid))
        self.study = study.model_copy(update={"grids": tuple(grids), **self._scorers()})

    def _note_plugins(self, shard: ScoreShard) -> None:
        corpus, scoring = shard.prompts.corpus, shard.scoring
        self.plugins |= {("metrics", metric.name): _away(metric) for metric in scoring.metrics}
        if corpus.plugin and scoring.scorer:
            scorer = _away(scoring.scorer)
            prompts = corpus.plugin.model_copy(update={"source": scorer.source, "files": ()})
            self.plugins["tasks", corpus.task] = TaskPlugin(prompts=prompts, scorer=scorer)
        if corpus.revision not in (None, corpus.info.revision):
            self.corpus_revisions[corpus.task] = str(corpus.revision)

    def _scorers(self) -> dict[str, str]:
        """Only those that it has used."""
        used: dict[str, str] = {}
        for shard in (shard for shard in self.shards if not shard.prompts.model.is_chain):
            evaluator, featurizer = shard.scoring.evaluator, shard.scoring.featurizer
            if not shard.prompts.corpus.info.asks:
                used |= {"evaluator": self._model(evaluator), "featurizer": self._model(featurizer)}
            elif featurizer.source:
                used["bertscore_model"] = self._model(featurizer)
        return {role: used.get(role, Study.model_fields[role].default) for role in SCORERS}

    def _for(self, prompts: PromptSet, grid: Grid) -> Grid:
        """The grid's part for one model, task and template."""
        corpus, model, template = prompts.corpus, self._model(prompts.model, prompts), self._template(prompts)
        keys = {"models": [model], "tasks": [corpus.task], "data": self._data(corpus)}
        keys["shots"] = corpus.shots and self._file(corpus.shots, corpus.shots_fingerprint)
        return changed(grid, keys | {"name": None, "template": template if grid.template else None})

    def _model(self, model: ModelSpec, prompts: PromptSet | None = None) -> str:
        if model.name in builtin_models():
            usual = Registry().resolve(model.name)
            if model.identity in (usual.identity, usual.as_autoregressive().identity):
                return model.name
        place = elsewhere(model.name, digest(model.identity))
        own = {"source": place if model.fingerprint else model.source, "adapter": model.adapter and place, "files": ()}
        model = model.model_copy(update=own)
        self.fingerprints[f"{place}::model"] = f"[{model.to_json()}]"
        if prompts and model.fingerprint:
            key = key_of_departures(model)
            found = {*prompts.corrections, *json.loads(self.fingerprints.get(key, "[]"))}
            self.fingerprints |= {key: json.dumps(sorted(found)), f"{key}::block": json.dumps([prompts.stated_block])}
        return place

    def _template(self, prompts: PromptSet) -> str:
        if (template := prompts.template) is None:
            return DEFAULT
        if template.name in TEMPLATES and builtin_template(template.name).key == template.key:
            return DEFAULT if template.name == prompts.corpus.info.template else template.name
        place = elsewhere(template.name, template.key)
        self.fingerprints[f"{place}::template"] = f"[{template.model_dump_json()}]"
        return place

    def _data(self, corpus: Corpus) -> str | None:
        if corpus.data is None or (corpus.data == GENERATED and corpus.info.has_editions):
            return corpus.data
        if not corpus.info.has_editions:
            return self._file(corpus.data, corpus.fingerprint)
        place = elsewhere(corpus.data, corpus.fingerprint)
        found = {"data": place, "fingerprint": corpus.fingerprint, "edition": corpus.edition}
        self.fingerprints[f"{place}::{corpus.task}"] = json.dumps([found])
        return place

    def _file(self, path: str, fingerprint: str | None) -> str:
        self.fingerprints[place := elsewhere(path, fingerprint)] = str(fingerprint)
        return place


def _away(code: Code) -> Code:
    """An installed task of lm-eval has no file."""
    is_installed = not code.source and code.name.startswith(HARNESS)
    keys: dict[str, Any] = {"source": "" if is_installed else elsewhere(code.source, code.fingerprint), "files": ()}
    return code.model_copy(update=keys)  # type: ignore[return-value]


def _belongs(prompts: PromptSet, grid: Grid) -> bool:
    """Whether the grid may have asked for these prompts. An archive has only the last part of each path."""
    model, corpus = prompts.model, prompts.corpus
    names = {Path(each).name.lower() for each in (model.name, model.source, model.adapter) if each}
    has_model = any(Path(text.rpartition("=")[2]).name.lower() in names for text in grid.models)
    has_data = Path(grid.data or "").name == Path(corpus.data or "").name or corpus.plugin or corpus.info.has_editions
    has_sizes = (grid.samples, grid.generate_tokens) == (prompts.samples, prompts.generate_tokens)
    has_prefix = corpus.info.whole_prompts or grid.prefix_tokens == prompts.prefix_tokens
    return corpus.task in grid.tasks and has_model and bool(has_data) and has_sizes and has_prefix
