"""Stored prompts in which a worked example answers the item itself. Earlier releases could write them."""

import shlex
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.store.manifests import read_manifest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.tasks.prompts import Prompt


def require_no_leak(shard: ScoreShard, prompts: Sequence[Prompt], store: StorePaths) -> None:
    """Only reading the data tells which prompts are affected, so they have the key of their corrected ones."""
    if leaks := shard.prompts.corpus.info.leaks(prompts):
        files = [store.prompts(shard.prompts.stem)]
        for stem in shard.shards:
            files += read_manifest(store.manifest("generate", stem), store)[0]
        raise UserError(
            f"In {leaks} of the {len(prompts)} stored prompts of {shard.prompts.stem}, an earlier release put the item "
            "among its own worked examples. Remove those prompts and their samples, and run again:\n"
            f"rm {shlex.join(map(str, files))}"
        )
