import shutil
import warnings

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support.adapters import lora_and_merged, save_lora
from support.checkpoints import VOCABULARY, save_gpt2, save_masked_lm, tiny_tokenizer
from support.families import BLOCK_FAMILIES, FAMILIES
from support.loading import checkpoint, load, logits_of

from care_eval.errors import UserError
from care_eval.planning.registry import Registry
from care_eval.planning.scoring import resolve_scorers
from care_eval.study.config import ModelEntry

PROMPTS = [[20, 21], [30, 31, 32, 33]]
DECLARED = {name: {"family": name} for name in ("diffullama", "bd3lm_qwen2", "bd3lm_qwen3")}


@pytest.mark.parametrize("family", [*FAMILIES, *BLOCK_FAMILIES])
def test_an_adapter_gives_the_logits_of_the_merged_weights_in_every_layout(family, family_folder, tmp_path):
    base, entry = family_folder(family), DECLARED.get(family, {})
    lora, merged = lora_and_merged(base, tmp_path)
    found = logits_of(load(lora, **entry), PROMPTS)
    torch.testing.assert_close(found, logits_of(load(merged, **entry), PROMPTS), rtol=0, atol=1e-4)
    assert (found - logits_of(load(base, **entry), PROMPTS)).abs().max() > 0.05


def train(base, network_class, folder, added=0, **settings):
    """Saves an adapter with peft itself, and returns the network as it was in training, unmerged."""
    network = network_class.from_pretrained(base)
    torch.manual_seed(1)
    if added:
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens([f"word{n}" for n in range(added)])
        tokenizer.save_pretrained(folder)
        network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        tuned = get_peft_model(network, LoraConfig(**{"r": 2, "lora_alpha": 5, "target_modules": ["query"]} | settings))
        for weights in filter(lambda weights: weights.requires_grad, tuned.parameters()):
            weights += 0.2 * torch.randn_like(weights)
        tuned.save_pretrained(folder, safe_serialization=not settings.get("use_rslora"))
    return tuned.eval()


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dora": True, "target_modules": "all-linear"},
        {
            "use_rslora": True,
            "rank_pattern": {"1.attention.self.query": 4},
            "alpha_pattern": {"0.attention.self.query": 9},
        },
        {"bias": "all", "layers_to_transform": [1]},
        {"bias": "lora_only", "init_lora_weights": "pissa"},
        {"lora_bias": True, "target_modules": r".*\.1\..*(key|value)"},
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": ["word_embeddings", "LayerNorm"]},
        {"target_modules": ["word_embeddings", "query"]},
        {"target_modules": ["word_embeddings", "query"], "ensure_weight_tying": True},
        {"target_modules": ["decoder"]},
        {"trainable_token_indices": [5, 21]},
        {"added": 3},
        {"added": 3, "modules_to_save": ["word_embeddings", "decoder"]},
        {"added": 3, "modules_to_save": ["word_embeddings"], "ensure_weight_tying": True},
        {"added": 3, "trainable_token_indices": {"word_embeddings": [VOCABULARY, VOCABULARY + 2]}},
    ],
    ids=str,
)
def test_what_peft_saves_runs_as_it_was_trained(settings, tmp_path):
    base = save_masked_lm(tmp_path / "base")
    tuned = train(base, transformers.AutoModelForMaskedLM, tmp_path / "lora", **settings)
    ids = torch.tensor([[0, 5, 21, 4, VOCABULARY - 1 + settings.get("added", 0), 2]])
    with torch.inference_mode():
        found = load(tmp_path / "lora").network.network(input_ids=ids).logits
        torch.testing.assert_close(found, tuned(input_ids=ids).logits, rtol=0, atol=1e-4)


def test_an_adapter_of_the_body_alone_and_one_of_transposed_layers(tmp_path):
    base, ids = save_gpt2(tmp_path / "base"), torch.tensor([[5, 21, 40]])
    tuned = train(base, transformers.AutoModel, tmp_path / "lora", target_modules=["c_attn", "c_proj"])
    with torch.inference_mode():
        found = load(tmp_path / "lora", family="autoregressive").network.body(input_ids=ids)
        torch.testing.assert_close(found, tuned(input_ids=ids).last_hidden_state, rtol=0, atol=1e-4)


def test_a_base_in_shards_is_read_whole(tmp_path):
    base = save_masked_lm(tmp_path / "base")
    train(base, transformers.AutoModelForMaskedLM, tmp_path / "lora")
    whole = logits_of(load(tmp_path / "lora"), PROMPTS)
    network = transformers.AutoModelForMaskedLM.from_pretrained(base)
    network.save_pretrained(tmp_path / "shards", max_shard_size="40KB")
    tiny_tokenizer("<s> $A </s>").save_pretrained(tmp_path / "shards")
    assert torch.equal(logits_of(load(tmp_path / "shards", adapter=str(tmp_path / "lora")), PROMPTS), whole)


def test_added_tokens_need_both_their_tokenizer_and_their_embeddings(tmp_path):
    base, lora = save_masked_lm(tmp_path / "base"), tmp_path / "lora"
    train(base, transformers.AutoModelForMaskedLM, lora, added=3)
    train(base, transformers.AutoModelForMaskedLM, tmp_path / "plain")
    for file in lora.glob("tokenizer*"):
        file.rename(tmp_path / "plain" / file.name)
    with pytest.raises(UserError, match="has added tokens, but no tokenizer"):
        load(lora)
    with pytest.raises(UserError, match="has 603 tokens, but the model has 600 embeddings"):
        load(tmp_path / "plain")


@pytest.mark.parametrize(
    ("dropped", "fault"), [("0.q_proj.lora_B", "lacks .*lora_B"), ("1.q_proj", "lacks .*1.q_proj")]
)
def test_an_incomplete_adapter_is_refused(dropped, fault, family_folder, tmp_path):
    file = lora_and_merged(family_folder("llada"), tmp_path)[0] / "adapter_model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(file).items() if dropped not in name}, file)
    with pytest.raises(UserError, match=fault):
        load(file.parent)


@pytest.mark.parametrize(
    "base",
    ["GSAI-ML/LLaDA-8B-Instruct", "llada-8b-instruct", "/gone/hub/models--GSAI-ML--LLaDA-8B-Instruct/snapshots/{}"],
)
def test_an_adapter_of_a_registry_model_has_its_conventions_but_not_its_name(base, tmp_path):
    original = Registry().resolve("llada-8b-instruct")
    model = Registry().resolve(str(save_lora(tmp_path / "sft", base.format(original.revision))))
    own = {"name": "sft", "adapter": str(tmp_path / "sft"), "adapter_fingerprint": model.adapter_fingerprint}
    assert model.model_dump() == original.model_dump() | own
    assert (model.memory_gb, model.on_hub) == (16.1, True)


def test_a_base_model_may_chat_once_its_adapter_has_a_tokenizer(tmp_path):
    lora = save_lora(tmp_path, "answerdotai/ModernBERT-base")
    assert Registry().resolve(str(lora)).family == "masked_lm"
    tiny_tokenizer().save_pretrained(lora)
    assert Registry().resolve(str(lora)).family == "auto"
    assert Registry().resolve(str(save_lora(lora, "GSAI-ML/LLaDA-8B-Base"))).chat is None


def test_the_base_is_found_from_where_training_ran_or_must_be_named(family_folder, tmp_path):
    shutil.copytree(family_folder("llada"), tmp_path / "models" / "base")
    lora = save_lora(tmp_path / "runs" / "final", "models/base")
    assert Registry().resolve(str(lora)).source == str(tmp_path / "models" / "base")
    save_lora(lora, "/elsewhere/base")
    with pytest.raises(UserError, match="needs its base model, /elsewhere/base"):
        Registry().resolve(str(lora))
    assert Registry().resolve(f"llada-1.5={lora}").source == "GSAI-ML/LLaDA-1.5"


def test_the_key_covers_adapter_and_base_and_outlives_them(family_folder, tmp_path):
    lora, merged = lora_and_merged(family_folder("llada"), tmp_path)
    registry = Registry()
    key = registry.resolve(str(lora)).key
    assert Registry({"lora": ModelEntry(source=str(lora))}).resolve("lora").key == key
    assert Registry({"lora": ModelEntry(source=str(merged), adapter=str(lora))}).resolve("lora").key != key
    opened = checkpoint(lora).model
    save_lora(lora, family_folder("llada"))
    assert Registry().resolve(str(lora)).adapter_fingerprint != opened.adapter_fingerprint
    shutil.rmtree(lora)
    assert Registry(fingerprints=registry.fingerprints).resolve(str(lora)).key == key


def test_what_cannot_be_merged_is_refused_in_planning(family_folder, tmp_path):
    with pytest.raises(UserError, match="has the type PREFIX_TUNING"):
        Registry().resolve(str(save_lora(tmp_path / "a", "gpt2", peft_type="PREFIX_TUNING")))
    with pytest.raises(UserError, match="The evaluator b is an adapter"):
        resolve_scorers(str(save_lora(tmp_path / "b", "gpt2")), "ngram", Registry())
    shutil.copytree(family_folder("llada"), tmp_path / "b", dirs_exist_ok=True)
    with pytest.raises(UserError, match="both a whole model and an adapter"):
        Registry().resolve(str(tmp_path / "b"))
