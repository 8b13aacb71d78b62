"""The commands that run a study, list what it can hold, and remove its cells."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from care_eval.api.running import describe_study, merge_study, rescore_study, run_options, run_study
from care_eval.errors import UserError
from care_eval.planning.options import RescoreOptions, WorkflowOptions
from care_eval.planning.products import PRODUCTS
from care_eval.planning.registry import Registry, builtin_models
from care_eval.plugins.lm_eval_tasks import HARNESS, TEMPLATES, builtin_template
from care_eval.runner.last_study import STUDY
from care_eval.runner.launch import PartialStudy, WorkflowCrashed, from_here
from care_eval.stages.record import closing_words
from care_eval.store.samples import evict, matching_files
from care_eval.study.declarations.strategy import COMMON
from care_eval.study.layout import Layout
from care_eval.study.recipes import recipes
from care_eval.study.strategies import STRATEGIES, parse_strategy
from care_eval.study.tasks import OWN, TASKS


def run_command(**flags: Any) -> int:
    options = run_options(flags)
    if options.dry_run:
        print(describe_study(options))
        return 0
    return show_run(lambda: run_study(options), options.archive)


def metrics_command(**flags: Any) -> int:
    return show_run(lambda: rescore_study(RescoreOptions.of(flags)), flags["archive"])


def merge_command(other: Path, **flags: Any) -> int:
    return show_run(lambda: merge_study(other, WorkflowOptions.of(flags)), flags["archive"])


def show_run(work: Callable[[], Layout], archived: bool = False) -> int:
    """Runs a workflow, and prints its summary, also where some cells failed."""
    try:
        layout = work()
    except PartialStudy as error:
        _show_summary(error.layout)
        raise
    except WorkflowCrashed as error:
        print(error, file=sys.stderr)
        return 1
    _show_summary(layout)
    if archived:
        print(f"Archive: {layout.archive(STUDY)}")
    return 0


def _show_summary(layout: Layout) -> None:
    print(closing_words(layout, STUDY, from_here(layout.summary(STUDY).read_text(encoding="utf-8"), layout)))


def evict_command(yes: bool, outputs: Path | None = None, **wanted: list[Any]) -> None:
    store = Layout(outputs).store
    if not store.root.is_dir():
        raise UserError(f"There is no store at {store.root}. Run this in a clone, or give --outputs.")
    if not wanted:
        raise UserError("Say which cells to evict, with --model, --strategy, --seed or another column.")
    if "strategy" in wanted:
        wanted["strategy"] = list(map(_as_stored, wanted["strategy"]))
    paths = matching_files(store, wanted)
    if not paths:
        raise UserError(f"No cell in {store.root} matches. Give values as the cells table has them.")
    for path in paths:
        print(path)
        if yes:
            evict(store, path)
    print(f"Evicted {len(paths)} cells." if yes else f"Add --yes to evict these {len(paths)} cells.")


def _as_stored(text: str) -> str:
    """A plug-in's name is taken as the tables spell it, since its file may be gone."""
    strategy = parse_strategy(text)
    return strategy.canonical().stored.text if strategy.built_in else strategy.text


def list_command(plugin: Sequence[str] = ()) -> None:
    registry = Registry(plugins=plugin)
    registry.plugins.add_installed()
    plugins = {name: each.info for name, each in registry.plugins.strategies.items()}
    own = {name.removeprefix(OWN): f"from {task.scorer.source}" for name, task in registry.plugins.tasks.items()}
    sections = {
        "Models (or any hub id or folder)": {
            name: entry.summary + (f" [{entry.source}]" if entry.source else "")
            for name, entry in builtin_models().items()
        },
        f"Strategies (settings as in random:fraction=0.05; all take {', '.join(COMMON)}; twin:NAME is a control)": {
            name: info.summary + "".join(f" [{key}={setting.default}]" for key, setting in info.settings.items())
            for name, info in (STRATEGIES | plugins).items()
        },
        "Tasks": {name: task.summary for name, task in TASKS.items()}
        | {f"{HARNESS}NAME": "any generation task of lm-eval"}
        | own,
        "Templates (or a file of your own)": {name: builtin_template(name).source for name in TEMPLATES},
        "Recipes": {
            name: f"{next(iter(tasks.values())).model} on {', '.join(tasks)}" for name, tasks in recipes().items()
        },
        "Tables": {product.name: product.summary for product in PRODUCTS if product.kind == "table"},
        "Figures": {product.name: product.summary for product in PRODUCTS if product.kind == "figure"},
    }
    width = max(len(name) for entries in sections.values() for name in entries)
    for title, entries in sections.items():
        print(title, *(f"  {name:{width}}  {summary}" for name, summary in entries.items()), "", sep="\n")
