"""What one job generates or scores: cells that share a load of the model, or of the scorers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from care_eval.study import keys
from care_eval.study.cells import Cell
from care_eval.study.config import Match
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fields import Spec, unless_set
from care_eval.study.keys import digest, slug
from care_eval.study.specs import MetricPlugin, ModelSpec, PluginCode, PromptSet


class Piece(Spec):
    """What one of the jobs of a split shard does."""

    #: It searches some of the budgets, decodes some of the prompts in every cell, or joins what was decoded.
    stage: Literal["search", "piece", "join"]
    #: Its place among the jobs of its stage, from 0.
    number: int = 0
    of: int = 1
    #: The stems of the jobs that it waits for.
    after: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.stage}{self.number + 1}of{self.of}"


@dataclass(frozen=True)
class Shard:
    """The cells that one job generates with one load of the model, unless it takes so long that it is split."""

    prompts: PromptSet
    #: Those by steps come first, and then those by a budget.
    work: tuple[Cell, ...] = ()
    #: This is above 0 for the one shard of its prompts that also estimates the likelihoods of their endings.
    likelihood_draws: int = 0
    #: It is set for each job of a split shard. It is in no key.
    piece: Piece | None = None

    @classmethod
    def of(cls, prompts: PromptSet, work: Sequence[Cell], likelihood_draws: int = 0) -> "Shard":
        by_steps = {cell.key: cell for cell in work if not cell.limit.is_budget}
        # Cells of equal steps begin with the same passes, so they should meet in the cache.
        cells = sorted(by_steps.values(), key=lambda cell: (*cell.axes.values(), cell.steps))
        return cls(prompts, (*cells, *(cell for cell in work if cell.limit.is_budget)), likelihood_draws)

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for cell in self.work if not cell.limit.is_budget]

    @property
    def budget_cells(self) -> list[Cell]:
        return [cell for cell in self.work if cell.limit.is_budget]

    @property
    def stage(self) -> str:
        return self.piece.stage if self.piece else "whole"

    @property
    def finishes_cells(self) -> bool:
        """Whether this job writes the cells' files and the shard's manifest."""
        return self.stage in ("whole", "join")

    @property
    def searched(self) -> list[Cell]:
        """The budgets that this job searches. Neighbours stay together, since they try the same cells."""
        cells = self.budget_cells
        if self.piece is None:
            return cells
        own = (cell for place, cell in enumerate(cells) if place * self.piece.of // len(cells) == self.piece.number)
        return list(own) if self.stage == "search" else []

    @property
    def loads_model(self) -> bool:
        if self.stage == "search":
            # Of the family `auto`, only the checkpoint's files tell whether it has blocks.
            return self.prompts.model.family == "auto" or any(cell.needs_model for cell in self.searched)
        return self.stage != "join"

    @cached_property
    def plugins(self) -> tuple[StrategyPlugin, ...]:
        used = (cell.strategy.plugin for cell in self.work)
        return tuple({part.name: part for plugin in used if plugin for part in plugin.parts}.values())

    @cached_property
    def stem(self) -> str:
        temperatures = "_".join(sorted({f"{cell.axes['unmask_temp']:g}" for cell in self.work})[:4])
        name = f"{slug(f'unmask{temperatures}_seed{self.prompts.seed}')}-{keys.shard_key(self)}"
        # All jobs of a shard end in its name, so a run knows those in Slurm's queue however they were split.
        if self.piece is None or self.finishes_cells:
            return f"{self.prompts.folder}/{name}"
        return f"{self.prompts.folder}/{self.piece.name}/{name}"


class Scoring(Spec):
    evaluator: ModelSpec
    featurizer: ModelSpec
    mauve_buckets: int
    likelihood_draws: int = 0
    languagetool: str | None = None
    #: Whether whole canvases are scored too, as points of a frontier.
    frontier: bool = False
    #: A correction of the scorer raises this, so that only its cells are scored again.
    version: int = 1
    #: Whether MAUVE's k-means makes one short run at each seed, and not mauve-text's five whole ones.
    quick_mauve: bool = False
    #: Whether the texts are whole canvases, set against references that are packed alike.
    packed: bool = unless_set(False)
    #: How the task `questions` marks an answer.
    match: Match | None = unless_set(None)
    #: An answer ends at the first of these, which come from its template.
    stop: tuple[str, ...] = unless_set(())
    #: What marks the answers of a user's task, and the user's metrics.
    scorer: PluginCode | None = unless_set(None)
    metrics: tuple[MetricPlugin, ...] = unless_set(())

    @property
    def networks(self) -> list[ModelSpec]:
        """The scorers that have weights."""
        return [model for model in (self.evaluator, self.featurizer) if model.source is not None]

    @property
    def own_parts(self) -> list[str]:
        """What a user has changed of the marks and columns."""
        marking = self.match, self.stop and digest(self.stop)
        return [*map(str, filter(None, marking)), *(code.fingerprint for code in (self.scorer, *self.metrics) if code)]

    @cached_property
    def key(self) -> str:
        return keys.scoring_key(self)


class ScoreShard(Spec):
    """The cells that one job scores with one load of the evaluator."""

    prompts: PromptSet
    scoring: Scoring
    #: The stems of the shards that generate them.
    shards: tuple[str, ...]

    @property
    def has_decoys(self) -> bool:
        """No table would show those of a tuned study's trials."""
        return not self.prompts.corpus.info.asks and self.prompts.part != "tuning"

    @cached_property
    def stem(self) -> str:
        return f"{self.prompts.folder}/seed{self.prompts.seed}-{keys.score_shard_key(self)}"


def default_buckets(samples: int) -> int:
    """MAUVE's usual tenth of the sample size, taken before the filter so that all cells get the same."""
    return max(2, round(samples / 10))
