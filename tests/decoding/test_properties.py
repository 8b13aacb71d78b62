"""What holds for every strategy, with any blocks, guidance, steps and temperatures."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.denoisers import LIVELY, Counting, Mixing, replayed, run, traced

from care_eval.decoding.cache import PassCache
from care_eval.study.strategies import STRATEGIES, parse_strategy

NAMES = [name for name in STRATEGIES if name != "autoregressive"] + ["twin:random", "twin:remdm_cap", "twin:rcr"]
LENGTH, MASK = 10, 10
PROMPTS = [(1,), (2, 3), (4, 5, 6), (7, 0, 0, 0)]


class Masking(Mixing):
    """Its mask token would be the likeliest everywhere, if it could be drawn."""

    mask_id, banned_ids = MASK, (MASK,)

    def head(self, hidden):
        return hidden.index_fill(1, torch.tensor(MASK), 50)


MODEL = Masking(LENGTH)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(
    steps=st.integers(4, 24),
    block=st.sampled_from([0, 3, 5]),
    cfg=st.sampled_from([0, 1.5]),
    unmask_temp=st.sampled_from([0, 0.5]),
    token_temp=st.sampled_from([0, 1]),
    seed=st.integers(0, 99),
)
def test_every_strategy(name, steps, block, cfg, unmask_temp, token_temp, seed):
    written = [LIVELY.get(name.removeprefix("twin:")), f"block={block}", f"cfg={cfg}"]
    strategy = parse_strategy(f"{name}:{','.join(filter(None, written))}").canonical().text
    options = {"unmask_temp": unmask_temp, "token_temp": token_temp, "seed": seed}
    model = Counting(MODEL)
    model.mask_id = MASK
    decoded, canvases = traced(model, strategy, LENGTH, steps, PROMPTS, traced=range(len(PROMPTS)), **options)

    assert all(canvas.prompts == tuple(PROMPTS) for canvas in canvases)
    assert (decoded.confidence > 0).all(), "a position was never committed"
    assert (decoded.tokens != MASK).all()
    assert decoded.nfe.tolist() == [model.passes[p] + model.passes.get((MASK,) * len(p), 0) for p in PROMPTS]

    cache = PassCache(2**24)
    for row, prompt in enumerate(PROMPTS):
        alone = run(MODEL, strategy, LENGTH, steps, [prompt], ids=[row], cache=cache, traced=[0], **options)
        assert alone.histories[0] == decoded.histories[row]
        history = alone.histories[0]
        assert replayed(history.events, history.trace) == (alone.tokens[0].tolist(), alone.remasks.item())
        for column in ("tokens", "nfe", "remasks", "steps_used"):
            assert torch.equal(getattr(alone, column)[0], getattr(decoded, column)[row]), column
