import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.denoisers import ALL_STRATEGIES, Counting, Mixing, random_chain, run

from care_eval.decoding.cache import PassCache, canvas_keys
from care_eval.decoding.canvas import Canvas
from care_eval.models.markov import MarkovDenoiser

MARKOV = MarkovDenoiser(random_chain(9), 128)
MIXING = Mixing(14)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    strategy=st.sampled_from(ALL_STRATEGIES),
    steps=st.integers(1, 30),
    temperatures=st.tuples(st.sampled_from([0, 0.25]), st.sampled_from([0, 0.7, 1])),
    prompts=st.lists(st.lists(st.integers(0, 8), max_size=3), min_size=2, max_size=4),
    cache_bytes=st.sampled_from([0, 5000, 10**7]),
)
def test_neither_the_batch_nor_the_cache_changes_a_sample(strategy, steps, temperatures, prompts, cache_bytes):
    cache = PassCache(cache_bytes)
    together = run(MIXING, strategy, 14, steps, prompts, *temperatures, cache=cache)
    for row, prompt in enumerate(prompts):
        for own_cache in (None, cache):
            alone = run(MIXING, strategy, 14, steps, [prompt], *temperatures, ids=[row], cache=own_cache)
            assert torch.equal(alone.tokens[0], together.tokens[row])
            assert (alone.nfe[0], alone.remasks[0]) == (together.nfe[row], together.remasks[row])
    assert cache.bytes <= cache_bytes


def test_shared_passes_are_run_once_and_still_counted():
    model, cache = Counting(MARKOV), PassCache(10**8)
    first = run(model, "none", 128, 128, cache=cache)
    again = run(model, "none", 128, 256, cache=cache)
    remasking = run(model, "high_entropy", 128, 256, cache=cache)
    assert (first.passes_run, again.passes_run, again.nfe.item(), remasking.nfe.item()) == (128, 0, 128, 437)
    assert remasking.passes_run <= 437 - 76
    assert model.passes[(1,)] == 128 + remasking.passes_run


@pytest.mark.parametrize("cacheable", [True, False])
def test_a_model_that_sees_more_than_the_canvas_bypasses_the_cache(cacheable):
    model, cache = Counting(MARKOV), PassCache(10**8)
    model.cacheable = cacheable
    assert [run(model, "none", 8, 8, cache=cache).passes_run for _ in range(2)] == [8, 0 if cacheable else 8]


def test_token_0_is_not_taken_for_a_mask():
    blank = Canvas.blank([[1]], 2)
    assert canvas_keys(blank) != canvas_keys(blank.commit(blank.masked, torch.zeros(1, 2, dtype=torch.long)))


def test_a_draw_is_reused_only_where_its_noise_and_settings_agree():
    model, cache = Counting(MARKOV), PassCache(10**8)
    run(model, "none", 16, 16, cache=cache)
    rows = model.head_rows
    run(model, "none", 16, 32, cache=cache)
    assert model.head_rows == rows == 16 * 17 // 2
    for strategy, changes in [
        ("none", {"seed": 43}),
        ("none", {"token_temp": 0.5}),
        ("margin", {}),
        ("none:cfg=1", {}),
    ]:
        cached, fresh = (run(MARKOV, strategy, 16, 16, cache=own, **changes) for own in (cache, None))
        assert torch.equal(cached.tokens, fresh.tokens)
        assert torch.equal(cached.confidence, fresh.confidence)


def test_a_batch_counts_towards_the_bound_until_its_last_row_is_dropped():
    keys, rows = [((), bytes([number])) for number in range(6)], torch.zeros(6, 10_000)
    cache = PassCache(5 * rows[0].nbytes)
    cache.put_rows(keys[:3], rows[:3])
    cache.get(keys[0])
    cache.put_rows(keys[3:], rows[3:])
    kept = [state for key in keys if (state := cache.get(key)) is not None]
    held = sum({state.untyped_storage().data_ptr(): state.untyped_storage().nbytes() for state in kept}.values())
    assert (len(kept), held) == (3, 3 * rows[0].nbytes)
    assert held <= cache.bytes <= cache.max_bytes
