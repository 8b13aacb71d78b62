"""The commands that run a study, list what it can hold, and remove its cells."""

from argparse import Namespace

from care_eval.api.running import describe_study, merge_study, rescore_study, run_options, run_study
from care_eval.cli.ending import show_run
from care_eval.cli.parsing import keywords_of
from care_eval.errors import UserError
from care_eval.planning.options import RescoreOptions, WorkflowOptions
from care_eval.planning.products import PRODUCTS
from care_eval.planning.registry import Registry, builtin_models
from care_eval.plugins.lm_eval_tasks import HARNESS, TEMPLATES, builtin_template
from care_eval.store.samples import evict, matching_files
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.declarations.strategy import COMMON
from care_eval.study.layout import Layout
from care_eval.study.recipes import recipes
from care_eval.study.strategies import STRATEGIES, parse_strategy
from care_eval.study.tasks import OWN, TASKS


def run_command(arguments: Namespace) -> int:
    options = run_options(keywords_of(arguments))
    if options.dry_run:
        print(describe_study(options))
        return 0
    return show_run(lambda: run_study(options), options.archive)


def metrics_command(arguments: Namespace) -> int:
    options = RescoreOptions.of(keywords_of(arguments))
    return show_run(lambda: rescore_study(options), options.archive)


def merge_command(arguments: Namespace) -> int:
    keywords = keywords_of(arguments)
    other, options = keywords.pop("other"), WorkflowOptions.of(keywords)
    return show_run(lambda: merge_study(other, options), options.archive)


def evict_command(arguments: Namespace) -> None:
    store = Layout(arguments.outputs).store
    if not store.root.is_dir():
        raise UserError(f"There is no store at {store.root}. Run this in a clone, or give --outputs.")
    wanted = {column: values for column in CELL_COLUMNS if (values := getattr(arguments, column))}
    if not wanted:
        raise UserError("Say which cells to evict, with --model, --strategy, --seed or another column.")
    if "strategy" in wanted:
        wanted["strategy"] = list(map(_as_stored, wanted["strategy"]))
    paths = matching_files(store, wanted)
    if not paths:
        raise UserError(f"No cell in {store.root} matches. Give values as the cells table has them.")
    for path in paths:
        print(path)
        if arguments.yes:
            evict(store, path)
    print(f"Evicted {len(paths)} cells." if arguments.yes else f"Add --yes to evict these {len(paths)} cells.")


def _as_stored(text: str) -> str:
    """A plug-in's name is taken as the tables spell it, since its file may be gone."""
    strategy = parse_strategy(text)
    return strategy.canonical().stored.text if strategy.built_in else strategy.text


def list_command(arguments: Namespace) -> None:
    registry = Registry(plugins=arguments.plugin or ())
    registry.plugins.add_installed()
    plugins = {name: plugin.info for name, plugin in registry.plugins.strategies.items()}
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
