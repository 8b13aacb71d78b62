"""The memory that a job reserves, against a count of the bytes that decoding holds."""

import pytest
import torch
from support.decoders import block_decoder, decoder
from transformers import LlamaConfig, Qwen3Config, Qwen3MoeConfig

from benchmarks.gpu import LLADA_8B
from benchmarks.memory import SDAR_8B, HeldBytes, fit
from care_eval.models.memory import Memory, footprint_of
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

DUAL = "none:block=32,cache=dual"
SHALLOW = LLADA_8B | {"num_hidden_layers": 1, "use_cache": False}
DREAM = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
EXPERTS = {"hidden_size": 2048, "moe_intermediate_size": 1024, "num_experts": 64, "intermediate_size": 1024}


def test_the_count_follows_storages_and_not_their_views():
    weights = torch.empty(1000, device="meta")
    with HeldBytes() as held:
        first = weights[:100] + 1
        view, second = first[:10], weights.view(10, 100) + 1
        del first, second
        assert (held.now, held.peak) == (400, 4400)
        del view
    assert held.now == 0


@pytest.mark.parametrize(
    ("config", "strategy", "block_size"),
    [
        (LlamaConfig(**SHALLOW), DUAL, 0),
        (LlamaConfig(**SHALLOW | DREAM), "none", 0),
        (Qwen3Config(**SHALLOW, num_key_value_heads=8), "none", 4),
        (Qwen3MoeConfig(**SHALLOW | EXPERTS), "none", 0),
    ],
    ids=["llada", "dream", "sdar", "experts"],
)
def test_what_is_reserved_is_enough_and_under_twice_too_much(config, strategy, block_size):
    found = fit(config, strategy, block_size, prompt=1000, length=32)
    assert found.reserved / 2 < found.held <= found.reserved


def batch_on_80_gb(denoiser, config, strategies, length):
    footprint = footprint_of(config, "decoder", 1000 + length, torch.bfloat16)
    memory = Memory.on("cuda", int(80e9 - 16.4e9), denoiser, footprint, length)
    cells = [(procedure_of(parse_strategy(text)), length) for text in strategies]
    return memory.fitting_of(cells, length).batch_size


def test_a_block_model_reserves_nothing_for_the_cache_of_passes():
    assert batch_on_80_gb(block_decoder(), Qwen3Config(**SDAR_8B), ["none", "high_entropy"], 1024) == 64


def test_only_cells_that_can_share_passes_reserve_memory_for_them():
    def batch(*strategies):
        return batch_on_80_gb(decoder(), LlamaConfig(**LLADA_8B), strategies, 256)

    assert batch("none") == 64
    assert batch(DUAL) == batch(DUAL, "high_entropy:block=32,cache=dual") == 52
    assert batch(DUAL + ",cfg=1") < 32
    assert batch("none", "high_entropy", DUAL) < batch("none", "high_entropy") < 32
