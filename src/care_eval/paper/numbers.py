"""A study's results as LaTeX macros, so that a paper's text never holds a number that was typed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import averaged_metrics, by_setting, human_means, is_tuned, item_means, setting_columns
from care_eval.report.tex import escaped
from care_eval.report.wording import cell_text
from care_eval.study.budgets import budget_name

_HEAD = r"""% \input this file in the preamble. Then \care{KEY} gives a number; an unknown key is an error.
\newcommand{\care}[1]{\ifcsname care:\detokenize{#1}\endcsname\csname care:\detokenize{#1}\endcsname
  \else\errmessage{numbers.tex has no \detokenize{#1}}\fi}
\newcommand{\caredef}[2]{\expandafter\def\csname care:\detokenize{#1}\endcsname{#2}}
"""
_OF_A_TEST = ("gap", "se", "p_holm", "verdict")


def numbers_text(cells: pd.DataFrame, tests: Mapping[str, pd.DataFrame]) -> str:
    """`tests` are the study's tables that set each strategy against the baseline.

    Of two that hold one test, each under its own correction, the later counts: a benchmark's own table.
    """
    keys, found = _Keys(cells), dict(_totals(cells))
    for setting, group in by_setting(by_level(cells)):
        for _, side in group.groupby(["strategy", "level", "unmask_temp"], sort=False):
            found |= {keys.of(side.iloc[0], name): text for name, text in _means(side)}
        human = human_means(group, averaged_metrics(group))
        found |= {
            keys.of_setting(setting, "human", name): cell_text(name.removesuffix("_se"), value)
            for name, value in human.items()
            if pd.notna(value)
        }
    for table in tests.values():
        for row in table.dropna(subset="gap").to_dict("records"):
            row["level"] = row.get("level") or (
                budget_name(row["budget"]) if "budget" in row else f"{row['steps']} steps"
            )
            names = (name for name in _OF_A_TEST if pd.notna(row[name]))
            metric = row.get("metric", "score")
            found |= {
                keys.of(row, f"{metric}/{'gap_se' if name == 'se' else name}"): cell_text(name, row[name])
                for name in names
            }
    return _HEAD + "".join(rf"\caredef{{{key}}}{{{_typeset(text)}}}" + "\n" for key, text in found.items())


class _Keys:
    """A key names only what varies in the study."""

    def __init__(self, cells: pd.DataFrame) -> None:
        varying = [name for name in setting_columns(cells) if cells[name].nunique(dropna=False) > 1]
        self._setting: list[str] = []
        # Each part is taken only if it tells further settings apart.
        for name in varying:
            if len(cells[[*self._setting, name]].drop_duplicates()) > max(
                1, len(cells[self._setting].drop_duplicates()) * bool(self._setting)
            ):
                self._setting.append(name)
        self._has_temperatures = cells["unmask_temp"].nunique() > 1 and not is_tuned(cells)

    def of_setting(self, setting: Any, *rest: str) -> str:
        own = (
            setting[name] if isinstance(setting[name], str) else f"{name}={setting[name]:g}" for name in self._setting
        )
        return "/".join(
            re.sub(r"[^\w.:=,+/-]", _spelt, part.replace(" ", "-"), flags=re.ASCII) for part in (*own, *rest)
        )

    def of(self, row: Any, quantity: str) -> str:
        temperature = [f"temp={row['unmask_temp']:g}"] * self._has_temperatures
        return self.of_setting(row, row["strategy"], row["level"].lower(), *temperature, quantity)


def _spelt(found: re.Match[str]) -> str:
    return f"u{ord(found[0]):x}"


def _totals(cells: pd.DataFrame) -> Iterator[tuple[str, str]]:
    own = cells.drop_duplicates("samples_file")
    yield from {"cells": len(own), "samples": own["n"].sum(), "passes": round((own["n"] * own["nfe"]).sum())}.items()


def _means(side: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """As the tables have them: over seeds, or for a downstream score over items."""
    for name in ("steps", "nfe", "flops"):
        if name in side and side[name].notna().all():
            yield name, cell_text(name, side[name].mean())
    for name in averaged_metrics(side):
        values = (
            pd.Series(item_means(side["item_scores"]))
            if name == "score" and side[name].notna().all()
            else side[name].astype(float)
        )
        for suffix, value in (("", values.mean()), ("_se", values.sem())):
            if pd.notna(value):
                yield name + suffix, cell_text(name, value)


def _typeset(text: object) -> str:
    if isinstance(text, str) and (power := re.fullmatch(r"([\d.]+)e(\d+)", text)):
        return rf"\ensuremath{{{power[1]}\times10^{{{power[2]}}}}}"
    number = f"{text:,}".replace(",", "{,}") if not isinstance(text, str) else text
    return rf"\ensuremath{{{number}}}" if re.fullmatch(r"[<-]?[\d.{},]+", number) else escaped(number)
