"""What a job asks the scheduler for. These are estimates; no reported count comes from here."""

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from care_eval.study.bounds import MAX_BUDGET
from care_eval.study.cells import Cell
from care_eval.study.config import Resources
from care_eval.study.shards import ScoreShard, Shard
from care_eval.study.specs import ModelSpec, PromptSet
from care_eval.study.strategies import BEST_OF

#: The model size that `tokens_per_second` is stated for.
RATED_GB = 16
#: This is just above two models of GPT-2 XL's size, which a CPU can run for a small study.
LARGE_GB = 13
#: This is set for the jobs of a study with `allow_cpu`.
ALLOW_CPU_VARIABLE = "CARE_EVAL_ALLOW_CPU"
# Two jobs with models up to this size fit beside each other on any machine.
_SMALL_GB = 2
# Below this size a pass is bound by overheads, not by its matrix products.
_FASTEST_GB = 1
_BASE_MB, _MB_PER_MODEL_GB, _CACHE_MB = 2500, 1300, 4000
_START_MINUTES, _SAFETY = 10, 2
_MAUVE_SECONDS_PER_SAMPLE, _SECONDS_PER_PROGRAM = 0.04, 0.3
_ENDINGS = 4
# A search tries a few settings on all samples of a small cell, and on a few hundred of a large one.
_MOST_SEARCHED, _SEARCHED_SAMPLES = 2, 500
# A search of the steps tries about five counts, each on 16 samples.
_STEPS_TRIED_ON = 80
_SECONDS_TO_JOIN = 2
# A pass of a few rows waits for memory, so a cache saves less time than FLOPs.
_CACHED_SLOWNESS = 3
# Nothing tells how many canvases a user's Sampler yields in a step. Info-Gain has this many.
_PLUGIN_CANVASES = 8
# An autoregressive pass reads one token, but a GPU then idles, so it is rated as more.
_TOKENS_PER_WRITTEN = 8
# A pass of DiffusionGemma feeds one block, whose rows meet about this share of its weights.
_MASKLESS_SHARE = 0.18


def size_gb(model: ModelSpec, resources: Resources) -> float:
    return 0 if model.source is None else model.memory_gb or resources.unknown_model_gb


def seconds_per_token(model: ModelSpec, resources: Resources) -> float:
    """A tenth of the fastest network's for `markov`, which runs on a CPU."""
    size = size_gb(model, resources)
    return (max(size, _FASTEST_GB) if size else _FASTEST_GB / 10) / RATED_GB / resources.tokens_per_second


def tokens_per_pass(prompts: PromptSet) -> float:
    """The tokens that a pass is rated as, each of which meets all weights."""
    if prompts.model.family == "autoregressive":
        return _TOKENS_PER_WRITTEN
    return _MASKLESS_SHARE * prompts.model_block if prompts.model.is_maskless else tokens_in(prompts)


def tokens_in(prompts: PromptSet) -> int:
    return prompts.prefix_tokens + prompts.corpus.info.prompt_tokens + prompts.generate_tokens


class Measured(NamedTuple):
    """What the canary measured, on the kind of node that the job will get."""

    seconds_per_token: float
    #: To start Python and load the models.
    load_seconds: float


@dataclass(frozen=True)
class Demand:
    job: Shard | ScoreShard
    cells: Sequence[Cell]
    resources: Resources
    #: Whether no other job could use the rest of the machine.
    alone: bool
    measured: Measured | None = None

    @property
    def models(self) -> list[ModelSpec]:
        if isinstance(self.job, Shard):
            return [self.job.prompts.model] if self.job.loads_model else []
        return list({model.key: model for model in (self.job.scoring.evaluator, self.job.scoring.featurizer)}.values())

    @property
    def weights_gb(self) -> float:
        return sum(size_gb(model, self.resources) for model in self.models)

    @property
    def seconds(self) -> float:
        prompts, rate = self.job.prompts, sum(seconds_per_token(model, self.resources) for model in self.models)
        rate = rate if self.measured is None else self.measured.seconds_per_token
        if isinstance(self.job, Shard):
            return _SECONDS_TO_JOIN * len(self.cells) if self.job.stage == "join" else rate * _tokens_fed(self.job)
        if prompts.corpus.info.runs_code:
            return _SECONDS_PER_PROGRAM * prompts.expected_samples * len(self.cells)
        per_sample = rate * (prompts.prefix_tokens + prompts.generate_tokens) + _MAUVE_SECONDS_PER_SAMPLE
        # The references and the other documents are read too.
        return per_sample * prompts.expected_samples * (len(self.cells) + 2)

    def memory_mb(self, attempt: int) -> int:
        needed = _BASE_MB + (_MB_PER_MODEL_GB * self.weights_gb + _CACHE_MB if self.weights_gb else 0)
        return math.ceil(needed * (1 + (attempt - 1) / 2))

    @property
    def load_seconds(self) -> float:
        """The canary had the disk to itself, so its time counts only where it was slower than assumed."""
        assumed = 1000 * self.weights_gb / self.resources.disk_mb_per_second
        return assumed if self.measured is None else max(assumed, self.measured.load_seconds)

    @property
    def longest_seconds(self) -> float:
        """The most work for which it need not ask for more than `max_runtime_minutes`."""
        limit = 60 * self.resources.max_runtime_minutes
        # Under a very short limit the margin for starting would leave no time at all.
        return max(limit / 4, (limit - 60 * _START_MINUTES) / _SAFETY - self.load_seconds)

    def minutes(self, attempt: int) -> int:
        return minutes_for(self.load_seconds + self.seconds, attempt, self.resources)

    def threads(self, cores: int) -> int:
        """On one machine, as many networks run at once as there are GPUs; without any, two if they are small."""
        if not self.weights_gb:
            return 1
        at_once = local_gpus() or (2 if self.weights_gb <= _SMALL_GB else 1)
        return cores if self.alone else max(1, cores // at_once)


def _tokens_fed(job: Shard) -> float:
    samples = job.prompts.expected_samples
    searched = sum(_samples_tried(cell) * _tokens_per_sample(cell) for cell in job.searched)
    if job.stage == "search":
        return searched
    endings = _ENDINGS * job.likelihood_draws * job.prompts.corpus.info.prompt_tokens
    own = math.ceil(samples / job.piece.of) if job.piece else samples
    return searched + own * (endings + sum(map(_tokens_per_sample, job.work)))


def _tokens_per_sample(cell: Cell) -> float:
    return (most_passes(cell) + passes_for_schedule(cell)) * tokens_per_pass(cell.prompts)


def _samples_tried(cell: Cell) -> float:
    if cell.searched_dial:
        return searched_share(cell) * cell.prompts.expected_samples
    return min(_STEPS_TRIED_ON, _MOST_SEARCHED * cell.prompts.expected_samples) if cell.needs_model else 0


def minutes_for(seconds: float, attempt: int, resources: Resources) -> int:
    return min(resources.max_runtime_minutes, attempt * math.ceil(_START_MINUTES + _SAFETY * seconds / 60))


def most_passes(cell: Cell) -> int:
    """A budget in FLOPs is given as the whole passes that would take about as long."""
    strategy, (unit, amount) = cell.strategy, cell.limit
    if unit == "flops":
        # A row costs two FLOPs a weight, and a weight takes two bytes.
        per_pass = 1e9 * (cell.prompts.model.memory_gb or _FASTEST_GB) * tokens_per_pass(cell.prompts)
        slowness = _CACHED_SLOWNESS if "cache" in strategy.common else 1
        return min(MAX_BUDGET, math.ceil(slowness * amount / per_pass))
    if unit == "nfe":
        return amount
    # A plug-in's twin is taken to cost as much as the plug-in.
    passes = 2 * amount + 1 if strategy.remasks or (strategy.plugin and strategy.info.remasks) else amount
    if requests := strategy.info.sampler:
        passes = amount * int(strategy.settings.get(requests.canvases, _PLUGIN_CANVASES if strategy.plugin else 1))
    if strategy.name == BEST_OF:
        passes *= int(strategy.settings["k"])
    return 2 * passes if "cfg" in strategy.settings else passes


def passes_for_schedule(cell: Cell) -> int:
    """An adaptive strategy's twin first runs the strategy itself, which takes time and is no part of its NFE."""
    if not cell.strategy.is_twin or not cell.strategy.is_adaptive:
        return 0
    return most_passes(replace(cell, strategy=replace(cell.strategy, is_twin=False)))


def searched_share(cell: Cell) -> float:
    """About what the search of its dial spends on other settings, as a share of the cell's own cost."""
    return min(_MOST_SEARCHED, _SEARCHED_SAMPLES / cell.prompts.expected_samples) if cell.searched_dial else 0


def given_gpus() -> int | None:
    """How many GPUs Slurm or the user gave this process; None if neither said."""
    for variable in ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):
        if (names := os.environ.get(variable)) is not None:
            return len([name for name in names.split(",") if name.strip() not in ("", "-1", "NoDevFiles")])
    return None


@cache
def local_gpus() -> int:
    """Told without torch, which planning must not import."""
    if (given := given_gpus()) is not None:
        return given
    if shutil.which("nvidia-smi") is None:
        return 0
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())
