"""What we ask of transformers and of torch's attention."""

import logging
import tomllib
from importlib.metadata import version

import pytest
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from support.loading import load
from support.paths import ROOT

from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.metrics.networks import load_evaluator, load_featurizer
from care_eval.models.devices import named_device
from care_eval.models.generators import placement
from care_eval.planning.registry import Registry
from care_eval.strategies.building import procedure_of
from care_eval.study.declarations.family import FAMILIES
from care_eval.study.strategies import parse_strategy


def test_only_the_tested_release_of_transformers_and_its_patches_can_be_installed():
    """We use its internals, which change between minor releases."""
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed = next(each.specifier for each in listed if each.name == "transformers")
    tested = Version(version("transformers"))
    assert f"transformers=={tested}\n" in (ROOT / "envs/requirements.txt").read_text()
    minors = (f"{tested.major}.{tested.minor + step}.{tested.micro}" for step in (-1, 0, 1))
    assert [each in allowed for each in minors] == [False, True, False]


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_uses_what_is_deprecated(family, family_folder, masked_lm, gpt2, monkeypatch):
    said = []
    for name in ("warning", "warning_once"):
        monkeypatch.setattr(logging.Logger, name, lambda logger, text, *more, **options: said.append(str(text)))
    source = {"masked_lm": masked_lm, "autoregressive": gpt2}.get(family) or family_folder(family)
    strategy = "autoregressive" if family == "autoregressive" else "none"
    if FAMILIES[family].kind == "decoder" and not FAMILIES[family].block_size:
        strategy = "none:block=2,cache=dual"
    generate(
        load(source, family=family),
        [[20, 21]],
        procedure_of(parse_strategy(strategy)),
        DecodeSettings(4, 4),
        Noise(0, [0]),
    )
    assert [text for text in said if "deprecat" in text] == []


@pytest.mark.parametrize(
    "set_up",
    [
        lambda gpt2: placement(Registry().resolve(str(gpt2))),
        lambda gpt2: named_device("cpu"),
        lambda gpt2: load_evaluator(gpt2, "gpt2"),
        lambda gpt2: load_featurizer(gpt2),
    ],
    ids=["generator", "named device", "evaluator", "featurizer"],
)
def test_attention_never_goes_to_cudnn(gpt2, set_up):
    torch.backends.cuda.enable_cudnn_sdp(True)
    set_up(gpt2)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
