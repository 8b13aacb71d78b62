"""A Sampler is served as a built-in strategy is, sees what the network computes, and cannot go wrong in silence."""

import pytest
import torch
from support.decoders import MASK, block_decoder, costs, decoder, llama, prompts_of
from support.denoisers import Counting, random_chain, replayed, run
from support.loading import load
from transformers import AutoModelForMaskedLM

from benchmarks.samplers import CopyOfNone
from care_eval import Sampler
from care_eval.analysis.traces import flips
from care_eval.decoding.cache import PassCache
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.models.markov import MarkovDenoiser
from care_eval.strategies.building import procedure_of_class

CHAIN = MarkovDenoiser(random_chain(9), 12)
ENDS = tuple(range(0, 99, 4))


def served(model, own, prompts=((1, 2),), length=4, steps=4, temps=(0, 1), ids=None, passes=None, **settings):
    """`own` is a Sampler's class, or just its `decode`."""
    own = own if isinstance(own, type) else type("Mine", (Sampler,), {"decode": own})
    procedure, rows = procedure_of_class(own, **settings), range(len(prompts))
    decoding, noise = DecodeSettings(length, steps, *temps), Noise(42, ids or rows)
    return generate(model, prompts, procedure, decoding, noise, traced=rows, cache=passes)


def views_of(model, prompts, **settings):
    """Each prompt's canvas, with a token between two masks, and its pass."""
    seen = []

    def decode(self, ids):
        ids[-2] = 7
        seen.append((ids.clone(), (yield ids)))
        return seen[-1][1].masks.commit()

    served(model, decode, prompts, 3, temps=(0, 0), **settings)
    return seen


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (lambda: MarkovDenoiser(random_chain(99), 10, 4), {}),
        (lambda: decoder(1, 16, shift=True), {"cfg": 1.5, "untempered": True}),
        (lambda: decoder(1, 16, end_ids=ENDS), {"block": 4, "ends_last": True, "stop_at_end": True}),
        (lambda: block_decoder(layers=1, shift=True), {"block": 2}),
    ],
)
def test_a_copy_of_none_has_its_tokens_costs_and_trace(model, settings):
    model, prompts = model(), prompts_of(4, 8)
    written = ",".join(f"{key}={value}" for key, value in settings.items())
    theirs = run(model, f"none:{written}", 10, 5, prompts, 0.01, 0.7, traced=range(2))
    ours = served(model, CopyOfNone, prompts, 10, 5, (0.01, 0.7), **settings)
    assert ours.tokens.equal(theirs.tokens)
    if "stop_at_end" in settings:
        # It is stopped once it has gone on to the next block.
        assert set((ours.nfe - theirs.nfe).tolist()) - {0} == {1}
        return
    assert ours.blocks.equal(theirs.blocks)
    # The built-in one does not read a mask that the noise has put out of reach.
    assert costs(ours) | {"head_rows": 0} == costs(theirs) | {"head_rows": 0}
    assert ours.histories == theirs.histories
    assert torch.allclose(ours.confidence, theirs.confidence)


def test_a_draft_with_an_end_token_does_not_stop_its_sample():
    class Revises(Sampler):
        def decode(self, ids):
            for block in self.blocks:
                ids[block] = ENDS[0]
                yield ids
                ids[block] = word
            return ids

    word = next(token for token in range(3, 9) if token not in (*ENDS, MASK))
    decoded = served(decoder(1, 16, end_ids=ENDS), Revises, prompts_of(1, 4), 8, 8, block=4, stop_at_end=True)
    assert decoded.tokens.unique().tolist() == [word]


def test_the_head_runs_once_where_a_pass_is_read_and_nowhere_else():
    model = Counting(decoder(1, 16))
    model.mask_id = MASK
    assert served(model, CopyOfNone).work.head_rows.item() == model.head_rows == 4 + 3 + 2 + 1
    assert served(model, CopyOfNone, reads_all=True).work.head_rows.item() == 4 * 6


@pytest.mark.parametrize("family", ["decoder", "shifted", "masked_lm"])
def test_a_view_has_what_transformers_gives_for_the_sample_alone(family, masked_lm):
    if family == "masked_lm":
        model, stock = load(masked_lm), AutoModelForMaskedLM.from_pretrained(masked_lm, attn_implementation="eager")
    else:
        model, stock = decoder(shift=family == "shifted"), llama(attn_implementation="eager")
    before, after, shift = model.framing.before, model.framing.after, int(model.framing.shift)
    for ids, view in views_of(model, [(11, 12), (), (13, 14, 15, 16, 17)], attention_layers=2):
        whole = torch.tensor([[*before, *ids.tolist(), *after]])
        sees_all = {} if after else {"attention_mask": torch.zeros(1, 1, whole.shape[1], whole.shape[1])}
        own = torch.arange(len(ids)) + len(before)
        with torch.inference_mode():
            output = stock(whole, output_attentions=True, output_hidden_states=True, **sees_all)
            logits = output.logits[0, own - shift, : model.vocabulary_size]
            logits[:, list(model.banned_ids)] = -1e4
            attention = torch.cat(output.attentions[-2:]).mean(dim=(0, 1))[own][:, own]
            assert torch.allclose(view.attention, attention, atol=1e-5)
            assert torch.allclose(view.hidden, output.hidden_states[-1][0, own - shift], atol=1e-4)
            assert torch.allclose(view.logits, logits, atol=1e-4)
            assert torch.allclose(view[[2, 0]].logits, logits[[2, 0]], atol=1e-4)
            assert view.token.equal(logits.argmax(dim=-1))
            assert torch.allclose(view.confidence, logits.softmax(dim=-1).amax(dim=-1), atol=1e-5)
            assert torch.allclose(view.entropy, torch.distributions.Categorical(logits=logits).entropy(), atol=1e-4)


@pytest.mark.parametrize("family", ["llada_moe", "dream", "mdlm", "bert_chat"])
def test_other_families_show_their_attention_whatever_the_batch(family, family_folder):
    model, prompts = load(family_folder(family), family=family), [(11, 12), (13, 14, 15, 16, 17)]
    (_, together), _ = views_of(model, prompts, attention_layers=99)
    ((_, alone),) = views_of(model, prompts[:1], attention_layers=99)
    assert alone.attention.shape == (5, 5)
    assert torch.allclose(together.attention, alone.attention, atol=1e-5)
    assert (alone.attention.sum(dim=1) <= 1 + 1e-5).all()


def test_markov_predicts_a_word_of_the_prompt_from_its_neighbours():
    steps = torch.from_numpy(random_chain(9).transitions).float()
    _, (_, view) = views_of(CHAIN, [(1,), (3, 4, 5)])
    expected = torch.stack([steps[3] * steps[:, 5], steps[4] * (steps @ steps)[:, 7]])
    with torch.inference_mode():
        assert torch.allclose(view[1:3].logits.softmax(dim=-1)[:, :9], expected / expected.sum(dim=1, keepdim=True))


def test_a_block_model_predicts_nothing_beyond_the_block_in_hand():
    def decode(self, ids):
        while self.mask_id in ids:
            ids = (yield ids).masks.commit()
        return ids

    decoded = served(block_decoder(layers=1), decode, length=8)
    assert decoded.histories[0].trace == ["##......", "######..", "########"]


class Erratic(Sampler):
    """Asks for a random number of canvases, one of them without its prompt, and multiplies on its own."""

    def decode(self, ids):
        while self.mask_id in ids:
            unprompted = ids.masked_fill(torch.arange(len(ids)) < self.prompt_length, self.mask_id)
            bare, *views = yield [unprompted, *[ids] * int(torch.randint(1, 4, ()))]
            masks = views[-1].masks
            score = masks.hidden @ bare[-1].hidden + self.uniform("luck")[masks.positions]
            ids = masks.best(2, score).commit()
        return ids


def test_every_pass_and_product_is_counted_and_neither_the_batch_nor_the_cache_changes_anything():
    model, prompts = Counting(decoder(1, 16)), prompts_of(2, 5, 3)
    model.mask_id, model.has_states = MASK, True
    together = served(model, Erratic, prompts, 6)
    assert together.nfe.tolist() == [model.passes[tuple(each)] + model.passes[(MASK,) * len(each)] for each in prompts]
    assert len(set(together.nfe.tolist())) > 1
    assert together.work.plugin_flops.tolist() == [2 * 16 * (6 + 4 + 2)] * 3
    for row, prompt in enumerate(prompts):
        alone = served(model, Erratic, [prompt], 6, ids=[row], passes=PassCache(2**20))
        assert alone.histories[0] == together.histories[row]
        assert costs(alone) == {name: rows[row : row + 1] for name, rows in costs(together).items()}


def test_the_canvases_of_a_request_have_draws_of_their_own():
    def decode(self, ids):
        one, other = yield [ids, ids]
        assert not one.token.equal(other.token)
        return one.masks.commit()

    assert served(CHAIN, decode, length=8).nfe == 2


@pytest.mark.parametrize(
    ("script", "trace", "counts"),
    [
        # A remask that gets its token back, and one that does not.
        ([["..."], ["12."], [".2."], ["1.."], "133"], ["##.", ".#.", "#..", "###"], (2, 2, 1, 0)),
        # Trials that were dropped, all of them or in part, are no remasks.
        ([["..."], ["1..", "222"], ["14.", "1.5"], "166"], ["#..", "#..", "###"], (0, 0, 0, 0)),
        # Edits of a whole canvas stay in the trace.
        ([["..."], ["111"], ["121"], "123"], ["###"] * 3, (0, 0, 0, 2)),
        # What is shown counts, and a probe then does not.
        ([["..."], "12.", "1..", ["..."], "123"], ["#..", "###"], (1, 1, 1, 0)),
    ],
)
def test_remasks_and_the_trace_follow_the_canvases_that_led_to_the_text(script, trace, counts):
    def decode(self, ids):
        def canvas(text):
            return torch.tensor([*ids[:2], *(self.mask_id if each == "." else int(each) for each in text)])

        for move in script[:-1]:
            if isinstance(move, str):
                self.show(canvas(move))
            else:
                yield list(map(canvas, move))
        return canvas(script[-1])

    decoded = served(CHAIN, decode, length=3)
    history = decoded.histories[0]
    assert (history.trace, (decoded.remasks, decoded.recommits, decoded.restores, decoded.edits)) == (trace, counts)
    assert replayed(history.events, history.trace) == (list(map(int, script[-1])), counts[0])
    assert len(flips(history.trace, history.events)) == len(trace)


def returning(make):
    def decode(self, ids):
        return make((yield ids))

    return decode


def yielding(make):
    def decode(self, ids):
        while True:
            yield make(ids)

    return decode


def spinning(self, ids):
    yield ids
    while True:
        try:  # noqa: SIM105 - even code that catches everything is stopped
            sum(range(1000))
        except Exception:
            pass


def idle(self, ids):
    return ids.clamp(max=5)
    yield


@pytest.mark.parametrize(
    ("decode", "settings", "message"),
    [
        (returning(lambda view: view.masks.best(1).commit()), {}, "returned masks at 3 of its 4 positions"),
        (returning(lambda view: view.masks.commit().roll(1)), {}, "returned a changed prompt"),
        (returning(lambda view: None), {}, "returned None"),
        (returning(lambda view: view.masks.token), {}, r"of shape \(4,\).* of shape \(6,\)"),
        (returning(lambda view: view.masks.commit()), {"block": 2}, "never reads self.blocks"),
        (returning(lambda view: view.attention), {}, "as in attention_layers = 4"),
        (returning(lambda view: view.attention), {"attention_layers": 1}, "reads attention"),
        (returning(lambda view: view.hidden), {}, "no hidden states"),
        (returning(lambda view: view.masks.best(1, view.entropy)), {}, "each of the view's 4 positions"),
        (yielding(lambda ids: ids), {"patience": 0.25}, "not returned after 16 requests"),
        (yielding(lambda ids: []), {}, "yielded no canvas"),
        (yielding(lambda ids: [ids.float()]), {}, "yielded a torch.float32 tensor"),
        (yielding(lambda ids: ids + 20), {}, "the id 21, which is no token"),
        (spinning, {"patience": 0.002}, "has computed for 0.12 s without a yield"),
        (idle, {}, "without a pass"),
        (lambda self, ids: ids, {}, "never yields"),
        (Sampler.decode, {}, "does not define decode"),
        (idle, {"cache": "dual"}, "a cache is not defined"),
        (idle, {"on": "margin"}, "takes no `on`"),
    ],
)
def test_a_fault_is_named(decode, settings, message):
    with pytest.raises(UserError, match=message):
        served(CHAIN, decode, **settings)


def test_a_wrong_guess_at_what_will_be_read_is_not_counted():
    def decode(self, ids):
        ids = (yield ids).masks.best(1).commit()
        ids = (yield ids).masks[:1].commit()
        return (yield ids).masks.commit()

    assert served(CHAIN, decode).work.head_rows == 4 + 1 + 2


def test_a_special_token_is_not_returned():
    model = decoder(1, 16)
    model.banned_ids = (MASK, 5)
    with pytest.raises(UserError, match="the special token 5"):
        served(model, returning(lambda view: torch.tensor([1, 2, 5, 5, 5, 5])))
