"""`make docs`: writes the reference pages from the declarations, and the README's picture of the rules."""

import argparse
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pypdfium2
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from care_eval.cli import main as care_eval
from care_eval.cli import pb
from care_eval.planning.options import leaves
from care_eval.study import config, exhibits, templates
from care_eval.study.declarations.strategy import COMMON, Dial, Setting
from care_eval.study.layout import Layout
from care_eval.study.strategies import AUTOREGRESSIVE, STRATEGIES

DOCS = Path(__file__).parent
#: The study whose rules the README shows, and where the picture says which they are.
PICTURED, PICTURE, GRAPH_KEY = "demo", DOCS / "workflow.png", "rule graph"
_NOTICE = "<!-- Written by `make docs` from the declarations in src/care_eval. Edit those, and not this page. -->"
#: Each part of a config: its heading, where it stands, and the page that shows it in use.
_SECTIONS: dict[type[BaseModel], tuple[str, str, str]] = {
    config.Config: ("Top level", "config.yaml", "first-study.md#keep-it-in-configyaml"),
    config.Study: ("A study", "studies.NAME", "first-study.md#keep-it-in-configyaml"),
    config.Grid: ("A grid", "studies.NAME.grids", "first-study.md#keep-it-in-configyaml"),
    config.Tuning: ("Tuning", "studies.NAME.tuning", "tuning.md"),
    config.Timing: ("Timing", "studies.NAME.timing", "compute.md#seconds"),
    exhibits.Paper: ("Paper", "studies.NAME.paper", "paper.md#choosing"),
    exhibits.Exhibit: ("A table or figure", "studies.NAME.paper.tables.FILE", "paper.md#choosing"),
    config.ModelEntry: ("A model", "models.NAME", "models.md#registry-entries"),
    config.Resources: ("Resources", "resources", "cluster.md#long-jobs"),
    templates.Template: ("A template", "a file of its own", "downstream.md#templates"),
}


def pages() -> dict[str, str]:
    parts = {"commands.md": _commands(), "configuration.md": _keys(), "strategy-list.md": _strategies()}
    return {name: "\n\n".join([_NOTICE, *page]) + "\n" for name, page in parts.items()}


def _commands() -> Iterator[str]:
    yield "# Commands and flags"
    yield (
        "Look up a command or a flag here; `care-eval COMMAND --help` prints the same. [Your first study]"
        "(first-study.md) shows them in use.\n"
        "A flag may be spelt with `_` or `-`, and one with `...` takes several values."
    )
    explained: set[tuple[str, str]] = set()
    for program in (care_eval, pb):
        for command in program.build_parser().commands.values():
            flags = [_flag(action) for action in command._actions if action.dest != "help"]
            yield f"## {command.prog}"
            yield _sentence(str(command.description))
            if new := [flag for flag in flags if flag not in explained]:
                yield _table(("Argument", "Meaning"), new)
            if known := [usage for usage, meaning in flags if (usage, meaning) in explained]:
                yield f"As above: {', '.join(known)}."
            explained.update(flags)


def _flag(action: argparse.Action) -> tuple[str, str]:
    value = "|".join(action.choices) if action.choices else str(action.metavar or "")
    shapes: dict[Any, str] = {"+": f"{value}...", "*": f"[{value}...]", "?": f"[{value}]", 2: f"{value} {value}"}
    usage = " ".join([*action.option_strings[:1], shapes.get(action.nargs, value)]).strip()
    needed = " (required)" if action.required and action.option_strings else ""
    return f"`{usage}`", _described(usage, action.help) + needed


def _keys() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "Look up a key of `config.yaml` here. [Your first study](first-study.md#keep-it-in-configyaml) has a whole "
        "config. An unknown key is an error."
    )
    for section, (title, place, example) in _SECTIONS.items():
        yield f"## {title}"
        place = place if " " in place else f"`{place}`"
        yield f"{inspect.getdoc(section)} Where: {place} ([example]({example}))."
        rows = [
            (f"`{key}`", _default(field), _with_choices(_described(key, field.description), field.annotation))
            for key, field in section.model_fields.items()
        ]
        yield _table(("Key", "Default", "Meaning"), rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "", (), {}) or isinstance(value, BaseModel) else f"`{_yaml(value)}`"


def _with_choices(meaning: str, annotation: Any) -> str:
    choices = [f"`{word}`" for word in leaves(annotation) if isinstance(word, str)]
    return meaning if all(each in meaning for each in choices) else f"{meaning} Choose from {', '.join(choices)}."


def _strategies() -> Iterator[str]:
    yield "# List of strategies"
    yield (
        "Look up a built-in strategy and its settings here. Write settings into the name, as in "
        "`--strategy t2m:tau=0.3,block=32`.\n[The protocol](protocol.md#the-loop) has the loop. Each method's "
        "class, under [`strategies/`](../src/care_eval/strategies), has its exact rule and says where it departs from "
        "its authors' code."
    )
    yield "## Names"
    yield (
        "A method's *dial* is the setting that a [budget](compute.md#budgets) searches, within the range shown. "
        "Without one, the steps are searched. A number under Source is an arXiv id."
    )
    rows = [(f"`{name}`", each.summary, _dial(each.dial), each.source) for name, each in STRATEGIES.items()]
    yield _table(("Strategy", "Does", "Dial", "Source"), rows)

    # A value out of its range is an error that names the range.
    header = "Setting", "Default", "Meaning"
    yield "## Settings of all strategies"
    yield f"All but `{AUTOREGRESSIVE}` take these."
    yield _table(header, (_setting(key, setting) for key, setting in COMMON.items()))

    yield "## Settings of each strategy"
    takers: dict[tuple[str, ...], list[str]] = {}
    for name, each in STRATEGIES.items():
        for key, setting in each.settings.items():
            takers.setdefault(_setting(key, setting), []).append(f"`{name}`")
    yield _table(("Strategy", *header), ((", ".join(names), *row) for row, names in takers.items()))


def _dial(dial: Dial | None) -> str:
    return f"`{dial.setting}`, {dial.low:g} to {dial.high:g}" if dial else ""


def _setting(key: str, setting: Setting) -> tuple[str, ...]:
    default = "" if setting.default == "" else f"`{_yaml(setting.default)}`"
    return f"`{key}`", default, _described(key, setting.meaning)


def _described(name: str, description: str | None) -> str:
    if not description:
        raise ValueError(f"{name} has no description. Add one where it is declared.")
    return description


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + ("" if text.endswith("?") else ".")


def _yaml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    return value if isinstance(value, str) and value == value.strip() else json.dumps(value).removesuffix(".0")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *([c.replace("|", r"\|") for c in row] for row in rows))]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def rule_graph(clone: Path) -> str:
    """The rules, their jobs and their edges, as Snakemake found them when it drew the figure `workflow`."""
    graph = json.loads((clone / Layout().rule_graph(PICTURED)).read_text())
    return json.dumps({"jobs": graph["jobs"], "edges": graph["edges"]}, sort_keys=True)


def write_picture(clone: Path) -> None:
    """The graph goes into the file too, so that a test need not compare pixels, which depend on the machine."""
    figure = Layout().figure(PICTURED, "workflow")
    if not (clone / figure).is_file() or not (clone / Layout().rule_graph(PICTURED)).is_file():
        raise SystemExit(f"The pages are written, but {PICTURE.name} needs {figure}. Run `make docs`, which builds it.")
    notes = PngInfo()
    notes.add_text(GRAPH_KEY, rule_graph(clone))
    page = pypdfium2.PdfDocument(clone / figure)[0]
    page.render(scale=1.5).to_pil().save(PICTURE, pnginfo=notes, optimize=True)


if __name__ == "__main__":
    for file, text in pages().items():
        (DOCS / file).write_text(text, encoding="utf-8")
    write_picture(Path.cwd())
