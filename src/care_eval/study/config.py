"""The schema of config.yaml. Unknown keys are errors."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, create_model, model_serializer
from pydantic import model_validator as validator
from pydantic_core import to_jsonable_python
from pydantic_core.core_schema import SerializationInfo

from care_eval.errors import UserError, unknown_name
from care_eval.study.bounds import MAX_BUDGET, MAX_CELLS, MAX_SAMPLES, MAX_STEPS, MAX_TOKENS
from care_eval.study.declarations.axis import AXES, CELL_COLUMNS, OPTIONAL, Axis
from care_eval.study.declarations.family import FAMILIES
from care_eval.study.exhibits import Paper
from care_eval.study.fields import Count, Levels, Natural, Section, Temperature, about, as_list, unless_set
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


def _listed_seeds(given: Any) -> Any:
    if isinstance(given, int | float | str):
        raise UserError("seeds could be a count or one seed. Write a list, as in [42, 43, 44].")
    return given


def _switched(given: Any) -> Any:
    """`true` stands for a section with its defaults."""
    return {} if given is True else None if given is False else given


def _tuning(given: Any) -> Any:
    if given is None:
        raise UserError("tuning is empty. Write true, false, or its keys, as in {metric: mauve}.")
    return _switched(given)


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
_Tasks = Annotated[Levels[TaskName], BeforeValidator(_unbundled)]
_Strategies = Annotated[Levels[str], BeforeValidator(_swept)]
_Seeds = Annotated[Levels[Natural], BeforeValidator(_listed_seeds)]
_Flops = Annotated[int, BeforeValidator(read_flops)]
_Address = Annotated[str, AfterValidator(_address)]
_StudyName = Annotated[str, AfterValidator(_study_name)]


def _axis_field(axis: Axis) -> Any:
    number: Any = Annotated[Temperature if axis.kind is float else Natural, Field(le=axis.at_most)]
    levels = Levels[Literal[axis.choices] if axis.kind is str else number]  # type: ignore
    meaning = axis.label[0].upper() + axis.label[1:]
    if axis.default is None:
        return levels | None, about(None, f"{meaning} (default: 1 for texts, 0 for answers).")
    return levels, (unless_set if axis.name in OPTIONAL else about)((axis.default,), f"{meaning}.")


def _with_axes(grid: type[Section]) -> type[Section]:
    return create_model("Grid", __base__=grid, __doc__=grid.__doc__, **{axis.name: _axis_field(axis) for axis in AXES})


@_with_axes
class Grid(Section):
    """Every combination of its lists is a cell. It needs `steps`, `nfe` or `flops`."""

    name: str | None = about(None, "Labels the grid's ANOVA.")
    models: Levels[str] = about(..., "Listed names, hub ids, folders, or `NAME=FOLDER` for a fine-tune.")
    tasks: _Tasks = about(..., "Listed names, `lm_eval:NAME`, or a plug-in's.")
    strategies: _Strategies = about(..., "Names with settings; a slash sweeps, as in `random:fraction=0.1/0.3`.")
    steps: Levels[Annotated[Count, Field(le=MAX_STEPS)]] | None = about(None, "Decoding steps per sample.")
    nfe: Levels[Annotated[Count, Field(le=MAX_BUDGET)]] | None = about(None, "Budgets of forward passes per sample.")
    flops: Levels[_Flops] | None = unless_set(None, "Budgets of FLOPs per sample, as in `4e14`.")
    # Each axis is a key, with the bounds and the default that it declares. These two are here for type checkers.
    unmask_temp: tuple[float, ...] = ()
    token_temp: tuple[float, ...] | None = None
    seeds: _Seeds = about((FIRST_SEED, FIRST_SEED + 1, FIRST_SEED + 2), "The seeds of prompts and random numbers.")
    samples: Count = about(250, "Texts per cell.", le=MAX_SAMPLES)
    prefix_tokens: Natural = about(64, "Tokens in a corpus's prompt.", le=MAX_TOKENS)
    generate_tokens: Count = about(128, "Tokens to generate.", le=MAX_TOKENS)
    data: str | None = about(None, "A local file of the task's texts or items.")
    shots: str | None = about(None, "A local file of worked examples.")
    template: Levels[str] | None = unless_set(None, "Prompt templates: files, listed names or `default`.")
    recipe: str | None = unless_set(None, "A published setup, which fills in the other keys.")

    @model_serializer(mode="wrap")
    def _whole_under_a_recipe(self, dump: Callable[[Any], Any], info: SerializationInfo) -> dict[str, Any]:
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


class Tuning(Section):
    """Finds each method's best settings, on documents that are set aside."""

    metric: str | None = about(None, "What decides (default: `shortfall`, or a benchmark's `score`).")
    samples: Count | None = about(None, "Texts per trial (default: the grid's).", le=MAX_SAMPLES)
    seeds: _Seeds = about((0,), "The trials' seeds.", max_length=100)


class Timing(Section):
    """Each round times every cell on one batch of prompts."""

    rounds: int = about(8, "Timings of each cell.", ge=2, le=1000)
    batch_size: Count = about(1, "Prompts decoded together.", le=1024)


def _keeps_prompts_apart(columns: tuple[str, ...]) -> tuple[str, ...]:
    if not {"model", "task", "seed"} <= set(columns):
        raise UserError("shard_by must hold model, task and seed, since a job reads one set of prompts.")
    return columns


ShardColumn = Literal[*CELL_COLUMNS]  # type: ignore[valid-type]
ShardBy = Annotated[Levels[ShardColumn], AfterValidator(_keeps_prompts_apart)]


class Study(Section):
    """Grids of cells, and how they are scored and reported."""

    grids: Annotated[tuple[Grid, ...], BeforeValidator(_with_recipes)] = about(..., "One or more grids.", min_length=1)
    evaluator: str = about(DEFAULT_SCORER, "The model for perplexity.")
    featurizer: str = about(DEFAULT_SCORER, "The model for MAUVE's features, or `ngram`.")
    mauve_buckets: int | None = about(None, "MAUVE's clusters (default: a tenth of `samples`).", ge=2)
    quick_mauve: bool | None = unless_set(None, "Use MAUVE's quick k-means (default: above 1,000 samples).")
    products: Levels[str] | None = about(None, "The tables and figures to build (default: all).")
    likelihood_draws: Count = about(LIKELIHOOD_DRAWS, "Forward passes per HellaSwag ending.")
    languagetool: _Address | None = about(None, "A LanguageTool server, for ParallelBench's grammar.")
    bertscore_model: str = about("FacebookAI/roberta-large", "The model for ParallelBench 2025's paraphrase score.")
    match: Match | None = unless_set(None, "How the task `questions` is marked.")
    tuning: Annotated[Tuning | None, BeforeValidator(_tuning)] = unless_set(None, "`true`, or the keys of a tuning.")
    shard_by: ShardBy | None = unless_set(None, "Overrides the top level's.")
    paper: Paper = unless_set(Paper(), "Names, tables and figures for a paper.")
    timing: Annotated[Timing | None, BeforeValidator(_switched)] = unless_set(None, "`true`, or the keys of a timing.")

    @validator(mode="after")
    def _not_too_large(self) -> Self:
        if (size := sum(grid.size for grid in self.grids)) > MAX_CELLS:
            raise UserError(f"{size:,} cells pass the limit of {MAX_CELLS:,} for a study. Split it, or drop levels.")
        return self


FamilyName = Literal["auto", "markov", "ngram", "plugin", *FAMILIES]  # type: ignore[valid-type]


class ModelEntry(Section):
    """What it leaves out is read from the checkpoint."""

    source: str | None = about(None, "A hub id or a folder.")
    revision: str | None = about(None, "A hub commit (default: the first downloaded).")
    family: FamilyName = about("auto", "The loader.")
    mask_id: Natural | None = about(None, "The mask token.")
    bos_id: Natural | None = about(None, "A token to put before the prompt.")
    stop_ids: tuple[Natural, ...] = about((), "Further end tokens.")
    shift: bool | None = about(None, "Output row i predicts token i + 1.")
    chat: bool | None = about(None, "Put questions in a chat template.")
    chat_format: str | None = about(None, "A user turn with `{question}`, as the chat template.")
    thinking: bool | None = unless_set(None, "Let the model think before it answers.")
    block_size: Count | None = unless_set(None, "A block-diffusion model's block length.", le=MAX_TOKENS)
    soft_masking: bool = about(False, "The model needs a soft-masking adapter.")
    adapter: str | None = about(None, "A LoRA or DoRA adapter's folder.")
    dtype: Literal["float32", "bfloat16"] | None = about(None, "The precision.")
    suppress_eos: bool = about(False, "Forbid end tokens.")
    packed: bool | None = unless_set(None, "Score the text after an end token too (default: for MDLM).")
    memory_gb: float | None = about(None, "The weights' size, for estimates.", gt=0)
    summary: str = about("", "A description.")


class Resources(Section):
    """What jobs' time and memory are estimated from."""

    tokens_per_second: float = about(8000, "A 16 GB model's speed, until measured.", gt=0)
    unknown_model_gb: float = about(16, "The size of a hub model without `memory_gb`.", gt=0)
    disk_mb_per_second: float = about(50, "How fast nodes read weights.", gt=0)
    max_runtime_minutes: Count = about(1440, "Longer generation is split into several jobs.")
    allow_cpu: bool = about(False, "Run a large model without a GPU.")


class Config(Section):
    """The studies, and what they share."""

    studies: dict[_StudyName, Study] = about(..., "The studies; each name is a target.", min_length=1)
    default_study: str | None = about(None, "The default target (default: the first study).")
    models: dict[str, ModelEntry] = about({}, "New or changed models, by name.")
    plugins: tuple[str, ...] = about((), "Your Python files, and lm-eval task files.")
    corpus_revisions: dict[TaskName, str] = about({}, "Hub commits by task, as in `lm1b_prefix: COMMIT`.")
    shard_by: ShardBy = about(("model", "task", "unmask_temp", "seed"), "Cells that agree in these share a job.")
    resources: Resources = about(Resources(), "What estimates assume.")
    allow_code_execution: bool = about(False, "Run code that a model wrote, in the sandbox.")
    allow_named_archive: bool = about(False, "Let an archive name a path or a host.")
    batch_size: Count | None = about(None, "The most prompts decoded together (default: what fits).")
    cache_mb: Natural | None = about(None, "Memory for shared passes; 0 for none (default: what fits).")
    outputs: str | None = about(None, "One folder for all of a lone study.")
    fingerprints: dict[str, str] = about({}, "Digests that care-eval writes. Remove them to reuse a config.")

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
