import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import save_masked_lm, sotu_texts, tiny_tokenizer
from support.denoisers import ALL_STRATEGIES, Counting, run
from support.loading import checkpoint, load, logits_of
from transformers import AutoModelForMaskedLM

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext
from care_eval.errors import UserError
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.codec import Codec
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry
from care_eval.tasks.selection import Document

PROMPTS = [[20], [31, 32, 33, 34, 35], list(range(40, 57))]


@pytest.mark.parametrize(
    "model_type", ["roberta", "bert", "modernbert", "distilbert", "electra", "albert", "deberta-v2"]
)
def test_logits_are_those_of_a_plain_forward_pass_with_and_without_padding(tmp_path, model_type):
    folder = save_masked_lm(tmp_path, model_type, **({"local_attention": 8} if model_type == "modernbert" else {}))
    denoiser, plain = load(folder), AutoModelForMaskedLM.from_pretrained(folder)
    batched, reversed_batch = logits_of(denoiser, PROMPTS), logits_of(denoiser, PROMPTS[::-1]).flip(0)
    for row, prompt in enumerate(PROMPTS):
        ids = torch.tensor([[0, *prompt, 4, 4, 77, 4, 4, 4, *[4] * 4, 2]])
        expected = plain(ids).logits[0, 1 + len(prompt) : 7 + len(prompt)]
        for found in (batched[row], reversed_batch[row], logits_of(denoiser, [prompt])[0]):
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    assert denoiser.hidden(Canvas.blank([[9]], 2), PassContext(0, 1)).shape[-1] == 32, "the head was not split off"


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_padding_changes_no_token(masked_lm, strategy, temperature):
    denoiser = load(masked_lm)
    together = run(denoiser, strategy, 12, 8, PROMPTS, temperature, temperature)
    for row, prompt in enumerate(PROMPTS):
        alone = run(denoiser, strategy, 12, 8, [prompt], temperature, temperature, ids=[row])
        assert (alone.tokens[0].tolist(), alone.nfe[0]) == (together.tokens[row].tolist(), together.nfe[row])


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_with_30_pads_has_finite_logits(masked_lm, attention, dtype):
    denoiser = load(masked_lm, dtype)
    denoiser.network.network.set_attn_implementation(attention)
    assert logits_of(denoiser, [[20], [21] * 31]).isfinite().all()


def test_special_tokens_and_spare_rows_are_never_written(tmp_path):
    folder = save_masked_lm(tmp_path, vocab_size=640)
    network = AutoModelForMaskedLM.from_pretrained(folder)
    network.lm_head.bias.data[[0, 1, 3, 4, 620]] = 100
    network.lm_head.bias.data[2] = 50
    network.save_pretrained(folder)
    assert run(load(folder), "none", 8, 4).tokens.unique().tolist() == [2]
    tokens = run(load(folder, suppress_eos=True), "none", 8, 4).tokens
    assert tokens.min() > 4
    assert tokens.max() < 600


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_text_ends_at_its_first_end_token_and_keeps_its_leading_space(kind):
    codec = Codec(tiny_tokenizer(kind=kind), frozenset({2}))
    prefix, (a, b, c) = codec.encode("We"), codec.encode("We the of and")[-3:]
    assert codec.continuation(prefix, [a, b, 2, c]) == (" the of", 2)
    assert codec.continuation(prefix, [2, a]) == ("", 0)


def test_a_reference_is_the_tokens_that_follow_the_prefix(masked_lm):
    codec, text = checkpoint(masked_lm).codec, " ".join(sotu_texts()[:3])
    ids = codec.tokenizer(text, add_special_tokens=False)["input_ids"]
    assert len(ids) > 1000
    prompt = codec.prompt(Document(5, text), 64, 128)
    assert (prompt.prefix_ids, prompt.reference_ids) == (ids[:64], ids[64:192])
    assert prompt.prefix + prompt.reference == codec.decode(ids[:192])


def test_a_document_that_spells_out_the_mask_keeps_it_as_text(masked_lm):
    assert min(checkpoint(masked_lm).codec.encode("a <mask> b </s> <pad>")) > 4


def test_the_longest_canvas_runs_and_a_longer_one_is_refused(masked_lm):
    checkpoint(masked_lm).require_room(100, 22)
    assert run(load(masked_lm), "none", 22, 1, [[9] * 100]).tokens.shape == (1, 22)
    with pytest.raises(UserError, match=r"context of 122 tokens.*add up to 123"):
        checkpoint(masked_lm).require_room(100, 23)


@pytest.mark.parametrize("fault", ["missing", "extra", "shape"])
def test_a_faulty_checkpoint_is_refused_by_the_tensors_name(masked_lm, tmp_path, fault):
    folder = shutil.copytree(masked_lm, tmp_path / "model")
    tensors, name = load_file(folder / "model.safetensors"), "roberta.encoder.layer.1.output.dense.weight"
    if fault == "missing":
        del tensors[name]
    else:
        name = name.replace("layer.1", "layer.2") if fault == "extra" else name
        tensors[name] = torch.zeros(3, 3)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match=name):
        load(folder)


def test_a_folder_without_a_tokenizer_or_with_cut_weights_is_refused(masked_lm, tmp_path):
    folder = shutil.copytree(masked_lm, tmp_path / "cut")
    (folder / "model.safetensors").write_bytes((masked_lm / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(UserError, match="Cannot load the model"):
        load(folder)
    folder = shutil.copytree(masked_lm, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(UserError, match="tokenizer"):
        load(folder)


def test_remote_code_is_not_run(masked_lm, tmp_path):
    folder = shutil.copytree(masked_lm, tmp_path / "model")
    (folder / "own.py").write_text("raise SystemExit('remote code ran')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert torch.equal(logits_of(load(folder), PROMPTS), logits_of(load(masked_lm), PROMPTS))


@pytest.mark.parametrize("name", ["roberta-base", "modernbert-base"])
def test_a_real_network_knows_a_capital_and_ignores_batch_and_cache(name):
    model = Registry().resolve(name)
    real = Checkpoint(model, download_model(model, None))
    denoiser = Counting(real.load(torch.device("cpu"), torch.float32))
    first = run(denoiser, "left_to_right", 2, 2, [real.codec.encode("The capital of France is")], token_temp=0)
    assert real.codec.decode(first.tokens[0, :1]) == " Paris"

    prompts = [real.codec.encode(text)[:6] for text in sotu_texts()[:3]]
    together = run(denoiser, "high_entropy", 8, 4, prompts, cache=PassCache(10**8)).tokens
    alone = [run(denoiser, "high_entropy", 8, 4, [prompt], ids=[row]).tokens for row, prompt in enumerate(prompts)]
    assert torch.equal(together, torch.cat(alone))
