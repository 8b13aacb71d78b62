"""A study's results as LaTeX macros, so that a paper's text never holds a number that was typed."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import pandas as pd

from care_eval.analysis.budgets import by_level, found_dial
from care_eval.analysis.comparison import all_conclusions
from care_eval.analysis.groups import averaged_metrics, by_setting, held_equal, human_means, is_tuned, setting_columns
from care_eval.analysis.means import mean_and_error
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.report.latex import escaped
from care_eval.report.names import Names, printed_sentences
from care_eval.report.wording import cell_text
from care_eval.study.strategies import parse_strategy

_HEAD = r"""% \input this file in the preamble. Then \care{KEY} gives a result; an unknown key is an error.
\newcommand{\care}[1]{\ifcsname care:\detokenize{#1}\endcsname\csname care:\detokenize{#1}\endcsname
  \else\errmessage{numbers.tex has no \detokenize{#1}}\fi}
\newcommand{\caredef}[2]{\expandafter\def\csname care:\detokenize{#1}\endcsname{#2}}
"""
_KEYS_LINE = "% Keys: "
# What a key calls each column of a test.
_OF_A_TEST = {"gap": "gap", "se": "gap_se", "p_holm": "p_holm", "verdict": "verdict"}


def numbers_text(
    cells: pd.DataFrame, tests: Sequence[pd.DataFrame], errors: ErrorsByDocument, names: Names, before: str = ""
) -> str:
    """`tests` are the study's tables that set each strategy against the baseline.

    A second model or temperature makes every key longer. An article may use the keys of the file `before`, so those
    go on giving the numbers of the settings that they stood for.
    """
    own, tests = _Keys.for_cells(cells), [*tests, _conclusions(cells, errors, names)]
    kept, found = [own], dict(_totals(cells)) | _numbers(own, cells, tests, errors)
    for keys in _Keys.listed_in(before):
        rows = keys.rows_meant(cells, cells)
        if (keys.named, keys.by_method) != (own.named, own.by_method) and keys.tell_apart(rows):
            kept.append(keys)
            earlier = _numbers(keys, rows, [keys.rows_meant(table, cells) for table in tests], errors)
            found |= {key: text for key, text in earlier.items() if key not in found}
    lines = [rf"\caredef{{{key}}}{{{_typeset(text)}}}" for key, text in found.items()]
    lines += [_KEYS_LINE + json.dumps(asdict(keys)) for keys in kept]
    return _HEAD + "".join(f"{line}\n" for line in lines)


def _conclusions(cells: pd.DataFrame, errors: ErrorsByDocument, names: Names) -> pd.DataFrame:
    """Their sentences have a paper's names. Of two with one key, that at equal compute comes last, and counts."""
    table = all_conclusions(cells, errors)
    if table.empty:
        return table
    return table.assign(sentence=printed_sentences(table, cells, names)).sort_values("equal_compute", kind="stable")


def _numbers(
    keys: "_Keys", cells: pd.DataFrame, tests: Sequence[pd.DataFrame], errors: ErrorsByDocument
) -> dict[str, str]:
    """Of two tables that hold one test, each under its own correction, the later counts: a benchmark's own table."""
    found: dict[str, str] = {}
    levels = by_level(cells)
    for setting, group in by_setting(levels):
        for _, side in group.groupby(["strategy", "level", "unmask_temp"], sort=False):
            found |= {keys.of(side.iloc[0], name): text for name, text in _means(side, errors)}
        for name, value in human_means(group, averaged_metrics(group)).items():
            if pd.notna(value):
                found[keys.of_setting(setting, "human", name)] = cell_text(name.removesuffix("_se"), value)
    level_names = levels.set_index(["budgeted", "amount"])["level"].to_dict()
    for table in tests:
        for row in table.to_dict("records"):
            for quantity, text in _results(row):
                if "level" not in row:
                    row["level"] = level_names["budget" in row, row.get("budget", row["steps"])]
                found[keys.of(row, quantity)] = text
    return found


def _results(row: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    if "gap" not in row:
        yield from (("conclusion", row["conclusion"]), ("sentence", row["sentence"]))
    elif pd.notna(row["gap"]):
        for column, quantity in _OF_A_TEST.items():
            if pd.notna(row[column]):
                yield f"{row.get('metric', 'score')}/{quantity}", cell_text(column, row[column])


@dataclass(frozen=True)
class _Keys:
    """A key names only what varies in the study."""

    named: list[str]
    #: What all cells had in common, and so went without saying.
    shared: dict[str, str]
    #: A tuned study's keys name the method, and so stay when another of its settings wins.
    by_method: bool = False

    @classmethod
    def for_cells(cls, cells: pd.DataFrame) -> Self:
        named: list[str] = []
        # Each part is taken only if it tells further settings apart.
        for name in setting_columns(cells):
            if _count(cells, [*named, name]) > _count(cells, named):
                named.append(name)
        named += [name for name in held_equal(cells) if cells[name].nunique() > 1]
        columns = (name for name in _columns(cells) if name != "setup")
        shared = {name: str(cells[name].iloc[0]) for name in columns if _count(cells, [name]) == 1}
        return cls(named, shared, is_tuned(cells))

    @classmethod
    def listed_in(cls, text: str) -> Iterator[Self]:
        for line in text.splitlines():
            if line.startswith(_KEYS_LINE):
                with suppress(TypeError, ValueError):
                    yield cls(**json.loads(line.removeprefix(_KEYS_LINE)))

    def rows_meant(self, rows: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
        for name, value in self.shared.items():
            if name in rows and name in _columns(cells) and _count(cells, [name]) > 1:
                rows = rows[rows[name].map(str) == value]
        return rows

    def tell_apart(self, cells: pd.DataFrame) -> bool:
        if cells.empty or not {*self.named} <= {*cells} or (self.by_method and not is_tuned(cells)):
            return False
        return _count(cells, self.named) == _count(cells, _columns(cells))

    def of_setting(self, setting: Any, *rest: str) -> str:
        named = (name for name in self.named if name != "unmask_temp")
        own = (setting[name] if isinstance(setting[name], str) else f"{name}={setting[name]:g}" for name in named)
        return "/".join(
            re.sub(r"[^\w.:=,+/-]", _spelt, part.replace(" ", "-"), flags=re.ASCII) for part in (*own, *rest)
        )

    def of(self, row: Any, quantity: str) -> str:
        temperature = [f"temp={row['unmask_temp']:g}"] if "unmask_temp" in self.named else []
        strategy = parse_strategy(row["strategy"]).method if self.by_method else row["strategy"]
        return self.of_setting(row, strategy, row["level"].lower(), *temperature, quantity)


def _columns(cells: pd.DataFrame) -> list[str]:
    """All that a key may have to name. In a tuned study the temperature is a part of each method."""
    return [*setting_columns(cells), *held_equal(cells)]


def _count(cells: pd.DataFrame, columns: list[str]) -> int:
    return len(cells[columns].drop_duplicates()) if columns else 1


def _spelt(found: re.Match[str]) -> str:
    return f"u{ord(found[0]):x}"


def _totals(cells: pd.DataFrame) -> Iterator[tuple[str, str]]:
    own = cells.drop_duplicates("samples_file")
    yield from {"cells": len(own), "samples": own["n"].sum(), "passes": round((own["n"] * own["nfe"]).sum())}.items()


def _means(side: pd.DataFrame, errors: ErrorsByDocument) -> Iterator[tuple[str, str]]:
    for name in ("strategy", "unmask_temp", "token_temp") if is_tuned(side) else ():
        yield name, cell_text(name, side[name].iloc[0])
    yield from found_dial(side).items()
    for name in ("steps", "nfe", "flops"):
        if name in side and side[name].notna().all():
            yield name, cell_text(name, side[name].mean())
    for name, value in mean_and_error(side, averaged_metrics(side), errors).items():
        if pd.notna(value):
            yield name, cell_text(name.removesuffix("_se"), value)


def _typeset(text: object) -> str:
    if isinstance(text, str) and (power := re.fullmatch(r"([\d.]+)e(\d+)", text)):
        return rf"\ensuremath{{{power[1]}\times10^{{{power[2]}}}}}"
    number = f"{text:,}".replace(",", "{,}") if not isinstance(text, str) else text
    return rf"\ensuremath{{{number}}}" if re.fullmatch(r"[<-]?[\d.{},]+", number) else escaped(number)
