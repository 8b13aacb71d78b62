"""DiffusionGemma and its sampler, against transformers' own `generate`, peft and torch's count of FLOPs."""

from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from support.decoders import costs
from support.denoisers import LIVELY, replayed, run
from support.downstream import study_of
from support.gemma import BOS, CANVAS, ENDS, generated, to_first_end
from support.loading import checkpoint, load
from support.plugins import save_strategies
from support.simulated_cuda import CUDA, simulated_cuda
from support.studies import Study
from torch.utils.flop_counter import FlopCounterMode

from care_eval.decoding.generation import generate
from care_eval.decoding.likelihood import masked_likelihood
from care_eval.decoding.noise import Noise
from care_eval.decoding.orders import ByConfidence
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.models import downloads
from care_eval.models.diagnosis import KNOWN_TEXT, Diagnosis, diagnose
from care_eval.models.diffusion_gemma import GemmaDenoiser
from care_eval.models.memory import Footprint, gemma_footprint
from care_eval.models.network import Framing
from care_eval.paper.methods import Methods
from care_eval.planning.abilities import require_able
from care_eval.planning.demand import most_passes
from care_eval.planning.registry import Registry, builtin_models
from care_eval.protocols.answers.replies import answer_in
from care_eval.stages.estimate import generation_costs
from care_eval.study.strategies import STRATEGIES, parse_strategy

# The window is 6, so two of these stay within it and two pass it.
PROMPTS = [[20, 21], [], [*range(30, 45)], [50, 12, 33, 14, 15, 16, 40]]
SAMPLERS = [name for name, each in STRATEGIES.items() if each.sampler]
REFUSED = ["wino", "none:cfg=1", "none:cache=dual,block=4", "none:block=3", *SAMPLERS]


@pytest.fixture(scope="module")
def folder(family_folder):
    return family_folder("diffusion_gemma")


@pytest.fixture(scope="module")
def model(folder):
    return load(folder)


@pytest.fixture(scope="module")
def stock(folder):
    return transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(folder)


def test_at_its_defaults_it_has_the_tokens_and_passes_of_generate(model, stock):
    decoded = run(model, "diffusion_gemma", 24, 3 * 64, PROMPTS, token_temp=0)
    tokens, passes = generated(stock, PROMPTS, range(4), 24, 64)
    assert (to_first_end(decoded.tokens), decoded.nfe.tolist()) == (tokens, passes)
    # Some canvases settle early, and the samples end in different ones.
    assert min(passes) < 48
    assert set(decoded.blocks.tolist()) == {1, 2, 3}


@pytest.mark.parametrize(
    ("strategy", "steps", "options"),
    [
        ("diffusion_gemma", 4, {"max_denoising_steps": 4}),
        (
            "diffusion_gemma:gamma=2,passes=7,t_max=1.5,t_min=0.2,stability=0,confidence=0.6",
            8,
            {"sampler_config": transformers.EntropyBoundSamplerConfig(2.0), "max_denoising_steps": 7}
            | {"t_max": 1.5, "t_min": 0.2, "stability_threshold": 0, "confidence_threshold": 0.6},
        ),
        (
            "diffusion_gemma:gamma=9,stability=2,confidence=3",
            8,
            {"sampler_config": transformers.EntropyBoundSamplerConfig(9.0), "max_denoising_steps": 8}
            | {"stability_threshold": 2, "confidence_threshold": 3.0},
        ),
    ],
)
def test_each_setting_is_that_of_generate_alone_and_in_a_batch(model, stock, strategy, steps, options):
    # The last canvas is decoded whole and then cut.
    decoded = run(model, strategy, 12, steps * 12 // CANVAS, PROMPTS)
    tokens, passes = to_first_end(decoded.tokens), decoded.nfe.tolist()
    assert (tokens, passes) == generated(stock, PROMPTS, range(4), 12, steps, **options)
    assert ([tokens[2]], [passes[2]]) == generated(stock, PROMPTS[2:3], [2], 12, steps, **options)
    assert decoded.steps_used.tolist() == passes


def test_token_temp_multiplies_its_temperatures(model, stock):
    decoded = run(model, "diffusion_gemma", 8, 6, PROMPTS, token_temp=2)
    expected = generated(stock, PROMPTS, range(4), 8, 6, max_denoising_steps=6, t_max=1.6, t_min=0.8)
    assert (to_first_end(decoded.tokens), decoded.nfe.tolist()) == expected


def test_in_bfloat16_it_has_the_tokens_of_generate(folder):
    model = checkpoint(folder).load(torch.device("cpu"), torch.bfloat16)
    decoded = run(model, "diffusion_gemma", 16, 8, PROMPTS[2:3])
    expected = generated(model.network, PROMPTS[2:3], [0], 16, 4, max_denoising_steps=4)
    assert (to_first_end(decoded.tokens), decoded.nfe.tolist()) == expected


def test_its_twin_differs_from_it_only_once_it_takes_a_token_back(model):
    names = "diffusion_gemma:gamma=2,passes=3", "twin:diffusion_gemma:gamma=2,passes=3"
    histories = (run(model, name, 8, 8, PROMPTS[:1], 0.5, traced=[0]).histories[0] for name in names)
    own, twins = ({(e["position"], e["token"]) for e in each.events if e["step"] == 0} for each in histories)
    assert twins
    assert twins <= own
    assert parse_strategy(names[1]).noise_law == parse_strategy(names[0]).noise_law
    # With one pass nothing is taken back, and both give its argmax.
    own, twins = (run(model, name.replace("=3", "=1"), 8, 8, PROMPTS).tokens for name in names)
    assert torch.equal(own, twins)


def test_the_best_of_k_pays_for_no_block_after_an_end(model):
    none, noise = Procedure(ByConfidence()), Noise(42, range(4))
    tries = [generate(model, PROMPTS, none, DecodeSettings(32, 8), noise.replicate(n)) for n in (0, 1)]
    best = run(model, "best_of:2", 32, 8, PROMPTS, after_step=[].append)
    assert best.nfe.tolist() == (tries[0].nfe + tries[1].nfe).tolist()
    assert best.nfe.min() < 2 * 8


def counted(function):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as mode:
        return function(), mode.get_total_flops()


@pytest.mark.parametrize("strategy", ["diffusion_gemma", "high_entropy", "klass:block=4"])
def test_a_run_costs_what_torch_counts_and_its_own_sampler_what_generate_does(folder, strategy):
    model = load(folder)
    # Torch's counter does not see the grouped product.
    model.network.set_experts_implementation("eager")
    decoded, flops = counted(lambda: run(model, strategy, 16, 4, PROMPTS[2:3]))
    assert (decoded.work.flops(model.rates), decoded.blocks.tolist()) == ([flops], [2])
    if strategy == "diffusion_gemma":
        assert counted(lambda: generated(model.network, PROMPTS[2:3], [0], 16, 2, max_denoising_steps=2))[1] == flops


def test_the_real_config_has_the_published_size():
    text = {"hidden_size": 2816, "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8}
    text |= {"num_global_key_value_heads": 2, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
    vision = {"model_type": "gemma4_vision", "hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
    vision |= {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 72, "standardize": True}
    config = transformers.DiffusionGemmaConfig(text_config=text | {"sliding_window": 1024}, vision_config=vision)
    with torch.device("meta"):
        network = transformers.DiffusionGemmaForBlockDiffusion(config)
    entry, real = builtin_models()["diffusiongemma-26b"], GemmaDenoiser(network, Framing(0, 0, 262_144, ()))
    assert round(network.num_parameters() / 1e9, 1) == 25.8
    assert (entry.memory_gb, entry.block_size) == (pytest.approx(2e-9 * network.num_parameters(), abs=0.1), 256)
    assert (real.rates, real.per_conditioned_row) == ((6_167_265_280, 0, 1_476_395_008), 35_684_352)
    assert real.attention_flops(1, [0] * 30) == 163_840 + 409_600
    # A block's logits alone are 268 MB in float32, and a token's keys and values 225 kB.
    footprint = gemma_footprint(config.text_config, 256, 1000, torch.bfloat16, Footprint(0))
    assert footprint.one_pass > 4 * 268e6
    assert footprint.kept == 2 * 1000 * 225_280


WELL_DEFINED = [name for name in STRATEGIES if name not in (*REFUSED, "autoregressive")]


@pytest.mark.parametrize("name", [*WELL_DEFINED, "twin:random", "twin:diffusion_gemma", "random:block=4"])
def test_what_is_well_defined_runs_and_its_batch_has_no_say(folder, model, name):
    strategy = f"{name}:{LIVELY[name]}" if name in LIVELY else name
    require_able(Registry().resolve(str(folder)), parse_strategy(strategy), "flops")
    together = run(model, strategy, 16, 6, PROMPTS[1:], 0.1)
    alone = run(model, strategy, 16, 6, PROMPTS[3:], 0.1, ids=[2], traced=[0])
    assert alone.tokens[0].tolist() == together.tokens[2].tolist()
    assert costs(alone) == {column: values[2:] for column, values in costs(together).items()}
    assert alone.work.flops(model.rates) == together.work.flops(model.rates)[2:]
    history = alone.histories[0]
    assert replayed(history.events, history.trace) == (alone.tokens[0].tolist(), alone.remasks.item())


def test_only_a_draft_conditions_the_next_pass_at_its_own_temperature(model):
    passes = []
    with model.network.register_forward_hook(
        lambda _, args, given, output: passes.append((given.get("self_conditioning_logits"), output.logits.clone())),
        with_kwargs=True,
    ):
        run(model, "running_confidence", 8, 2, PROMPTS[:1], token_temp=0.5)
    (first, draft), (of_pass_b, _), (of_next_draft, _), *_ = passes
    assert first is None
    assert torch.equal(of_pass_b, draft / 0.5)
    assert torch.equal(of_next_draft, draft / 0.5)


@pytest.mark.parametrize("strategy", REFUSED)
def test_the_rest_is_refused_when_a_study_is_planned(tmp_path, folder, strategy):
    for given in (str(folder), "google/diffusiongemma-26B-A4B-it", "diffusiongemma-26b=someone/tuned"):
        with pytest.raises(UserError, match=r"no mask token|self-conditioning|always keeps|must divide"):
            _ = Study(tmp_path, models=[given], strategies=[strategy]).plan


def test_a_plan_asks_for_no_likelihoods_and_knows_the_passes_that_flops_buy(tmp_path):
    grid = {"tasks": ["hellaswag"], "strategies": ["none"], "generate_tokens": 256, "flops": [1e14]}
    study = Study(tmp_path, models=["diffusiongemma-26b"], seeds=[1], unmask_temp=[0], **grid | {"steps": None})
    (shard,) = study.plan.shards
    a_pass = 256 * (6_167_265_280 + 2 * 1_476_395_008)
    assert (shard.likelihood_draws, most_passes(shard.budget_cells[0])) == (0, pytest.approx(1e14 / a_pass, rel=0.1))
    # The stated speed is 8,000 tokens a second through 8 billion weights, and so as many FLOPs for any model.
    (cost,) = generation_costs(study.jobs, study.plan, use_measured=False).values()
    assert 3600 * cost.hours == pytest.approx(shard.prompts.samples * 1e14 / (8000 * 16e9), rel=0.1)


def test_without_a_plan_the_model_refuses_them_itself(model):
    for strategy in ("wino", "none:cfg=1", "none:cache=dual,block=4", "soar"):
        with pytest.raises(UserError, match="cannot run"):
            run(model, strategy, 8, 8)
    with pytest.raises(UserError, match="no bound on a likelihood"):
        masked_likelihood(model, [20], [21], 1, Noise(0, [0]), 1)


def test_a_study_meets_budgets_with_plug_ins_too_and_its_batch_size_changes_nothing(tmp_path, folder, corpus):
    grid = {"models": [str(folder)], "strategies": ["diffusion_gemma:gamma=0.1", "unsure", "confident"], "samples": 2}
    grid |= {"data": str(corpus), "generate_tokens": 8, "steps": [2], "nfe": [3]}
    top = {"plugins": [str(save_strategies(tmp_path))]}
    one, two = (Study(tmp_path / str(n), top, **grid).generate(batch_size=n).samples() for n in (1, 2))
    assert one.equals(two)
    assert set(one[one["strategy"] == "diffusion_gemma"]["nfe"]) == {2, 3}


def test_a_fine_tune_runs_by_its_hub_id_and_the_report_says_how(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(downloads, "snapshot", lambda *args, **options: folder)
    grid = {"strategies": ["none", "diffusion_gemma"], "samples": 2, "generate_tokens": 8, "token_temp": [0.5]}
    study = study_of(tmp_path, "hellaswag", "someone/tuned", **grid).score()
    cells = study.cells().set_index("strategy", drop=False).rename_axis(None)
    assert cells["score"].notna().all()
    assert cells["notes"].str.contains("no score_likelihood").all()
    assert "from 0.4 towards 0.2" in cells.loc["diffusion_gemma", "notes"]
    assert "towards" not in cells.loc["none", "notes"]
    text = Methods(study.store, study.plan.record, study.cells(), {}).text
    assert "always draws at its own temperatures" in text
    assert "every method stops after the block" in text


def test_its_chat_prompt_with_and_without_thinking(folder):
    asked = "<|turn>user\nwhy?<turn|>\n<|turn>model\n"
    for thinking, opening in ((None, ""), (True, "<|turn>system\n<|think|>\n<turn|>\n")):
        codec = checkpoint(folder, thinking=thinking).codec
        assert codec.decode(codec.encode_chat("why?", None)) == f"<bos>{opening}{asked}"
    model = load(folder)
    assert model.framing.before == (BOS,)
    model.leave_start_to_chat_template()
    assert (model.framing.before, model.banned_ids, sorted(model.end_ids)) == ((), (), list(ENDS))


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<|channel>thought\nit is 3<channel|>4<pad>2<turn|>5", "42"),
        ("<|channel>thought\n<channel|>42<eos>", "42"),
        ("<|channel>thought\nit is 3", ""),
        ("42<pad><pad>", "42"),
    ],
)
def test_neither_thoughts_nor_padding_are_scored(folder, reply, answer):
    codec = checkpoint(folder, thinking=True).codec
    prompt, ids = codec.encode_chat("why?", None), codec.tokenizer(reply)["input_ids"]
    for text in (codec.continuation(prompt, ids)[0], codec.whole(prompt, ids).removesuffix("5")):
        assert answer_in(codec.decode(prompt), text, ()).text == answer


@pytest.mark.parametrize("targets", [r".*(language_model|decoder).*\.[qv]_proj", r".*decoder\.layers.*\.q_proj"])
def test_an_adapter_gives_pefts_logits_and_the_rest_stays_shared(tmp_path, folder, model, targets):
    base = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(folder)
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    ours = load(tmp_path)
    inputs = {"input_ids": torch.tensor(PROMPTS[2:3]), "decoder_input_ids": torch.arange(20, 28)[None]}
    torch.testing.assert_close(ours.network(**inputs).logits, tuned(**inputs).logits, rtol=0, atol=1e-3)
    assert not torch.allclose(ours.network(**inputs).logits, model.network(**inputs).logits, atol=0.1)
    encoder, decoder = ours.network.model.encoder.language_model, ours.network.model.decoder
    assert encoder.layers[0].experts.down_proj is decoder.layers[0].experts.down_proj
    assert Registry().resolve(str(tmp_path)).is_maskless


def test_a_block_size_that_is_not_its_canvas_is_refused(folder):
    assert Registry().resolve(f"diffusiongemma-26b={folder}").block_size == CANVAS
    with pytest.raises(UserError, match="canvas_length of 8"):
        checkpoint(folder, block_size=4)


def test_the_doctor_asks_for_every_token_block_by_block(folder, model, monkeypatch):
    opened = checkpoint(folder)
    assert diagnose(opened, model).warnings
    known = torch.tensor([BOS, *opened.codec.encode(KNOWN_TEXT)])

    def knowing(decoder_position_ids, **inputs):
        return SimpleNamespace(logits=torch.nn.functional.one_hot(known[decoder_position_ids], 64).float())

    monkeypatch.setattr(model.network, "forward", knowing)
    assert diagnose(opened, model) == Diagnosis(61, 61, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real device has tests of its own")
@pytest.mark.parametrize("strategy", ["diffusion_gemma", "klass", "twin:random"])
def test_a_second_device_writes_the_hosts_tokens(folder, model, strategy):
    with simulated_cuda(bfloat16=False):
        there = run(checkpoint(folder).load(CUDA, torch.float32), strategy, 16, 4, PROMPTS)
    assert torch.equal(there.tokens, run(model, strategy, 16, 4, PROMPTS).tokens)
