"""The jobs of all studies in a config, looked up as the Snakefile needs them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, unknown_name
from care_eval.planning.config_file import parse_despite_mistakes
from care_eval.planning.demand import Demand, Measured
from care_eval.planning.plan import Plan, TimingJob, plan_study
from care_eval.planning.products import figure_files
from care_eval.planning.registry import Registry
from care_eval.study.cells import Cell
from care_eval.study.config import STAGES, Config, Resources
from care_eval.study.shards import Piece, ScoreShard, Shard
from care_eval.study.specs import ModelSpec, PromptSet

TABLE_SUFFIXES = ("parquet", "tex", "md")


class Jobs:
    def __init__(self, config: Config, faults: dict[str, str] | None = None, lacks_plugins: bool = False) -> None:
        """With `faults`, a study that cannot be planned is added there, and stops only what asks for it."""
        self.config = config
        self.registry = Registry.of(config)
        self.layout = self.registry.layout
        self.plans: dict[str, Plan] = {}
        self.faults = {} if faults is None else faults
        for name in config.studies:
            try:
                plan = plan_study(config, name, self.registry)
                if lacks_plugins and any(plugin.module for shard in plan.shards for plugin in shard.plugins):
                    raise UserError("This study uses an installed strategy, which that file may be meant to replace.")
                self.plans[name] = plan
            except UserError as error:
                if faults is None:
                    raise
                faults[name] = str(error)
        self.default_study = config.default_study or next(iter(config.studies))
        #: The generation jobs. Under the stem of a split shard is the job that joins its pieces.
        self.shards: dict[str, Shard] = {}
        self.score_shards: dict[str, ScoreShard] = {}
        self.timings: dict[str, TimingJob] = {}
        self.prompt_sets: dict[str, PromptSet] = {}
        self.models: dict[str, ModelSpec] = {}
        self._stems: dict[str, set[str]] = {}
        #: By a model's key, the minutes that its partition allows, if they are fewer than `max_runtime_minutes`.
        self.time_limits: dict[str, int] = {}
        for name in self.plans:
            self._index(name)

    def _index(self, study: str) -> None:
        plan = self.plans[study]
        for shard in plan.shards:
            minutes = self.time_limits.get(shard.prompts.model.key, self.config.resources.max_runtime_minutes)
            self.shards |= {job.stem: job for job in split(shard, self.config.resources, minutes)}
        self.timings |= {job.stem: job for job in plan.timings}
        self._stems.setdefault(study, set()).update(job.stem for job in self.generation_and_scoring(study))
        for job in plan.score_shards:
            self.score_shards[job.stem], self.prompt_sets[job.prompts.stem] = job, job.prompts
            self.models |= {
                each.stem: each for each in (job.prompts.model, job.scoring.evaluator, job.scoring.featurizer)
            }

    def split_within(self, time_limits: dict[str, int]) -> None:
        if time_limits != self.time_limits:
            self.time_limits = time_limits
            for study in self.plans:
                self._index(study)

    def replan(self, study: str) -> Plan:
        """A tuned study's choice may have been made since it was planned. The jobs of its trials stay known."""
        if self.plan(study).choosing:
            self.plans[study] = plan_study(self.config, study, self.registry)
            self._index(study)
        return self.plans[study]

    @classmethod
    def despite_mistakes(cls, raw: Mapping[str, Any]) -> "Jobs":
        """Plans a config as it was read. A mistake stops only its own study, and is raised if no study is left."""
        config, faults = parse_despite_mistakes(raw)
        unread: dict[str, str] = {}
        try:
            jobs = cls(config, faults)
        except UserError:
            unread = {file: fault for file in config.plugins if (fault := _fault_of_plugin(file))}
            readable = tuple(file for file in config.plugins if file not in unread)
            jobs = cls(config.model_copy(update={"plugins": readable}), faults, lacks_plugins=True)
        jobs.default_study = raw.get("default_study") or next(iter(raw["studies"]))
        faults |= {name: "\n".join([*unread.values(), fault]) for name, fault in faults.items()}
        if not jobs.plans:
            raise UserError(faults[jobs.default_study])
        return jobs

    @property
    def names(self) -> list[str]:
        return [*self.plans, *self.faults]

    def plan(self, study: str) -> Plan:
        if study in self.faults:
            raise UserError(self.faults[study])
        if study not in self.plans:
            raise unknown_name("study", study, self.plans)
        return self.plans[study]

    def generation(self, study: str) -> list[Shard]:
        """Its generation jobs: one for each shard, or several for one that is split."""
        found = []
        for last in (self.shards[shard.stem] for shard in self.plan(study).shards):
            before = last.piece.after if last.piece else ()
            found += [*(self.shards[stem] for stem in before), last]
        return found

    def generation_and_scoring(self, study: str) -> list[Shard | ScoreShard]:
        return [*self.generation(study), *self.plan(study).score_shards]

    def studies_with(self, stem: str) -> list[str]:
        return [name for name, stems in self._stems.items() if stem in stems]

    def manifest(self, stage: str, stem: str) -> str:
        return str(self.layout.store.manifest(stage, stem))

    def fetched(self, **models: ModelSpec) -> list[str]:
        """The manifests of models with files, each under its role."""
        return [self.manifest("fetch", f"{role}/{m.stem}") for role, m in models.items() if m.source is not None]

    def scorers(self, job: ScoreShard) -> list[str]:
        return self.fetched(evaluator=job.scoring.evaluator, featurizer=job.scoring.featurizer)

    def timed(self, study: str) -> list[str]:
        return [self.manifest("time", job.stem) for job in self.plan(study).timings]

    def targets(self, study: str, stage: str) -> list[str]:
        """The files of one stage."""
        plan, layout = self.plan(study), self.layout
        if stage == "prepare":
            prompts = [self.manifest("prompts", job.prompts.stem) for job in plan.score_shards]
            return prompts + [path for job in plan.score_shards for path in self.scorers(job)]
        if stage == "generate":
            return [self.manifest("generate", job.stem) for job in plan.shards]
        if stage == "score":
            return [self.manifest("score", job.stem) for job in plan.score_shards]
        if stage == "analyze":
            tables = [layout.table(study, name, suffix) for name in plan.record.tables for suffix in TABLE_SUFFIXES]
            return [*self.timed(study), *map(str, (layout.record(study, plan.record.key), *tables))]
        if stage == "report":
            figures = [path for name in plan.record.figures for path in figure_files(layout, study, name)]
            return [str(path) for path in (*figures, layout.summary(study))]
        return [str(layout.archive(study))]

    def targets_up_to(self, study: str, last: str) -> list[str]:
        """Earlier stages' manifests are among them, since Snakemake does not miss a file behind a present one."""
        return [path for stage in STAGES[: STAGES.index(last) + 1] for path in self.targets(study, stage)]

    def tables_outdated(self, study: str) -> bool:
        """Whether the cells table belongs to another grid, or to scores that have been withdrawn."""
        sources = [self.layout.record(study, self.plan(study).record.key), *map(Path, self.targets(study, "score"))]
        return self.layout.table(study, "cells").exists() and not all(path.exists() for path in sources)

    def manifests(self) -> list[Path]:
        """Lists the manifest of every job of every study."""
        return list(dict.fromkeys(path for study in self.plans for path in self.manifests_of(study)))

    def manifests_of(self, study: str) -> list[Path]:
        generators = (self.fetched(generator=job.prompts.model) for job in self.plan(study).score_shards)
        paths = [*(path for each in generators for path in each), *self.targets_up_to(study, "score")]
        return list(map(Path, dict.fromkeys(paths)))

    def cells_in(self, job: Shard | ScoreShard) -> Sequence[Cell]:
        return job.work if isinstance(job, Shard) else [cell for stem in job.shards for cell in self.shards[stem].work]

    def demand(self, job: Shard | ScoreShard, measured: Measured | None = None) -> Demand:
        return Demand(job, self.cells_in(job), self.config.resources, len(self.shards) == 1, measured)

    def config_of(self, study: str) -> str:
        """A config with one study and the digests of its local files, as JSON."""
        only = {"studies": {study: self.config.studies[study]}}
        config = self.config.model_copy(update=only | {"fingerprints": self.registry.fingerprints})
        # A null in a registry entry counts, since it overrides a built-in value.
        return config.model_dump_json(exclude_unset=True, exclude={"default_study", "allow_code_execution"})


def _fault_of_plugin(file: str) -> str | None:
    try:
        Registry(plugins=[file])
    except UserError as error:
        return str(error)
    return None


def split(shard: Shard, resources: Resources, minutes: int) -> list[Shard]:
    """The jobs that generate it: its searches, its pieces, and last the one that writes its manifest.

    No measured speed has a say, so a job on a node finds the same split. Nothing that is stored depends on it.
    """
    resources = resources.model_copy(update={"max_runtime_minutes": minutes})
    whole = Demand(shard, shard.work, resources, alone=False)
    if whole.seconds <= whole.longest_seconds:
        return [shard]
    searches = _fewest(shard, Piece(stage="search"), len(shard.budget_cells), resources)
    after_searches = Piece(stage="piece", after=tuple(job.stem for job in searches))
    pieces = _fewest(shard, after_searches, shard.prompts.expected_samples, resources)
    join = Piece(stage="join", after=tuple(job.stem for job in (*searches, *pieces)))
    return [*searches, *pieces, replace(shard, piece=join)]


def _fewest(shard: Shard, piece: Piece, most: int, resources: Resources) -> list[Shard]:
    """The fewest jobs of this stage of which each fits the limit, or else the `most` that it can be split into."""
    alone = Demand(replace(shard, piece=piece), shard.work, resources, alone=False)
    count = min(most, max(1, math.ceil(alone.seconds / alone.longest_seconds)))
    while True:
        jobs = [replace(shard, piece=piece.model_copy(update={"number": n, "of": count})) for n in range(count)]
        # Searches differ in cost, so equal numbers of them are not equal shares.
        demands = (replace(alone, job=job) for job in jobs)
        if count == most or all(demand.seconds <= demand.longest_seconds for demand in demands):
            return jobs
        count += 1
