"""The schema of config.yaml. Unknown keys are errors."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    create_model,
    model_serializer,
)
from pydantic import model_validator as validator
from pydantic_core import to_jsonable_python

from care_eval.errors import UserError, unknown_name
from care_eval.study.bounds import MAX_BUDGET, MAX_CELLS, MAX_SAMPLES, MAX_STEPS, MAX_TOKENS
from care_eval.study.declarations.axis import AXES, CELL_COLUMNS, OPTIONAL, Axis
from care_eval.study.exhibits import Paper
from care_eval.study.fields import Count, Levels, Natural, Section, Temperature, as_list, unless_set
from care_eval.study.limit import UNITS, Limit, read_flops
from care_eval.study.recipes import recipe_grids
from care_eval.study.strategies import swept
from care_eval.study.tasks import BUNDLES, OWN, TASKS

DEFAULT_SCORER = "gpt2-xl"
FIRST_SEED = 42
LIKELIHOOD_DRAWS = 16
STAGES = ("prepare", "generate", "score", "analyze", "report", "archive")
#: The parts of a paper; and those with the report.
PAPER_TARGETS = ("latex", "pdf")
#: Each study has a rule for each of these.
TARGETS = (*STAGES, "site", *PAPER_TARGETS)
#: Names that a study cannot have, because a rule or a folder has them.
RESERVED_NAMES = (
    *(*TARGETS, "all", "store", "fetch_model", "prompts", "generate_shard", "time_cells", "score_shard"),
    *("record", "cells", "table", "figure", "summary", "html_report", "zip", "figure_data", "workflow_figure"),
    *("site_pages", "canary_job", "canary_verdict", "choose_settings"),
    *("chosen_table", "chosen_figure", "text_parts", "typeset"),
)


def _known_task(name: str, info: ValidationInfo) -> str:
    """The context may have `own_tasks`, which names those of plug-ins. They can then go without their prefix."""
    if name not in TASKS:
        own = (info.context or {}).get("own_tasks", list)()
        if name in own:
            return OWN + name
        advice = "Choose one from `care-eval list`, write lm_eval:NAME for one of lm-eval, or give its plug-in."
        raise unknown_name("task", name, [*TASKS, *BUNDLES, *own], advice)
    return name


def _with_recipes(given: Any) -> Any:
    return [grid for each in given for grid in recipe_grids(each)] if isinstance(given, list | tuple) else given


def _unbundled(given: Any) -> Any:
    """A name such as parallelbench_all stands for its tasks."""
    groups = (BUNDLES.get(name, [name]) if isinstance(name, str) else [name] for name in as_list(given))
    return [task for group in groups for task in group]


def _swept(given: Any) -> Any:
    return [each for name in as_list(given) for each in (swept(name) if isinstance(name, str) else [name])]


def _require_listed_seeds(given: Any) -> Any:
    if isinstance(given, Mapping) and isinstance(given.get("seeds"), int | float | str):
        raise UserError("seeds could be a count or one seed. Write a list, as in [42, 43, 44].")
    return given


def _tuning(given: Any) -> Any:
    if given is None:
        raise UserError("tuning is empty. Write true, false, or its keys, as in {metric: mauve}.")
    return {} if given is True else None if given is False else given


def _address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", url):
        raise UserError(f"{url!r} is no address. Give one such as http://localhost:8081.")
    return url


def is_study_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and name not in RESERVED_NAMES


def _study_name(name: str) -> str:
    if not is_study_name(name):
        raise UserError(f"A study cannot be called {name!r}. Use letters, digits and _, and not the name of a rule.")
    return name


TaskName = Annotated[str, AfterValidator(_known_task)]
Match = Literal["exact", "numeric", "math"]


def _axis_field(axis: Axis) -> Any:
    number: Any = Annotated[Temperature if axis.kind is float else Natural, Field(le=axis.at_most)]
    levels = Levels[Literal[axis.choices] if axis.kind is str else number]  # type: ignore
    if axis.default is None:
        return levels | None, None
    # Left out of a study's record at its default, which keeps the record's key.
    return levels, Field((axis.default,), exclude_if=lambda given: axis.name in OPTIONAL and given == (axis.default,))


def _with_axes(grid: type[Section]) -> type[Section]:
    return create_model("Grid", __base__=grid, __doc__=grid.__doc__, **{axis.name: _axis_field(axis) for axis in AXES})


@_with_axes
class Grid(Section):
    """Every combination of its lists is a cell. It needs `steps`, `nfe` or `flops`."""

    #: Labels the grid's ANOVA.
    name: str | None = None
    #: Listed names, hub ids, folders, or `NAME=FOLDER` for a fine-tune.
    models: Levels[str]
    #: Listed names, `lm_eval:NAME`, or a plug-in's.
    tasks: Annotated[Levels[TaskName], BeforeValidator(_unbundled)]
    #: Names with settings; a slash sweeps, as in `random:fraction=0.1/0.3`.
    strategies: Annotated[Levels[str], BeforeValidator(_swept)]
    #: Decoding steps per sample.
    steps: Levels[Annotated[Count, Field(le=MAX_STEPS)]] | None = None
    #: Budgets of forward passes per sample.
    nfe: Levels[Annotated[Count, Field(le=MAX_BUDGET)]] | None = None
    #: Budgets of FLOPs per sample, as in `4e14`.
    flops: Levels[Annotated[int, BeforeValidator(read_flops)]] | None = unless_set(None)
    # Each axis is a key, with the bounds and the default that it declares. These two are here for type checkers.
    unmask_temp: tuple[float, ...] = ()
    token_temp: tuple[float, ...] | None = None
    #: The seeds of prompts and random numbers.
    seeds: Levels[Natural] = (FIRST_SEED, FIRST_SEED + 1, FIRST_SEED + 2)
    #: Texts per cell.
    samples: Annotated[Count, Field(le=MAX_SAMPLES)] = 250
    #: Tokens in a corpus's prompt.
    prefix_tokens: Annotated[Natural, Field(le=MAX_TOKENS)] = 64
    #: Tokens to generate.
    generate_tokens: Annotated[Count, Field(le=MAX_TOKENS)] = 128
    #: A local file of the task's texts or items.
    data: str | None = None
    #: A local file of worked examples.
    shots: str | None = None
    #: Prompt templates: files, listed names or `default`.
    template: Levels[str] | None = unless_set(None)
    #: A published setup, which fills in the other keys.
    recipe: str | None = unless_set(None)

    @model_serializer(mode="wrap")
    def _whole_under_a_recipe(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """A value that is left out as the default would be read back as the recipe's."""
        names = ("samples", "generate_tokens", "seeds", "unmask_temp", "strategies")
        kept = names if self.recipe and info.exclude_defaults else ()
        return {name: to_jsonable_python(getattr(self, name)) for name in kept} | dict(dump(self))

    @property
    def size(self) -> int:
        """Counts its combinations, of which some may turn out to be one cell."""
        levels = (self.models, self.strategies, self.seeds, self.tasks, *(getattr(self, a.name) or [0] for a in AXES))
        return math.prod(map(len, levels)) * len(self.template or [0]) * len(self.limits)

    @property
    def limits(self) -> list[Limit]:
        return [Limit(unit, amount) for unit in UNITS for amount in getattr(self, unit) or ()]

    def levels(self, task: str) -> dict[str, tuple[Any, ...]]:
        """Gives each axis's levels, by its name."""
        return {axis.name: getattr(self, axis.name) for axis in AXES} | {"token_temp": self.token_temps(task)}

    def token_temps(self, task: str) -> tuple[float, ...]:
        return self.token_temp or (TASKS[task].token_temp,)

    @validator(mode="after")
    def _consistent(self) -> Self:
        if not self.limits:
            raise UserError("A grid needs steps, or nfe, or flops. Add one.")
        if self.data is not None and len(self.tasks) > 1 and not all(TASKS[task].has_editions for task in self.tasks):
            raise UserError("A data file replaces the corpus of one task. Give one task with it.")
        if self.template and (unable := [task for task in self.tasks if not TASKS[task].takes_template]):
            raise UserError(f"{unable[0]} takes no template. Remove it, or give that task a grid of its own.")
        if self.shots and not self.template and not any(TASKS[task].has_shots for task in self.tasks):
            able = " and ".join(name for name, task in TASKS.items() if task.has_shots)
            raise UserError(f"Only {able} can be given worked examples without a template. Remove shots, or add one.")
        return self

    @validator(mode="before")
    @classmethod
    def _seeds_are_listed(cls, given: Any) -> Any:
        return _require_listed_seeds(given)


class Tuning(Section):
    """Finds each method's best settings, on documents that are set aside."""

    #: What decides (default: `shortfall`, or a benchmark's `score`).
    metric: str | None = None
    #: Texts per trial (default: the grid's).
    samples: Annotated[Count, Field(le=MAX_SAMPLES)] | None = None
    #: The trials' seeds.
    seeds: Annotated[Levels[Natural], Field(max_length=100)] = (0,)

    @validator(mode="before")
    @classmethod
    def _seeds_are_listed(cls, given: Any) -> Any:
        return _require_listed_seeds(given)


class Timing(Section):
    """Each round times every cell on one batch of prompts."""

    #: Timings of each cell.
    rounds: Annotated[int, Field(ge=2, le=1000)] = 8
    #: Prompts decoded together.
    batch_size: Annotated[Count, Field(le=1024)] = 1


def _keeps_prompts_apart(columns: tuple[str, ...]) -> tuple[str, ...]:
    if not {"model", "task", "seed"} <= set(columns):
        raise UserError("shard_by must hold model, task and seed, since a job reads one set of prompts.")
    return columns


ShardColumn = Literal[*CELL_COLUMNS]  # type: ignore[valid-type]
ShardBy = Annotated[Levels[ShardColumn], AfterValidator(_keeps_prompts_apart)]


class Study(Section):
    """Grids of cells, and how they are scored and reported."""

    #: One or more grids.
    grids: Annotated[tuple[Grid, ...], BeforeValidator(_with_recipes), Field(min_length=1)]
    #: The model for perplexity.
    evaluator: str = DEFAULT_SCORER
    #: The model for MAUVE's features, or `ngram`.
    featurizer: str = DEFAULT_SCORER
    #: MAUVE's clusters (default: a tenth of `samples`).
    mauve_buckets: Annotated[int, Field(ge=2)] | None = None
    #: Use MAUVE's quick k-means (default: above 1,000 samples).
    quick_mauve: bool | None = unless_set(None)
    #: The tables and figures to build (default: all).
    products: Levels[str] | None = None
    #: Forward passes per HellaSwag ending.
    likelihood_draws: Count = LIKELIHOOD_DRAWS
    #: A LanguageTool server, for ParallelBench's grammar.
    languagetool: Annotated[str, AfterValidator(_address)] | None = None
    #: The model for ParallelBench 2025's paraphrase score.
    bertscore_model: str = "FacebookAI/roberta-large"
    #: How the task `questions` is marked.
    match: Match | None = unless_set(None)
    #: `true`, or the keys of a tuning.
    tuning: Annotated[Tuning | None, BeforeValidator(_tuning)] = Field(None, exclude_if=lambda tuning: tuning is None)
    #: Overrides the top level's.
    shard_by: ShardBy | None = unless_set(None)
    #: Names, tables and figures for a paper.
    paper: Paper = unless_set(Paper())
    #: `true`, or the keys of a timing.
    timing: Annotated[
        Timing | None, BeforeValidator(lambda on: ({} if on else None) if isinstance(on, bool) else on)
    ] = unless_set(None)

    @validator(mode="after")
    def _not_too_large(self) -> Self:
        if (size := sum(grid.size for grid in self.grids)) > MAX_CELLS:
            raise UserError(f"{size:,} cells pass the limit of {MAX_CELLS:,} for a study. Split it, or drop levels.")
        return self


FamilyName = Literal[
    "auto", "markov", "ngram", "plugin", "masked_lm", "autoregressive",
    "llada", "llada_moe", "dream", "diffullama", "a2d_qwen2", "a2d_qwen3", "bert_chat", "mdlm",
    "sdar", "llada2", "fast_dllm_v2", "bd3lm_qwen2", "bd3lm_qwen3", "diffusion_gemma",
]  # fmt: skip


class ModelEntry(Section):
    """What it leaves out is read from the checkpoint."""

    #: A hub id or a folder.
    source: str | None = None
    #: A hub commit (default: the first downloaded).
    revision: str | None = None
    #: The loader.
    family: FamilyName = "auto"
    #: The mask token.
    mask_id: Natural | None = None
    #: A token to put before the prompt.
    bos_id: Natural | None = None
    #: Further end tokens.
    stop_ids: tuple[Natural, ...] = ()
    #: Output row i predicts token i + 1.
    shift: bool | None = None
    #: Put questions in a chat template.
    chat: bool | None = None
    #: A user turn with `{question}`, as the chat template.
    chat_format: str | None = None
    #: Let the model think before it answers.
    thinking: bool | None = unless_set(None)
    #: A block-diffusion model's block length.
    block_size: Annotated[Count, Field(le=MAX_TOKENS)] | None = unless_set(None)
    #: The model needs a soft-masking adapter.
    soft_masking: bool = False
    #: A LoRA or DoRA adapter's folder.
    adapter: str | None = None
    #: The precision.
    dtype: Literal["float32", "bfloat16"] | None = None
    #: Forbid end tokens.
    suppress_eos: bool = False
    #: Score the text after an end token too (default: for MDLM).
    packed: bool | None = unless_set(None)
    #: The weights' size, for estimates.
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    #: A description.
    summary: str = ""


class Resources(Section):
    """What jobs' time and memory are estimated from."""

    #: A 16 GB model's speed, until measured.
    tokens_per_second: Annotated[float, Field(gt=0)] = 8000
    #: The size of a hub model without `memory_gb`.
    unknown_model_gb: Annotated[float, Field(gt=0)] = 16
    #: How fast nodes read weights.
    disk_mb_per_second: Annotated[float, Field(gt=0)] = 50
    #: Longer generation is split into several jobs.
    max_runtime_minutes: Count = 1440
    #: Run a large model without a GPU.
    allow_cpu: bool = False


class Config(Section):
    """The studies, and what they share."""

    #: The studies; each name is a target.
    studies: Annotated[dict[Annotated[str, AfterValidator(_study_name)], Study], Field(min_length=1)]
    #: The default target (default: the first study).
    default_study: str | None = None
    #: New or changed models, by name.
    models: dict[str, ModelEntry] = Field(default_factory=dict)
    #: Your Python files, and lm-eval task files.
    plugins: tuple[str, ...] = ()
    #: Hub commits by task, as in `lm1b_prefix: COMMIT`.
    corpus_revisions: dict[TaskName, str] = Field(default_factory=dict)
    #: Cells that agree in these share a job.
    shard_by: ShardBy = ("model", "task", "unmask_temp", "seed")
    #: What estimates assume.
    resources: Resources = Resources()
    #: Run code that a model wrote, in the sandbox.
    allow_code_execution: bool = False
    #: Let an archive name a path or a host.
    allow_named_archive: bool = False
    #: The most prompts decoded together (default: what fits).
    batch_size: Count | None = None
    #: Memory for shared passes; 0 for none (default: what fits).
    cache_mb: Natural | None = None
    #: One folder for all of a lone study.
    outputs: str | None = None
    #: Digests that care-eval writes. Remove them to reuse a config.
    fingerprints: dict[str, str] = Field(default_factory=dict)

    @validator(mode="after")
    def _consistent(self) -> Self:
        if self.default_study is not None and self.default_study not in self.studies:
            raise unknown_name("default_study", self.default_study, self.studies)
        targets = (f"{name}_{target}" for name in self.studies for target in TARGETS)
        if taken := [target for target in targets if target in self.studies]:
            raise UserError(f"A study cannot be called {taken[0]!r}, which is another study's target. Rename it.")
        if self.outputs is not None and len(self.studies) > 1:
            raise UserError("outputs holds the tables of one study. Remove it, or the other studies.")
        return self
