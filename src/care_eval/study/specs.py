"""What is declared about models, corpora and cells. Each has a key: a hash of what decides its output."""

from collections import Counter, namedtuple
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from care_eval.study.budgets import budget_text, in_flops, unit_of
from care_eval.study.config import ModelEntry, TaskName
from care_eval.study.declarations.axis import AXES, OPTIONAL, level_text, optional_levels, without_defaults
from care_eval.study.declarations.family import traits_of
from care_eval.study.declarations.strategy import Setting, Strategy, Use, Value
from care_eval.study.declarations.task import Task
from care_eval.study.fields import unless_set
from care_eval.study.keys import BUDGET_SEARCH_VERSION, STAGE_VERSIONS, digest, short, slug
from care_eval.study.strategies import (
    ON,
    base_name,
    common_settings,
    is_twin,
    order_of,
    parse_strategy,
    shared_twin,
    strategy_info,
)
from care_eval.study.tasks import TASKS
from care_eval.study.templates import Template

Part = Literal["", "tuning", "test"]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class ModelSpec(ModelEntry, Spec):
    name: str
    # Neither changes a result, so they stay out of keys and of jobs' arguments.
    memory_gb: float | None = Field(default=None, exclude=True)
    summary: str = Field(default="", exclude=True)
    #: Set for a model made of local files, whose place on disk then does not matter.
    fingerprint: str | None = None
    adapter_fingerprint: str | None = None
    #: For a plug-in: its class, and the files besides its own that the fingerprint covers.
    class_name: str | None = None
    files: tuple[str, ...] = ()
    #: The fingerprint of a plug-in's code, where its cells are stored under another.
    code: str | None = None
    #: As a plug-in's class spells it. The cells of earlier releases have None.
    tokenizer: str | None = None

    @property
    def on_hub(self) -> bool:
        return self.source is not None and self.fingerprint is None

    @property
    def has_blocks(self) -> bool:
        """As far as is declared. Of the family `auto`, only the checkpoint's files tell."""
        return bool(self.block_size or traits_of(self.family).block_size)

    @property
    def is_packed(self) -> bool:
        """Whether a text that it continues goes on after an end token. If those are suppressed, it has none."""
        return (self.family == "mdlm" if self.packed is None else self.packed) and not self.suppress_eos

    def as_autoregressive(self) -> "ModelSpec":
        return ModelSpec.model_validate(self.model_dump() | {"memory_gb": self.memory_gb, "family": "autoregressive"})

    @cached_property
    def key(self) -> str:
        # Defaults are left out so that a field added in a later release changes no key.
        # Chat settings are too, since they reach a cell only through the prompts of a task that uses them.
        # Packing reaches only the scores.
        ignored = {"adapter", "files", "code", "tokenizer", "chat", "chat_format", "thinking", "packed"}
        ignored |= set() if self.on_hub else {"source"}
        return digest(self.model_dump(mode="json", exclude=ignored, exclude_defaults=True))

    @property
    def stem(self) -> str:
        return f"{slug(self.name)}-{self.key}"


class PluginCode(Spec):
    """A task or a metric of a plug-in. A task in lm-eval's format has no class."""

    name: str
    class_name: str = ""
    source: str
    #: The files besides its own that the fingerprint covers.
    files: tuple[str, ...] = ()
    fingerprint: str
    #: The fingerprint of its code, where its results are stored under another.
    code: str | None = unless_set(None)


class MetricPlugin(PluginCode):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")
    label: str = Field("", max_length=100)
    higher: StrictBool | None = None
    gap: float | None = Field(None, gt=0, allow_inf_nan=False)
    #: Empty for all.
    tasks: Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = ()


class Corpus(Spec):
    #: Checked, since it becomes part of paths and may come from an archive.
    task: TaskName
    revision: str | None = None
    data: str | None = None
    fingerprint: str | None = None
    shots: str | None = None
    shots_fingerprint: str | None = None
    #: Of ParallelBench. The fingerprint covers the file of templates too.
    edition: str | None = None
    templates: str | None = None
    #: What makes the prompts of a user's task.
    plugin: PluginCode | None = unless_set(None)

    @property
    def info(self) -> Task:
        return TASKS[self.task]

    @property
    def label(self) -> str:
        return self.info.label(self)

    @property
    def own_examples(self) -> str:
        """What a name must say of worked examples that are not the task's own, since they change the score."""
        return f"+shots@{short(self.shots_fingerprint)}" if self.shots_fingerprint else ""

    @cached_property
    def key(self) -> str:
        hub = (self.info.source, self.revision, self.info.files, self.info.last_rows)
        further = self.shots_fingerprint, self.edition, self.plugin and self.plugin.fingerprint
        return digest(self.task, self.fingerprint or hub, *filter(None, further))


class PromptSet(Spec):
    """The prompts and references that all cells of one model, task and seed share."""

    model: ModelSpec
    corpus: Corpus
    seed: int
    samples: int
    prefix_tokens: int
    generate_tokens: int
    #: In a tuned study: the documents that are set aside for tuning, or the others.
    part: Part = Field(default="", exclude_if=lambda part: not part)
    template: Template | None = unless_set(None)
    #: The model's conventions that earlier releases did not follow for these prompts.
    corrections: tuple[str, ...] = unless_set(())

    @classmethod
    def of_cell(cls, settings: Mapping[str, Any]) -> "PromptSet":
        """From a cell's `stored_settings`."""
        return cls.model_validate({key: settings[key] for key in cls.model_fields if key in settings})

    @property
    def expected_samples(self) -> int:
        return min(self.samples, self.corpus.info.items or self.samples)

    @property
    def declared_corrections(self) -> tuple[str, ...]:
        """Those that are known without the checkpoint's files."""
        asks_sdar = self.corpus.info.asks and self.model.family == "sdar" and self.model.chat is not False
        return ("thinking",) if asks_sdar and self.model.on_hub else ()

    @cached_property
    def setup_key(self) -> str:
        """Equal for the seeds of one experiment."""
        sizes = (self.samples, self.prefix_tokens, self.generate_tokens)
        chat = (self.model.chat, self.model.chat_format) if self.corpus.info.asks else ()
        thinking = chat and self.model.thinking is not None and {"thinking": self.model.thinking}
        further = filter(None, [self.part, self.template and self.template.key, thinking, self.corrections])
        return digest(STAGE_VERSIONS["prompts"], self.model.key, self.corpus.key, sizes, *chat, *further)

    @cached_property
    def key(self) -> str:
        return digest(self.setup_key, self.seed)

    @cached_property
    def folder(self) -> str:
        return f"{slug(self.model.name)}/{slug(self.corpus.task)}"

    @property
    def stem(self) -> str:
        return f"{self.folder}/seed{self.seed}-{self.key}"


def _with_axes(head: Any) -> Any:
    """Adds a field for each optional axis. The others are spelt out for type checkers."""
    types = head.__annotations__ | {axis.name: axis.kind for axis in AXES}
    whole = namedtuple(head.__name__, types, defaults=OPTIONAL.values(), module=__name__)  # type: ignore[misc]
    whole.__annotations__ = types
    return whole


@_with_axes
class Decoding(NamedTuple):
    strategy: str
    steps: int
    unmask_temp: float
    token_temp: float


@_with_axes
class Budget(NamedTuple):
    strategy: str
    #: Or FLOPs: see `budgets.in_flops`.
    nfe: int
    unmask_temp: float
    token_temp: float


def axes_of(decoding: Decoding | Budget) -> dict[str, Any]:
    """As `DecodeSettings` takes them."""
    return {axis.name: getattr(decoding, axis.name) for axis in AXES}


class StrategyPlugin(Spec):
    name: str
    class_name: str
    #: Whether it is a RemaskingStrategy, and not an UnmaskingOrder.
    remasks: bool
    defaults: dict[str, Value]
    #: The settings from a second parent. Cells were stored without them, so a key has only those that are changed.
    mixed_in: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    source: str
    #: Set for an installed plug-in, which is imported by this name.
    module: str | None = None
    #: The files besides its own that the fingerprint covers.
    files: tuple[str, ...] = ()
    fingerprint: str
    #: The fingerprint of its code, where its cells are stored under another.
    code: str | None = None
    #: Of a cell's rule: the plug-in of the order that it stands on.
    under: "StrategyPlugin | None" = Field(default=None, exclude_if=lambda order: order is None)

    @property
    def parts(self) -> list["StrategyPlugin"]:
        return [self] if self.under is None else [self.model_copy(update={"under": None}), self.under]

    @property
    def info(self) -> Strategy:
        settings = {key: Setting(value) for key, value in self.defaults.items()}
        for share in settings.keys() & {"fraction", "warmup"} if self.remasks else ():
            settings[share] = Setting(self.defaults[share], at_least=0, at_most=1)
        kind: dict[str, Any] = {"adaptive": True, "can_defer_ends": True}
        return Strategy(self.name, f"{self.class_name} in {self.source}", settings, self.remasks, **kind)


def plugin_for(strategy: str, known: Mapping[str, StrategyPlugin]) -> StrategyPlugin | None:
    """That of the strategy, of the order that it stands on, or the one with the other under it."""
    rule, order = known.get(base_name(strategy)), known.get(base_name(order_of(strategy)))
    if rule is None or order is None or "on" in rule.defaults:
        return rule or order
    return rule.model_copy(update={"under": order})


def _catalogue(plugin: StrategyPlugin | None) -> dict[str, Strategy]:
    return {} if plugin is None else {part.name: part.info for part in plugin.parts}


def parse_with_plugin(strategy: str, plugin: StrategyPlugin | None) -> tuple[str, dict[str, Value]]:
    """The name and the settings of a built-in strategy, or of the plug-in's."""
    return parse_strategy(strategy, _catalogue(plugin))


def _identity(cell: "Work") -> tuple[Any, ...]:
    """The part of a key that is the same for steps and for a budget."""
    strategy: tuple[Any, ...] = parse_with_plugin(cell.decoding.strategy, cell.plugin)
    if (plugin := cell.plugin) is not None:
        named = {k: v for k, v in strategy[1].items() if k not in plugin.mixed_in or v != plugin.defaults[k]}
        strategy = strategy[0], named, *(each for p in plugin.parts for each in (p.class_name, p.fingerprint))
    numbers = [level for name, level in cell.decoding._asdict().items() if name not in ("strategy", *OPTIONAL)]
    optional = filter(None, [optional_levels(axes_of(cell.decoding))])
    return cell.prompts.key, strategy, numbers, *[f"version {cell.version}"] * (cell.version > 1), *optional


def _corrected_faults(cell: "_Declared[Any]") -> list[str]:
    """What was wrong with version 1, 2 and so on. The current version is the next."""
    name, settings = parse_with_plugin(cell.decoding.strategy, cell.plugin)
    of_order = settings | {key.removeprefix(ON): value for key, value in settings.items() if key.startswith(ON)}
    parts = [(name, settings), *[(str(settings.get(ON)), of_order)] * (ON in settings)]
    return [
        each.fault
        for part, own in parts
        for each in strategy_info(part, _catalogue(cell.plugin)).corrections
        if (each.twin or not is_twin(name))
        and each.reaches(Use(own, cell.decoding.token_temp, cell.prompts.generate_tokens))
    ]


def other_version(cell: "Work") -> str | None:
    """Unless this release would make the same cell: by what it was made."""
    faults, made = _corrected_faults(cell), f"version {cell.version} of {cell.decoding.strategy}"
    if cell.version > len(faults) + 1:
        return f"{made}, which only a later release has"
    if since := faults[cell.version - 1 :]:
        return f"{made}, an earlier one that has since been corrected: it {', and '.join(since)}"
    if {*cell.prompts.declared_corrections} - {*cell.prompts.corrections}:
        return f"an earlier release, which closed the think block of {cell.prompts.model.name} against its authors' use"
    return None


def version_notes(cells: Iterable["Work"]) -> list[str]:
    """Of the cells that this release would not make."""
    counts = Counter(filter(None, map(other_version, cells)))
    return [
        f"{count} {'cell was' if count == 1 else 'cells were'} made by {version}. This release gives other samples."
        for version, count in counts.items()
    ]


_Paced = TypeVar("_Paced", Decoding, Budget)


@dataclass(frozen=True)
class _Declared(Generic[_Paced]):
    prompts: PromptSet
    decoding: _Paced
    plugin: StrategyPlugin | None = None
    #: Of the strategy that made it. The current one, unless another is given.
    version: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", self.version or 1 + len(_corrected_faults(self)))

    @property
    def info(self) -> Strategy:
        """It is adaptive too if it stands on an adaptive order, or stops at an end token."""
        strategy, plugins = self.decoding.strategy, _catalogue(self.plugin)
        own, order = strategy_info(strategy, plugins), order_of(strategy)
        adaptive = own.adaptive or bool(order and strategy_info(order, plugins).adaptive)
        return replace(own, adaptive=adaptive or "stop_at_end" in common_settings(strategy))


class Cell(_Declared[Decoding]):
    @cached_property
    def key(self) -> str:
        return digest(STAGE_VERSIONS["samples"], *_identity(self))

    @property
    def stem(self) -> str:
        return _stem(self, "steps")

    @property
    def columns(self) -> dict[str, Any]:
        return {
            "model": self.prompts.model.name,
            "task": self.prompts.corpus.task,
            **without_defaults(self.decoding._asdict()),
            "seed": self.prompts.seed,
        }


class BudgetCell(_Declared[Budget]):
    """A cell whose steps are not known until a job has counted what its budget affords."""

    @cached_property
    def key(self) -> str:
        return digest("budget", (STAGE_VERSIONS["samples"], BUDGET_SEARCH_VERSION), *_identity(self))

    @property
    def stem(self) -> str:
        return _stem(self, unit_of(self.decoding.nfe))

    @property
    def needs_model(self) -> bool:
        """Whether its steps cannot be found on a model that knows nothing, at the defaults of the optional axes."""
        plain = not self.prompts.model.has_blocks and not optional_levels(axes_of(self.decoding))
        return self.info.adaptive or in_flops(self.decoding.nfe) or not plain

    def at(self, steps: int) -> Cell:
        decoding = Decoding(shared_twin(self.decoding.strategy), steps, **axes_of(self.decoding))
        return Cell(self.prompts, decoding, self.plugin, self.version)


Work = Cell | BudgetCell


def _stem(cell: Work, unit: str) -> str:
    named = without_defaults(axes_of(cell.decoding))
    axes = "_".join(f"{a.always_as or a.name}{level_text(named[a.name])}" for a in AXES if a.name in named)
    amount = cell.decoding[1] if unit == "steps" else budget_text(cell.decoding[1])
    name = f"{unit}{amount}_{axes}_seed{cell.prompts.seed}"
    return f"{cell.prompts.folder}/{slug(cell.decoding.strategy)}/{name}-{cell.key}"


def stored_settings(cell: Work) -> dict[str, Any]:
    """All that is declared about it, for the provenance of its file."""
    plugin = {} if cell.plugin is None else {"plugin": cell.plugin.model_dump(mode="json")}
    version = {"strategy_version": cell.version} if cell.version > 1 else {}
    decoding = {unit_of(level) if name == "nfe" else name: level for name, level in cell.decoding._asdict().items()}
    return cell.prompts.model_dump(mode="json") | without_defaults(decoding) | plugin | version
