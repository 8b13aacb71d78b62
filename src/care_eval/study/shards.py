"""What one job generates or scores: cells that share a load of the model, or of the scorers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import Field, PositiveInt, field_serializer

from care_eval.study.config import Match
from care_eval.study.declarations.axis import OPTIONAL, optional_levels
from care_eval.study.fields import unless_set
from care_eval.study.keys import STAGE_VERSIONS, digest, slug
from care_eval.study.specs import (
    Budget,
    BudgetCell,
    Cell,
    Decoding,
    MetricPlugin,
    ModelSpec,
    PluginCode,
    PromptSet,
    Spec,
    StrategyPlugin,
    Work,
    axes_of,
    plugin_for,
)


class Shard(Spec):
    """The cells that one job generates with one load of the model."""

    prompts: PromptSet
    decodings: tuple[Decoding, ...]
    # Its serializer would write the default out, and Snakemake reruns a job whose params differ.
    budgets: tuple[Budget, ...] = Field(default=(), exclude_if=lambda budgets: not budgets)
    plugins: tuple[StrategyPlugin, ...] = ()
    #: Above 0 for the one shard of its prompts that also estimates the likelihoods of their endings.
    likelihood_draws: int = 0
    #: The strategy's version in each of `decodings`, and then of `budgets`. Empty if all are 1.
    versions: tuple[PositiveInt, ...] = ()

    @field_serializer("decodings", "budgets", when_used="json")
    def _as_before_the_optional_axes(self, cells: tuple[Decoding | Budget, ...]) -> list[tuple[Any, ...]]:
        return [each[: None if optional_levels(axes_of(each)) else len(each) - len(OPTIONAL)] for each in cells]

    @classmethod
    def of(cls, work: Sequence[Work], likelihood_draws: int = 0) -> "Shard":
        def sharing_order(cell: Cell) -> tuple[Any, ...]:
            # Cells of equal steps begin with the same passes, so they should meet in the cache.
            return *axes_of(cell.decoding).values(), cell.decoding.steps

        cells = sorted({cell.decoding: cell for cell in work if isinstance(cell, Cell)}.values(), key=sharing_order)
        budget_cells = [cell for cell in work if isinstance(cell, BudgetCell)]
        versions = (*(cell.version for cell in cells), *(cell.version for cell in budget_cells))
        return cls(
            prompts=work[0].prompts,
            decodings=tuple(cell.decoding for cell in cells),
            budgets=tuple(cell.decoding for cell in budget_cells),
            plugins=tuple({part.name: part for cell in work if cell.plugin for part in cell.plugin.parts}.values()),
            likelihood_draws=likelihood_draws,
            versions=versions if max(versions) > 1 else (),
        )

    @cached_property
    def cells(self) -> list[Cell]:
        return [
            Cell(self.prompts, decoding, self._plugin(decoding.strategy), self._version(place))
            for place, decoding in enumerate(self.decodings)
        ]

    @cached_property
    def budget_cells(self) -> list[BudgetCell]:
        return [
            BudgetCell(self.prompts, budget, self._plugin(budget.strategy), self._version(place))
            for place, budget in enumerate(self.budgets, start=len(self.decodings))
        ]

    @property
    def work(self) -> list[Work]:
        return [*self.cells, *self.budget_cells]

    @cached_property
    def stem(self) -> str:
        temperatures = "_".join(sorted({f"{cell.decoding.unmask_temp:g}" for cell in self.work})[:4])
        name = slug(f"unmask{temperatures}_seed{self.prompts.seed}")
        keys = sorted(cell.key for cell in self.work)
        return f"{self.prompts.folder}/{name}-{digest(keys, *filter(None, [self.likelihood_draws]))}"

    def _version(self, place: int) -> int:
        return self.versions[place] if self.versions else 1

    def _plugin(self, strategy: str) -> StrategyPlugin | None:
        return plugin_for(strategy, {plugin.name: plugin for plugin in self.plugins})


class Scoring(Spec):
    evaluator: ModelSpec
    featurizer: ModelSpec
    mauve_buckets: int
    likelihood_draws: int = 0
    languagetool: str | None = None
    #: Whether whole canvases are scored too, as points of a frontier.
    frontier: bool = False
    #: Of what marks or measures these cells. A correction raises it, and scores only them again.
    version: int = 1
    #: Whether MAUVE's k-means makes one short run at each seed, and not mauve-text's five whole ones.
    quick_mauve: bool = False
    #: Whether the texts are whole canvases, set against references that are packed alike.
    packed: bool = unless_set(False)
    #: How the task `questions` marks an answer.
    match: Match | None = unless_set(None)
    #: Of the template.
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
        methods = "frontier" * self.frontier, "quick MAUVE" * self.quick_mauve
        options = filter(None, [self.likelihood_draws, self.languagetool, *methods])
        corrected = [f"version {self.version}"] * (self.version > 1)
        scorers = self.evaluator.key, self.featurizer.key, self.mauve_buckets, *options, *corrected
        return digest(STAGE_VERSIONS["scores"], *scorers, *self.own_parts, *(["packed"] if self.packed else []))


class ScoreShard(Spec):
    """The cells that one job scores with one load of the evaluator."""

    prompts: PromptSet
    scoring: Scoring
    #: The stems of the shards that generate them.
    shards: tuple[str, ...]

    @cached_property
    def stem(self) -> str:
        return f"{self.prompts.folder}/seed{self.prompts.seed}-{digest(self.scoring.key, sorted(self.shards))}"


def default_buckets(samples: int) -> int:
    """MAUVE's usual tenth of the sample size, taken before the filter so that all cells get the same."""
    return max(2, round(samples / 10))
