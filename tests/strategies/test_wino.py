"""WINO, against a plain loop over its definition on the stock class."""

import pytest
import torch
from support.decoders import MASK, decoder, prompts_of
from support.denoisers import run

from care_eval.decoding.budgets import Cost, affordable_steps
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import Feeding, FlopRates, PassContext
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy


def shadowed(network, ids, start, size):
    """The probabilities of the block's rows, and of its shadow's."""
    n = len(ids)
    sees = torch.ones(n + size, n + size, dtype=torch.bool)
    sees[:n, n:] = False
    sees[range(n, n + size), range(start, start + size)] = False
    logits = network(
        torch.tensor([ids + [MASK] * size]),
        position_ids=torch.tensor([[*range(n), *range(start, start + size)]]),
        attention_mask=torch.zeros(1, 1, *sees.shape).masked_fill(~sees, -torch.inf),
    ).logits[0]
    probabilities = logits.index_fill(1, torch.tensor(MASK), -torch.inf).softmax(dim=-1)
    return probabilities[start : start + size], probabilities[n:]


def plain_wino(network, prompt, length, size, tau, verify):
    ids, passes, remasks = prompt + [MASK] * length, 0, 0
    for start in range(len(prompt), len(ids), size):
        before = 0
        while masks := [j for j in range(size) if ids[start + j] == MASK]:
            own, shadow = shadowed(network, ids, start, size)
            ranked = sorted(masks, key=lambda j: -own[j].max())[: min(max(7 * len(masks) // 10, 5), 20)]
            commits = [j for j in ranked if own[j].max() > tau] or ranked[:1]
            doubts = sorted((shadow[j, ids[start + j]], j) for j in range(size) if j not in masks)
            back = [j for p, j in doubts if p < verify][: before - 1] if len(commits) > 1 else []
            for j in commits + back:
                ids[start + j] = MASK if j in back else int(own[j].argmax())
            before, passes, remasks = len(commits), passes + 1, remasks + len(back)
    return ids[len(prompt) :], passes, remasks


@pytest.mark.parametrize(("size", "tau", "verify"), [(8, 0.15, 0.9), (32, 0.05, 0.1), (16, 0.2, 0.2), (16, 0.05, 0)])
def test_it_is_the_plain_loop(size, tau, verify):
    model, prompts = decoder(2), prompts_of(4, 9, 6)
    decoded = run(model, f"wino:tau={tau},verify={verify},block={size}", 32, 32, prompts, token_temp=0)
    expected = [plain_wino(model.network.network, prompt, 32, size, tau, verify) for prompt in prompts]
    assert [*zip(decoded.tokens.tolist(), decoded.nfe.tolist(), decoded.remasks.tolist(), strict=True)] == expected
    assert bool(decoded.remasks.any()) == (verify > 0)
    rows = [passes * (len(prompt) + 32 + size) for prompt, (_, passes, _) in zip(prompts, expected, strict=True)]
    assert decoded.work.query_rows.tolist() == decoded.work.key_rows.tolist() == rows


@pytest.mark.parametrize("layers", [1, 2])
@torch.inference_mode()
def test_a_shadow_is_blind_to_its_token_unless_another_row_relays_it(layers):
    model, block = decoder(layers), (torch.arange(8) < 4)[None]

    def logits(token):
        canvas = Canvas.blank(prompts_of(5), 8).commit((torch.arange(8) < 2)[None], torch.tensor([[7, token] * 4]))
        opened, context = model.open(canvas, Feeding(shadow=True)), PassContext(0, 1, block=block)
        states = opened.run(canvas, torch.tensor([True]), context)[0]
        assert torch.allclose(states[canvas.masked], model.hidden(canvas, context)[canvas.masked], atol=1e-4)
        return model.head(states[:, 1])

    assert torch.allclose(logits(11), logits(12), atol=1e-4) == (layers == 1)


def test_the_known_cost_of_a_pass():
    rows = 1280 + 32
    work = RowTotals(*torch.tensor([[rows], [rows], [64], [rows * rows], [0], [0]]))
    assert work.flops(FlopRates(13_958_643_712, 524_288, 1_035_993_088)) == [19_282_524_110_848]


def test_a_large_budget_does_not_hurry_it():
    found = affordable_steps(
        procedure_of(parse_strategy("wino:block=8")), 32, 64, lambda method, steps: Cost(min(steps, 9), 12, 12)
    )
    assert found == (32, 9, True)
