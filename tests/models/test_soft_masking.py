import json
import math

import pytest
import torch
from safetensors.torch import save_file
from support.denoisers import run
from support.families import MASK, START, TRANSPARENCY, save_adapter
from support.loading import load, logits_of
from support.plain_forward import Plain
from support.studies import Study

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext
from care_eval.errors import UserError
from care_eval.models.checkpoint import Checkpoint
from care_eval.planning.registry import Registry
from care_eval.study.config import ModelEntry
from care_eval.study.fingerprints import fingerprint

PROMPTS = [[20, 21], [30, 31, 32, 33]]


@pytest.fixture
def dream(family_folder):
    return family_folder("dream")


def load_adapter(folder):
    model = Registry().resolve(str(folder))
    return Checkpoint(model, type(folder)(model.source)).load(torch.device("cpu"), torch.float32)


def adapted_plain(dream, tensors):
    """DoRA: each output row of W + BA is rescaled to its learned magnitude."""
    plain = Plain(dream)
    for name in (name.removesuffix(".lora_A.weight") for name in tensors if "lora_A" in name):
        key = name.removeprefix("base_model.model.") + ".weight"
        moved = plain.tensors[key] + (tensors[f"{name}.lora_B.weight"] @ tensors[f"{name}.lora_A.weight"]).double()
        plain.tensors[key] = moved / moved.norm(dim=1, keepdim=True) * tensors[f"{name}.lora_magnitude_vector"][:, None]
    return plain


def soft_input(table, z, settings, left):
    topk = settings["transparency_alg"].endswith("topk")
    p = (z / (1 if topk else settings["mixture_temp"])).softmax(dim=0)
    entropy = -sum(share * math.log(share + 1e-10) for share in p.tolist())
    scale = settings["transparency_scale"]
    scale *= {"none": 1, "linear": left, "stepwise": left > 0.5}[settings["transparency_scheduling"]]
    share = scale / (1 + math.exp(-settings["transparency_steepness"] * (-entropy - settings["transparency_centre"])))
    weights = z.masked_fill(z < z.topk(settings["mixinputs_k"]).values[-1], -torch.inf).softmax(dim=0) if topk else p
    return (1 - share) * table[MASK] + share * (weights @ table)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mixinputs_k": 3, "transparency_scheduling": "linear"},
        {"transparency_alg": "mixinputs_with_temp", "mixture_temp": 0.7, "transparency_scheduling": "stepwise"},
    ],
)
def test_the_second_pass_reads_a_blend_of_the_first_passs_predictions(dream, tmp_path, changes):
    plain = adapted_plain(dream, save_adapter(tmp_path, dream, **changes))
    denoiser, table = load_adapter(tmp_path), plain.tensors["model.embed_tokens.weight"]
    # The second sample commits three tokens, and remasks its last, which was visible.
    tokens = torch.full((2, 6), 77)
    first = Canvas.blank(PROMPTS, 6).commit(torch.tensor([[0] * 6, [0, 0, 0, 0, 0, 1]]).bool(), tokens)
    second = Canvas.blank(PROMPTS, 6).commit(torch.tensor([[0, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]]).bool(), tokens)
    with torch.inference_mode():
        previous = denoiser.hidden(first, PassContext(0, 2))
        found = [denoiser.head(row) for row in denoiser.hidden(second, PassContext(1, 2, (previous, first.masked)))]

    for row, prompt in enumerate(PROMPTS):
        before, after = ([MASK if masked else 77 for masked in canvas.masked[row]] for canvas in (first, second))
        z = plain.decoder(table[[START, *prompt, *before]])[-7:-1]
        inputs, settings, left = table[[START, *prompt, *after]], TRANSPARENCY | changes, after.count(MASK) / 6
        hard = plain.decoder(inputs)[-7:-1].float()
        for place in (place for place in range(6) if before[place] == after[place] == MASK):
            inputs[place - 6] = soft_input(table, z[place], settings, left)
        torch.testing.assert_close(found[row], plain.decoder(inputs)[-7:-1].float(), rtol=0, atol=1e-4)
        assert row == 1 or (found[row] - hard).abs().max() > 0.05


@pytest.mark.parametrize(("entropy", "share"), [(0, 0.2483), (math.log(4), 0.0316)])
def test_the_published_blend_weights(dream, tmp_path, entropy, share):
    save_adapter(tmp_path, dream, transparency_scale=0.25, transparency_centre=-1, transparency_steepness=5)
    denoiser, logits = load_adapter(tmp_path), torch.full((1, 640), -99.0)
    logits[0, : round(math.exp(entropy))] = -1e-4 * torch.arange(round(math.exp(entropy)))
    table = denoiser.network.network.get_input_embeddings().weight
    moved = denoiser._blend(logits, torch.tensor([0.25]))[0] - table[MASK]
    assert (moved.norm() / (table[0] - table[MASK]).norm()).item() == pytest.approx(share, abs=1e-4)


def test_scale_zero_is_hard_masking_and_softness_costs_no_pass(dream, tmp_path):
    decoded = {}
    for name, changes in {"soft": {}, "zero": {"transparency_scale": 0}, "off": {"transparency_alg": "none"}}.items():
        save_adapter(tmp_path / name, dream, **changes)
        decoded[name] = run(load_adapter(tmp_path / name), "high_entropy", 12, 8, PROMPTS, cache=PassCache(10**8))
    assert torch.equal(decoded["zero"].tokens, decoded["off"].tokens)
    assert not torch.equal(decoded["soft"].tokens, decoded["off"].tokens)
    assert decoded["soft"].passes_run == decoded["soft"].nfe.sum() == decoded["off"].nfe.sum()
    assert not torch.allclose(
        logits_of(load_adapter(tmp_path / "off"), PROMPTS), logits_of(load(dream), PROMPTS), atol=0.1
    )


@pytest.mark.parametrize(("strategy", "steps"), [("origin", 30), ("running_confidence", 8)])
def test_the_batch_has_no_say(dream, tmp_path, strategy, steps):
    save_adapter(tmp_path, dream, transparency_scheduling="linear")
    denoiser, prompts = load_adapter(tmp_path), PROMPTS * 3
    alone = [run(denoiser, strategy, 8, steps, [prompt], ids=[row]).tokens for row, prompt in enumerate(prompts)]
    assert torch.equal(run(denoiser, strategy, 8, steps, prompts).tokens, torch.cat(alone))


def test_an_adapter_whose_tensors_fit_nowhere_is_refused(dream, tmp_path):
    tensors = save_adapter(tmp_path, dream)
    save_file(
        {name.replace("model.layers", "blocks"): t for name, t in tensors.items()},
        tmp_path / "adapter_model.safetensors",
    )
    with pytest.raises(UserError, match=r"lacks .*lora"):
        load_adapter(tmp_path)


def test_an_unknown_setting_or_another_family_is_refused(dream, family_folder, tmp_path):
    save_adapter(tmp_path / "a", dream, interpolation="slerp")
    with pytest.raises(UserError, match="Unknown key 'interpolation'"):
        load_adapter(tmp_path / "a")
    save_adapter(tmp_path / "b", family_folder("llada"))
    with pytest.raises(UserError, match="needs a Dream model"):
        load_adapter(tmp_path / "b")


def test_plain_dream_never_runs_under_its_name(dream, tmp_path):
    plan = Study(tmp_path, models=["sm-dream-7b", "markov"]).plan
    assert {cell.prompts.model.name for cell in plan.cells} == {"markov"}
    assert plan.record.omissions[0].startswith("Not run: sm-dream-7b has no published weights")
    assert list(
        Study(
            tmp_path, {"models": {"sm-dream-7b": {"source": str(dream)}}}, models=["sm-dream-7b", "markov"]
        ).plan.record.not_run
    ) == ["sm-dream-7b"]
    with pytest.raises(UserError, match="Nothing is left to run"):
        Study(tmp_path, models=["sm-dream-7b"])
    with pytest.raises(UserError, match="folder of an adapter"):
        Registry().resolve(f"sm-dream-7b={dream}")
    assert Registry().resolve("Dream-org/Dream-v0-Instruct-7B").name == "dream-7b-instruct"


def test_an_adapter_goes_on_its_own_base_and_is_part_of_the_key(tmp_path):
    save_adapter(tmp_path, "Dream-org/Dream-Coder-v0-Instruct-7B")
    model = Registry({"sm-dream-7b": ModelEntry(adapter=str(tmp_path))}).resolve("sm-dream-7b")
    assert (model.source, model.revision) == ("Dream-org/Dream-Coder-v0-Instruct-7B", None)
    assert Registry().resolve(f"sm-dream-7b={tmp_path}").key == model.key
    (tmp_path / "transparency_config.json").write_text(json.dumps(TRANSPARENCY | {"mixinputs_k": 2}))
    assert Registry().resolve(f"sm-dream-7b={tmp_path}").key != model.key


def test_adapters_are_told_apart_and_never_take_a_plain_models_name(tmp_path):
    for name, k in (("a", 1), ("b", 2)):
        save_adapter(tmp_path / name, "Dream-org/Dream-v0-Instruct-7B", mixinputs_k=k)
    labels = Study(tmp_path, models=[f"sm-dream-7b={tmp_path / name}" for name in "ab"]).plan.record.labels
    assert list(labels.values()) == [f"sm-dream-7b@{fingerprint(tmp_path / name)[:8]}" for name in "ab"]
    assert Registry().resolve(f"dream-7b-base={tmp_path / 'a'}").name == "a"
