"""The models, data and plug-ins of a rerun: the hub's at their recorded commits, or the verifier's own copies.

No module that the checked files name is ever opened, and no path outside the folder of a plug-in that was given.
"""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from care_eval.errors import UserError
from care_eval.models.downloads import resolved_revision
from care_eval.planning.labels import is_generated_data
from care_eval.planning.registry import Registry
from care_eval.plugins.lm_eval_tasks import HARNESS
from care_eval.plugins.noted_reads import Reads
from care_eval.stages.listings import ScoredShard, prompts_of
from care_eval.study.cells import Cell
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fingerprints import absolute, combined, fingerprint_of
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import AnyCode, Corpus, ModelSpec, PluginCode, PromptSet

Code = TypeVar("Code", bound=PluginCode)


@dataclass(frozen=True)
class RerunOptions:
    """The flags of `verify --rerun`."""

    #: Whoever made the file must not be able to foresee which samples are taken.
    rerun_seed: int = field(default_factory=partial(secrets.randbits, 32))
    rerun_samples: int = 8
    inexact: bool = False
    local: Sequence[str] = ()
    #: Giving one is the consent to run it.
    plugin: Sequence[str] = ()
    allow_code_execution: bool = False
    batch_size: int | None = None

    def __post_init__(self) -> None:
        for name, count in (("rerun_samples", self.rerun_samples), ("batch_size", self.batch_size)):
            if count is not None and count < 1:
                raise UserError(f"--{name} must be at least 1, but it is {count}.")


class Sources:
    def __init__(self, theirs: StorePaths, options: RerunOptions) -> None:
        self._theirs, self._registry = theirs, Registry(plugins=options.plugin)
        self._local = {self._registry.fingerprint(path): path for path in map(absolute, options.local)}
        self._faults: list[str] = []

    def lacking(self, shards: Sequence[ScoredShard]) -> list[str]:
        """All that a rerun needs and does not have."""
        for scored in shards:
            with suppress(UserError):
                self.own(scored)
        return list(dict.fromkeys(self._faults))

    def own(self, scored: ScoredShard) -> ScoredShard:
        """The same work, on what can be trusted here."""
        prompts, scoring, here = scored.shard.prompts, scored.shard.scoring, self._here
        model = here(self._model, prompts.model)
        scorers = {role: here(self._model, getattr(scoring, role)) for role in ("evaluator", "featurizer")}
        revision = prompts_of(scored.shard, self._theirs).revisions["corpus"]
        corpus = here(partial(self._corpus, revision=revision), prompts.corpus)
        scorers["scorer"] = here(self._code, scoring.scorer)
        scorers["metrics"] = tuple(here(self._code, metric) for metric in scoring.metrics)
        plugins = [here(self._strategy, cell.strategy.plugin) for cell in scored.cells]
        if self._faults:
            raise UserError(" ".join(dict.fromkeys(self._faults)))
        prompts = PromptSet(model=model, corpus=corpus, **prompts.model_dump(exclude={"model", "corpus"}))
        scoring = Scoring(**scorers, **scoring.model_dump(exclude=set(scorers)))
        cells = [
            Cell(prompts, replace(cell.strategy, plugin=plugin), cell.limit, cell.axes)
            for cell, plugin in zip(scored.cells, plugins, strict=True)
        ]
        return ScoredShard(ScoreShard(prompts=prompts, scoring=scoring, shards=()), cells)

    def _here(self, find: Callable[[Any], Any], theirs: object) -> Any:
        try:
            return None if theirs is None else find(theirs)
        except UserError as error:
            self._faults.append(str(error))
            return None

    def _model(self, model: ModelSpec) -> ModelSpec:
        if model.family == "plugin":
            own = self._registry.entries.get(model.name)
            if not isinstance(own, ModelSpec) or not (same := self._registry.plugins.versions.as_recorded(own, model)):
                raise _needs_plugin(model.name, model.source, model.fingerprint)
            self._require_same_reads(own, model)
            return own.model_copy(update=same)
        fields = model.model_dump(exclude={"files", "class_name", "code"})
        if model.adapter is not None:
            fields["adapter"] = self._copy_of("adapter", model.adapter, model.adapter_fingerprint)
        if model.on_hub:
            fields["revision"] = _commit(str(model.source), resolved_revision(model, self._theirs))
        elif model.fingerprint is not None or model.family not in ("markov", "ngram"):
            fields["source"] = self._copy_of("checkpoint", str(model.source), model.fingerprint)
        return ModelSpec.model_validate(fields)

    def _strategy(self, plugin: StrategyPlugin) -> StrategyPlugin:
        own = self._registry.plugins.strategies.get(plugin.name)
        if own is None or not (same := self._registry.plugins.versions.as_recorded(own, plugin)):
            raise _needs_plugin(plugin.name, plugin.source, plugin.fingerprint)
        self._require_same_reads(own, plugin)
        if own.info.settings != plugin.info.settings:
            raise UserError(f"The recorded settings of {plugin.name} are not those of its file. Do not use the run.")
        return own.model_copy(update={**same, "under": plugin.under and self._strategy(plugin.under)})

    def _code(self, theirs: Code) -> Code:
        """The verifier's own copy of a task or a metric. A file that the run names is never loaded."""
        plugins = self._registry.plugins
        task = plugins.task(theirs.name) if theirs.name.startswith(HARNESS) and not theirs.source else None
        tasks = [task] if task else plugins.tasks.values()
        for own in (*plugins.metrics.values(), *(code for each in tasks for code in (each.prompts, each.scorer))):
            if own.name == theirs.name and (theirs.code or theirs.fingerprint) in _fingerprints(own, len(theirs.files)):
                self._require_same_reads(own, theirs)
                files = own.files[: len(theirs.files)] if own.class_name else own.files
                return theirs.model_copy(update=own.model_dump(include={"source", "class_name"}) | {"files": files})
        raise _needs_plugin(theirs.name, theirs.source, theirs.fingerprint)

    def _require_same_reads(self, own: AnyCode, theirs: AnyCode) -> None:
        reads = Reads(self._theirs, theirs.name, str(theirs.fingerprint), str(own.source))
        if names := [name for name, _ in reads.changed(only_beside=True)]:
            raise UserError(f"In the run, {own.name} read another {names[0]!r:.100}. Put an identical copy beside it.")

    def _corpus(self, corpus: Corpus, revision: str) -> Corpus:
        fields = corpus.model_dump() | {"plugin": corpus.plugin and self._code(corpus.plugin)}
        if corpus.shots is not None:
            fields["shots"] = self._copy_of("data file", corpus.shots, corpus.shots_fingerprint)
        if is_generated_data(corpus):
            return Corpus(task=corpus.task, data=corpus.data, edition=corpus.edition)
        if corpus.data is None:
            fields["revision"] = _commit(corpus.info.source, revision) if corpus.info.files else None
            fields |= {"fingerprint": None, "templates": None}
        elif corpus.templates is None:
            fields["data"] = self._copy_of("data file", corpus.data, corpus.fingerprint)
        else:
            pairs = {combined(a, [b]): (self._local[a], self._local[b]) for a, b in product(self._local, repeat=2)}
            if corpus.fingerprint not in pairs:
                raise _needs_local("items and templates", corpus.data, corpus.fingerprint)
            fields["data"], fields["templates"] = pairs[corpus.fingerprint]
        return Corpus.model_validate(fields)

    def _copy_of(self, what: str, theirs: str, fingerprint: str | None) -> str:
        if fingerprint not in self._local:
            raise _needs_local(what, theirs, fingerprint)
        return self._local[fingerprint]


def _fingerprints(own: PluginCode, files: int) -> list[str]:
    """An earlier release's record lacks the files that the code only names, so only the first `files` count."""
    if not own.class_name or files >= len(own.files):
        return [own.fingerprint]
    return [fingerprint_of(Path(own.source), own.class_name, own.files[:files], without) for without in ("", "score")]


def _commit(source: str, revision: str) -> str:
    """Anything else could name a place outside the hub's cache, or a branch that has moved."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source, re.ASCII) or not re.fullmatch("[0-9a-f]{40}", revision):
        raise UserError(f"{source!r:.100} at {revision!r:.60} is no hub repository at a commit, so it cannot be rerun.")
    return revision


def _needs_local(what: str, theirs: str, fingerprint: str | None) -> UserError:
    return UserError(
        f"The run used the local {what} {Path(theirs).name!r:.100}, with the fingerprint {fingerprint!r:.40}. "
        "Get an identical copy, and give it with --local."
    )


def _needs_plugin(name: str, theirs: str | None, fingerprint: str | None) -> UserError:
    return UserError(
        f"{name!r:.100} is a plug-in, so a rerun runs its author's code: {Path(str(theirs)).name!r:.100}, with the "
        f"fingerprint {fingerprint!r:.40}. Look for a copy in the evidence's plugins, or the archive's code/plugins. "
        "If you have read it and trust it, give that file with --plugin."
    )
