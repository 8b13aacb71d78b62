"""Known answers from the samplers' authors' own code, on a toy model that the file of answers defines.

Without that file, the greedy orders are still set against their definitions, on a made-up toy.
"""

import json

import numpy as np
import pytest
import torch
from support.denoisers import run
from support.paths import real_data

from care_eval.decoding.denoiser import Denoiser

SAMPLES, STANDARD_ERRORS = 300, 4.5


class Toy(Denoiser):
    def __init__(self, toy):
        self.toy = toy
        self.mask_id = toy["mask_id"]
        self.tables = {
            name: np.array(toy[name]) / toy["scale"] for name in ("position", "sharpness", "topic", "left", "right")
        }

    def logits(self, ids):
        """Of the words, at the positions after the prompt."""
        toy, tables, start = self.toy, self.tables, self.toy["prompt_length"]
        words = (ids[..., None] == np.arange(toy["vocabulary"])).astype(float)
        topic = words[:, :start].sum(axis=1, keepdims=True) @ tables["topic"]
        # Row i has the weight of each word before position i.
        before = sum(w * np.eye(ids.shape[1], k=-d) for d, w in enumerate(toy["distance_weights"], start=1))
        neighbours = before @ words @ tables["left"] + before.T @ words @ tables["right"]
        total = tables["position"] + topic + toy["own_bonus"] * words + neighbours
        return torch.from_numpy(tables["sharpness"][:, None] * total).float()[:, start:]

    def hidden(self, canvas, context):
        return self.logits(np.hstack([canvas.prompts, canvas.tokens.masked_fill(canvas.masked, self.mask_id)]))

    def head(self, hidden):
        return hidden.clone()

    def fit(self, prompt, tokens):
        """Each sample's mean log-probability of a token, given all the others."""
        logs = []
        for position in range(tokens.shape[1]):
            ids = np.hstack([[prompt] * len(tokens), tokens])
            ids[:, len(prompt) + position] = self.mask_id
            logs.append(self.logits(ids)[:, position].log_softmax(dim=1)[range(len(tokens)), tokens[:, position]])
        return torch.stack(logs).mean(dim=0).numpy()


@pytest.fixture(scope="module")
def vectors():
    return json.loads(real_data("samplers/vectors.json").read_text())


def decoded_cases(vectors, kind, samples):
    model = Toy(vectors["toy"])
    for case in (case for case in vectors["cases"] if case["kind"] == kind):
        settings = {name: case[name] for name in ("steps", "unmask_temp", "token_temp")}
        prompts, rows = [case["prompt"]] * samples, range(min(samples, 40))
        yield case, run(model, case["strategy"], vectors["length"], prompts=prompts, traced=rows, **settings)


def test_greedy_runs_have_the_authors_tokens_masks_and_passes(vectors):
    checked = 0
    for case, decoded in decoded_cases(vectors, "exact", 1):
        found = decoded.tokens[0].tolist(), decoded.histories[0].trace, decoded.nfe.item()
        assert found == (case["tokens"], case["masks"], case["passes"]), case["strategy"]
        checked += 1
    assert checked == 150


def made_up_toy():
    rng, words = np.random.default_rng(0), 9
    tables = {name: rng.normal(size=(words, words)) for name in ("topic", "left", "right")}
    tables |= {"position": rng.normal(size=(14, words)), "sharpness": rng.uniform(0.4, 2, 14)}
    sizes = {"mask_id": words, "vocabulary": words, "prompt_length": 2}
    return Toy(tables | sizes | {"scale": 1, "own_bonus": 2, "distance_weights": [1, 0.4]})


def by_definition(model, prompt, length, score, count):
    """Each pass fills the masks of the best `score`; `count` sees their scores, best first."""
    ids, trace = np.array([*prompt, *[model.mask_id] * length]), []
    tokens = ids[len(prompt) :]
    while len(masks := np.flatnonzero(tokens == model.mask_id)):
        p = model.logits(ids[None])[0, masks].double().softmax(dim=1).numpy()
        best = np.argsort(-score(p))
        chosen = best[: max(1, count(score(p)[best]))]
        tokens[masks[chosen]] = p[chosen].argmax(axis=1)
        trace.append("".join(".#"[int(token != model.mask_id)] for token in tokens))
    return tokens.tolist(), trace, len(trace)


def confidence(p):
    return p.max(axis=1)


def minus_entropy(p):
    return (p * np.log(p)).sum(axis=1)


@pytest.mark.parametrize("prompt", [(0, 5), (7, 2)])
@pytest.mark.parametrize(
    ("strategy", "steps", "score", "count"),
    [
        ("none", 12, confidence, lambda _: 1),
        ("none", 4, confidence, lambda _: 3),
        ("margin", 6, lambda p: np.diff(np.sort(p))[:, -1], lambda _: 2),
        ("left_to_right", 6, lambda p: -np.arange(len(p)), lambda _: 2),
        ("threshold:tau=0.7", 12, confidence, lambda c: sum(c >= 0.7)),
        ("eb_sampler:gamma=1", 12, minus_entropy, lambda s: sum(s - s.cumsum() <= 1)),
    ],
)
def test_greedy_runs_follow_their_definitions(strategy, steps, score, count, prompt):
    decoded = run(model := made_up_toy(), strategy, 12, steps, prompts=[prompt], token_temp=0, traced=[0])
    found = decoded.tokens[0].tolist(), decoded.histories[0].trace, decoded.nfe.item()
    assert found == by_definition(model, prompt, 12, score, count)


def test_sampled_runs_have_the_authors_distributions(vectors):
    checked = 0
    for case, decoded in decoded_cases(vectors, "distribution", SAMPLES):
        measured = {
            "remasks": decoded.remasks.numpy(),
            "fit": Toy(vectors["toy"]).fit(case["prompt"], decoded.tokens),
            "masks_left": [
                np.pad([line.count(".") for line in history.trace], (0, case["steps"] - len(history.trace)))
                for history in decoded.histories.values()
            ],
        }
        for name, values in measured.items():
            error = np.multiply(case[name]["sd"], np.hypot(len(values) ** -0.5, case["samples"] ** -0.5))
            gap = np.abs(np.mean(values, axis=0) - case[name]["mean"])
            assert np.all(gap <= STANDARD_ERRORS * error + 1e-3), (case["strategy"], name)
        assert case["passes"] is None or set(decoded.nfe.tolist()) == {case["passes"]}
        checked += 1
    assert checked == 11
