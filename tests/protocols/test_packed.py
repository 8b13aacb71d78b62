"""A model that learned from packed documents is scored on its whole canvas, against references packed alike."""

import json
from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import entropy
from support.checkpoints import sotu_texts
from support.downstream import saved
from support.families import END, save_mdlm
from support.own import CAPITALS, own_study
from support.samples import checked_samples
from support.studies import Study, modification_times
from support.submissions import bundled
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import care_eval
from care_eval.errors import UserError
from care_eval.metrics.networks import load_featurizer
from care_eval.metrics.readings import is_english
from care_eval.metrics.scorers import StoredReadings
from care_eval.models import downloads
from care_eval.planning.registry import Registry
from care_eval.protocols.frontiers.points import imported_cells
from care_eval.protocols.frontiers.tables import families
from care_eval.protocols.prefix.prompts import Packing
from care_eval.records.boundaries import BOUNDARY
from care_eval.site.sources import version_warnings
from care_eval.stages.listings import prompts_of, scored_shards
from care_eval.study.specs import ModelSpec
from care_eval.tasks.selection import select_stretches
from care_eval.verify.findings import Findings
from care_eval.verify.score_checks import check_scores

EOS, LENGTH = "<|endoftext|>", 24


@pytest.fixture(scope="module")
def mdlm(tmp_path_factory):
    """It writes ASCII, and an end token in many canvases."""
    folder = save_mdlm(tmp_path_factory.mktemp("models") / "tuned")
    tensors, tokenizer = load_file(folder / "model.safetensors"), PreTrainedTokenizerFast.from_pretrained(folder)
    bias = tensors["backbone.output_layer.linear.bias"]
    bias[[token for token in range(END) if not tokenizer.decode([token]).isascii()]] -= 50
    bias[END] += 5
    save_file(tensors, folder / "model.safetensors")
    return folder


def documents(count, shortest, longest):
    lengths = Random(0)
    texts = (text.encode("ascii", "ignore").decode() for text in sotu_texts()[:count])
    return [" ".join(text.split()[: lengths.randint(shortest, longest)]) for text in texts]


def study_of(folder, model, gpt2, texts=None, top=None, **grid):
    data = saved(folder / "corpus.jsonl", [{"text": text} for text in texts or documents(60, 4, 40)])
    own = {"models": [str(model)], "tasks": ["openwebtext_prefix"], "data": data, "strategies": ["none"], "steps": [4]}
    own |= {"unmask_temp": [1], "samples": 12, "prefix_tokens": 0, "generate_tokens": LENGTH}
    return Study(folder / "out", top, {"evaluator": str(gpt2), "featurizer": "ngram"}, **own | grid)


def human_of(study):
    job = study.plan.score_shards[0]
    readings = StoredReadings(job.scoring, study.store)
    return Packing(job.prompts, prompts_of(job, study.store), study.store, readings).human()[0]


def perplexity(gpt2, texts):
    """As MDLM's authors take it: after a start token, over all tokens but end tokens."""
    tokenizer, network = AutoTokenizer.from_pretrained(gpt2), AutoModelForCausalLM.from_pretrained(gpt2).eval()
    losses = []
    for text in texts:
        ids = torch.tensor(tokenizer.encode((EOS + text).replace(EOS, tokenizer.eos_token)))
        each = torch.nn.functional.cross_entropy(network(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses += each[ids[1:] != tokenizer.eos_token_id].tolist()
    return np.exp(np.mean(losses))


def test_every_metric_sees_the_whole_canvas_and_packed_references(tmp_path, mdlm, gpt2):
    study = study_of(tmp_path, mdlm, gpt2, token_temp=[1, 0.9]).score()
    cell = study.cells().query("token_temp == 1").iloc[0]
    canvases, decode = (
        study.samples().query("token_temp == 1")["token_ids"],
        PreTrainedTokenizerFast.from_pretrained(mdlm).decode,
    )
    assert sum(END in ids[1:-1] for ids in canvases) > 3
    checked_samples(study, "text_tokens")
    assert (cell["text_tokens"], cell["ended_early"], cell["n_accepted"]) == (LENGTH, 0, 12)
    assert cell["ppl"] == cell["gen_ppl"] == pytest.approx(perplexity(gpt2, map(decode, canvases)), rel=1e-4)
    assert cell["entropy"] == pytest.approx(np.mean([entropy(list(Counter(ids).values())) for ids in canvases]))
    references = [prompt.reference_ids for prompt in human_of(study)]
    assert set(map(len, references)) == {LENGTH} and any(END in ids for ids in references)
    assert all(decode(ids) in EOS.join(documents(60, 4, 40) * 2) for ids in references)
    assert cell["ppl_human"] == cell["human_gen_ppl"] == pytest.approx(perplexity(gpt2, map(decode, references)), 1e-4)


def test_stored_samples_are_scored_again_and_other_models_keep_their_scores(tmp_path, mdlm, masked_lm, gpt2):
    def run(**entry):
        top = {"models": {"mine": {"source": str(mdlm), **entry}}}
        models = ["mine", str(masked_lm)]
        return study_of(tmp_path, "mine", gpt2, top=top, models=models, prefix_tokens=3, samples=16).score()

    cut = run(packed=False)
    before, scores = modification_times(cut.store.root / "samples"), cut.cells()
    whole = run()
    assert modification_times(whole.store.root / "samples") == before and whole.total("cells_scored", "score") == 1
    assert scores["text_tokens"][0] < LENGTH == whole.cells()["text_tokens"][0]
    assert whole.cells()["ppl"][1] == scores["ppl"][1]
    texts = care_eval.load(tmp_path / "out").samples().groupby("model")["text"].sum()
    assert EOS in texts["mine"] and EOS not in texts[masked_lm.name]

    # Long documents keep their own continuations, and short ones run on into the next.
    human, prompts = human_of(whole), prompts_of(whole.plan.score_shards[0], whole.store).prompts
    assert any(ours == theirs for ours, theirs in zip(human, prompts, strict=True))
    assert any(BOUNDARY in each.reference for each in human) and len({each.prompt_id for each in human}) == 16
    corpus = BOUNDARY + BOUNDARY.join(documents(60, 4, 40) * 2)
    assert all(BOUNDARY + each.prefix + each.reference in corpus for each in human)


@pytest.mark.parametrize("prefix_tokens", [0, 2])
def test_short_documents_will_do_for_a_packed_model_alone(tmp_path, mdlm, masked_lm, gpt2, prefix_tokens):
    options = {"texts": documents(60, 4, 8), "prefix_tokens": prefix_tokens}
    study = study_of(tmp_path, mdlm, gpt2, **options).score()
    assert human_of(study) == prompts_of(study.plan.score_shards[0], study.store).prompts
    with pytest.raises(UserError, match="has 0 documents"):
        study_of(tmp_path, masked_lm, gpt2, **options).prepare()
    with pytest.raises(UserError, match="but 100 are needed"):
        study_of(tmp_path, mdlm, gpt2, samples=100, **options).prepare()


def test_the_stretches_of_a_corpus_are_its_words_cut_into_equal_runs():
    texts = [" ".join(f"{number}.{word}" for word in range(size)) for number, size in enumerate([1, 13, 0, 2, 5, 1])]
    wanted = SimpleNamespace(prefix_tokens=0, generate_tokens=4, samples=9, seed=1, part="")
    found, words = sorted(select_stretches(lambda: texts, wanted)), " ".join(texts * 2).split()
    assert [" ".join(each.texts).split()[:4] for each in found] == [words[at : at + 4] for at in range(0, 22, 4)]


def test_a_users_short_references_run_on_into_the_next_rows(tmp_path, mdlm, gpt2):
    rows = [{"text": "We will", "reference": "$5."}, {"text": "No one"}, {"text": "They", "reference": "rose"}]
    scorers = {"evaluator": str(gpt2), "featurizer": "ngram"}
    study = own_study(tmp_path, "prompts", rows, mdlm, study=scorers, generate_tokens=LENGTH).score()
    first, lacking, _ = human_of(study)
    assert first.reference.startswith(f" $5.{BOUNDARY}They rose{BOUNDARY}We") and len(first.reference_ids) == LENGTH
    assert lacking.reference == ""


def test_only_texts_to_continue_are_packed(tmp_path, mdlm, gpt2):
    stopping = {"strategies": ["none:block=4,stop_at_end=true"], "steps": [8]}
    with pytest.raises(UserError, match="Remove `stop_at_end`"):
        study_of(tmp_path, mdlm, gpt2, **stopping)
    with pytest.raises(UserError, match="Remove `stop_at_end`"):
        care_eval.sample(mdlm, stopping["strategies"][0], "We")
    assert not own_study(tmp_path, "questions", CAPITALS, mdlm, **stopping).plan.score_shards[0].scoring.packed


def test_which_models_are_packed(tmp_path, mdlm, masked_lm):
    registry = Registry()
    assert all(registry.resolve(name).is_packed for name in ("mdlm-owt", str(mdlm), "mdlm-owt=someone/tuned"))
    assert not any(registry.resolve(name).is_packed for name in ("tiny-a2d-qwen-06b", str(masked_lm), "gpt2"))
    gone = save_mdlm(tmp_path / "gone")
    planned = registry.resolve(str(gone))
    gone.rename(tmp_path / "moved")
    assert Registry(fingerprints=registry.fingerprints).resolve(str(gone)).is_packed == planned.is_packed


def test_a_plugin_says_that_it_is_packed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from care_eval import RemaskingSampler\n"
        "class Packed(RemaskingSampler):\n    packed = True\n"
        "class Plain(RemaskingSampler):\n    pass\n"
    )
    registry = Registry(plugins=[str(tmp_path / "mine.py")])
    assert registry.resolve("Packed").is_packed and not registry.resolve("Plain").is_packed


def test_a_submission_verifies_without_the_model_and_a_rerun_finds_forged_texts(tmp_path, mdlm, gpt2, command):
    data = saved(tmp_path / "corpus.jsonl", [{"text": text} for text in documents(60, 4, 40)])
    grid = {"models": [str(mdlm)], "tasks": ["openwebtext_prefix"], "data": data, "strategies": ["none"], "samples": 8}
    grid["study"] = {"evaluator": str(gpt2), "featurizer": "ngram"}
    rerun = ["--rerun", "--receipts", tmp_path / "receipts", "--local", mdlm, gpt2, data]
    honest = bundled(tmp_path / "honest", **grid)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Packing, "_codec")
        assert command("verify", honest)[0] == 0
    assert command("verify", honest, *rerun)[0] == command("verify", honest, *rerun, "--inexact")[0] == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("care_eval.protocols.prefix.prompts.packed_text", lambda *_: "We will rise again")
        forged = bundled(tmp_path / "forged", **grid)
    status, output, _ = command("verify", forged, *rerun)
    assert status == 1 and "the stored canvases (text) of 8 of 8 texts are not what a rerun gives" in output


def test_scores_of_cut_texts_still_verify_but_do_not_pass_for_right(tmp_path, mdlm, gpt2, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ModelSpec, "is_packed", False)
        study = study_of(tmp_path, mdlm, gpt2).score()
    findings = Findings()
    check_scores(study.store, scored_shards(study.store, study.plan.record), findings, lambda _: None, "archive")
    assert not findings.faults and "up to the first end token" in findings.remarks[0]
    assert version_warnings(study.cells(), study.store.inside) == findings.remarks


def test_a_checkpoint_from_the_hub_in_mdlms_layout_is_not_cut_unasked(mdlm, monkeypatch):
    monkeypatch.setattr(downloads, "model_folder", lambda model, store: mdlm)
    with pytest.raises(UserError, match="write mdlm-owt=someone/tuned"):
        downloads.require_known_packing(Registry().resolve("someone/tuned"), None)


def test_a_sample_goes_on_after_its_end_tokens(mdlm):
    samples = care_eval.sample(mdlm, "none", ["We"] * 4, steps=4, generate_tokens=LENGTH, unmask_temp=1)
    spelt = [PreTrainedTokenizerFast.from_pretrained(mdlm).decode(each.token_ids) for each in samples]
    assert [each.canvases[-1] for each in samples] == spelt and any(EOS in each.text for each in samples)
    assert all(not whole.removeprefix(each.text).replace(EOS, "") for each, whole in zip(samples, spelt, strict=True))


def test_a_boundary_is_the_featurizers_end_token_and_no_english(gpt2):
    featurizer = load_featurizer(gpt2)
    states = featurizer.body(torch.tensor([featurizer.tokenizer.encode("We rose</s>They fell")])).last_hidden_state
    np.testing.assert_allclose(featurizer.features([f"We rose{BOUNDARY}They fell"]).last, states[:, -1].detach(), 1e-4)
    assert not is_english(f"é{BOUNDARY * 9}é")


def test_imported_texts_are_scored_past_their_end_tokens_against_packed_references(tmp_path, gpt2):
    written = documents(40, 4, 12)
    texts = [f"{one}{EOS}{other}" for one, other in zip(written[:8], written[8:], strict=False)]
    framed = saved(tmp_path / "texts.jsonl", [{"text": f"{EOS}{text}{EOS}"} for text in texts])
    whole = saved(tmp_path / "human.jsonl", [{"text": text} for text in written])
    scores = care_eval.score(framed, whole, str(gpt2), "ngram")
    assert scores["ppl"] == pytest.approx(perplexity(gpt2, texts), rel=1e-4)
    assert "40 references were packed like the texts" in scores["notes"]
    tokenizer = AutoTokenizer.from_pretrained(gpt2)
    longest = max(len(tokenizer.encode(text.replace(EOS, "</s>"))) for text in texts)
    assert scores["n_references"] == len(tokenizer.encode("</s>".join(written))) // longest
    alike = care_eval.score(framed, framed, str(gpt2), "ngram")
    assert alike["ppl_human"] == alike["ppl"] and "were packed" not in alike["notes"]

    point = {"model": "theirs", "nfe": 8, "token_temp": 1, "text": f"</s>{texts[0]}</s>".replace(EOS, "</s>")}
    (tmp_path / "point.jsonl").write_text(json.dumps(point))
    (cell,) = imported_cells([tmp_path / "point.jsonl"], *[Registry().resolve(str(gpt2))] * 2, None)
    assert cell["gen_ppl"] == pytest.approx(perplexity(gpt2, texts[:1]), rel=1e-4)


def test_frontiers_of_packed_and_other_models_share_the_packed_human_text(tmp_path, mdlm, gpt2):
    cells = study_of(tmp_path, mdlm, gpt2, token_temp=[1, 0.9]).score().cells()
    others = cells.assign(model="other", setup="other", packed=None, human_entropy=0.0)
    (family,) = families(pd.concat([cells, others], ignore_index=True))
    assert len(family.frontiers) == 2 and family.human["entropy"] == cells["human_entropy"][0]
