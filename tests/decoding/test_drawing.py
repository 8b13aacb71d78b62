import pytest
import torch
from scipy import stats
from support.denoisers import ALL_STRATEGIES, Counting, Mixing, Scripted, run
from support.simulated_cuda import simulated_cuda

from care_eval.decoding.noise import Noise, uniform_at
from care_eval.decoding.sampling import draw_from, tempered
from care_eval.decoding.step import DecodeSettings, highest
from care_eval.errors import UserError


def addresses(count):
    return Noise(1, [0]).addresses(0, "token", count)[0]


@pytest.mark.parametrize("vocabulary", [2, 7, 16, 50])
@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_draws_follow_the_tempered_softmax(vocabulary, temperature):
    logits = torch.rand(vocabulary, generator=torch.Generator().manual_seed(0)) * 2
    tokens, confidence = draw_from(tempered(logits.expand(30_000, -1), temperature), addresses(30_000))
    expected = (logits.double() / temperature).softmax(dim=0)
    assert stats.chisquare(tokens.bincount(minlength=vocabulary), expected * 30_000).pvalue > 0.001
    assert torch.allclose(confidence.double(), expected[tokens])


def test_the_tail_is_drawn_from_bfloat16_logits():
    logits = torch.tensor([0.5] + [0.0005] * 1000).log().bfloat16()
    tokens = run(Scripted(logits), "random_order", 100, 1, [()] * 50).tokens
    assert (tokens > 0).double().mean().item() == pytest.approx(0.5, abs=0.03)


def test_noise_is_float64_and_uses_its_precision():
    noise = Noise(0, range(10))
    draws = uniform_at(addresses(1000), 8)
    assert {draws.dtype, noise.uniform(0, "a", 4).dtype, noise.gumbel(0, "a", 4).dtype} == {torch.float64}
    assert (draws.float().double() != draws).double().mean() > 0.99


def test_the_stream_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert uniform_at(torch.tensor(1234567), 3).tolist() == [((bits >> 12) + 0.5) / 2**52 for bits in published]


def test_each_part_of_an_address_gives_independent_numbers():
    def draws(seed=1, prompt=2, replicate=0, step=3, purpose="order"):
        return Noise(seed, [prompt], replicate).uniform(step, purpose, 20_000)[0]

    variants = [draws(), draws(seed=2), draws(prompt=3), draws(replicate=1), draws(step=4), draws(purpose="remask")]
    variants += [draws(seed=2, prompt=1), draws().roll(1)]
    correlations = torch.corrcoef(torch.stack(variants)) - torch.eye(len(variants))
    assert correlations.abs().max() < 0.03
    assert stats.kstest(draws(), "uniform").pvalue > 0.001
    assert stats.kstest(Noise(0, [0]).gumbel(0, "order", 20_000)[0], "gumbel_r").pvalue > 0.001


def test_rounding_in_the_logits_hardly_changes_a_draw():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(4000, 5000, generator=generator)
    nudged = logits + 2e-5 * torch.randn(logits.shape, generator=generator)
    assert (draw_from(logits, addresses(4000))[0] != draw_from(nudged, addresses(4000))[0]).sum() <= 1


def test_a_tiny_temperature_is_greedy():
    for strategy in ("none", "entropy"):
        assert run(Scripted(torch.tensor([10.0, 30, 20])), strategy, 4, 2, token_temp=1e-60).tokens.tolist() == [
            [1] * 4
        ]


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize("temperature", [0, 1])
def test_the_mask_is_never_drawn_and_none_is_left(strategy, temperature):
    logits = torch.full((10,), -20.0)
    logits[3], logits[7] = 20, 10
    tokens = run(Scripted(logits, banned_ids=(3,)), strategy, 20, 9, [(3, 3)], temperature, temperature).tokens
    assert tokens.tolist() == [[7] * 20]


@pytest.mark.parametrize("temperature", [0, 1, 5])
def test_an_id_without_a_token_is_never_drawn(temperature):
    logits = torch.zeros(128)
    logits[120] = 30
    assert run(Scripted(logits, vocabulary_size=100), "none", 200, 4, token_temp=temperature).tokens.max() < 100


@pytest.mark.parametrize("strategy", ["none", "random_order", "entropy"])
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_broken_logits_fail_instead_of_giving_text(strategy, fault):
    logits = torch.zeros(4, 9)
    logits[2, 5] = fault
    with pytest.raises(UserError, match="NaN or infinite"):
        run(Scripted(logits), strategy, 4, 4, token_temp=0)


@pytest.mark.parametrize("setting", [{"steps": 0}, {"unmask_temp": -0.1}, {"token_temp": float("nan")}])
def test_an_impossible_setting_is_refused_by_name(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        DecodeSettings(**({"length": 4, "steps": 4} | setting))


def test_masks_that_noise_puts_out_of_reach_get_no_candidate():
    models = [Counting(Mixing(14)) for _ in range(2)]
    for model, unmask_temp in zip(models, (0, 2), strict=True):
        run(model, "none", 14, 14, unmask_temp=unmask_temp)
    assert models[0].head_rows == 14 * 15 // 2 > 2 * models[1].head_rows


def test_a_device_draws_the_hosts_noise():
    addresses = Noise(1, range(4)).addresses(0, "token", 50)
    with simulated_cuda():
        there = uniform_at(addresses.to("cuda"), 9).cpu()
    assert torch.equal(there, uniform_at(addresses, 9))


def test_the_highest_scores_are_those_that_sorting_finds():
    draw = torch.Generator().manual_seed(0)
    values = torch.tensor([-torch.inf, -1, -0.0, 0, 0.5, torch.inf])
    score, ties = values[torch.randint(6, (2, 300, 7), generator=draw)]
    among, count = torch.rand(300, 7, generator=draw) < 0.7, torch.randint(-1, 9, (300,), generator=draw)
    for breaks in (None, ties):
        for row, marked in enumerate(highest(score, among, count, breaks)):
            keys = [(-score[row, at], 0 if breaks is None else -ties[row, at], at) for at in range(7) if among[row, at]]
            assert marked.nonzero()[:, 0].tolist() == sorted(at for *_, at in sorted(keys)[: max(0, count[row])])
