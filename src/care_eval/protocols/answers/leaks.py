"""Stored prompts whose worked examples are wrong. Earlier releases could write them."""

import json
import re
import shlex
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.protocols.answers.lists import answers_in_cell
from care_eval.protocols.answers.questions import own_fields
from care_eval.store.manifests import read_manifest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import PromptSet
from care_eval.study.templates import Template
from care_eval.tasks.prompts import Prompt

_LIST_OPENING = re.compile(r"""\[\s*['"]""")


def require_right_examples(shard: ScoreShard, prompts: Sequence[Prompt], store: StorePaths) -> None:
    """Only reading the data tells which prompts are affected, so they have the key of their corrected ones."""
    if fault := fault_in_examples(shard.prompts, prompts):
        files = [store.prompts(shard.prompts.stem)]
        for stem in shard.shards:
            files += read_manifest(store.manifest("generate", stem), store)[0]
        raise UserError(
            f"{fault}. Remove those prompts and their samples, and run again:\nrm {shlex.join(map(str, files))}"
        )


def fault_in_examples(asked: PromptSet, prompts: Sequence[Prompt]) -> str | None:
    whose = f"the {len(prompts)} stored prompts of {asked.stem}, an earlier release"
    if not asked.template and (leaks := asked.corpus.info.leaks(prompts)):
        return f"In {leaks} of {whose} put the item among its own worked examples"
    if asked.template and asked.template.shots and _shows_lists(asked.template, prompts, asked.corpus.data):
        return f"In {whose} gave a whole list as a worked example's answer"
    return None


def _shows_lists(template: Template, prompts: Sequence[Prompt], data: str | None) -> bool:
    """Whether answers are lists, and every prompt has one that neither the template nor another field accounts for."""
    docs = [json.loads(prompt.reference) for prompt in prompts]
    if template.examples or not any(answers_in_cell(doc.get("_answer", ""), data) for doc in docs):
        return False
    texts = [template.shot_answer, template.prefill, *(message.content for message in template.messages)]
    texts += [str(value) for doc in docs for name, value in own_fields(doc).items() if name.lower() != "answer"]
    return all(_LIST_OPENING.search(prompt.prefix) for prompt in prompts) and not any(map(_LIST_OPENING.search, texts))
