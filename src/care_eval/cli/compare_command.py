"""What `care-eval compare` prints: its verdicts at budgets or over curves, and its examples."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from textwrap import fill, wrap
from typing import Any

import pandas as pd

from care_eval.analysis.groups import by_setting, join_notes
from care_eval.api.results import load
from care_eval.cli.parsing import printable
from care_eval.report.printed import printed_comparison
from care_eval.report.products import MEANING, SIZE
from care_eval.report.tables import Subtable, as_json, as_text, conclusions_text, readable_table
from care_eval.report.wording import details, heading
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.product import Shown
from care_eval.study.strategies import parse_strategy

_COMPARE_LEGEND = (
    "Each gap is paired over {unit}s, and has its 95% interval. A verdict is {a}'s in that metric alone, by p_holm: "
    "Holm's correction over the metric's rows. {meaning}"
)
_BY_SEED = "Rows are by seed where the texts are too few or not stored here, or the metric has no test by document."
_WIDTH = 120
_OFTEN_EQUAL = (
    *("a", "b", "budget", "a_steps", "b_steps", "a_nfe", "b_nfe", "a_unmask_temp", "b_unmask_temp", "a_token_temp"),
    *("b_token_temp", "a_flops", "b_flops", "a_trials", "b_trials", "a_points", "b_points", "by"),
)
_CURVES_SHOWN = Shown(
    listed="metric a b a_unmask_temp? b_unmask_temp? a_token_temp? a_points b_points a_mean b_mean gap ci_low ci_high "
    "p_holm verdict size? cost_ratio by",
    signs={"gap": "a - b", "cost_ratio": "a / b"},
)
_CURVES_LEGEND = (
    "The means and the gap are over the costs that both curves cover, with straight lines in the logarithm of cost. "
    "cost_ratio is the geometric mean over the scores that both reach. Intervals are 95%, from resampling all points "
    "at once, and p_holm has Holm's correction over one metric's rows."
)
# A prompt's worked examples come first, and its question last.
_PROMPT_CHARACTERS = 400


def compare_command(
    a: str, b: str, outputs: Path, json: bool, latex: Path | None = None, examples: int | None = None, **flags: Any
) -> None:
    study, names = load(outputs), (a, b, *flags.pop("further"))
    # The verdicts bring the same notes.
    with redirect_stderr(io.StringIO()):
        texts = None if examples is None else study.compare(*names, examples=examples, **flags)
    table = study.compare(*names, **flags)
    if latex:
        Ledger.beside(latex).write(latex, printed_comparison(table, study.cells))
    if json:
        print(as_json(table if texts is None else texts))
        return
    rows = table.assign(by=[f"{row.units:,} {row.unit}{'' if row.units == 1 else 's'}" for row in table.itertuples()])
    sections, legend = _of_curves(rows) if flags["curve"] else _of_budgets(rows)
    if (table["unit"] == "seed").any() and flags["unit"] != "seed":
        legend += f" {_BY_SEED}"
    conclusions = conclusions_text(table.drop_duplicates("pair"))
    print(conclusions, as_text(list(map(_narrowed, sections))), fill(legend, _WIDTH), sep="\n\n")
    if texts is not None:
        print(f"\n{examples_printout(texts)}")


def _of_budgets(table: pd.DataFrame) -> tuple[list[Subtable], str]:
    units = "s or ".join(table["unit"].unique())
    legend = _COMPARE_LEGEND.format(
        a=parse_strategy(table["a"].iloc[0]).method,
        unit=units,
        meaning=MEANING if table["joint_gap"].notna().any() else SIZE,
    )
    if "seed" in units:
        legend += " two_se is the paper's rule, which finds differences that are not there."
    # A verdict's caveats are long, and so stand among the notes.
    rows = table.assign(
        verdict=[f"{row.outcome} (see note)" if row.caveats else row.outcome for row in table.itertuples()],
        notes=list(map(join_notes, table["caveats"], table["notes"])),
        two_se=table["two_se"].where(table["unit"] == "seed"),
    )
    return readable_table("compare", rows), legend


def _of_curves(table: pd.DataFrame) -> tuple[list[Subtable], str]:
    ratios = list(map(_ratio, table["cost_ratio"], table["cost_ratio_low"], table["cost_ratio_high"]))
    return readable_table("compare", table.assign(cost_ratio=ratios), _CURVES_SHOWN), _CURVES_LEGEND


def _narrowed(section: Subtable) -> Subtable:
    """A column in which all rows agree is said once, above the table."""
    columns = dict(zip(section.columns, zip(*section.rows, strict=True), strict=True))
    equal = {name: columns.pop(name)[0] for name in _OFTEN_EQUAL if len(set(columns.get(name, ()))) == 1}
    shared = "; ".join(f"{name} {text}" for name, text in equal.items())
    title = ".\n".join(line for line in (section.title, shared) if line)
    return replace(
        section, title=title, columns=list(columns), rows=list(map(list, zip(*columns.values(), strict=True)))
    )


def _ratio(ratio: float, low: float, high: float) -> str:
    if pd.isna(ratio):
        return "-"
    if pd.isna(low) and pd.isna(high):
        return f"{ratio:.2f} (unbounded)"
    if pd.isna(low) or pd.isna(high):
        return f"{ratio:.2f} (at most {high:.2f})" if pd.isna(low) else f"{ratio:.2f} (at least {low:.2f})"
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})"


def examples_printout(table: pd.DataFrame) -> str:
    blocks = []
    for setting, pairs in by_setting(table):
        blocks.append(printable(f"Examples for {heading(setting)}: {details(setting)}"))
        for _, rows in pairs.astype(object).where(pairs.notna(), None).groupby("pair"):
            first, *_ = examples = rows.to_dict("records")
            caveats = f" ({first['caveats']})" if first["caveats"] else ""
            title = f"{first['where']}: {first['a']} against {first['b']}{caveats}. {first['chosen']}"
            blocks.append(fill(printable(title), _WIDTH))
            blocks += ["\n".join(_lines(example)) for example in examples if example.get("higher")]
    return "\n\n".join(blocks)


def _lines(example: dict[Any, Any]) -> Iterator[str]:
    higher, lower = ("a", "b") if example["higher"] == "a" else ("b", "a")
    values = " against ".join(f"{example[f'{side}_value']:,.4g}" for side in (higher, lower))
    where = f"seed {example['seed']:.0f}, prompt {example['prompt_id']:.0f}"
    yield printable(f"{example[higher]} has the higher {example['metric']}: {values} ({where})")
    prompt = example["prefix"]
    texts = [("prompt", prompt if len(prompt) <= _PROMPT_CHARACTERS else f"...{prompt[-_PROMPT_CHARACTERS:]}")]
    if example.get("right_answer") is not None:
        texts.append(("right answer", example["right_answer"]))
    elif example.get("reference"):
        texts.append(("reference", example["reference"]))
    for side in "ab":
        text, answer = example[f"{side}_text"], example.get(f"{side}_answer")
        texts.append((example[side], text))
        if answer is not None and answer.strip() != text.strip():
            texts.append(("  read as", answer))
    width = max(len(printable(label)) for label, _ in texts)
    for label, text in texts:
        # The bar tells a text's own lines from ours.
        lines = [
            each for line in text.split("\n") for each in wrap(printable(line), max(40, _WIDTH - width - 5)) or [""]
        ]
        for number, line in enumerate(lines):
            yield f"  {'' if number else printable(label):{width}} | {line}".rstrip()
