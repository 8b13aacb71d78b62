"""Tasks in lm-eval's format, its own and a user's, read without importing it or running any of their scorers."""

import ast
import json
import re
from collections.abc import Callable, Container, Iterator
from functools import cache
from glob import glob
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from care_eval.errors import UserError, unknown_name
from care_eval.plugins.imports import has_rival, local_modules
from care_eval.plugins.named_files import is_covered, named_files
from care_eval.plugins.noted_reads import as_read
from care_eval.study.fingerprints import changed_since_planning, fingerprint
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PluginCode, TaskPlugin
from care_eval.study.tasks import TASKS
from care_eval.study.templates import Template

#: Begins the name of a task of lm-eval.
HARNESS = "lm_eval:"
_NAMED = re.compile(rb"""^["']?(task|group)["']?: *["']?([\w.+-]+)""", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """It keeps a `!function` as its file and its name: importing HumanEval's would run code outside any sandbox."""


_Loader.add_constructor(
    "!function", lambda _, node: [f"{node.value.rpartition('.')[0].replace('.', '/')}.py", node.value]
)


def _tasks_folder() -> Path:
    spec = find_spec("lm_eval")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "tasks"


@cache
def task_config(folder: str, name: str) -> dict[str, Any]:
    return _whole_config(_tasks_folder() / folder / f"{name}.yaml")


def _whole_config(path: Path) -> dict[str, Any]:
    return {key: value for _, config in _with_includes(path) for key, value in config.items()}


def is_harness_file(file: str) -> bool:
    return file.endswith((".yaml", ".yml"))


def task_plugin(file: Path, store: StorePaths | None, is_installed: bool = False) -> TaskPlugin:
    config = _whole_config(file)
    if (name := f"{HARNESS}{config.get('task', '')}") not in TASKS:
        raise UserError(f"{file} is no single task of lm-eval: `task` must be a name of letters, digits and _.-")
    _require_generation(name, config)
    # An installed one is found by its name, since a job may have an environment of its own.
    source, files = ("", ()) if is_installed else (str(file), tuple(files_behind(file)))
    in_doubt = any(_may_read_more(Path(each), files) for each in files if each.endswith(".py"))

    def code(with_scorer: bool) -> PluginCode:
        version = _task_fingerprint(file, with_scorer)
        return as_read(PluginCode(name=name, source=source, files=files, fingerprint=version), store, in_doubt)

    return TaskPlugin(prompts=code(with_scorer=False), scorer=code(with_scorer=True))


def _may_read_more(functions: Path, covered: tuple[str, ...]) -> bool:
    """Whether a task's Python file may use other files than those that its fingerprint covers."""
    modules = local_modules(functions)
    certain, possible = named_files(functions, modules)
    return not all(is_covered(file, covered) for file in certain + possible) or has_rival(functions, modules)


def harness_file(code: PluginCode) -> Path:
    """The YAML of a task, which must be as it was when the study was planned."""
    file = Path(code.source) if code.source else installed_task(code.name.removeprefix(HARNESS))
    if all(_task_fingerprint(file, with_scorer) != (code.code or code.fingerprint) for with_scorer in (True, False)):
        raise changed_since_planning(f"{file}, or a file that it uses,")
    return file


def files_behind(path: Path) -> list[str]:
    """The files that a task's YAML includes, takes functions from, or names as data."""
    found = {*(part for part, _ in _with_includes(path)), *_files_in_values(path)} - {path}
    return sorted(str(file.resolve()) for file in found)


def _task_fingerprint(path: Path, with_scorer: bool) -> str:
    """Without its scorer it covers the prompts alone, so that mending a metric generates nothing."""
    without = () if with_scorer else ("metric_list", "filter_list", "process_results")
    config = {key: value for key, value in _whole_config(path).items() if key not in without}
    return digest(json.dumps(config, default=str), list(map(fingerprint, _files_in_values(path, without))))


def _files_in_values(path: Path, without: Container[str] = ()) -> Iterator[Path]:
    def named(value: Any, folder: Path, is_data: bool) -> Iterator[Path]:
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                yield from named(each, folder, is_data)
        elif isinstance(value, str) and re.fullmatch(r"[^\n\0{]{1,200}" if is_data else r"[\w/-]{1,200}\.\w+", value):
            # Path.glob takes no absolute pattern.
            found = glob(value, root_dir=folder, recursive=True)  # noqa: PTH207
            for match in (folder / each for each in sorted(found)):
                yield from filter(Path.is_file, [match, *sorted(match.rglob("*"))])
                yield from local_modules(match) if match.suffix == ".py" else ()

    for part, config in _with_includes(path):
        for key in (key for key in config if key not in without):
            yield from named(config[key], part.parent, key in ("dataset_path", "dataset_kwargs"))


def _with_includes(path: Path, via: tuple[Path, ...] = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    try:
        config = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the lm-eval task {path}: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict) or path in via:
        raise UserError(f"{path} is no task of lm-eval: it has no keys, or includes itself.")
    included = config.pop("include", [])
    for name in [included] if isinstance(included, str) else included:
        yield from _with_includes((path.parent / name).resolve(), (*via, path))
    yield path, config


@cache
def installed_task(name: str) -> Path:
    """Its YAML is found by a quick search, since lm-eval's own index parses every one of thousands of files."""
    found = {
        (kind.decode(), each.decode()): file
        for file in sorted(_tasks_folder().rglob("*.yaml"), reverse=True)
        for kind, each in _NAMED.findall(file.read_bytes())
    }
    if ("task", name) not in found:
        tasks = [each for kind, each in found if kind == "task"]
        if ("group", name) in found or any(each.startswith(f"{name}_") for each in tasks):
            some = ", ".join(sorted(each for each in tasks if each.startswith(name))[:4])
            examples = f", such as {some}" if some else ""
            raise UserError(f"{name} is no single task of lm-eval. Name each one{examples}.")
        raise unknown_name("task of lm-eval", name, tasks, "`lm-eval ls tasks` has them all.")
    return found["task", name]


def _require_generation(name: str, config: dict[str, Any]) -> None:
    if config.get("unsafe_code"):
        raise UserError(f"lm-eval would run the code of {name} outside any sandbox. Use the task humaneval or mbpp.")
    if (kind := config.get("output_type", "generate_until")) != "generate_until":
        raise UserError(f"{name} is scored by {kind}, which no strategy changes. Run it with `care-eval lm-eval`.")
    if config.get("repeats", 1) != 1:
        raise UserError(f"{name} takes several answers to each item, and a cell has one. Run its plain form.")


def _function(folder: str, name: str) -> Callable[..., Any]:
    """One function of a task's `utils.py`, without the rest of that module, which loads sympy or tries to run code."""
    file, scope = _tasks_folder() / folder / "utils.py", dict[str, Any]()
    body: list[ast.stmt] = [node for node in ast.parse(file.read_bytes()).body if getattr(node, "name", "") == name]
    exec(compile(ast.Module(body, []), file, "exec"), scope)
    return scope[name]


def _from_config(folder: str, name: str, **others: Any) -> dict[str, Any]:
    config = task_config(folder, name)
    taken = {"prompt": config["doc_to_text"], "stop": config["generation_kwargs"]["until"]}
    return taken | {"shots": config["num_fewshot"], "source": f"lm-eval's {config['task']}"} | others


#: What each built-in template takes from lm-eval.
TEMPLATES: dict[str, Callable[[], dict[str, Any]]] = {
    "lm_eval_question": lambda: _from_config("gsm8k", "gsm8k", shots=0, source="lm-eval's gsm8k, without examples"),
    "lm_eval_gsm8k": lambda: _from_config("gsm8k", "gsm8k", random_shots=True),
    "lm_eval_gsm8k_cot": lambda: _from_config(
        "gsm8k",
        "gsm8k-cot",
        shot_answer=" {{target}}",
        examples=task_config("gsm8k", "gsm8k-cot")["fewshot_config"]["samples"],
    ),
    "lm_eval_minerva": lambda: _from_config(
        "minerva_math",
        "minerva_math_algebra",
        prompt=_function("minerva_math", "doc_to_text")({"problem": "{{problem}}"}),
        shot_answer=" {{solution}}",
        examples=_function("minerva_math", "list_fewshot_samples")(),
    ),
    "lm_eval_humaneval": lambda: _from_config("humaneval", "humaneval"),
    "lm_eval_humaneval_uncut": lambda: _from_config(
        "humaneval", "humaneval", stop=(), source="lm-eval's humaneval, without its stop strings"
    ),
    "lm_eval_mbpp": lambda: _from_config(
        "mbpp",
        "mbpp",
        shot_answer="{{code}}\n" + task_config("mbpp", "mbpp")["generation_kwargs"]["until"][0],
        examples=_function("mbpp", "list_fewshot_samples")(),
    ),
}


@cache
def builtin_template(name: str) -> Template:
    return Template.model_validate({"name": name, **TEMPLATES[name]()})
