"""A study run stage by stage in this process, as its jobs would run it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.plain_loop import STRATEGIES, UNMASK_TEMPS
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.stages.generate import generate_shard
from care_eval.stages.prepare import fetch_model, prepare_prompts
from care_eval.stages.score import score_shard
from care_eval.store.files import read_json
from care_eval.study.shards import Shard
from care_eval.tasks.prompts import Prompts

PLUGINS = str(Path(__file__).with_name("plugins.py"))


def paper_grid(model: str, length: int, samples: int) -> dict[str, Any]:
    """The paper's 64 + 128 tokens and 64, 128 and 256 steps, scaled to `length` generated tokens."""
    cells = {"strategies": STRATEGIES, "steps": [length // 2, length, 2 * length], "unmask_temp": UNMASK_TEMPS}
    sizes = {"samples": samples, "prefix_tokens": length // 2, "generate_tokens": length}
    return {"models": [model], "tasks": ["sotu_prefix"], "seeds": [42], **cells, **sizes}


class Prepared:
    """A grid of one model, task and seed, with its prompts cut."""

    def __init__(self, folder: Path, grid: dict[str, Any]) -> None:
        jobs = Jobs(
            parse_config({"outputs": str(folder), "plugins": [PLUGINS], "studies": {"bench": {"grids": [grid]}}})
        )
        self.layout, self.store, self.plan = jobs.layout, jobs.layout.store, jobs.plan("bench")
        self.prompt_set = self.plan.shards[0].prompts
        if (model := self.prompt_set.model).source is not None:
            fetch_model(self.layout, model, "generator", self.store.manifest("fetch", f"generator/{model.stem}"))
        prepare_prompts(self.layout, self.prompt_set, self.store.manifest("prompts", self.prompt_set.stem))
        self.prompts = Prompts.load(self.store.prompts(self.prompt_set.stem))

    def generate(self, *shards: Shard) -> Counter[str]:
        """These shards, or all; gives their `nfe` and `passes_run`."""
        counts: Counter[str] = Counter()
        for shard in shards or self.plan.shards:
            generate_shard(self.layout, shard, manifest := self.store.manifest("generate", shard.stem))
            counts.update({name: read_json(manifest)[name] for name in ("nfe", "passes_run")})
        return counts

    def score(self) -> None:
        for shard in self.plan.score_shards:
            score_shard(self.layout, shard, self.store.manifest("score", shard.stem))


@contextmanager
def prepared(grid: dict[str, Any]) -> Iterator[Prepared]:
    with TemporaryDirectory() as folder:
        yield Prepared(Path(folder), grid)
