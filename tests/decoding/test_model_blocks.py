"""Decoding a model that owns its blocks: against a plain loop without a cache, and a known truth."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from support.decoders import MASK, block_decoder, costs, decoder, prompts_of
from support.denoisers import Scripted, random_chain, run

from care_eval.analysis.traces import flips
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Feeding, PassContext
from care_eval.decoding.likelihood import is_greedy, masked_likelihood
from care_eval.decoding.noise import Noise
from care_eval.errors import UserError
from care_eval.models.markov import MarkovDenoiser
from care_eval.study.strategies import STRATEGIES

ONE = torch.tensor([True])


def plain_logits(model, ids, prompt_length):
    blocks = (torch.arange(len(ids)) - prompt_length * model.from_prompt_end) // model.block_size
    mask = torch.zeros(1, 1, len(ids), len(ids)).masked_fill(blocks[:, None] < blocks, -torch.inf)
    logits = model.network.network(torch.tensor([ids]), attention_mask=mask).logits[0]
    return logits.roll(int(model.framing.shift), dims=0).index_fill(1, torch.tensor(MASK), -torch.inf)


def plain_greedy(model, prompt, length):
    ids, confidence = list(prompt), []
    while len(ids) < len(prompt) + length:
        ids += [MASK] * (model.block_size - (len(ids) - len(prompt) * model.from_prompt_end) % model.block_size)
        confidence += [0] * (len(ids) - len(confidence))
        while masks := [place for place, token in enumerate(ids) if token == MASK]:
            top = plain_logits(model, ids, len(prompt)).softmax(dim=-1).max(dim=-1)
            best = max(masks, key=lambda place: top.values[place])
            ids[best], confidence[best] = int(top.indices[best]), float(top.values[best])
    return ids[len(prompt) :][:length], confidence[len(prompt) :][:length], len(ids) - len(prompt)


@pytest.mark.parametrize("kind", [{}, {"from_prompt_end": True}, {"shift": True}])
@pytest.mark.parametrize("length", [8, 9])
def test_one_cached_batch_is_a_plain_loop_on_each_prompt(kind, length):
    model, prompts = block_decoder(**kind), prompts_of(8, 9, 11, 2)
    decoded = run(model, "none", length, length, prompts, token_temp=0)
    for row, prompt in enumerate(prompts):
        tokens, confidence, passes = plain_greedy(model, prompt, length)
        assert (decoded.tokens[row].tolist(), decoded.nfe[row]) == (tokens, passes)
        assert decoded.confidence[row].tolist() == pytest.approx(confidence, abs=1e-4)


@pytest.mark.parametrize(
    ("strategy", "kind", "nfe", "rows"),
    [
        # The prompt goes with the first pass, and a finished block with the next block's first.
        ("sdar:tau=1", {}, 10, 8 + 10 * 4 + 2 * 4),
        # The pass that edits nothing has seen the final block.
        ("llada2_edit:tau=1,tau_edit=1", {}, 13, 8 + 13 * 4),
        ("bd3lm", {"from_prompt_end": True}, 8, 10 + 8 * 4 + 4),
        ("fast_dllm_v2:tau=1,sub=2", {"shift": True}, 10, 8 + 10 * 4 + 2 * 4),
    ],
)
def test_the_passes_and_rows_for_a_prompt_of_10_and_8_tokens(strategy, kind, nfe, rows):
    decoded = run(block_decoder(**kind), strategy, 8, 8, prompts_of(10))
    assert (int(decoded.nfe), int(decoded.work.query_rows), int(decoded.tokens_processed)) == (nfe, rows, 8 * nfe)
    assert int(decoded.blocks) == 3 - ("from_prompt_end" in kind)


def canvas_with(tokens):
    return Canvas.blank(prompts_of(4), 8).commit(torch.tensor([tokens]) >= 0, torch.tensor([tokens]))


@torch.inference_mode()
def states(model, tokens):
    return model.hidden(canvas_with(tokens), PassContext(0, 1))[0]


def test_a_block_sees_itself_and_nothing_later():
    model, tokens = block_decoder(), [-1, 5, 6, 7, 8, 9, -1, -1]
    assert torch.equal(states(model, tokens)[:4], states(model, [*tokens[:4], 20, *tokens[5:]])[:4])
    assert not torch.allclose(states(model, tokens)[0], states(model, [*tokens[:3], 20, *tokens[4:]])[0], atol=0.01)


@torch.inference_mode()
def test_keys_from_a_pass_that_still_had_a_mask_would_be_wrong():
    model, first = block_decoder(), (torch.arange(8) < 4)[None]
    early, done = [-1, 5, 6, 7, *[-1] * 4], [4, 5, 6, 7, *[-1] * 4]
    for stale in (False, True):
        opened = model.open(canvas_with(early), Feeding())
        opened.run(canvas_with(early), ONE, PassContext(0, 1, block=first))
        if stale:
            opened._fed_ids[0, 4] = 4
        found = opened.run(canvas_with(done), ONE, PassContext(0, 1, block=~first))[0][0]
        assert torch.allclose(found[4:], states(model, done)[4:], atol=1e-4) != stale


def test_blocks_of_one_are_causal_and_one_block_is_full_attention():
    tokens, causal = [3, 5, 6, 7, 8, 9, 1, 2], block_decoder(1)
    stock = causal.network.body(input_ids=torch.tensor([prompts_of(4)[0] + tokens]))[0, 4:]
    assert torch.allclose(states(causal, tokens), stock, atol=1e-4)
    assert torch.allclose(states(block_decoder(12), tokens), states(decoder(3, 32), tokens), atol=1e-4)


# Saber's definition reopens earlier blocks, and DAWN is refused.
NAMES = [name for name in STRATEGIES if name not in ("autoregressive", "saber", "dawn")]


@pytest.mark.parametrize("strategy", [*NAMES, "twin:random", "twin:t2m", "random:block=2,cfg=1", "p2:stop_at_end=true"])
def test_every_strategy_keeps_to_the_current_block_whatever_its_batch(strategy):
    model, prompts = block_decoder(8, layers=1, end_ids=(1, 2, 3, 4)), prompts_of(8, 3, 15)
    together = run(model, strategy, 12, 12, prompts, unmask_temp=0.1, traced=range(3))
    for row, prompt in enumerate(prompts):
        history = together.histories[row]
        blocks = [(len(prompt) + event["position"]) // 8 for event in history.events]
        assert blocks == sorted(blocks)
        assert {event["position"] for event in history.events} == set(range(12))
        assert flips(history.trace, history.events)
    alone = run(model, strategy, 12, 12, prompts[1:2], unmask_temp=0.1, ids=[1], traced=[0])
    assert (alone.tokens[0].tolist(), alone.histories[0]) == (together.tokens[1].tolist(), together.histories[1])
    assert costs(alone) == {name: rows[1:2] for name, rows in costs(together).items()}


@pytest.mark.parametrize(
    ("strategy", "reason"), [("none:block=3", "must divide"), ("none:cache=dual,block=4", "exact")]
)
def test_what_the_model_cannot_honour_is_refused(strategy, reason):
    with pytest.raises(UserError, match=reason):
        run(block_decoder(layers=1), strategy, 8, 8)


def test_fast_dllm_v2_commits_a_blocks_first_token_alone_by_argmax_and_then_part_by_part():
    model = Scripted(torch.tensor([[0.1, 0], [9, 0], [9, 0], [0.3, 0], [9, 0], [9, 0], [0.2, 0], [0.4, 0]]))
    decoded = run(model, "fast_dllm_v2:sub=4", 8, 8, [()] * 20, traced=[0])
    assert not decoded.tokens[:, 0].any()
    assert decoded.histories[0].trace[:4] == ["#.......", "###.....", "####....", "######.."]


def test_llada2_edit_is_its_plain_loop():
    model, prompt = block_decoder(), prompts_of(6)[0]
    ids, passes, edits = list(prompt), 0, 0
    for start, end in ((6, 8), (8, 12)):
        ids, after = ids + [MASK] * (end - start), 0
        while True:
            top, masks = (
                plain_logits(model, ids, 6).softmax(dim=-1).max(dim=-1),
                [p for p in range(end) if ids[p] == MASK],
            )
            edited = [p for p in range(start, end) if ids[p] not in (MASK, top.indices[p]) and top.values[p] > 0.05]
            filled = [p for p in masks if top.values[p] > 0.1] or sorted(masks, key=lambda p: -top.values[p])[:1]
            for place in edited + filled:
                ids[place] = int(top.indices[place])
            passes, edits, after = passes + 1, edits + len(edited), after + (not masks)
            if not masks and (not edited or after == 3):
                break
    decoded = run(model, "llada2_edit:tau=0.1,tau_edit=0.05,passes=3", 6, 6, [prompt], token_temp=0, traced=[0])
    assert (decoded.tokens[0].tolist(), int(decoded.nfe), int(decoded.edits)) == (ids[6:], passes, edits)
    assert sum(event["action"] == "edit" for event in decoded.histories[0].events) == edits > 0 == int(decoded.remasks)


def chain_probability(chain, words):
    return np.prod(chain.transitions[words[:-1], words[1:]])


@pytest.mark.parametrize(("steps", "true"), [(4, True), (2, False)])
def test_the_block_markov_samples_its_chain_in_random_order_a_token_a_pass(steps, true):
    chain, size = random_chain(3, seed=2), 6000
    tokens = run(MarkovDenoiser(chain, 4, 3), "random_order", 4, steps, [(1,)] * size).tokens.numpy()
    expected = np.array([size * chain_probability(chain, [1, *words]) for words in product(range(3), repeat=4)])
    found, common = np.bincount(tokens @ [27, 9, 3, 1], minlength=81), expected >= 5
    pooled = ([*counts[common], counts[~common].sum()] for counts in (found, expected))
    assert (stats.chisquare(*pooled).pvalue > 0.01) == true


def test_the_block_markov_sees_no_later_block():
    whole, blocked = (MarkovDenoiser(random_chain(10), 8, size) for size in (0, 4))
    canvas = Canvas.blank([(1, 2, 3)], 8).commit(torch.tensor([[0, 0, 0, 1, 0, 1, 0, 0]]).bool(), torch.full((1, 8), 7))
    same = (whole.hidden(canvas, PassContext(0, 1)) == blocked.hidden(canvas, PassContext(0, 1))).all(dim=-1)[0]
    assert same.tolist() == [False, True, True, False, False, True, True, True]


def test_the_likelihood_of_a_perfect_block_model_is_the_true_one():
    chain, words = random_chain(3), [1, 0, 2, 2, 1, 0, 0]
    estimate, passes = masked_likelihood(MarkovDenoiser(chain, 6, 3), words[:1], words[1:], 600, Noise(0, [0]), 600)
    assert (estimate, passes) == (pytest.approx(np.log(chain_probability(chain, words)), rel=0.03), 3 * 600)


def test_what_none_writes_is_greedy():
    model, prompt = block_decoder(), prompts_of(6)[0]
    written = run(model, "none", 6, 6, [prompt], token_temp=0).tokens[0].tolist()
    assert is_greedy(model, prompt, written) == (True, 6)
    assert not is_greedy(model, prompt, [*written[:5], written[5] + 1])[0]
