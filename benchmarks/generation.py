"""Generation jobs against the plain loop. The jobs' times include loading the model and writing the store."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForMaskedLM

from benchmarks.plain_loop import STRATEGIES, plain_decode
from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row, speed_up
from care_eval.decoding.canvas import Canvas
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.downloads import model_folder
from care_eval.models.split import SplitNetwork

GRID = paper_grid("roberta-base", length=32, samples=4)


def race(grid: dict[str, Any]) -> tuple[Clock, Clock, Clock, Clock]:
    """The plain loop's time, ours, and ours in the network's layers and in its head. The two take turns by shard."""
    plain, ours, body, head = Clock(), Clock(), Clock(), Clock()
    with prepared(grid) as study:
        model = study.prompt_set.model
        opened = Checkpoint(model, model_folder(model, study.store))
        network = AutoModelForMaskedLM.from_pretrained(opened.folder).eval()
        canvas = Canvas.blank([prompt.prefix_ids for prompt in study.prompts.prompts], grid["generate_tokens"])
        ids, real, places = opened.framing.lay_out(canvas)
        inputs, generated = {"input_ids": ids, "attention_mask": real.long()}, torch.zeros_like(real)
        plain_cell: Any = partial(
            plain_decode, network, inputs, generated.scatter_(1, places, True), opened.framing.mask_id
        )
        # Neither side pays for the first reading of the weights from disk.
        plain_cell("none", 1, 0)
        for shard in study.plan.shards:
            with plain.running():
                runs = [plain_cell(cell.strategy.text, cell.steps, **cell.axes) for cell in shard.cells]
            timed: Any = {"body": body.timing(SplitNetwork.body), "head": head.timing(SplitNetwork.head)}
            with patch.multiple(SplitNetwork, **timed), ours.running():
                nfe = study.generate(shard)["nfe"]
            if nfe != len(ids) * sum(passes for _, passes in runs):
                raise SystemExit("The two loops did not ask for the same passes.")
    return plain, ours, body, head


def rows() -> Iterator[Row]:
    plain, ours, body, head = race(GRID)
    yield speed_up("The paper's grid, roberta-base", plain, ours)
    shares = f"layers {body.seconds / ours.seconds:.1%}, head {head.seconds / ours.seconds:.1%}"
    yield Row("Its time outside the layers and head", shares, f"{1 - (body.seconds + head.seconds) / ours.seconds:.1%}")
    for strategy in STRATEGIES:
        plain, ours, *_ = race(GRID | {"strategies": [strategy], "steps": [32], "unmask_temp": [0.25]})
        yield speed_up(f"One cell alone: `{strategy}`, 32 steps", plain, ours)
    with prepared(paper_grid("markov", length=128, samples=16)) as study:
        counts: Counter[str] = study.generate()
    measured = f"{counts['passes_run']:,} for an NFE of {counts['nfe']:,}"
    yield Row("Passes run, `markov` at 128 tokens", measured, f"{counts['nfe'] / counts['passes_run']:.2f} times fewer")
