"""From a config to each study's cells, jobs and products."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.demand import Demand
from care_eval.planning.grids import FactorialGrid, cells_in, factorials_of, left_out
from care_eval.planning.labels import Labels
from care_eval.planning.products import chosen_products, obstacle
from care_eval.planning.record import StudyRecord
from care_eval.planning.registry import Registry
from care_eval.planning.scoring import likelihood_draws, scoring_of
from care_eval.planning.tuning import Choosing, held_out, stored_trials, trials_of, winners, with_settings
from care_eval.study.cells import Cell
from care_eval.study.config import Config, Study, Timing
from care_eval.study.fields import Spec
from care_eval.study.keys import digest
from care_eval.study.requirements import Design
from care_eval.study.shards import ScoreShard, Shard
from care_eval.study.specs import PromptSet
from care_eval.study.strategies import parse_strategy
from care_eval.study.templates import Template

# A smaller batch leaves a GPU idle, and takes about as long.
_IDLE_BELOW = 4


class TimingJob(Spec):
    """A job behind the table `seconds`."""

    prompts: PromptSet
    #: The stems of the generation jobs whose cells it times.
    shards: tuple[str, ...]
    timing: Timing

    @property
    def stem(self) -> str:
        return f"{self.prompts.folder}/{digest(self.shards, self.timing.rounds, self.timing.batch_size)}"

    def seconds(self, generating: Sequence[Demand]) -> float:
        """The estimate follows from the demands of the jobs that it times."""
        samples = (self.timing.rounds + 1) * max(self.timing.batch_size, _IDLE_BELOW)
        share = samples / self.prompts.expected_samples
        return generating[0].load_seconds + share * sum(job.seconds for job in generating)


@dataclass(frozen=True)
class Plan:
    record: StudyRecord
    shards: list[Shard]
    score_shards: list[ScoreShard]
    #: This is set while a tuned study waits for its choice. The rest is then the plan of its trials.
    choosing: Choosing | None = None
    timings: Sequence[TimingJob] = ()

    @property
    def remarks(self) -> list[str]:
        later = "These are the trials of its tuning. Each method's winners follow at full size, and then the tables."
        return [f"{line}." for line in (*self.legend, *self.out_of_reach)] + (
            [later] if self.choosing else self.record.omissions
        )

    @property
    def legend(self) -> list[str]:
        """Which is which, of things that share a name."""
        return Labels(self.score_shards).legend

    @property
    def out_of_reach(self) -> list[str]:
        """The budgets that cannot be met, as far as that is known without a model."""
        lines = (
            f"{cell.strategy} cannot meet the budget {cell.limit.amount} with {cell.prompts.model.name}: "
            f"its blocks take at least {cell.fewest_passes} passes"
            for cell in self.work
            if cell.is_out_of_reach
        )
        return list(dict.fromkeys(lines))

    @property
    def cells(self) -> list[Cell]:
        return [cell for shard in self.shards for cell in shard.cells]

    @property
    def work(self) -> list[Cell]:
        """The cells, and those that are declared by a budget."""
        return [cell for shard in self.shards for cell in shard.work]


def plan_study(config: Config, name: str, registry: Registry | None = None) -> Plan:
    registry = registry or Registry.of(config)
    study = config.studies[name]
    grids = [(grid, cells_in(grid, config, registry)) for grid in study.grids]
    _require_distinct_templates(cell.prompts for _, work in grids for cell in work)
    cells = list({cell.key: cell for _, work in grids for cell in work}.values())
    not_run = {name: reason for grid in study.grids for name, reason in left_out(grid, registry).items()}
    if not cells:
        raise UserError(f"Nothing is left to run: {' '.join(next(iter(not_run.items())))}.")
    if study.match and not any(cell.prompts.corpus.info.takes_match for cell in cells):
        raise UserError("match is for the task questions, which this study does not have. Remove it.")
    twin_names = _twin_names(study, registry)
    known: dict[str, Any] = {"not_run": not_run, "twin_names": twin_names}
    if study.tuning is None:
        factorials: list[FactorialGrid] = []
        recipes = []
        for number, (grid, work) in enumerate(grids, start=1):
            factorials += factorials_of(grid, grid.name or str(number), work, twin_names, registry)
            recipes += [(grid.recipe, c.prompts.setup_key, c.strategy.at_steps.text) for c in work if grid.recipe]
        return _planned(cells, config, name, registry, tuple(factorials), tuple(dict.fromkeys(recipes)), **known)
    candidates = held_out(cells, study.tuning, registry.plugins)
    trying = _planned(trials_of(candidates, study.tuning), config, name, registry, **known)
    choosing = Choosing(metric=study.tuning.metric, record=trying.record)
    if (trials := stored_trials(registry.layout.choice(name, choosing.key))) is None:
        return replace(trying, choosing=choosing)
    trials = with_settings(trials, candidates, registry.plugins)
    return _planned(winners(candidates, study.tuning, trials), config, name, registry, trials=trials, **known)


def _planned(
    cells: list[Cell],
    config: Config,
    name: str,
    registry: Registry,
    factorials: tuple[FactorialGrid, ...] = (),
    recipes: tuple[tuple[str, str, str], ...] = (),
    **recorded: Any,
) -> Plan:
    study = config.studies[name]
    shards = _shards(cells, config, study)
    score_shards = _score_shards(shards, study, registry)
    crossed = {setup for grid in factorials for setup in grid.setups}
    has_own = any(job.scoring.metrics for job in score_shards)
    design = Design(cells, crossed, study.tuning is not None, bool(recipes), has_own, study.timing is not None)
    obstacles = [(item, obstacle(item, design)) for item in chosen_products(study.products)]
    wanted = any(item.name == "seconds" for item, _ in obstacles) and (study.tuning is None or "trials" in recorded)
    timings = _timing_jobs(score_shards, study.timing) if study.timing and wanted else []
    record = StudyRecord(
        name=name,
        settings=study.model_dump(mode="json", exclude={"paper"}),
        score_shards=tuple(job.stem for job in score_shards),
        recipes=recipes,
        own_dials={each.method: each.dial.setting for each in (c.strategy for c in cells) if each.plugin and each.dial},
        own_noise_laws={
            each.method: each.noise_law.value
            for each in (cell.strategy for cell in cells)
            if each.plugin and each.noise_law != parse_strategy(each.text).noise_law
        },
        timings=tuple(job.stem for job in timings),
        factorials=factorials,
        tables=tuple(item.name for item, reason in obstacles if item.kind == "table" and not reason),
        figures=tuple(item.name for item, reason in obstacles if item.kind == "figure" and not reason),
        skipped=tuple((item.kind, item.name, reason) for item, reason in obstacles if reason),
        **Labels(score_shards).recorded,
        **recorded,
    )
    return Plan(record, shards, score_shards, timings=timings)


def _shards(cells: list[Cell], config: Config, study: Study) -> list[Shard]:
    groups, shard_by = defaultdict(list), study.shard_by or config.shard_by
    for cell in cells:
        # A budget stands where a cell's steps do.
        levels = {"strategy": cell.strategy, "steps": cell.limit.amount, **cell.axes}
        groups[cell.prompts.key, *(level for name, level in levels.items() if name in shard_by)].append(cell)
    shards, estimated = [], set()
    for work in groups.values():
        prompts = work[0].prompts
        shards.append(Shard.of(prompts, work, 0 if prompts.key in estimated else likelihood_draws(prompts, study)))
        estimated.add(prompts.key)
    return shards


def _score_shards(shards: list[Shard], study: Study, registry: Registry) -> list[ScoreShard]:
    groups = defaultdict(list)
    for shard in shards:
        groups[shard.prompts.key].append(shard)
    return [
        ScoreShard(
            prompts=group[0].prompts,
            scoring=scoring_of(group, study, registry),
            shards=tuple(shard.stem for shard in group),
        )
        for group in groups.values()
    ]


def _timing_jobs(scored: Sequence[ScoreShard], timing: Timing) -> list[TimingJob]:
    """One for each model and task, at its first seed."""
    firsts: dict[str, TimingJob] = {}
    for job in scored:
        firsts.setdefault(job.prompts.setup_key, TimingJob(prompts=job.prompts, shards=job.shards, timing=timing))
    return list(firsts.values())


def _twin_names(study: Study, registry: Registry) -> dict[str, str]:
    """The protocol's rules share one stored twin, which a study calls by the first name that it gives it."""
    names: dict[str, str] = {}
    for grid in study.grids:
        strategies = reversed(dict.fromkeys(map(registry.plugins.strategy, grid.strategies)))
        names = {each.stored.text: each.text for each in strategies} | names
    return {stored: text for stored, text in names.items() if stored != text}


def _require_distinct_templates(sets: Iterable[PromptSet]) -> None:
    """Two templates with the same prompts would be one cell."""
    seen: dict[str, Template] = {}
    for prompts in sets:
        if (own := prompts.template) and (other := seen.setdefault(prompts.setup_key, own)) != own:
            raise UserError(f"The templates {other.name} and {own.name} give the same prompts. Keep one in a study.")
