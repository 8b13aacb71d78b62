"""A cell: the samples that one strategy writes for one set of prompts, within one limit."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from care_eval.study.declarations.axis import AXES, level_text, optional_levels, without_defaults
from care_eval.study.declarations.strategy import Dial, Use
from care_eval.study.keys import cell_key, slug
from care_eval.study.limit import Limit
from care_eval.study.specs import PromptSet
from care_eval.study.strategies import ON, StrategySpec


@dataclass(frozen=True)
class Cell:
    """One whose limit is a budget has no samples of its own: a job searches its dial or its steps for a cell."""

    prompts: PromptSet
    strategy: StrategySpec
    limit: Limit
    #: The level of each of `AXES` by its name, in their order, as `DecodeSettings` takes them.
    axes: Mapping[str, Any]
    #: The version of the strategy that made it. It is the current one, unless another is given.
    version: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", self.version or 1 + len(self.corrected_faults))

    def __str__(self) -> str:
        levels = [f"{name} {level}".removesuffix(".0") for name, level in self.axes.items()]
        where = f"{self.strategy} on {self.prompts.model.name}, {self.prompts.corpus.task}"
        return ", ".join([where, f"{self.limit.unit} {self.limit.amount_text}", *levels, f"seed {self.prompts.seed}"])

    @property
    def steps(self) -> int:
        if self.limit.is_budget:
            raise ValueError(f"The steps of a budget are not known until they have been found: {self}")
        return self.limit.amount

    def at(self, steps: int) -> "Cell":
        return replace(self, strategy=self.strategy.at_steps, limit=Limit("steps", steps))

    @property
    def searched_dial(self) -> Dial | None:
        """The dial by which its budget is met. None for a budget that is met by the steps, and for steps."""
        return self.strategy.open_dial if self.limit.is_budget else None

    def dialled(self, value: float) -> "Cell":
        """The cell at that setting of its open dial, with a step for each token."""
        return replace(self, strategy=self.strategy.with_dial(value), version=0).at(self.prompts.generate_tokens)

    @property
    def blocks(self) -> int:
        length = self.prompts.generate_tokens
        return math.ceil(length / int(self.strategy.settings.get("block", self.prompts.model.block_size or length)))

    @property
    def fewest_passes(self) -> int:
        """No setting and no steps take fewer, whatever the model predicts: each block needs a pass."""
        stops = "stop_at_end" in self.strategy.common or self.prompts.model.is_maskless
        # A whole sampler need not keep to its blocks.
        blocks = 1 if stops or self.strategy.info.sampler else self.blocks
        return 2 * blocks if "cfg" in self.strategy.common else blocks

    @property
    def is_out_of_reach(self) -> bool:
        """Whether its budget is known to be too small without a look at the model."""
        return self.limit.unit == "nfe" and self.limit.amount < self.fewest_passes

    @cached_property
    def key(self) -> str:
        return cell_key(self)

    @property
    def stem(self) -> str:
        named = without_defaults(self.axes)
        axes = "_".join(f"{a.always_as or a.name}{level_text(named[a.name])}" for a in AXES if a.name in named)
        name = f"{self.limit.unit}{self.limit.amount_text}_{axes}_seed{self.prompts.seed}"
        # A dial at its default does not move a budget to another folder.
        strategy = self.strategy.at_steps if self.limit.is_budget and self.strategy.dial else self.strategy
        return f"{self.prompts.folder}/{slug(strategy.text)}/{name}-{self.key}"

    @property
    def columns(self) -> dict[str, Any]:
        """What tells its rows from those of other cells."""
        return {
            "model": self.prompts.model.name,
            "task": self.prompts.corpus.task,
            "strategy": self.strategy.text,
            "steps": self.steps,
            **without_defaults(self.axes),
            "seed": self.prompts.seed,
        }

    @property
    def needs_model(self) -> bool:
        """Whether its budget's steps cannot be found on a model that knows nothing, at the optional axes' defaults."""
        plain = not self.prompts.model.has_blocks and not optional_levels(self.axes)
        return self.strategy.is_adaptive or self.limit.unit == "flops" or not plain

    @property
    def corrected_faults(self) -> list[str]:
        """What was wrong with version 1, 2 and so on. The current version is the next."""
        strategy, settings, prompts = self.strategy, self.strategy.settings, self.prompts
        parts = [(strategy.info, settings)]
        if ON in settings and strategy.order:
            parts.append((strategy.order.info, settings | strategy.order.settings))
        run = self.axes["token_temp"], prompts.generate_tokens, prompts.model_block, self.axes["unmask_temp"]
        return [
            correction.fault
            for info, own in parts
            for correction in info.corrections
            if (correction.twin or not strategy.is_twin) and correction.reaches(Use(own, *run))
        ]


def other_version(cell: Cell) -> str | None:
    """Says what made the cell, unless this release would make the same."""
    faults, maker = cell.corrected_faults, f"version {cell.version} of {cell.strategy}"
    if cell.version > len(faults) + 1:
        return f"{maker}, which only a later release has"
    if since := faults[cell.version - 1 :]:
        return f"{maker}, an earlier one that has since been corrected: it {', and '.join(since)}"
    if {*cell.prompts.declared_corrections} - {*cell.prompts.corrections}:
        return f"an earlier release, which closed the think block of {cell.prompts.model.name} against its authors' use"
    return None


def version_notes(cells: Iterable[Cell]) -> list[str]:
    """Counts the cells that this release would not make."""
    counts = Counter(filter(None, map(other_version, cells)))
    return [
        f"{count} {'cell was' if count == 1 else 'cells were'} made by {version}. This release gives other samples."
        for version, count in counts.items()
    ]
