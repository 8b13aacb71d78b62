import pandas as pd
import pytest
import torch
from support.denoisers import ALL_STRATEGIES, Scripted, run
from support.families import FAMILIES
from support.loading import checkpoint, load, logits_of
from support.studies import Study

from care_eval.decoding.cache import PassCache
from care_eval.errors import UserError, is_out_of_memory
from care_eval.models import devices, generators
from care_eval.models.network import NetworkDenoiser
from care_eval.store.samples import CellWriter

GPU = devices.find_device()
needs_gpu = pytest.mark.skipif(GPU.type == "cpu", reason="needs a CUDA or MPS device")


@pytest.mark.parametrize(
    ("cuda", "mps", "modern", "expected"),
    [
        (True, True, True, ("cuda", torch.bfloat16)),
        (True, False, False, ("cuda", torch.float32)),
        (False, True, True, ("mps", torch.bfloat16)),
        (False, True, False, ("mps", torch.float32)),
        (False, False, True, ("cpu", torch.float32)),
    ],
)
def test_the_device_and_its_precision_are_found(monkeypatch, cuda, mps, modern, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: modern)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: modern)
    assert (devices.find_device().type, devices.generation_dtype(devices.find_device())) == expected


def test_a_real_failure_to_allocate_is_recognised():
    with pytest.raises(RuntimeError) as error:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(error.value)
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


def test_the_batch_grows_with_the_memory_and_stays_within_it(tmp_path, masked_lm, monkeypatch):
    study, sizes = Study(tmp_path, models=[str(masked_lm)]).prepare(), []
    for free in (10**4, 10**6, 10**10):
        monkeypatch.setattr(generators, "free_bytes", lambda device, free=free: free)
        memory = generators.load_generator(study.plan.shards[0].prompts, study.store).memory
        size, cache = memory.fitting(canvases=40)
        assert size == 1 or (size * memory.pass_bytes + cache < free and cache >= size * 40 * memory.canvas_bytes)
        sizes.append(size)
    assert 1 == sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize("network", [False, True])
def test_on_a_cpu_a_longer_canvas_gets_a_smaller_batch_and_no_larger_cache(tmp_path, masked_lm, network):
    study = Study(tmp_path, models=[str(masked_lm) if network else "markov"], generate_tokens=128 - 100 * network)
    memory = generators.load_generator(study.prepare().plan.shards[0].prompts, study.store).memory
    short, long = memory.fitting(canvases=100), memory.fitting(canvases=100_000)
    assert long.batch_size < short.batch_size
    assert long.cache_bytes <= short.cache_bytes <= 2**28
    assert memory.fitting(100_000, cache_bytes=0) == (memory.largest_batch, 0)


def run_out_of_memory(monkeypatch, above, after_passes=0):
    hidden, passes = NetworkDenoiser.hidden, []

    def limited(self, canvas, context):
        passes.append(1)
        if len(canvas.prompts) > above and len(passes) > after_passes:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return hidden(self, canvas, context)

    monkeypatch.setattr(NetworkDenoiser, "hidden", limited)


def test_running_out_of_memory_halves_the_batch_and_loses_nothing(tmp_path, masked_lm, monkeypatch):
    grid = {"models": [str(masked_lm)], "samples": 8}
    undisturbed = Study(tmp_path / "plain", **grid).generate().samples()
    save, batches = CellWriter.save, []
    monkeypatch.setattr(
        CellWriter, "save", lambda self, rows, runtime: batches.append(len(rows)) or save(self, rows, runtime)
    )
    run_out_of_memory(monkeypatch, above=2, after_passes=12)
    pd.testing.assert_frame_equal(Study(tmp_path / "tight", **grid).generate().samples(), undisturbed)
    assert batches == [8, 2, 2, 2, 2], "the first cell was whole before memory ran out"


def test_when_one_prompt_is_too_much_the_error_says_so(tmp_path, masked_lm, monkeypatch):
    run_out_of_memory(monkeypatch, above=0, after_passes=2)
    with pytest.raises(UserError, match="One prompt alone runs out of memory"):
        Study(tmp_path, models=[str(masked_lm)]).generate()


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_gives_the_cpus_logits_and_decodes_in_its_own_precision(family_folder, family):
    prompts, entry = [[20], [21, 22, 23]], {"family": family}
    opened = checkpoint(family_folder(family), **entry)
    expected = logits_of(load(family_folder(family), **entry), prompts)
    torch.testing.assert_close(logits_of(opened.load(GPU, torch.float32), prompts).cpu(), expected, rtol=0, atol=1e-3)
    native = opened.load(GPU, devices.generation_dtype(GPU))
    assert run(native, "high_entropy", 16, 10, prompts, cache=PassCache(10**7)).nfe.tolist() == [18, 18]


@needs_gpu
def test_a_gpu_decodes_diffusion_gemma_as_the_cpu_does_and_in_its_own_precision(family_folder):
    opened, prompts = checkpoint(family_folder("diffusion_gemma")), [[20], [*range(20, 35)]]
    on_cpu, on_gpu, native = (
        run(opened.load(*place), "diffusion_gemma", 16, 4, prompts)
        for place in ((torch.device("cpu"), torch.float32), (GPU, torch.float32), (GPU, devices.generation_dtype(GPU)))
    )
    assert torch.equal(on_cpu.tokens, on_gpu.tokens)
    assert native.nfe.tolist() == (2 * native.blocks).tolist()


@needs_gpu
@pytest.mark.parametrize("strategy", ALL_STRATEGIES[:2] + ALL_STRATEGIES[-2:])
def test_a_gpu_draws_the_cpus_tokens(strategy):
    logits = torch.randn(16, 500, generator=torch.Generator().manual_seed(0))
    on_cpu, on_gpu = (run(Scripted(logits.to(device)), strategy, 16, 8, [()] * 4, 0.25) for device in ("cpu", GPU))
    assert torch.equal(on_cpu.tokens, on_gpu.tokens)
