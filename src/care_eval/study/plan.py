"""From a config to each study's cells, jobs and products."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from pydantic import Field

from care_eval.errors import UserError
from care_eval.study.config import Config, Study
from care_eval.study.grids import FactorialGrid, factorials_of, work_of
from care_eval.study.keys import digest
from care_eval.study.limits import MAX_JOB_BYTES
from care_eval.study.parallelbench import GENERATED, PREFIX, TEXT_TASKS
from care_eval.study.products import chosen_products
from care_eval.study.registry import Registry
from care_eval.study.requirements import Design, sweeps_token_temp
from care_eval.study.specs import (
    Cell,
    Decoding,
    ModelSpec,
    PromptSet,
    ScoreShard,
    Scoring,
    Shard,
    Spec,
    Work,
    default_buckets,
)
from care_eval.study.strategies import is_twin, shared_twin

_NO_ADAPTER = "has no published weights: give the folder of an adapter that you trained (docs/models.md)"


class StudyRecord(Spec):
    """What the tables and figures need to know of a study."""

    name: str
    settings: dict[str, Any]
    score_shards: tuple[str, ...]
    #: By setup key, for models that would share a name.
    labels: dict[str, str]
    #: By setup key. A data file counts by its content, and may have had another name when a cell was scored.
    corpora: dict[str, str]
    factorials: tuple[FactorialGrid, ...]
    tables: tuple[str, ...]
    figures: tuple[str, ...]
    #: (kind, name, reason) of the products that the grid does not support.
    skipped: tuple[tuple[str, str, str], ...]
    #: The reason, by the name of a model or a task.
    not_run: dict[str, str] = Field(default_factory=dict)
    #: The name that the study gave a twin, by the name that it is stored under.
    twin_names: dict[str, str] = Field(default_factory=dict)

    @property
    def omissions(self) -> list[str]:
        """What has one reason shares a line."""
        lacking = defaultdict(list)
        for kind, name, reason in self.skipped:
            lacking[reason].append(f"the {kind} {name}")
        return [f"Not run: {model} {reason}." for model, reason in self.not_run.items()] + [
            f"Not built: {', '.join(names)} {reason if len(names) == 1 else reason.replace('needs', 'need', 1)}."
            for reason, names in lacking.items()
        ]

    @cached_property
    def key(self) -> str:
        return digest(self.to_json())


@dataclass(frozen=True)
class Plan:
    record: StudyRecord
    shards: list[Shard]
    score_shards: list[ScoreShard]

    @property
    def cells(self) -> list[Cell]:
        return [cell for shard in self.shards for cell in shard.cells]

    @property
    def work(self) -> list[Work]:
        """The cells, and those that are declared by a budget."""
        return [cell for shard in self.shards for cell in shard.work]


def plan_study(config: Config, name: str, registry: Registry | None = None) -> Plan:
    registry = registry or Registry.of(config)
    study = config.studies[name]
    cells: dict[str, Work] = {}
    factorials: list[FactorialGrid] = []
    not_run: dict[str, str] = {}
    twin_names: dict[str, str] = {}
    for number, grid in enumerate(study.grids, start=1):
        written = [registry.strategies.canonical(text) for text in grid.strategies]
        twin_names = {shared_twin(text): text for text in reversed(written) if is_twin(text)} | twin_names
        grid = grid.model_copy(update={"strategies": tuple(dict.fromkeys(written))})
        models = [registry.resolve(name) for name in grid.models]
        not_run |= {model.name: _NO_ADAPTER for model in models if model.soft_masking and model.adapter is None}
        lacking = [task for task in grid.tasks if grid.data == GENERATED and task in TEXT_TASKS]
        not_run |= dict.fromkeys(lacking, "has no generated items")
        grid = grid.model_copy(update={"tasks": tuple(task for task in grid.tasks if task not in lacking)})
        crossed = []
        for model, task in product((model for model in models if model.name not in not_run), grid.tasks):
            work = work_of(model, grid, task, config, registry)
            cells |= {cell.key: cell for cell in work}
            crossed += [cell.prompts for cell in work if cell.prompts.model.family != "autoregressive"]
        factorials += factorials_of(grid, grid.name or str(number), crossed, twin_names)

    if not cells:
        raise UserError(f"Nothing is left to run: {' '.join(next(iter(not_run.items())))}.")
    shards = _shards(list(cells.values()), config, study)
    score_shards = _score_shards(shards, study, registry)
    _require_small_jobs([*shards, *score_shards])
    design = Design(list(cells.values()), crossed={setup for grid in factorials for setup in grid.setups})
    obstacles = [(item, item.obstacle(design)) for item in chosen_products(study.products)]
    record = StudyRecord(
        name=name,
        settings=study.model_dump(mode="json"),
        score_shards=tuple(job.stem for job in score_shards),
        labels=_labels([job.prompts for job in score_shards]),
        corpora={job.prompts.setup_key: job.prompts.corpus.label for job in score_shards},
        factorials=tuple(factorials),
        tables=tuple(item.name for item, reason in obstacles if item.kind == "table" and not reason),
        figures=tuple(item.name for item, reason in obstacles if item.kind == "figure" and not reason),
        skipped=tuple((item.kind, item.name, reason) for item, reason in obstacles if reason),
        not_run=not_run,
        twin_names={stored: text for stored, text in twin_names.items() if stored != text},
    )
    return Plan(record, shards, score_shards)


def _require_small_jobs(jobs: list[Shard | ScoreShard]) -> None:
    for job in (job for job in jobs if len(job.to_json().encode()) > MAX_JOB_BYTES):
        fix = "Add strategy or steps to shard_by" if isinstance(job, Shard) else "Take columns out of shard_by"
        raise UserError(f"The job {job.stem} has more cells than its command line can hold. {fix}, or split the study.")


def _likelihood_draws(prompts: PromptSet, study: Study) -> int:
    return study.likelihood_draws * (prompts.corpus.info.has_choices and prompts.model.family != "autoregressive")


def _shards(cells: list[Work], config: Config, study: Study) -> list[Shard]:
    # A budget stands where a cell's steps do.
    splitting = [place for place, column in enumerate(Decoding._fields) if column in config.shard_by]
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.prompts.key, *(cell.decoding[place] for place in splitting)].append(cell)
    firsts = set({key[0]: key for key in reversed(groups)}.values())
    return [Shard.of(work, _likelihood_draws(work[0].prompts, study) * (key in firsts)) for key, work in groups.items()]


def _score_shards(shards: list[Shard], study: Study, registry: Registry) -> list[ScoreShard]:
    groups = defaultdict(list)
    for shard in shards:
        groups[shard.prompts.key].append(shard)
    return [
        ScoreShard(
            prompts=group[0].prompts,
            scoring=_scoring(group, study, registry),
            shards=tuple(shard.stem for shard in group),
        )
        for group in groups.values()
    ]


def _scoring(shards: list[Shard], study: Study, registry: Registry) -> Scoring:
    prompts, ngram = shards[0].prompts, registry.resolve("ngram")
    if prompts.corpus.info.kind != "prefix":
        # Answers are marked by their task, so no model is fetched but BERTScore's.
        server = study.languagetool if prompts.corpus.task in TEXT_TASKS else None
        needs_bert = server and (prompts.corpus.task, prompts.corpus.edition) == (
            f"{PREFIX}text_writing_paraphrasing",
            "2025",
        )
        featurizer = registry.resolve(study.bertscore_model, "bertscore_model") if needs_bert else ngram
        draws = _likelihood_draws(prompts, study)
        return Scoring(
            evaluator=ngram, featurizer=featurizer, mauve_buckets=0, likelihood_draws=draws, languagetool=server
        )
    is_markov = prompts.model.family == "markov"
    evaluator, featurizer = (
        (prompts.model, ngram) if is_markov else resolve_scorers(study.evaluator, study.featurizer, registry)
    )
    sweeps = sweeps_token_temp(cell for shard in shards for cell in shard.work)
    buckets = study.mauve_buckets or default_buckets(prompts.samples)
    return Scoring(evaluator=evaluator, featurizer=featurizer, mauve_buckets=buckets, frontier=sweeps)


def resolve_scorers(evaluator: str, featurizer: str, registry: Registry) -> tuple[ModelSpec, ModelSpec]:
    scorers = registry.resolve(evaluator, "evaluator"), registry.resolve(featurizer, "featurizer")
    if scorers[0].family not in ("auto", "autoregressive"):
        raise UserError(f"The evaluator must be an autoregressive model such as gpt2-xl, not {evaluator!r}.")
    if scorers[1].family not in ("auto", "autoregressive", "masked_lm", "ngram"):
        raise UserError(f"The featurizer must be ngram or a model such as gpt2-xl, not {featurizer!r}.")
    return scorers


def _labels(prompt_sets: list[PromptSet]) -> dict[str, str]:
    """Tell apart folders of one name, such as two runs' `final`, so that tables never pool them."""
    uses = Counter({prompts.model.key: prompts.model.name for prompts in prompt_sets}.values())
    return {
        prompts.setup_key: str(prompts.model.adapter or prompts.model.source)
        for prompts in prompt_sets
        if uses[prompts.model.name] > 1
    }
