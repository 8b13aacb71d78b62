"""The real models' sizes, built without weights; and real weights in LLaDA's layout."""

import json
import subprocess
import sys

import pytest
import torch
import transformers
from support.families import llada_json, mdlm_shapes
from support.loading import checkpoint, load, logits_of
from support.paths import real_data

from benchmarks.stand_ins import SMOLLM, smollm_as_llada
from care_eval.models.decoders import BlockDenoiser
from care_eval.models.diagnosis import diagnose
from care_eval.models.downloads import download_model
from care_eval.models.families import translated_config
from care_eval.models.mdlm import Mdlm, mdlm_config
from care_eval.planning.registry import Registry, builtin_models
from care_eval.study.declarations.family import FAMILIES

SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)


def sized(*values, **more):
    return dict(zip(SIZES, values, strict=True)) | {"tie_word_embeddings": False} | more


# A file of the real config where one is at hand, or else its published values.
REAL = {
    "llada-8b-base": ("LLaDA-8B-Base.json", 8_015_581_184),
    "llada-8b-instruct": ("LLaDA-8B-Instruct.json", 8_015_581_184),
    "dream-7b-instruct": ("Dream-v0-Instruct-7B.derived.json", 7_615_616_512),
    "tiny-a2d-qwen-05b": ("Qwen2.5-Coder-0.5B-Instruct-diffusion-mdlm-v0.1.json", 494_032_768),
    "tiny-a2d-qwen-06b": (sized(28, 1024, 3072, 16, 8, 151936, head_dim=128, tie_word_embeddings=True), 596_049_920),
    "diffullama-7b": (sized(32, 4096, 11008, 32, 32, 32000), 6_738_415_616),
    "llada-moe-7b-a1b": (
        sized(16, 2048, None, 16, 16, 157184, expert_intermediate_size=1024, num_experts=64, num_experts_per_tok=8)
        | {"qk_layernorm": True, "rope_theta": 50000, "rms_norm_eps": 1e-5, "max_position_embeddings": 8192},
        7_356_880_896,
    ),
}


def parameters(build):
    with torch.device("meta"):
        return sum(tensor.numel() for tensor in build().parameters())


@pytest.mark.parametrize("name", REAL)
def test_parameter_counts(name):
    (raw, count), entry = REAL[name], builtin_models()[name]
    raw = json.loads(real_data(f"model-configs/{raw}").read_text()) if isinstance(raw, str) else raw
    family = FAMILIES[entry.family]
    config = translated_config(family, raw)
    assert parameters(lambda: getattr(transformers, family.network)(config)) == count
    assert entry.mask_id == raw.get("mask_token_id", entry.mask_id) < config.vocab_size
    assert entry.shift == family.shift
    assert count * 2e-9 <= entry.memory_gb < count * 2e-9 + 0.5
    if "rope_theta" in raw:
        assert (config.rope_parameters["rope_theta"], config.rms_norm_eps) == (raw["rope_theta"], raw["rms_norm_eps"])


@pytest.mark.parametrize(("family", "tied"), [("llada", False), ("dream", False), ("a2d_qwen2", True)])
def test_parameter_counts_by_hand(family, tied):
    """Of the families whose real configs may not be at hand."""
    raw = sized(3, 32, 80, 4, 2, 500, tie_word_embeddings=tied, rope_theta=7000.0, rms_norm_eps=3e-5)
    raw |= {"max_position_embeddings": 64}
    config = translated_config(FAMILIES[family], llada_json(raw, mask=1, end=2) if family == "llada" else raw)
    # Keys and values are half as wide as queries, and Qwen2 gives all three a bias.
    layer = 32 * (32 + 16 + 16 + 32) + (32 + 16 + 16) * (family != "llada") + 3 * 32 * 80 + 2 * 32
    count = 3 * layer + 32 + 500 * 32 * (1 if tied else 2)
    assert parameters(lambda: getattr(transformers, FAMILIES[family].network)(config)) == count
    assert (config.rope_parameters["rope_theta"], config.rms_norm_eps) == (7000, 3e-5)


def test_parameter_count_of_modernbert():
    config = transformers.AutoConfig.from_pretrained(download_model(Registry().resolve("modernbert-base"), None))
    assert parameters(lambda: getattr(transformers, FAMILIES["bert_chat"].network).from_config(config)) == 149_655_232


def test_parameter_count_and_tensors_of_mdlm():
    sizes = {"vocab_size": 50258, "hidden_dim": 768, "cond_dim": 128, "n_blocks": 12, "n_heads": 12}
    config = mdlm_config(sizes | {"model_length": 1024})
    assert parameters(lambda: Mdlm(config)) == 169_627_218
    assert len(mdlm_shapes(*sizes.values())) == 131


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """The original, and the same weights under LLaDA's names."""
    return download_model(Registry().resolve(SMOLLM), None), smollm_as_llada(tmp_path_factory.mktemp("smollm"))


@pytest.mark.xdist_group("smollm")
def test_a_real_llama_in_lladas_layout_gives_the_logits_of_its_bidirectional_original(smollm):
    original = transformers.AutoModelForCausalLM.from_pretrained(smollm[0], dtype=torch.float32)
    prompts = [[504, 3575, 282, 4649, 314], [1780]]
    found = logits_of(load(smollm[1]), prompts)
    for row, prompt in enumerate(prompts):
        ids = torch.tensor([[*prompt, 16, 16, 77, 16, 16, 16]])
        with torch.no_grad():
            causal, expected = (original(ids, is_causal=causal).logits[0, -6:] for causal in (True, False))
        torch.testing.assert_close(found[row], expected, rtol=0, atol=1e-3)
        assert (found[row] - causal).abs().max() > 1


@pytest.mark.xdist_group("smollm")
def test_doctor_finds_that_a_causal_model_does_better_in_smaller_blocks(smollm):
    opened = checkpoint(smollm[1], shift=True)
    loaded = opened.load(torch.device("cpu"), torch.float32)
    warnings = diagnose(opened, BlockDenoiser(loaded.network, opened.framing, 32)).warnings
    assert any("`block_size: 4`" in warning for warning in warnings)


PEAK = """
import sys, torch
sys.path[:0] = [sys.argv[1]]
from support.loading import checkpoint
checkpoint(sys.argv[3]).load(torch.device("cpu"), torch.bfloat16)
opened = checkpoint(sys.argv[2])
open("/proc/self/clear_refs", "w").write("5")
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
opened.load(torch.device("cpu"), torch.bfloat16)
print(peak() - before)
"""


@pytest.mark.xdist_group("smollm")
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_loading_holds_no_second_copy_of_the_weights(smollm, family_folder, pytestconfig):
    command = [sys.executable, "-c", PEAK, pytestconfig.rootpath / "tests", smollm[1], family_folder("llada")]
    share = int(subprocess.check_output(command)) / (smollm[1] / "model.safetensors").stat().st_size
    assert 0.5 < share < 1.3
