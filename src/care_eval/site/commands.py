"""The commands that run a board's entries again."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from care_eval.analysis.groups import is_text
from care_eval.planning.labels import is_generated_data
from care_eval.planning.registry import builtin_models
from care_eval.plugins.lm_eval_tasks import TEMPLATES
from care_eval.protocols.prefix.reproduction import paper_setting
from care_eval.site.boards import is_public
from care_eval.site.entries import Entry
from care_eval.store.format1 import stored_budget
from care_eval.study.bounds import MIN_SEEDS
from care_eval.study.config import FIRST_SEED
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.task import GENERATED
from care_eval.study.shards import default_buckets
from care_eval.study.specs import Corpus
from care_eval.study.strategies import STRATEGIES, parse_strategy, strategy_rank
from care_eval.study.tasks import OWN, TASKS

#: Stands before what lay on the author's disk.
_ELSEWHERE = "path/to/"


def reproduction(setting: Mapping[str, Any], entries: Sequence[Entry]) -> dict[str, Any]:
    """For one run's entries: a command per fully crossed grid, and what the commands cannot say.

    `files` names the author's own files by the words that stand for them, so that the page can ask for them.
    """
    # A name from a submission must not pass for a flag.
    entries = [entry for entry in entries if re.match(r"\w", entry.strategy)]
    if setting["task"] not in TASKS or not entries:
        return {"commands": [], "files": {}, "caveats": ["No command is known for this task or these strategies."]}
    if any(entry.trials for entry in entries):
        tuned = "Its settings were tuned, and no command can be given without the settings that were tried."
        return {"commands": [], "files": {}, "caveats": [tuned]}
    reported = "table" in setting
    setting = paper_setting(setting["task"]) if reported else setting
    seeds = sorted({cell["seed"] for entry in entries for cell in entry.cells})
    shared = _shared_flags(setting, len(seeds) or MIN_SEEDS, entries[0].of_a_chain)
    commands, files = [], dict[str, str]()
    has_own = setting["task"].startswith(OWN) or any(metric_named(m).of == "plugin" for e in entries for m in e.metrics)
    for number, (strategies, levels) in enumerate(_grids(entries), start=1):
        lines = [
            ["care-eval", "run", "--model", _portable(entries[0].model), "--strategy", *strategies],
            levels,
            *shared,
            ["--plugin", f"{_ELSEWHERE}plugin.py"]
            * (has_own or any(parse_strategy(s).name not in STRATEGIES for s in strategies)),
            ["--allow_code_execution"] * TASKS[setting["task"]].runs_code,
            ["--outputs", f"outputs/{entries[0].run[:6]}-{number}"],
        ]
        elsewhere = (word for line in lines for word in map(str, line) if word.startswith(_ELSEWHERE))
        files |= {shlex.quote(word): word.removeprefix(_ELSEWHERE) for word in elsewhere}
        commands.append(" \\\n    ".join(shlex.join(map(str, line)) for line in lines if line))
    caveats = {
        "This is the paper's setting as far as it is known. It has not been shown to give its numbers.": reported,
        f"The seeds were {', '.join(map(str, seeds))}, which only a study in config.yaml can name.": (
            seeds != list(range(FIRST_SEED, FIRST_SEED + len(seeds)))
        ),
        f"MAUVE had {setting.get('mauve_buckets')} buckets, which only a study in config.yaml can set.": (
            is_text(setting["task"]) and setting.get("mauve_buckets") not in (None, default_buckets(setting["n"]))
        ),
        "A name with @ has a revision or fingerprint, which the command does not pin.": (
            "@" in entries[0].model + setting["corpus"] + setting["evaluator"] + setting["featurizer"]
        ),
        "--allow_code_execution lets it run the code that the model writes, in a sandbox.": TASKS[
            setting["task"]
        ].runs_code,
    }
    said = [text for text, applies in caveats.items() if applies and commands]
    return {"commands": commands, "files": files, "caveats": said}


def _grids(entries: Iterable[Entry]) -> list[tuple[list[str], list[Any]]]:
    """Strategies that have the same levels at the same temperatures, with the flags that name those."""
    temperatures = defaultdict(set)
    for entry in entries:
        for level in entry.amounts.values():
            temperatures[
                entry.strategy, f"--{stored_budget(level.amount).unit}" if level.budgeted else "--steps", level.amount
            ].add(entry.unmask_temp)
    flags: dict[tuple[str, tuple[float, ...]], list[Any]] = defaultdict(list)
    for (strategy, flag, amount), values in sorted(temperatures.items()):
        own = flags[strategy, tuple(sorted(values))]
        own += [amount] if flag in own else [flag, amount]
    strategies = defaultdict(list)
    for (strategy, swept), own in flags.items():
        strategies[*own, "--unmask_temp", *(repr(float(value)).removesuffix(".0") for value in swept)].append(strategy)
    grids = [(sorted(names, key=strategy_rank), list(levels)) for levels, names in strategies.items()]
    return sorted(grids, key=lambda grid: -len(grid[0]) * len(grid[1]))


def _shared_flags(setting: Mapping[str, Any], seeds: int, of_a_chain: bool) -> list[list[Any]]:
    task, corpus = setting["task"], setting["corpus"]
    generated = Corpus(task=task, data=GENERATED, edition=GENERATED)
    is_generated = is_generated_data(generated) and corpus == generated.label
    data = GENERATED if is_generated else _ELSEWHERE + corpus.partition("@")[0]
    sizes = ["--generate_tokens", setting["generate_tokens"], "--token_temp", setting["token_temp"]]
    sizes += [word for name, level in optional_levels(setting).items() for word in (f"--{name}", level)]
    roles = [role for role in ("evaluator", "featurizer") if setting[role]]
    scorers = [word for role in roles for word in (f"--{role}", _portable(setting[role]))]
    own_data = ["--data", data] if corpus != TASKS[task].source else []
    template = setting.get("template")
    asking = ["--template", template if template in TEMPLATES else f"{_ELSEWHERE}{template}.yaml"] * bool(template)
    return [
        asking + ["--match", setting.get("match")] * ("match" in setting),
        ["--tasks", task, *own_data, "--samples", setting["n"], "--seeds", seeds],
        sizes if TASKS[task].whole_prompts else ["--prefix_tokens", setting["prefix_tokens"], *sizes],
        scorers * (not of_a_chain),
    ]


def _portable(model: str) -> str:
    name = model.partition("@")[0]
    # A submission names an adapter after its base, as BASE@COMMIT+ADAPTER.
    if "+" in model.partition("@")[2] or (name in builtin_models() and builtin_models()[name].soft_masking):
        return f"{_ELSEWHERE}{PurePath(name).name}-adapter"
    is_folder = not is_public(name) or (name != model and "/" not in name)
    return _ELSEWHERE + PurePath(name).name if is_folder else name
