"""What is declared about models, corpora and prompts."""

from functools import cached_property
from typing import Any, Literal

from pydantic import Field, StrictBool

from care_eval.study import keys
from care_eval.study.config import ModelEntry, TaskName
from care_eval.study.declarations.family import family_named
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.declarations.task import Task
from care_eval.study.fields import Spec, Texts, unless_set
from care_eval.study.keys import short, slug
from care_eval.study.tasks import TASKS
from care_eval.study.templates import Template

Part = Literal["", "tuning", "test"]


class ModelSpec(ModelEntry, Spec):
    name: str
    # Neither changes a result, so they stay out of keys and of jobs' arguments.
    memory_gb: float | None = Field(default=None, exclude=True)
    summary: str = Field(default="", exclude=True)
    #: Only a model made of local files has one, and their place on disk then does not matter.
    fingerprint: str | None = None
    adapter_fingerprint: str | None = None
    #: A plug-in has a class, and lists the files besides its own that the fingerprint covers.
    class_name: str | None = None
    files: tuple[str, ...] = ()
    #: The fingerprint of a plug-in's code, where its cells are stored under another.
    code: str | None = None
    #: A plug-in's class names its tokenizer. The cells of earlier releases have None.
    tokenizer: str | None = None

    @property
    def on_hub(self) -> bool:
        return self.source is not None and self.fingerprint is None

    @property
    def is_chain(self) -> bool:
        """Whether it is `markov`, whose chain gives its prompts, scores its texts and is their known truth."""
        return self.family == "markov"

    @property
    def has_blocks(self) -> bool:
        """As far as is declared. Of the family `auto`, only the checkpoint's files tell."""
        return bool(self.block_size or family_named(self.family).block_size)

    @property
    def is_maskless(self) -> bool:
        return family_named(self.family).kind == "maskless"

    @property
    def is_packed(self) -> bool:
        """Whether a text that it continues goes on after an end token. If those are suppressed, it has none."""
        return (self.family == "mdlm" if self.packed is None else self.packed) and not self.suppress_eos

    def as_autoregressive(self) -> "ModelSpec":
        return ModelSpec.model_validate(self.model_dump() | {"memory_gb": self.memory_gb, "family": "autoregressive"})

    @cached_property
    def key(self) -> str:
        return keys.model_key(self)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Models that agree in this give the same cells and scores, wherever their files lie."""
        return self.key, self.chat, self.chat_format, self.thinking, self.is_packed

    @property
    def stem(self) -> str:
        return f"{slug(self.name)}-{self.key}"


PluginSpec = ModelSpec | StrategyPlugin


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


#: What has a name, a source and a fingerprint, and can be run.
AnyCode = ModelSpec | PluginCode | StrategyPlugin


class MetricPlugin(PluginCode):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")
    label: str = Field("", max_length=100)
    higher: StrictBool | None = None
    gap: float | None = Field(None, gt=0, allow_inf_nan=False)
    #: If it is empty, the metric is taken of all tasks.
    tasks: Texts = ()


class TaskPlugin(Spec):
    #: The same code without its scorer, so that mending that generates nothing.
    prompts: PluginCode
    scorer: PluginCode
    data: str | None = None


class Corpus(Spec):
    #: The name is checked, since it becomes part of paths and may come from an archive.
    task: TaskName
    revision: str | None = None
    data: str | None = None
    fingerprint: str | None = None
    shots: str | None = None
    shots_fingerprint: str | None = None
    #: Only ParallelBench has editions. The fingerprint covers the file of templates too.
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
        return keys.corpus_key(self)


class PromptSet(Spec):
    """The prompts and references that all cells of one model, task and seed share."""

    model: ModelSpec
    corpus: Corpus
    seed: int
    samples: int
    prefix_tokens: int
    generate_tokens: int
    #: In a tuned study: the documents that are set aside for tuning, or the others.
    part: Part = unless_set("")
    template: Template | None = unless_set(None)
    #: The model's conventions that earlier releases did not follow for these prompts.
    corrections: tuple[str, ...] = unless_set(())
    #: The size of the model's blocks as its files state it, where planning has read them. It is in no key.
    stated_block: int = unless_set(0)

    @property
    def model_block(self) -> int:
        return self.model.block_size or self.stated_block or family_named(self.model.family).block_size

    @property
    def expected_samples(self) -> int:
        return min(self.samples, self.corpus.info.items or self.samples)

    def changed(self, **changes: Any) -> "PromptSet":
        """`model_copy` would keep the keys that are cached."""
        return PromptSet(**{name: getattr(self, name) for name in PromptSet.model_fields} | changes)

    @property
    def declared_corrections(self) -> tuple[str, ...]:
        """Those that are known without the checkpoint's files."""
        asks_sdar = self.corpus.info.asks and self.model.family == "sdar" and self.model.chat is not False
        return ("thinking",) if asks_sdar and self.model.on_hub else ()

    @cached_property
    def setup_key(self) -> str:
        """The seeds of one experiment share this key."""
        return keys.setup_key(self)

    @cached_property
    def key(self) -> str:
        return keys.prompts_key(self)

    @cached_property
    def folder(self) -> str:
        return f"{slug(self.model.name)}/{slug(self.corpus.task)}"

    @property
    def stem(self) -> str:
        return f"{self.folder}/seed{self.seed}-{self.key}"
