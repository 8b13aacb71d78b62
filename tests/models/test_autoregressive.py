import pytest
import torch
from support.denoisers import Counting, Scripted, run
from support.loading import load
from support.studies import Study
from transformers import AutoModelForCausalLM, TopPLogitsWarper

from care_eval.decoding.sampling import nucleus
from care_eval.errors import UserError
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry


@pytest.mark.parametrize("top_p", [0.01, 0.5, 0.95])
def test_the_nucleus_is_transformers(top_p):
    logits = 3 * torch.randn(50, 200, generator=torch.Generator().manual_seed(0))
    assert torch.equal(nucleus(logits, top_p), TopPLogitsWarper(top_p)(None, logits))


def test_draws_come_from_the_nucleus_in_proportion():
    tokens = run(Scripted(torch.tensor([0.04, 0.6, 0.06, 0.3]).log()), "autoregressive", 50, 50, [()] * 100).tokens
    shares = (tokens.flatten().bincount() / 5000).tolist()
    assert shares[0] == 0
    assert shares[1:] == pytest.approx([0.6 / 0.96, 0.06 / 0.96, 0.3 / 0.96], abs=0.02)


def test_greedy_distilgpt2_writes_what_generate_does_in_one_pass_a_token():
    model = Registry().resolve("distilgpt2")
    opened = Checkpoint(model, download_model(model, None))
    prompts = [opened.codec.encode(text) for text in ("The state of the union is", "We")]
    denoiser = Counting(opened.load(torch.device("cpu"), torch.float32))
    decoded = run(denoiser, "autoregressive", 10, 10, [*prompts, []], token_temp=0)
    plain = AutoModelForCausalLM.from_pretrained(opened.folder)
    for row, prompt in enumerate([*prompts, [50256]]):
        expected = plain.generate(torch.tensor([prompt]), max_new_tokens=10, do_sample=False)[0, len(prompt) :]
        assert decoded.tokens[row].tolist() == expected.tolist()
    assert decoded.nfe.tolist() == list(denoiser.passes.values()) == [10] * 3


def test_the_batch_has_no_say(gpt2):
    denoiser, prompts = load(gpt2, family="autoregressive"), [[9], [10, 11, 12], [13] * 17]
    alone = [run(denoiser, "autoregressive", 12, 12, [prompt], ids=[row]).tokens for row, prompt in enumerate(prompts)]
    assert torch.equal(run(denoiser, "autoregressive", 12, 12, prompts).tokens, torch.cat(alone))
    with pytest.raises(UserError, match="one token a step"):
        run(denoiser, "none", 12, 12)


def test_in_a_grid_it_gets_one_cell_a_seed_and_is_scored_like_any(tmp_path, gpt2):
    scorers = {"evaluator": str(gpt2), "featurizer": "ngram"}
    grid = {"models": ["distilgpt2", "markov"], "unmask_temp": [0, 1], "seeds": [1, 2]}
    study = Study(tmp_path, None, scorers, **grid).score()
    cells = study.cells().query("model == 'distilgpt2'")
    assert cells[["strategy", "steps", "unmask_temp", "nfe"]].values.tolist() == [["autoregressive", 12, 0, 12]] * 2
    assert cells[["ppl", "self_bleu", "entropy"]].notna().all(axis=None)
    assert not set(cells["setup"]) & set(study.plan.record.factorials[0].setups)


def test_a_diffusion_model_is_not_run_as_autoregressive(tmp_path, masked_lm):
    with pytest.raises(UserError, match="is not autoregressive"):
        Study(tmp_path, models=["llada-8b-base"], strategies=["autoregressive"])
    with pytest.raises(UserError, match="shows masked_lm"):
        Study(tmp_path, models=[str(masked_lm)], strategies=["autoregressive"]).prepare()
