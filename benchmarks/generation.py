"""Generation jobs against the plain loop. The jobs' times include loading the model and writing the store."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from transformers import AutoModelForMaskedLM

from benchmarks.plain_loop import plain_decode
from benchmarks.studies import paper_grid, prepared
from benchmarks.timing import Clock, Row, speed_up
from care_eval.decoding.canvas import Canvas
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.downloads import model_folder
from care_eval.models.split import SplitNetwork
from care_eval.study.cells import Cell

# Cells share nothing between temperatures, so two of the paper's four take half the time and tell as much.
GRID = paper_grid("roberta-base", length=32, samples=4) | {"unmask_temp": [0, 0.25]}


class Race(NamedTuple):
    plain: Clock
    ours: Clock
    #: The part of ours that the network's layers and head take.
    network: Clock
    counts: Counter[str]


def passes_by_kind(cell: Cell) -> Counter[str]:
    """What the plain loop asks for, counted on a network that costs nothing."""
    generated = torch.ones(1, cell.prompts.generate_tokens, dtype=torch.bool)
    passes: dict[str, list[float]] = defaultdict(list)

    def network(input_ids: torch.Tensor) -> SimpleNamespace:
        return SimpleNamespace(logits=torch.zeros(*input_ids.shape, 2))

    plain_decode(network, {"input_ids": generated.long()}, generated, 1, cell.strategy.text, cell.steps, 0, 0, passes)
    return Counter({kind: len(seconds) for kind, seconds in passes.items()})


def race(grid: dict[str, Any]) -> Race:
    """The plain loop's passes of one kind all have one shape, so a few before and after each job give their time."""
    found = Race(Clock(), Clock(), Clock(), Counter())
    with prepared(grid) as study:
        model = study.prompt_set.model
        opened = Checkpoint(model, model_folder(model, study.store))
        network = AutoModelForMaskedLM.from_pretrained(opened.folder).eval()
        canvas = Canvas.blank([prompt.prefix_ids for prompt in study.prompts.prompts], grid["generate_tokens"])
        ids, real, places = opened.framing.lay_out(canvas)
        inputs = {"input_ids": ids, "attention_mask": real.long()}
        generated = torch.zeros_like(real).scatter_(1, places, True)
        short_run = partial(plain_decode, network, inputs, generated, opened.framing.mask_id, "high_entropy", 1)
        # Neither side pays for the first reading of the weights from disk.
        short_run(0)
        for shard in study.plan.shards:
            seconds: dict[str, list[float]] = defaultdict(list)
            short_run(shard.cells[0].axes["unmask_temp"], timed=seconds)
            timed: Any = {name: found.network.timing(getattr(SplitNetwork, name)) for name in ("body", "head")}
            with patch.multiple(SplitNetwork, **timed), found.ours.running():
                counts = study.generate(shard)
            short_run(shard.cells[0].axes["unmask_temp"], timed=seconds)
            passes = sum(map(passes_by_kind, shard.cells), Counter[str]())
            if counts["nfe"] != len(ids) * passes.total():
                raise SystemExit("The two loops did not ask for the same passes.")
            found.plain.seconds += sum(count * fmean(seconds[kind]) for kind, count in passes.items())
            found.counts.update(counts)
    return found


def rows() -> Iterator[Row]:
    plain, ours, network, counts = race(GRID)
    yield speed_up("Half of the paper's grid, `roberta-base`", plain, ours)
    measured = f"{counts['passes_run']:,} for an NFE of {counts['nfe']:,}"
    yield Row("Its passes that were run", measured, f"{counts['nfe'] / counts['passes_run']:.2f} times fewer")
    outside = ours.seconds - network.seconds
    yield Row("Its time outside the network", f"{outside:.1f} s", f"{outside / ours.seconds:.1%}")
    plain, ours, *_ = race(GRID | {"strategies": ["none"], "steps": [32], "unmask_temp": [0.25]})
    yield speed_up("One cell alone: `none`, 32 steps", plain, ours)
