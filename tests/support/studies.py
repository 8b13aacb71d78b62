"""Running studies: stage by stage in this process, which is quick, or through the real commands."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from typing import ClassVar

import pandas as pd
import yaml

from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.stages.generate import generate_shard
from care_eval.stages.prepare import fetch_model, prepare_prompts
from care_eval.stages.record import record_study
from care_eval.stages.report.tabulate import gather_cells
from care_eval.stages.score import score_shard
from care_eval.store.format1 import read_shard, shard_json
from care_eval.study.cells import Cell
from care_eval.study.limit import Limit
from care_eval.study.shards import Shard
from care_eval.study.strategies import parse_strategy
from care_eval.tasks import corpora
from support import forks
from support.paths import ROOT

GRID = {
    "models": ["markov"],
    "tasks": ["sotu_prefix"],
    "strategies": ["none", "high_entropy"],
    "steps": [8],
    "seeds": [42],
    "samples": 6,
    "prefix_tokens": 4,
    "generate_tokens": 12,
}
COMPANIONS = ("parallelbench", "pbx", "speed_quality", "frontier", "frontier_matched", "frontier_dominance")
CELL = ["model", "task", "strategy", "steps", "unmask_temp", "token_temp", "seed"]


def config_of(top=None, study=None, **grid):
    return {"studies": {"test": {"grids": [GRID | grid], **(study or {})}}, **(top or {})}


def cell_of(prompts, strategy, steps, unmask_temp=0.0, token_temp=0.0):
    axes = {"unmask_temp": unmask_temp, "token_temp": token_temp}
    return Cell(prompts, parse_strategy(strategy), Limit("steps", steps), axes)


def levels_of(cell):
    return cell.strategy.text, cell.limit.amount, *cell.axes.values()


def as_sent(job):
    """As a job gets it on its command line."""
    if isinstance(job, Shard):
        return read_shard(shard_json(job))
    return type(job).model_validate_json(job.to_json())


class Study:
    # The embedded corpus's chain is the same in every store, and takes seconds to fit.
    _chains: ClassVar = {}

    def __init__(self, outputs, top=None, study=None, config=None, **grid):
        """`config` is a whole one, in the place of the other arguments."""
        self.jobs = Jobs(config or parse_config(config_of({"outputs": str(outputs), **(top or {})}, study, **grid)))
        self.layout, self.store = self.jobs.layout, self.jobs.layout.store
        self.plan = self.jobs.plan(self.jobs.default_study)

    def prepare(self):
        for job in self.plan.score_shards:
            self._fetch(generator=job.prompts.model)
            chain = self.store.chain(job.prompts.corpus)
            shared = job.prompts.model.family == "markov" and job.prompts.corpus.data is None
            # Some tests put a shorter corpus in its place.
            known = chain.name, corpora.sotu_passages
            if shared and known in self._chains and not chain.exists():
                chain.parent.mkdir(parents=True, exist_ok=True)
                chain.write_bytes(self._chains[known])
            prepare_prompts(self.layout, as_sent(job.prompts), self.store.manifest("prompts", job.prompts.stem))
            if shared and job.prompts.corpus.task == "sotu_prefix":
                self._chains[known] = chain.read_bytes()
        return self

    def generate(self, **options):
        self.prepare()
        for shard in self.generation:
            self.generate_one(shard, **options)
        return self

    def generate_one(self, shard, **options):
        manifest = self.store.manifest("generate", shard.stem)
        generate_shard(self.layout, as_sent(shard), manifest, piece=shard.piece and as_sent(shard.piece), **options)

    @property
    def generation(self):
        return self.jobs.generation(self.jobs.default_study)

    def score_samples(self):
        for job in self.plan.score_shards:
            self.score_one(job)
        return self

    def score_one(self, job):
        self._fetch(evaluator=job.scoring.evaluator, featurizer=job.scoring.featurizer)
        manifest = self.store.manifest("score", job.stem)
        score_shard(self.layout, as_sent(job), manifest, self.jobs.config.allow_code_execution)

    def score(self):
        self.generate().score_samples()
        record_study(self.layout, self.plan.record)
        gather_cells(self.layout, self.record)
        return self

    @property
    def record(self):
        return self.layout.record("test", self.plan.record.key)

    def samples(self):
        return read_samples(self.store.root)

    def cells(self):
        return pd.read_parquet(self.layout.table("test", "cells"))

    def total(self, count, stage="generate"):
        jobs = self.generation if stage == "generate" else self.plan.score_shards
        return sum(json.loads(self.store.manifest(stage, job.stem).read_text())[count] for job in jobs)

    def _fetch(self, **models):
        for role, model in models.items():
            if model.source is not None:
                fetch_model(self.layout, model, role, self.store.manifest("fetch", f"{role}/{model.stem}"))


def read_samples(store):
    samples = pd.concat(pd.read_parquet(file) for file in (store / "samples").rglob("*.parquet"))
    samples["token_ids"] = samples["token_ids"].map(tuple)
    samples["trace"] = samples["trace"].map(tuple, na_action="ignore")
    return samples.sort_values([*CELL, "prompt_id"], ignore_index=True)


def modification_times(folder, pattern="*"):
    return {file: file.stat().st_mtime_ns for file in folder.rglob(pattern) if file.is_file()}


def care_eval(*arguments, **options):
    command = [*forks.python_m("care_eval", options), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


class Clone:
    """A copy of the workflow with a config of its own."""

    def __init__(self, folder, config=None):
        self.folder = folder
        for name in ("workflow", "scripts", "profiles", "envs", "slurm"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("Snakefile", "config.yaml"):
            shutil.copy(ROOT / name, folder)
        if config:
            self.configure(config)

    def configure(self, config):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))

    @contextmanager
    def failing(self, rule):
        """Meanwhile, the jobs of this rule end without a word."""
        script = self.folder / "scripts/jobs.py"
        working = script.read_text()
        script.write_text(f"import sys\nif sys.argv[1] == {rule!r}: sys.exit(1)\n{working}")
        yield
        script.write_text(working)

    def command(self, *arguments):
        return [sys.executable, "-m", "snakemake", "--cores", "2", *map(str, arguments)]

    def snakemake(self, *arguments, succeeds=True, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [*forks.python_m("snakemake", options), *self.command(*arguments)[3:]]
        done = subprocess.run(command, cwd=self.folder, text=True, **pipes, **options)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout
