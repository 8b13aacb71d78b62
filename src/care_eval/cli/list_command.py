"""`care-eval list`."""

from argparse import Namespace

from care_eval.planning.products import PRODUCTS
from care_eval.planning.registry import Registry, builtin_models
from care_eval.plugins.lm_eval_tasks import HARNESS, TEMPLATES, builtin_template
from care_eval.study.declarations.strategy import COMMON
from care_eval.study.recipes import recipes
from care_eval.study.strategies import STRATEGIES
from care_eval.study.tasks import OWN, TASKS


def execute(arguments: Namespace) -> None:
    registry = Registry(plugins=arguments.plugin or ())
    plugins = registry.strategies.catalogue(with_installed=True)
    own = {name.removeprefix(OWN): f"from {task.scorer.source}" for name, task in registry.scoring.tasks.items()}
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
