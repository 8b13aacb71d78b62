"""The examples of `care-eval compare`, for a terminal."""

from collections.abc import Iterator
from textwrap import fill, wrap
from typing import Any

import pandas as pd

from care_eval.analysis.groups import by_setting
from care_eval.cli.parsing import printable
from care_eval.report.wording import details, heading

_WIDTH = 120
# A prompt's worked examples come first, and its question last.
_PROMPT_CHARACTERS = 400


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
