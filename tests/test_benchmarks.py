"""A baseline that did other work would make every speed-up meaningless."""

import pytest
import torch
import transformers
from support.decoders import decoder
from support.denoisers import run

from benchmarks import caches, gpu, host
from benchmarks.plain_loop import STRATEGIES, plain_decode
from care_eval.decoding.canvas import Canvas
from care_eval.models.network import Framing, NetworkDenoiser
from care_eval.models.split import SplitNetwork


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("steps", [7, 16, 32])
def test_without_noise_the_plain_loop_writes_our_tokens_in_as_many_passes(masked_lm, strategy, steps):
    network = transformers.AutoModelForMaskedLM.from_pretrained(masked_lm).eval()
    framing, prompts = Framing(4, 1, network.config.vocab_size, (4,)), [[20, 21], [30, 31]]
    ids, real, places = framing.lay_out(Canvas.blank(prompts, 16))
    generated = torch.zeros_like(real).scatter_(1, places, True)
    written, passes = plain_decode(network, {"input_ids": ids}, generated, 4, strategy, steps, 0, token_temp=0)
    ours = run(NetworkDenoiser(SplitNetwork(network), framing), strategy, 16, steps, prompts, token_temp=0)
    assert written[:, 2:].tolist() == ours.tokens.tolist()
    assert ours.nfe.tolist() == [passes] * 2


def test_the_gpu_benchmark_counts_no_more_than_its_passes_can_cost():
    shape = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    operations = gpu.race(shape | {"vocab_size": 50}, samples=2, length=8, temperatures=[0.25])[2]
    per_pass = 2 * 12 * 2 * (4 * 16 * 16 + 3 * 16 * 24)
    # `none` at 8 steps is 8 passes that nothing saves. The grid asks for at most 4 + 8 + 8 + 8 + 15 + 29.
    assert 8 * per_pass < operations < 72 * (per_pass + 16 * 2 * 16 * 50)


@pytest.mark.parametrize("strategy", host.STRATEGIES)
def test_the_device_is_waited_for_once_a_pass(strategy, monkeypatch):
    monkeypatch.setattr(host, "LENGTH", 20)
    host.measure(host.STRATEGIES[strategy], steps=1)
    # high_entropy adds a pass to 4 of 5 steps, and one that fills.
    assert host.measure(host.STRATEGIES[strategy], steps=5)["waits"] * 5 == {"none": 5, "high_entropy": 10}[strategy]


def test_the_free_device_counts_reads_and_blocking_copies_as_waits():
    with host.FreeDevice() as device:
        there = torch.ones(3).to(torch.device("meta"))
        torch.ones(3).to(torch.device("meta"), non_blocking=True)
        assert (there + 1).cpu().shape == (3,)
        assert there.any()
    assert (device.calls, device.waits) == (6, 3)


def test_the_caches_benchmark_sets_each_time_beside_the_counted_flops():
    model = decoder(1, 16)
    dual = list(caches.race("a tiny model", model, samples=2, prompt=8, length=32))[1]
    query, pair, head = model.rates
    plain, cached = ((query + 40 * pair) * rows + head * 528 for rows in (32 * 40, 40 + 31 * 32))
    assert dual.work.startswith("cache=dual")
    assert dual.result.endswith(f"the FLOPs predict {plain / cached:.3g}")
