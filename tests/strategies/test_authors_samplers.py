"""Greedy runs of the authors' Saber, Info-Gain, SOAR and DAWN, recorded on a tiny Llama."""

import json
import runpy

import pytest
import torch
from support.paths import real_data

from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.models.decoders import DecoderDenoiser
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork
from care_eval.strategies.building import procedure_of, procedure_of_class
from care_eval.strategies.samplers import InfoGain
from care_eval.study.strategies import STRATEGIES, StrategySpec


@pytest.fixture(scope="module")
def model():
    tiny = runpy.run_path(str(real_data("samplers/network.py")))
    return DecoderDenoiser(SplitNetwork(tiny["llama"]()), Framing(tiny["MASK"], 0, tiny["VOCAB"], (tiny["MASK"],)))


def procedure_for(case):
    name = case["sampler"].removesuffix("_standalone")
    settings = case["settings"] | ({} if name == case["sampler"] else {"standalone": True})
    if "uniforms" not in case:
        return procedure_of(StrategySpec(name).with_settings(settings))

    class WithTheirNoise(InfoGain):
        def uniform(self, number):
            return torch.tensor([0.5] * self.prompt_length + case["uniforms"][number])

    return procedure_of_class(WithTheirNoise, **settings)


@pytest.mark.parametrize(
    ("sampler", "count"), [("saber", 5), ("info_gain", 6), ("info_gain_standalone", 2), ("soar", 3), ("dawn", 5)]
)
def test_every_case_has_the_authors_tokens_and_passes(model, sampler, count):
    """A case's prompts go in one batch, though the authors ran each alone."""
    cases = json.loads(real_data("samplers/vectors_2026.json").read_text())["cases"]
    own = [case for case in cases if case["sampler"] == sampler]
    assert len(own) == count
    for case in own:
        prompts, tokens, passes = ([run[key] for run in case["runs"]] for key in ("prompt", "tokens", "passes"))
        settings, noise = DecodeSettings(case["length"], case["steps"], token_temp=0), Noise(0, range(len(prompts)))
        decoded = generate(model, prompts, procedure_for(case), settings, noise)
        assert (decoded.tokens.tolist(), decoded.nfe.tolist()) == (tokens, passes), case["settings"]


@pytest.mark.parametrize("declared", [each for each in STRATEGIES.values() if each.sampler], ids=lambda each: each.name)
def test_a_copy_of_a_class_has_the_declared_defaults(declared):
    own = declared.build()
    assert {key: getattr(own, key) for key in declared.settings} == {
        key: setting.default for key, setting in declared.settings.items()
    }
    assert own.attention_layers == getattr(own, declared.sampler.attention, 0)
