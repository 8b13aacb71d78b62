from typing import get_args

import pytest

from care_eval.planning.registry import Registry, builtin_models
from care_eval.study.config import ModelEntry
from care_eval.study.declarations.family import FAMILIES

LEADERBOARD = (
    "llada-8b-base llada-8b-instruct llada-1.5 llada-moe-7b-a1b dream-7b-base dream-7b-instruct sm-dream-7b "
    "dream-coder-7b diffullama-7b tiny-a2d-qwen-06b tiny-a2d-qwen-05b bert-chat mdlm-owt"
)


@pytest.mark.parametrize("name", LEADERBOARD.split())
def test_every_entry_is_complete(name):
    model = Registry().resolve(name)
    assert model.on_hub
    assert None not in (model.mask_id, model.shift, model.chat, model.memory_gb)
    assert model.stop_ids
    assert model.mask_id not in model.stop_ids
    assert model.shift == ("dream" in name or "diffullama" in name)
    assert model.bos_id is not None or not model.shift


def test_no_model_inherits_anothers_commit():
    sources = {}
    for entry in builtin_models().values():
        if entry.revision is not None:
            assert len(entry.revision) == 40
            assert sources.setdefault(entry.revision, entry.source) == entry.source


def test_a_fine_tune_keeps_the_conventions_but_neither_the_name_nor_the_commit():
    tuned = Registry().resolve("dream-7b-base=someone/tuned")
    assert (tuned.name, tuned.source, tuned.revision) == ("someone/tuned", "someone/tuned", None)
    assert (tuned.family, tuned.mask_id, tuned.shift) == ("dream", 151666, True)


def test_a_config_adds_an_entry_or_changes_one_key():
    registry = Registry({"new": ModelEntry(source="a/b", family="llada"), "gpt2-xl": ModelEntry(revision="v1")})
    assert registry.resolve("new").family == "llada"
    assert (registry.resolve("gpt2-xl").source, registry.resolve("gpt2-xl").revision) == (
        "openai-community/gpt2-xl",
        "v1",
    )


def test_an_entry_can_name_each_declared_family_and_no_other_that_has_a_checkpoint():
    named = get_args(ModelEntry.model_fields["family"].annotation)
    assert set(named) == {*FAMILIES, "auto", "markov", "ngram", "plugin"}
