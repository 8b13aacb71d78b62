import numpy as np
import torch

from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.models.chain import Chain
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

INFORMED = ["high_entropy", "low_confidence", "conf_entropy", "agreement"]
REMASKING = ["random", *INFORMED, "running_confidence"]
PROTOCOL = ["none", *REMASKING]
ALL_STRATEGIES = [*PROTOCOL, "origin", "maskgit", "entropy", "random_order", "left_to_right"]
# Settings under which a short canvas is really remasked, and adaptive orders really adapt.
LIVELY = {
    "remdm_cap": "eta=0.3",
    "remdm_rescale": "eta=0.5",
    "remdm_loop": "eta=0.2,alpha=0.7",
    "core": "every=2,m=3",
    "threshold": "tau=0.4",
    "factor": "f=2",
    "eb_sampler": "gamma=2",
    "klass": "tau=0.2,eps=0.5,history=1",
    "wino": "tau=0.3",
    "llada2_edit": "tau=0.4,tau_edit=0.3,passes=2",
    "info_gain": "candidates=3",
    "dawn": "tau_sink=1,tau_induce=0.3,tau_low=0.2",
}


class Scripted(Denoiser):
    """Returns the given logits, (vocabulary,) or (length, vocabulary), whatever the canvas holds."""

    def __init__(self, logits, banned_ids=(), vocabulary_size=None):
        self.logits, self.banned_ids, self.vocabulary_size = logits, banned_ids, vocabulary_size

    def hidden(self, canvas, context):
        return self.logits.expand(len(canvas.prompts), context.lead + canvas.length, -1)

    def head(self, hidden):
        return hidden.clone()


class Mixing(Denoiser):
    """Logits that depend on the prompt and on every position of the canvas, and are never tied."""

    has_attention = True

    def __init__(self, length, vocabulary=11):
        generator = torch.Generator().manual_seed(0)
        self.effects = torch.randn(length, vocabulary + 1, length, vocabulary, generator=generator).double()
        self.effects *= 2 / length**0.5

    def open(self, blank, feeding):
        """A plain pass stands for a shadow block."""

    def logits(self, prompt, tokens):
        """`tokens` holds None for a mask."""
        total = sum(self.effects[place, -1 if token is None else token] for place, token in enumerate(tokens))
        return total.roll(sum(prompt), dims=1)

    def hidden(self, canvas, context):
        rows = zip(canvas.prompts, canvas.tokens.tolist(), canvas.masked.tolist(), strict=True)
        own = torch.stack([self.logits(p, [None if m else t for t, m in zip(*row, strict=True)]) for p, *row in rows])
        if context.tap is not None:
            places = torch.arange(context.lead + canvas.length)
            context.tap.weights = [(places[:, None] - places == 2).float()] * len(own)
        return torch.cat([own[:, :1].expand(-1, context.lead, -1), own], dim=1)

    def head(self, hidden):
        return hidden.clone()


class Counting(Denoiser):
    """Counts, independently of the meter, what another denoiser is asked."""

    def __init__(self, inner):
        self.inner, self.passes, self.head_rows = inner, {}, 0
        self.banned_ids, self.vocabulary_size = inner.banned_ids, inner.vocabulary_size
        self.has_attention = inner.has_attention

    def open(self, blank, feeding):
        return self.inner.open(blank, feeding)

    def hidden(self, canvas, context):
        for prompt in canvas.prompts:
            self.passes[prompt] = self.passes.get(prompt, 0) + 1
        return self.inner.hidden(canvas, context)

    def head(self, hidden):
        self.head_rows += len(hidden)
        return self.inner.head(hidden)


def random_chain(size, seed=0):
    transitions = np.random.default_rng(seed).dirichlet(np.full(size, 0.5), size) + 1e-3
    return Chain(tuple(f"w{n}" for n in range(size)), transitions / transitions.sum(axis=1, keepdims=True))


def run(denoiser, strategy, length, steps, prompts=((1,),), unmask_temp=0.0, token_temp=1.0, seed=42, ids=None, **more):
    return generate(
        denoiser,
        prompts,
        procedure_of(parse_strategy(strategy)),
        DecodeSettings(length, steps, unmask_temp, token_temp),
        Noise(seed, range(len(prompts)) if ids is None else ids),
        **more,
    )


def traced(*arguments, **options):
    """The result, and the canvas after each step."""
    canvases = []
    return run(*arguments, after_step=canvases.append, **options), canvases


def replayed(events, trace):
    """The tokens that a sample's events leave, and its remasks. Each must be possible, and agree with the trace."""
    canvas, length = {}, len(trace[0])
    assert [event["step"] for event in events] == sorted(event["step"] for event in events)
    for step, line in enumerate([*trace, "#" * length]):
        for event in (event for event in events if event["step"] == step):
            if event["action"] in ("remask", "edit"):
                assert canvas.pop(event["position"]) == event["token"]
            else:
                assert event["position"] not in canvas
                canvas[event["position"]] = event["token"]
        assert "".join(".#"[position in canvas] for position in range(length)) == line
    return [canvas[position] for position in range(length)], sum(event["action"] == "remask" for event in events)
