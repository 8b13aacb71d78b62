"""The commands that run a board's entries again."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from care_eval.analysis.groups import is_text
from care_eval.planning.labels import is_generated_data
from care_eval.planning.registry import builtin_models
from care_eval.plugins.lm_eval_tasks import TEMPLATES
from care_eval.protocols.prefix.reproduction import paper_setting
from care_eval.site.boards import is_public
from care_eval.site.entries import Entry
from care_eval.study.bounds import MIN_SEEDS
from care_eval.study.config import FIRST_SEED
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.task import GENERATED
from care_eval.study.shards import default_buckets
from care_eval.study.specs import Corpus
from care_eval.study.strategies import parse_strategy, strategy_rank
from care_eval.study.tasks import OWN, TASKS

#: This stands before the name of what lay on the author's disk.
_ELSEWHERE = "path/to/"
_NOT_SHOWN = "This is the paper's setting as far as it is known. It has not been shown to give its numbers."


def reproduction(setting: Mapping[str, Any], entries: Sequence[Entry]) -> dict[str, Any]:
    """For one run's entries: a command per fully crossed grid, and what the commands cannot say.

    `files` names the author's own files by the words that stand for them, so that the page can ask for them.
    """
    # A name from a submission must not pass for a flag.
    entries = [entry for entry in entries if re.match(r"\w", entry.strategy)]
    if reason := _why_no_command(setting, entries):
        return {"commands": [], "files": {}, "caveats": [reason]}
    reported = "table" in setting
    setting = paper_setting(setting["task"]) if reported else setting
    seeds = sorted({cell["seed"] for entry in entries for cell in entry.cells})
    model, shared = _portable(entries[0].model), _shared_lines(setting, len(seeds) or MIN_SEEDS, entries[0].of_a_chain)
    commands, files = [], dict[str, str]()
    for number, (strategies, levels) in enumerate(_grids(entries), start=1):
        lines = [["care-eval", "run", "--model", model, "--strategy", *strategies], levels, *shared]
        if _is_scored_by_a_plugin(setting, entries) or not all(parse_strategy(name).built_in for name in strategies):
            lines.append(["--plugin", f"{_ELSEWHERE}plugin.py"])
        if TASKS[setting["task"]].runs_code:
            lines.append(["--allow_code_execution"])
        lines.append(["--outputs", f"outputs/{entries[0].run[:6]}-{number}"])
        elsewhere = (word for line in lines for word in map(str, line) if word.startswith(_ELSEWHERE))
        files |= {shlex.quote(word): word.removeprefix(_ELSEWHERE) for word in elsewhere}
        commands.append(" \\\n    ".join(shlex.join(map(str, line)) for line in lines if line))
    caveats = [_NOT_SHOWN] if reported else []
    return {"commands": commands, "files": files, "caveats": [*caveats, *_caveats(setting, entries[0].model, seeds)]}


def _why_no_command(setting: Mapping[str, Any], entries: Sequence[Entry]) -> str:
    if setting["task"] not in TASKS or not entries:
        return "No command is known for this task or these strategies."
    if any(entry.trials for entry in entries):
        return "Its settings were tuned, and no command can be given without the settings that were tried."
    if not any(entry.limits for entry in entries):
        return "The paper does not say how many steps these took, so no command can be given."
    return ""


def _is_scored_by_a_plugin(setting: Mapping[str, Any], entries: Sequence[Entry]) -> bool:
    metrics = (metric_named(name) for entry in entries for name in entry.metrics)
    return setting["task"].startswith(OWN) or any(metric.of == "plugin" for metric in metrics)


def _caveats(setting: Mapping[str, Any], model: str, seeds: list[int]) -> Iterator[str]:
    if seeds != list(range(FIRST_SEED, FIRST_SEED + len(seeds))):
        yield f"The seeds were {', '.join(map(str, seeds))}, which only a study in config.yaml can name."
    buckets = setting.get("mauve_buckets")
    if is_text(setting["task"]) and buckets not in (None, default_buckets(setting["n"])):
        yield f"MAUVE had {buckets} buckets, which only a study in config.yaml can set."
    if "@" in model + setting["corpus"] + setting["evaluator"] + setting["featurizer"]:
        yield "A name with @ has a revision or fingerprint, which the command does not pin."
    if TASKS[setting["task"]].runs_code:
        yield "--allow_code_execution lets it run the code that the model writes, in a sandbox."


def _grids(entries: Iterable[Entry]) -> list[tuple[list[str], list[Any]]]:
    """Strategies that have the same levels at the same temperatures, with the flags that name those."""
    temperatures = defaultdict(set)
    for entry in entries:
        for limit in entry.limits:
            temperatures[entry.strategy, f"--{limit.unit}", limit.amount].add(entry.unmask_temp)
    flags: dict[tuple[str, tuple[float, ...]], list[Any]] = defaultdict(list)
    for (strategy, flag, amount), values in sorted(temperatures.items()):
        own = flags[strategy, tuple(sorted(values))]
        own += [amount] if flag in own else [flag, amount]
    strategies = defaultdict(list)
    for (strategy, swept), own in flags.items():
        strategies[*own, "--unmask_temp", *(repr(float(value)).removesuffix(".0") for value in swept)].append(strategy)
    grids = [(sorted(names, key=strategy_rank), list(levels)) for levels, names in strategies.items()]
    return sorted(grids, key=lambda grid: -len(grid[0]) * len(grid[1]))


def _shared_lines(setting: Mapping[str, Any], seeds: int, of_a_chain: bool) -> list[list[Any]]:
    """The flags that all of a run's commands have, as lines of words."""
    task, corpus = setting["task"], setting["corpus"]
    asking, texts, sizes, scorers = {}, {"tasks": task}, {}, {}
    if template := setting.get("template"):
        asking["template"] = template if template in TEMPLATES else f"{_ELSEWHERE}{template}.yaml"
    if "match" in setting:
        asking["match"] = setting["match"]
    if corpus != TASKS[task].source:
        generated = Corpus(task=task, data=GENERATED, edition=GENERATED)
        is_generated = is_generated_data(generated) and corpus == generated.label
        texts["data"] = GENERATED if is_generated else _ELSEWHERE + corpus.partition("@")[0]
    texts |= {"samples": setting["n"], "seeds": seeds}
    if not TASKS[task].whole_prompts:
        sizes["prefix_tokens"] = setting["prefix_tokens"]
    sizes |= {name: setting[name] for name in ("generate_tokens", "token_temp")} | optional_levels(setting)
    if not of_a_chain:
        scorers = {role: _portable(setting[role]) for role in ("evaluator", "featurizer") if setting[role]}
    lines = asking, texts, sizes, scorers
    return [[word for flag, value in line.items() for word in (f"--{flag}", value)] for line in lines]


def _portable(model: str) -> str:
    name = model.partition("@")[0]
    # A submission names an adapter after its base, as BASE@COMMIT+ADAPTER.
    if "+" in model.partition("@")[2] or (name in builtin_models() and builtin_models()[name].soft_masking):
        return f"{_ELSEWHERE}{PurePath(name).name}-adapter"
    is_folder = not is_public(name) or (name != model and "/" not in name)
    return _ELSEWHERE + PurePath(name).name if is_folder else name
