"""Block-diffusion checkpoints: tiny ones in the real layouts, and the real configs without weights."""

import json
import shutil

import pytest
import torch
import transformers
from support.families import BLOCK_FAMILIES, MASK
from support.loading import checkpoint, load, logits_of
from support.paths import real_data
from support.plain_forward import Plain
from support.studies import Study
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

from care_eval.errors import UserError
from care_eval.models.checkpoint import require_bidirectional
from care_eval.models.families import block_size_in, family_of, translated_config
from care_eval.paper.methods import Methods
from care_eval.planning.registry import builtin_models
from care_eval.stages.listings import scored_shards
from care_eval.study.declarations.family import FAMILIES
from care_eval.study.specs import ModelSpec
from care_eval.verify.findings import Findings
from care_eval.verify.score_checks import check_passes

PROMPTS = [list(range(40, 40 + length)) for length in (1, 4, 5, 11)]


@pytest.mark.parametrize("family", BLOCK_FAMILIES)
def test_logits_are_a_plain_forward_pass_under_the_block_mask(family, family_folder):
    folder = family_folder(family)
    found = logits_of(load(folder, block_size=4), PROMPTS)
    for prompt, own in zip(PROMPTS, found, strict=True):
        ids, start = [*prompt, MASK, MASK, 77, *[MASK] * 6], len(prompt) - (family == "fast_dllm_v2")
        blocks = (torch.arange(len(ids)) - len(prompt) * family.startswith("bd3lm")) // 4
        assert torch.allclose(own, Plain(folder)(ids, blocks)[start : start + 6], atol=1e-4)
        assert not torch.allclose(own, Plain(folder)(ids)[start : start + 6], atol=0.1)


@pytest.mark.parametrize(("family", "size"), [("sdar", 4), ("llada2", 32), ("fast_dllm_v2", 4)])
def test_a_fine_tune_is_recognised_and_an_entry_can_state_its_block_size(family, size, family_folder):
    opened = checkpoint(family_folder(family))
    assert (opened.family_name, opened.block_size, opened.framing.mask_id) == (family, size, MASK)
    assert checkpoint(family_folder(family), block_size=16).block_size == 16


def test_only_a_block_family_takes_a_block_size(family_folder):
    assert checkpoint(family_folder("a2d_qwen3"), block_size=8).family_name == "bd3lm_qwen3"
    with pytest.raises(UserError, match="has no blocks"):
        checkpoint(family_folder("llada"), block_size=8)


def test_an_sdar_variant_must_state_the_block_size_in_its_name():
    variant = ModelSpec(name="own", source="JetLM/SDAR-4B-Chat-b16")
    with pytest.raises(UserError, match="suggests blocks of 16"):
        block_size_in(variant, "sdar", {})
    assert block_size_in(variant, "sdar", {"block_size": 16}) == 16


@pytest.mark.parametrize("change", [{"use_qkv_bias": True}, {"score_function": "softmax"}, {"use_qk_norm": False}])
def test_llada2_refuses_what_the_stock_class_would_ignore(change, family_folder):
    with pytest.raises(UserError, match=next(iter(change))):
        translated_config(
            FAMILIES["llada2"], json.loads((family_folder("llada2") / "config.json").read_text()) | change
        )


def test_loading_llada2_leaves_transformers_as_it_was(family_folder):
    before = len(get_checkpoint_conversion_mapping("glm4_moe"))
    load(family_folder("llada2"))
    assert len(get_checkpoint_conversion_mapping("glm4_moe")) == before


@pytest.mark.parametrize("family", ["sdar", "fast_dllm_v2"])
def test_the_check_at_load_catches_a_causal_network(family, family_folder, monkeypatch):
    opened = checkpoint(family_folder(family))
    model = opened.load(torch.device("cpu"), torch.float32)
    body = model.network.body
    monkeypatch.setattr(model.network, "body", lambda input_ids, **others: body(input_ids=input_ids))
    with pytest.raises(UserError, match="not bidirectional"):
        require_bidirectional(model, opened.codec, "it")


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("sdar-4b", "SDAR-4B-Chat", 4_411_424_256),
        ("sdar-8b", "SDAR-8B-Chat", 8_190_735_360),
        ("fast-dllm-v2-7b", "Fast_dLLM_v2_7B", 7_615_616_512),
        ("llada2.0-mini", "LLaDA2.0-mini.dfactory", 16_255_638_528),
        (None, "LLaDA2.0-flash.dfactory", 102_889_697_280),
    ],
)
def test_each_real_config_gives_its_published_parameter_count(name, file, count, tmp_path):
    raw, unknown = json.loads(real_data(f"model-configs/block/{file}.json").read_text()), ModelSpec(name="own")
    found = family_of(unknown, tmp_path, raw)
    with torch.device("meta"):
        network = getattr(transformers, FAMILIES[found].network)(translated_config(FAMILIES[found], raw))
    assert network.num_parameters() == count
    assert network.config.rope_parameters["rope_theta"] == raw["rope_theta"]
    if entry := builtin_models().get(name):
        assert (entry.family, entry.shift) == (found, FAMILIES[found].shift)
        assert entry.block_size == block_size_in(unknown, found, raw)
        assert count * 2e-9 <= entry.memory_gb < count * 2e-9 + 0.5


def test_every_family_goes_through_a_study_with_a_budget(tmp_path, family_folder, gpt2):
    models = {family: {"source": str(family_folder(family))} for family in BLOCK_FAMILIES}
    models |= {family: models[family] | {"block_size": 4} for family in BLOCK_FAMILIES if family != "sdar"}
    grid = {
        "strategies": ["none", "llada2_edit:tau_edit=0,passes=1"],
        "samples": 3,
        "prefix_tokens": 10,
        "generate_tokens": 8,
    }
    scoring = {"evaluator": str(gpt2), "featurizer": "ngram"}
    study = Study(
        tmp_path, {"models": models}, scoring, models=[*models, "markov-block"], steps=[8], nfe=[6], **grid
    ).score()
    cells = study.cells().query("strategy == 'none'")
    plain = cells[cells["by_steps"]].set_index("model")
    passes = {name: 8 if name.startswith("bd3lm") else 10 for name in [*models, "markov-block"]}
    assert plain["nfe"].to_dict() == passes
    assert plain["nfe_with_writes"].to_dict() == {name: {8: 11, 10: 14}[nfe] for name, nfe in passes.items()}
    assert not plain["saturated"].any()
    assert cells.loc[~cells["by_steps"], "nfe"].between(5, 6).all()
    assert (study.cells().query("strategy != 'none'")["edits"] > 0).all()
    assert study.samples()["token_ids"].map(len).eq(8).all()
    assert "decodes in its own blocks" in Methods(study.store, study.plan.record, study.cells(), {}).text
    findings = Findings()
    uncounted = check_passes(study.store, scored_shards(study.store, study.plan.record), findings)
    assert (len(uncounted), findings.faults) == (len(study.cells()), [])


@pytest.mark.parametrize(("strategy", "reason"), [("none:block=8", "must divide"), ("none:cache=dual", "exact")])
def test_what_a_block_model_cannot_honour_is_refused_when_it_is_planned(strategy, reason, tmp_path):
    with pytest.raises(UserError, match=reason):
        Study(tmp_path, models=["sdar-4b"], strategies=[strategy])


@pytest.mark.parametrize("name", ["Qwen3-0.6B-diffusion-bd3lm-v0.1", "BD3-LM_run/checkpoint-9", "bd3lm/snapshots/0a"])
@pytest.mark.parametrize("family", ["auto", "a2d_qwen3"])
def test_a_folder_is_refused_by_its_name(family_folder, tmp_path, name, family):
    folder = shutil.copytree(family_folder("a2d_qwen3"), tmp_path / name)
    with pytest.raises(UserError, match=r"bd3lm in the name.*block-diffusion"):
        checkpoint(folder, family=family)
    assert checkpoint(folder.rename(tmp_path / "mdlm"), family=family).family_name == "a2d_qwen3"


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("dllm-hub/Qwen2.5-Coder-0.5B-Instruct-diffusion-bd3lm-v0.1", {}),
        ("lab/tuned", {"_name_or_path": "dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1"}),
    ],
)
def test_so_is_a_hub_id_and_a_descendant(family_folder, source, changes):
    folder = family_folder("a2d_qwen2")
    with pytest.raises(UserError, match="block-diffusion"):
        family_of(
            ModelSpec(name="own", source=source), folder, json.loads((folder / "config.json").read_text()) | changes
        )
