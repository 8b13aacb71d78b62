"""The prefix, dual and dKV caches: exact where they must be, and really used elsewhere."""

import pytest
import torch
from support.decoders import costs, decoder, prompts_of
from support.denoisers import run
from support.loading import load

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Feeding, PassContext
from care_eval.decoding.prediction import Prediction
from care_eval.decoding.step import Step
from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy, UnmaskingOrder
from care_eval.strategies.building import procedure_of_class
from care_eval.study.strategies import STRATEGIES, parse_strategy

CACHES = ("prefix", "dual", "dkv")
ONE, BLOCK = torch.tensor([True]), ((torch.arange(12) >= 4) & (torch.arange(12) < 8))[None]
DECODED = [name for name in STRATEGIES if name != "autoregressive" and not name.startswith("pb_")]
DECODED = [name for name in DECODED if not STRATEGIES[name].sampler]


def with_tokens(canvas, *places):
    return canvas.commit(torch.isin(torch.arange(12), torch.tensor(places))[None], torch.arange(20, 32)[None])


@torch.inference_mode()
def gap_after(model, cache, *commits):
    """Between a cached pass and a full one at the block's masks, after two passes on the canvas before the commits."""
    before, context = with_tokens(Canvas.blank(prompts_of(7), 12), 0, 1, 2, 3), PassContext(0, 1, block=BLOCK)
    opened, after = model.open(before, Feeding(cache)), with_tokens(before, 0, *commits)
    (_, full), _, (states, rows) = (opened.run(canvas, ONE, context) for canvas in (before, before, after))
    assert rows.query < full.query == full.key == rows.key
    read = BLOCK & after.masked
    return float((model.head(states[read]) - model.head(model.hidden(after, context)[read])).abs().max())


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("cache", CACHES)
def test_a_cached_pass_is_exact_on_the_same_input_and_with_one_layer_only(cache, shift):
    assert gap_after(decoder(3, shift=shift), cache) < 1e-4
    assert gap_after(decoder(1, shift=shift), cache, 5) < 1e-4
    assert gap_after(decoder(2, shift=shift), cache, 5) > 0.05


@pytest.mark.parametrize("family", ["llada", "llada_moe", "dream", "diffullama", "a2d_qwen2", "a2d_qwen3"])
def test_every_decoder_family_keeps_its_keys(family, family_folder):
    model = load(family_folder(family), family=family)
    assert all(gap_after(model, cache) < 1e-4 < gap_after(model, cache, 5) for cache in CACHES)


def allowed(name, cache):
    try:
        return parse_strategy(f"{name}:block=6,cache={cache}").canonical().text
    except UserError:
        return None


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("name", DECODED)
def test_with_one_layer_every_strategy_writes_what_it_writes_without_a_cache(name, shift):
    if name == "wino" and shift:
        with pytest.raises(UserError, match="predict the next position"):
            run(decoder(1, shift=True), name, 12, 12)
        return
    model, options = decoder(1, 32, shift=shift), {"prompts": prompts_of(5, 9), "token_temp": 0.5}
    plain = run(model, f"{name}:block=6", 12, 12, **options)
    cached = [run(model, text, 12, 12, **options) for cache in CACHES if (text := allowed(name, cache))]
    assert cached
    for decoded in cached:
        assert torch.equal(decoded.tokens, plain.tokens)
        assert torch.equal(decoded.nfe, plain.nfe)
        assert (decoded.work.query_rows <= plain.work.query_rows).all()


@pytest.mark.parametrize("name", [name for name in DECODED if STRATEGIES[name].remasks and name != "wino"])
def test_dkv_is_refused_for_just_the_rules_that_read_visible_tokens(name, monkeypatch):
    read, visible, run_pass = Prediction._unchecked_logits, [], Step._run

    def noting(step, canvas, samples, drafts):
        prediction = run_pass(step, canvas, samples, drafts)
        prediction.shown = ~canvas.masked
        return prediction

    def reading(prediction, where, peaks):
        visible.append(bool((where & prediction.shown).any()))
        return read(prediction, where, peaks)

    monkeypatch.setattr(Step, "_run", noting)
    monkeypatch.setattr(Prediction, "_unchecked_logits", reading)
    run(decoder(1, 16), name, 16, 32)
    assert any(visible) == (allowed(name, "dkv") is None)


@pytest.mark.parametrize(("cache", "steps"), [("prefix", 3), ("dual", 3), ("dkv", 6), ("dkv1", 12)])
def test_where_every_pass_is_full_nothing_changes(cache, steps):
    plain, cached = (run(decoder(), f"none:block=4,cache={c}", 12, steps, prompts_of(5, 8)) for c in ("none", cache))
    assert (cached.tokens.tolist(), costs(cached)) == (plain.tokens.tolist(), costs(plain))


def test_with_one_block_prefix_is_dual_and_without_a_prompt_both_are_no_cache():
    def outcome(cache, prompt):
        decoded = run(decoder(), f"none:block=12,cache={cache}", 12, 12, prompts_of(prompt))
        return decoded.tokens.tolist(), costs(decoded)

    assert outcome("prefix", 7) == outcome("dual", 7) != outcome("none", 7)
    assert outcome("prefix", 0) == outcome("dual", 0) == outcome("none", 0)


@pytest.mark.parametrize(
    "strategy",
    [
        *(f"threshold:tau=0.3,block=5,cache={cache}" for cache in ("prefix", "dual", "dkv3")),
        *("ancestral:block=5,cache=dkv3", "t2m:block=5,cache=dual,cfg=1", "wino:tau=0.2,verify=0.1,block=5"),
        *("wino:tau=0.2,verify=0.1,block=5,cache=dkv3", "remdm_cap:block=5,cache=prefix,stop_at_end=true"),
    ],
)
def test_a_samples_tokens_and_cost_do_not_depend_on_its_batch(strategy):
    model, prompts = decoder(end_ids=tuple(range(10))), prompts_of(3, 11, 0, 6)
    together = run(model, strategy, 13, 13, prompts)
    for row, prompt in enumerate(prompts):
        alone = run(model, strategy, 13, 13, [prompt], ids=[row])
        assert alone.tokens[0].tolist() == together.tokens[row].tolist()
        assert costs(alone) == {name: [rows[row]] for name, rows in costs(together).items()}


def test_a_shifted_model_also_feeds_the_row_before_the_block():
    decoded = run(decoder(shift=True), "none:cache=dual,block=4", 8, 8, prompts_of(5))
    assert int(decoded.work.query_rows) == 2 * (14 + 3 * 5)


def test_a_cache_implies_its_block_and_has_one_spelling():
    assert parse_strategy("none:cache=dkv8").canonical().text == "none:block=32,cache=dkv"
    assert parse_strategy("none:cache=none").canonical().text == "none"
    assert (
        parse_strategy(parse_strategy("random:cache=dkv4,block=8").canonical().text).without_remasking.text
        == "none:block=8,cache=dkv4"
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("none:cache=true", "no cache 'true'"),
        ("none:cache=dual4", "no cache 'dual4'"),
        ("none:cache=dkv0", "no cache 'dkv0'"),
        ("none:cache=dual,block=0", "lasts for one block"),
        ("high_entropy:cache=dkv", "visible tokens"),
        ("rcr:cache=dual", "earlier blocks"),
        ("rcr:stop_at_end=true", "take an end token back"),
        ("best_of:2,stop_at_end=true", "after the end"),
        ("random:on=threshold,on.cache=dual", "without `on.`"),
    ],
)
def test_what_is_not_defined_is_refused_with_the_reason(text, reason):
    with pytest.raises(UserError, match=reason):
        parse_strategy(text).canonical()


def test_an_encoder_refuses_a_cache(masked_lm):
    with pytest.raises(UserError, match="cannot run cache=dual"):
        run(load(masked_lm), "none:cache=dual,block=2", 4, 4)


class Doubting(RemaskingStrategy):
    def select(self, logits, history, step):
        return self.worst(logits.logsumexp(dim=-1))


class Surest(UnmaskingOrder):
    def select(self, logits, history, step):
        return self.best(logits.amax(dim=-1))


@pytest.mark.parametrize(("plugin", "cache"), [(Doubting, "prefix"), (Doubting, "dual"), (Surest, "dkv")])
def test_plugins_run_on_a_cache(plugin, cache):
    from care_eval.decoding.generation import generate
    from care_eval.decoding.noise import Noise
    from care_eval.decoding.step import DecodeSettings

    plain, cached = (
        generate(
            decoder(1),
            prompts_of(5),
            procedure_of_class(plugin, block=8, cache=c),
            DecodeSettings(16, 16),
            Noise(0, [0]),
        )
        for c in ("none", cache)
    )
    assert torch.equal(plain.tokens, cached.tokens)
    assert cached.work.query_rows < plain.work.query_rows
