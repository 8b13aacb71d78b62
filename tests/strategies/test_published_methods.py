"""Each method against a trajectory worked out by hand, or against its known distribution."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from support.denoisers import Counting, Scripted, random_chain, run, traced

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import History
from care_eval.decoding.denoiser import Denoiser
from care_eval.models.markov import MarkovDenoiser

MARKOV = MarkovDenoiser(random_chain(6), 128)


def rows(confidences):
    """Token 0 has the given probability, and 99 others share the rest."""
    return torch.tensor([[c] + [(1 - c) / 99] * 99 for c in confidences]).log()


class ByStep(Denoiser):
    """The next table of probabilities of token 0 at each pass, and the last from then on."""

    cacheable = False

    def __init__(self, *tables):
        self.tables, self.seen = [table if torch.is_tensor(table) else rows(table) for table in tables], []

    def hidden(self, canvas, context):
        self.seen.append(canvas.line(0))
        return self.tables[min(len(self.seen), len(self.tables)) - 1][None]

    def head(self, hidden):
        return hidden.clone()


def trajectory(model, strategy, length, steps):
    decoded, canvases = traced(model, strategy, length, steps, token_temp=0)
    return [canvas.line(0) for canvas in canvases], decoded.nfe.item()


def test_threshold_commits_all_from_tau_on_and_at_least_one():
    model = Scripted(rows([0.5, 0.95, 0.7, 0.91, 0.6]))
    assert trajectory(model, "threshold", 5, 5) == ([".#.#.", ".###.", ".####", "#####"], 4)
    assert trajectory(model, "threshold:tau=0.55", 5, 5) == ([".####", "#####"], 2)
    assert trajectory(model, "threshold:tau=1", 5, 2) == ([".#.#.", "#####"], 2)


def test_factor_takes_the_last_mask_along_with_the_one_before_it():
    # Step 1: (n + 1)(1 - c) is 0.1, 0.3, 0.8, 1.5. Step 2: 0.6, 1.5. Step 3: 1.0, and 1.8 for the last mask.
    model = Scripted(rows([0.5, 0.95, 0.7, 0.9, 0.8, 0.4]))
    assert trajectory(model, "factor", 6, 6) == ([".#.##.", ".####.", "######"], 3)


def test_margin_is_not_confidence():
    model = Scripted(torch.tensor([[0.5, 0.45, 0.05], [0.4, 0.3, 0.3], [0.8, 0.1, 0.1]]).log())
    assert trajectory(model, "margin", 3, 3)[0] == ["..#", ".##", "###"]
    assert trajectory(model, "none", 3, 3)[0] == ["..#", "#.#", "###"]


def test_eb_sampler():
    # Entropies 0.693, 0.056, 0.325, 0.008, 0.500. Rising, the sums less the largest are 0, 0.008, 0.064, 0.389.
    model = Scripted(torch.tensor([[p, 1 - p] for p in (0.5, 0.99, 0.9, 0.999, 0.8)]).log())
    assert trajectory(model, "eb_sampler", 5, 5) == ([".###.", ".####", "#####"], 3)
    assert trajectory(model, "eb_sampler:gamma=0.05", 5, 5)[0][0] == ".#.#."


def test_klass_waits_for_steady_predictions_and_else_takes_the_most_confident():
    steady = [0.99, 0.98, 0.92, 0.93, 0.97, 0.5]
    # Position 4 moves between the first two passes, so it has had only one steady step at the third.
    model = ByStep([0.99, 0.98, 0.92, 0.93, 0.6, 0.5], steady)
    assert trajectory(model, "klass", 6, 6) == (["#.....", "##....", "####..", "#####.", "######"], 5)


def test_klass_compares_a_blocks_first_pass_with_the_last_one_before_it():
    steady = [0.99, 0.98, 0.97, 0.96, 0.95, 0.94]
    first = ["#.....", "##....", "###..."]
    assert trajectory(ByStep(steady), "klass:block=3", 6, 6) == ([*first, "####..", "######"], 5)
    # The last position moves just as its block begins.
    moved = ByStep(*[[*steady[:5], 0.5]] * 3, steady)
    assert trajectory(moved, "klass:block=3", 6, 6) == ([*first, "####..", "#####.", "######"], 6)


def test_dus():
    assert trajectory(MARKOV, "dus", 8, 8) == (["#...#...", "#.#.#.#.", "########"], 3)
    assert trajectory(MARKOV, "dus:base=3", 9, 9) == (["#..#..#..", "#########"], 2)
    assert trajectory(MARKOV, "dus:block=4", 8, 8)[0] == ["#.#.....", "####....", "#####.#.", "########"]


def test_rcr_takes_back_a_token_that_two_masks_outrank():
    tables = [0.5, 0.1, 0.1, 0.1], [0.99, 0.8, 0.7, 0.1], [0.2, 0.01, 0.01, 0.3]
    assert trajectory(ByStep(*tables), "rcr", 4, 4) == (["#...", ".##.", ".###", "####"], 4)
    # With the running maximum, position 0 keeps its 0.5.
    assert trajectory(ByStep(*tables), "rcr:running_max=true", 4, 4)[0] == ["#...", ".##.", "###.", "####"]
    assert run(ByStep(*tables), "rcr", 4, 4, token_temp=0).remasks.item() == 1


def test_rcr_takes_back_a_token_of_an_earlier_block():
    model = ByStep([0.9, 0.2, 0.8, 0.7])
    assert trajectory(model, "rcr:block=2", 4, 4) == (["#...", "##..", "#.##", "####"], 4)


@pytest.mark.parametrize("temperature", [1, 0.6])
def test_p2_ranks_draws_by_the_softmax_of_logits_plus_gumbel_noise(temperature):
    logits, samples = torch.tensor([[0.7, 0.2, 0.05, 0.05], [0.4, 0.3, 0.2, 0.1]]).log(), 20_000
    noise = np.random.default_rng(0).gumbel(size=(samples, 2, 4))
    perturbed = log_softmax(logits.numpy() / temperature + noise, axis=2)
    position = perturbed.max(axis=2).argmax(axis=1)
    expected = np.bincount(4 * position + perturbed.argmax(axis=2)[range(samples), position]) / samples

    _, (first, _) = traced(Scripted(logits), "p2", 2, 2, [(1,)] * samples, token_temp=temperature)
    found = torch.bincount(4 * first.masked[:, 0] + first.tokens.sum(dim=1)) / samples
    assert found.tolist() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(("eta", "second"), [(1, ".##"), (0.2, "##."), (0, "##.")])
def test_p2_scales_the_fresh_scores_of_visible_positions(eta, second):
    # At step 2 the visible position scores eta ln 0.3, against ln 0.8 and ln 0.7 = -0.357.
    assert trajectory(ByStep([0.9, 0.1, 0.1], [0.3, 0.8, 0.7]), f"p2:eta={eta}", 3, 3) == (["#..", second, "###"], 3)


def test_t2m_remasks_improbable_tokens_within_its_limits():
    # From the second pass on, positions 0 and 1 are improbable; at most half of the visible tokens may go.
    model = ByStep([0.9, 0.8, 0.3, 0.3, 0.3, 0.3], [0.2, 0.1, 0.9, 0.8, 0.7, 0.6])
    assert trajectory(model, "t2m:rho=0.5,limit=1", 6, 3) == (["##....", "#.##..", ".#####"], 4)
    model = ByStep([0.9, 0.1, 0.1], [0.45, 0.1, 0.1])
    assert trajectory(model, "t2m:rho=1,limit=1", 3, 4)[0] == ["#..", ".#.", "#..", "###"]


def test_core_replaces_the_least_stable_of_the_tokens_with_the_smallest_margins():
    plain, perturbed = rows([0.9, 0.6, 0.8, 0.7, 0.5, 0.4, 0.3, 0.2]), rows([0.01, 0.5, 0.01, 0.1, 1e-3, 0.5, 0.5, 0.5])
    perturbed[3, 7] = 5
    model = ByStep(plain, plain, perturbed, plain)
    decoded = run(model, "core:every=1,m=2", 8, 4, token_temp=0)
    assert model.seen[:3] == ["........", "#.#.....", "#.#....."]
    assert decoded.tokens.tolist() == [[0, 0, 0, 7, 0, 0, 0, 0]]
    assert (decoded.nfe.item(), decoded.remasks.item()) == (6, 2)
    assert run(MARKOV, "core", 128, 128).nfe.item() == 128 + 8


def shares(strategy, steps, length=32, samples=400):
    """Per step: the visible share after it, and the share of visible tokens that it remasked."""
    decoded, canvases = traced(MARKOV, strategy, length, steps, [(1,)] * samples)
    visible = [1 - canvas.masked.double().mean().item() for canvas in canvases]
    lost = [((~a.masked & b.masked).sum() / (~a.masked).sum()).item() for a, b in pairwise(canvases)]
    return visible, lost, decoded


def test_ancestral_reveals_linearly_and_pays_only_for_steps_that_follow_a_change():
    visible, lost, decoded = shares("ancestral", 20, length=8, samples=2000)
    assert visible == pytest.approx([step / 20 for step in range(1, 21)], abs=0.015)
    assert not any(lost)
    # One pass for each step in which a token is revealed, and each token's step is uniform.
    assert decoded.nfe.double().mean().item() == pytest.approx(20 * (1 - 0.95**8), abs=0.07)


@pytest.mark.parametrize(
    ("strategy", "kept"),
    [
        ("ancestral:top_p=0.9", 2),
        ("remdm_loop:top_p=0.9", 2),
        ("twin:remdm_cap:top_p=0.9", 2),
        ("remdm_conf:top_p=0.1", 1),
        ("autoregressive:top_p=0.9", 3),
    ],
)
def test_only_remdms_nucleus_drops_the_token_that_crosses_top_p(strategy, kept):
    model = Scripted(torch.tensor([0.5, 0.3, 0.15, 0.05]).log())
    assert run(model, strategy, 4, 4, [(1,)] * 100).tokens.unique().tolist() == list(range(kept))


def test_untempered_confidence_is_the_models_own_probability_of_the_same_draw():
    probabilities = torch.tensor([0.8, 0.2])
    model, options = Scripted(probabilities.log()), {"prompts": [(1,)] * 50, "cache": PassCache(2**20)}
    # At this temperature the first token has 0.64 / 0.68, and so passes tau.
    tempered, plain = (
        run(model, f"threshold:untempered={setting}", 4, 4, token_temp=0.5, **options) for setting in (False, True)
    )
    assert torch.allclose(tempered.confidence.float(), (probabilities**2 / 0.68)[tempered.tokens])
    assert torch.allclose(plain.confidence.float(), probabilities[plain.tokens])
    assert (tempered.nfe.min().item(), plain.nfe.min().item()) == (1, 4)
    once = (run(model, name, 4, 1, token_temp=0.5, **options).tokens for name in ("none", "none:untempered=true"))
    assert torch.equal(*once)


def test_untempered_margins_rank_by_the_models_own_probabilities():
    # The margins are 0.3 and 0.32; with the probabilities squared and normalised, 0.68 and 0.58.
    model = Scripted(torch.tensor([[0.4] + [0.1] * 6, [0.66, 0.34] + [0] * 5]).log())
    first = [traced(model, name, 2, 2, token_temp=0.5)[1][0].line(0) for name in ("margin", "margin:untempered=true")]
    assert first == ["#.", ".#"]


def test_ancestral_with_many_steps_draws_from_the_chain():
    chain = random_chain(3, seed=1)
    tokens = run(MarkovDenoiser(chain, 2), "ancestral", 2, 200, [(1,)] * 4000).tokens
    found = torch.bincount(3 * tokens[:, 0] + tokens[:, 1], minlength=9) / 4000
    assert found.tolist() == pytest.approx((chain.transitions[1][:, None] * chain.transitions).ravel(), abs=0.025)


@pytest.mark.parametrize(
    ("strategy", "sigma"),
    [("remdm_cap:eta=0.3", [0.3, 0.3, 0.3, 0]), ("remdm_rescale:eta=0.5", [0.5, 0.5, 1 / 6, 0])],
)
def test_remdm_remasks_at_its_rate_and_keeps_the_schedule(strategy, sigma):
    # The largest rates are min(1, 0.6 / 0.2), min(1, 0.4 / 0.4), 0.2 / 0.6 and 0.
    visible, lost, _ = shares(strategy, 5)
    assert visible == pytest.approx([0.2, 0.4, 0.6, 0.8, 1], abs=0.015)
    assert lost == pytest.approx(sigma, abs=0.025)


def test_remdm_loop_holds_the_schedule_while_it_remasks_even_a_full_canvas():
    visible, lost, _ = shares("remdm_loop:eta=0.1,alpha=0.8,t_on=0.75,t_off=0.25", 8, length=4, samples=4000)
    assert visible == pytest.approx([0.4, 0.8, 0.8, 0.8, 0.8, 0.8, 0.9, 1], abs=0.015)
    assert lost == pytest.approx([0, 0.1, 0.1, 0.1, 0.1, 0, 0], abs=0.015)


def test_remdm_conf_shares_the_largest_rate_by_a_softmax_of_minus_the_confidence():
    _, canvases = traced(Scripted(rows([0.99, 0.02])), "remdm_conf", 2, 4, [(1,)] * 8000, token_temp=0)
    both = ~canvases[1].masked.any(dim=1)
    weight = 1 / (1 + math.exp(0.97))
    expected = [0.5 * weight, 0.5 * (1 - weight)]
    assert canvases[2].masked[both].double().mean(dim=0).tolist() == pytest.approx(expected, abs=0.03)


def test_best_of_has_the_distribution_of_the_likeliest_of_k_draws_and_costs_k_times():
    decoded = run(Scripted(torch.tensor([0.5, 0.3, 0.2]).log()), "best_of:3", 1, 1, [(1,)] * 5000)
    found = torch.bincount(decoded.tokens[:, 0]) / 5000
    assert found.tolist() == pytest.approx([1 - 0.5**3, 0.5**3 - 0.2**3, 0.2**3], abs=0.015)
    assert set(decoded.nfe.tolist()) == {3}


def test_best_of_never_does_worse_than_none_and_its_trace_is_the_winners():
    prompts = [(n % 6,) for n in range(30)]
    plain, (best, canvases) = run(MARKOV, "none", 8, 4, prompts), traced(MARKOV, "best_of:4", 8, 4, prompts)
    gain = best.confidence.log().sum(dim=1) - plain.confidence.log().sum(dim=1)
    assert (gain >= 0).all()
    assert torch.equal(gain == 0, (best.tokens == plain.tokens).all(dim=1))
    assert torch.equal(canvases[-1].tokens, best.tokens)


def test_blocks_go_left_to_right_with_their_share_of_the_steps():
    model = Scripted(rows([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]))
    assert trajectory(model, "none:block=4", 8, 4) == (["..##....", "####....", "####..##", "########"], 4)
    assert trajectory(model, "none:block=5", 8, 8)[1] == 8
    assert run(MARKOV, "high_entropy:block=64", 128, 128).nfe.item() == 2 * (2 * 64 - 19 + 1)


def test_guidance_extrapolates_from_a_pass_with_the_prompt_masked():
    class Prompted(Scripted):
        mask_id = 9

        def hidden(self, canvas, context):
            table = {(1, 2): [0.5, 0.3, 0.2], (9, 9): [0.6, 0.3, 0.1]}
            return torch.tensor([table[prompt] for prompt in canvas.prompts]).log()[:, None]

    decoded = run(Prompted(None), "none:cfg=2", 1, 1, [(1, 2)] * 5000)
    weights = torch.tensor([0.5**3 / 0.6**2, 0.3, 0.2**3 / 0.1**2])
    assert (torch.bincount(decoded.tokens[:, 0]) / 5000).tolist() == pytest.approx(weights / weights.sum(), abs=0.02)
    assert set(decoded.nfe.tolist()) == {2}


def test_with_an_adaptive_order_each_sample_has_its_own_nfe():
    model, prompts = Counting(MARKOV), [(n % 6,) * (n + 1) for n in range(12)]
    decoded = run(model, "threshold:tau=0.22", 16, 16, prompts)
    assert decoded.nfe.tolist() == [model.passes[prompt] for prompt in prompts]
    assert len(set(decoded.nfe.tolist())) > 2


@pytest.mark.parametrize(("strategy", "passes"), [("threshold", 8), ("factor", 7), ("klass", 8)])
def test_noise_on_the_order_makes_no_candidate_confident(strategy, passes):
    decoded = run(Scripted(rows([0.3] * 8)), strategy, 8, 8, [(1,)] * 20, unmask_temp=0.5, token_temp=0)
    assert set(decoded.nfe.tolist()) == {passes}


def test_a_trace_goes_on_past_a_canvas_that_is_remasked_again():
    decoded, canvases = traced(MARKOV, "remdm_loop:eta=0.1", 4, 20, [(1,)] * 20)
    traces = [History([canvas.line(row) for canvas in canvases]).trace for row in range(20)]
    lost = [sum(a + b == "#." for pair in pairwise(trace) for a, b in zip(*pair, strict=True)) for trace in traces]
    assert lost == decoded.remasks.tolist()
