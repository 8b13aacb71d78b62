"""The CUDA path, on a simulated device."""

import json
import os
import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support.families import FAMILIES, save_adapter
from support.loading import checkpoint
from support.plugins import save_plugin, save_strategies
from support.simulated_cuda import CUDA, NAME, simulated_cuda
from support.studies import Study

from care_eval.decoding.likelihood import is_greedy, masked_likelihood
from care_eval.decoding.noise import Noise
from care_eval.errors import UserError
from care_eval.metrics.networks import load_evaluator, load_featurizer
from care_eval.models import devices
from care_eval.models.diagnosis import diagnose
from care_eval.protocols.parallelbench.marks import bertscores
from care_eval.store.files import read_table
from care_eval.study.strategies import STRATEGIES

pytestmark = pytest.mark.skipif(devices.find_device().type != "cpu", reason="a real device has tests of its own")

SMALL = {"samples": 2, "steps": [6], "unmask_temp": [0.25], "generate_tokens": 8}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    # Allowed by the environment, so that only each load's own arguments can keep the kernels out.
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")


@pytest.fixture(scope="module")
def llama(tmp_path_factory, gpt2):
    folder = tmp_path_factory.mktemp("llama")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=600, **sizes)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(gpt2).save_pretrained(folder)
    return folder


def test_the_simulation_refuses_what_cuda_refuses():
    with simulated_cuda():
        host, there = torch.arange(3), torch.arange(3).to("cuda")
        assert (there[host].device, (there + torch.tensor(1)).device, there[1:].cpu().device.type) == (
            CUDA,
            CUDA,
            "cpu",
        )
        for mixed in (lambda: there + host, lambda: host[there], lambda: torch.cat([host, there[:1]])):
            with pytest.raises(RuntimeError, match="same device"):
                mixed()
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(there)


def test_a_plain_load_on_it_does_ask_the_hub_for_kernels(llama):
    with simulated_cuda(), pytest.raises(Exception, match="kernels-community"):
        transformers.AutoModel.from_pretrained(llama, device_map={"": CUDA})


def test_every_strategy_writes_the_hosts_samples(tmp_path, family_folder, corpus, gpt2):
    names = [name + ":2" * (name == "best_of") for name in STRATEGIES if name != "autoregressive"]
    names += ["twin:high_entropy", "twin:t2m", "none:cfg=1,block=4", "ancestral:top_p=0.9", "unsure", "confident"]
    top = {"plugins": [str(save_strategies(tmp_path))]}
    grid = SMALL | {"models": [str(family_folder("llada"))], "data": str(corpus), "strategies": names}
    scorers = {"evaluator": str(gpt2), "featurizer": "ngram"}
    expected = Study(tmp_path / "host", top, scorers, **grid).generate().samples()
    with simulated_cuda(bfloat16=False) as device:
        study = Study(tmp_path / "device", top, scorers, **grid).generate()
    assert device.calls > 10_000
    assert expected["strategy"].nunique() == len(names)
    pd.testing.assert_frame_equal(study.samples(), expected)


def test_every_family_and_scorer_goes_through_a_study_in_bfloat16(tmp_path, family_folder, masked_lm, llama, corpus):
    save_adapter(tmp_path / "soft", family_folder("dream"))
    models = ["diffullama-7b=" * (family == "diffullama") + str(family_folder(family)) for family in FAMILIES]
    top = {"models": {"causal": {"source": str(llama), "family": "autoregressive"}}}
    grid = SMALL | {"models": [*models, str(tmp_path / "soft"), "causal"], "data": str(corpus)}
    scorers = {"evaluator": str(llama), "featurizer": str(masked_lm)}
    with simulated_cuda():
        study = Study(tmp_path / "out", top, scorers, **grid, strategies=["high_entropy"]).score()
    cells = study.cells()
    assert len(cells) == len(FAMILIES) + 2
    assert set(cells["dtype"]) == {"bfloat16"}
    assert cells["ppl_human"].notna().all()
    assert {read_table(study.store.samples(cell))[1]["runtimes"][0]["device"] for cell in study.plan.cells} == {NAME}


def test_scorers_likelihoods_and_the_diagnosis_give_the_hosts_values(llama, masked_lm, family_folder):
    texts = ["the state of the union", "we have a plan"]

    def values():
        evaluator, featurizer = load_evaluator(llama, "llama"), load_featurizer(llama)
        opened = checkpoint(family_folder("llada"))
        denoiser = opened.load(devices.find_device(), torch.float32)
        return [
            *evaluator.likelihoods(["In", "So"], texts),
            *featurizer.features(texts),
            bertscores(load_featurizer(masked_lm), texts, texts[::-1]),
            masked_likelihood(denoiser, [20, 21], [22, 23, 24], 4, Noise(0, [0]), 2),
            is_greedy(denoiser, [20, 21], [22, 23]),
            diagnose(opened, denoiser).recovered,
        ]

    with simulated_cuda(bfloat16=False):
        on_device = values()
    for found, expected in zip(on_device, values(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("attention", ["kernels-community/flash-attn2", "flash_attention_2"])
def test_a_config_cannot_ask_for_a_kernel_from_the_hub(tmp_path, llama, attention):
    folder = shutil.copytree(llama, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": attention}))
    with simulated_cuda():
        assert load_evaluator(folder, "llama").network.config._attn_implementation == "sdpa"


def test_a_plug_ins_own_load_gets_no_kernel_either(tmp_path, llama, corpus, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS")
    changes = ("MaskedLM", "CausalLM"), ('s").to(self.device)', 's", device_map={"": self.device})')
    plugin = save_plugin(tmp_path, llama, *changes, ('name = "mine"', 'name = "mine"\n    mask_id = 4'))
    with simulated_cuda():
        study = Study(tmp_path / "out", {"plugins": [str(plugin)]}, models=["mine"], data=str(corpus), **SMALL)
        assert len(study.generate().samples()) == 4


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '535.104.05, NVIDIA A100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    devices._driver.cache_clear()


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS"])
def test_a_job_that_cannot_use_its_gpu_names_the_driver(tmp_path, masked_lm, old_driver, monkeypatch, variable):
    study = Study(tmp_path, models=[str(masked_lm)], **SMALL).prepare()
    monkeypatch.setenv(variable, "0")
    for job in (study.generate, lambda: load_featurizer(masked_lm)):
        with pytest.raises(UserError, match=r"driver is 535.104.05 \(NVIDIA A100\).*CUDA 13.0, and so driver R580"):
            job()
    assert not (tmp_path / "store/samples").exists()
    monkeypatch.setenv(devices.ALLOW_CPU_VARIABLE, "1")
    assert len(study.generate().samples()) == 4


def test_a_gpu_for_which_torch_has_no_code_is_named_before_the_load(masked_lm, old_driver):
    with simulated_cuda() as device, pytest.raises(UserError, match=r"cannot be used: .*no kernel image.*535"):
        device.fault = "CUDA error: no kernel image is available for execution on the device"
        load_featurizer(masked_lm)
