"""Mistakes in a corpus, a size or a name: each gets a message, and what is stored is kept."""

import json
import shutil
from collections import Counter

import pytest
from support.checkpoints import sotu_texts
from support.studies import Study, config_of, modification_times

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.protocols.prefix.scorer import context_notes
from care_eval.store.manifests import job_notes
from care_eval.study.specs import Corpus
from care_eval.tasks.prompts import Prompts
from care_eval.tasks.selection import select_documents


def prompts_of(study):
    return Prompts.load(study.prepare().store.prompts(study.plan.shards[0].prompts.stem))


@pytest.mark.parametrize("uses_network", [False, True])
def test_a_spreadsheet_corpus_gives_the_clean_prompts_and_counts(tmp_path, masked_lm, uses_network):
    texts = [*(" ".join(text.replace('"', "").split()[:30]) for text in sotu_texts()[:20]), "Too short."]
    (tmp_path / "clean.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    rows = "".join(f'{number};"{text}"\r\n' for number, text in enumerate(texts))
    (tmp_path / "saved.csv").write_bytes(f"My corpus\r\nID;Text\r\n{rows};\r\n".encode("utf-16"))
    grid = {"models": [str(masked_lm) if uses_network else "markov"], "seeds": [1, 2]}
    clean, saved = (Study(tmp_path, data=str(tmp_path / name), **grid) for name in ("clean.jsonl", "saved.csv"))
    assert prompts_of(saved).prompts == prompts_of(clean).prompts
    short = ["saved.csv: left out 1 of 21 documents, which have under 16 words"] * uses_network
    assert job_notes(saved.jobs.manifests()) == ["saved.csv: skipped 1 line above the header and 1 blank line", *short]


def test_a_long_document_keeps_its_opening_as_it_is():
    book = "".join(f" word{number}\n" for number in range(20_000))
    ((_, kept),) = select_documents([book], 0, 1, 500, "corpus").prompts
    assert book.startswith(kept)
    assert 500 < len(kept.split()) < 20_000


def test_a_study_that_cannot_be_made_leaves_the_store_as_it_was(tmp_path, masked_lm, corpus):
    Study(tmp_path).generate()
    before = modification_times(tmp_path / "store/samples")
    for grid, message in (
        ({"samples": 9999}, "but 9999 are needed"),
        ({"generate_tokens": 9999}, "has 0 documents of at least 10003 words"),
        ({"generate_tokens": 120}, "has a context of 122 tokens.*add up to 124"),
    ):
        with pytest.raises(UserError, match=message):
            Study(tmp_path, models=[str(masked_lm)], data=str(corpus), **grid).generate()
    assert modification_times(tmp_path / "store/samples") == before != {}


def test_a_filter_that_rejects_everything_gives_no_number_and_keeps_the_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("care_eval.metrics.measure.is_english", lambda text: False)
    study = Study(tmp_path).score()
    assert study.cells()[["mauve", "ppl", "self_bleu"]].isna().all(axis=None)
    assert study.cells()["notes"].str.contains("the filter rejected every text").all()
    assert Counter(study.samples()["strategy"]) == {"none": 6, "high_entropy": 6}


def test_a_canvas_beyond_a_scorers_context_is_noted(tmp_path, masked_lm, gpt2):
    short = shutil.copytree(gpt2, tmp_path / "short")
    (short / "config.json").write_text(json.dumps(json.loads((gpt2 / "config.json").read_text()) | {"n_positions": 16}))

    def notes(generate_tokens):
        scorers = dict.fromkeys(("evaluator", "featurizer"), str(short))
        study = Study(tmp_path, None, scorers, models=[str(masked_lm)], generate_tokens=generate_tokens)
        return "; ".join(context_notes(study.plan.score_shards[0], study.store))

    assert notes(12) == ""
    assert (
        notes(13)
        == "the canvas of 17 tokens passes the context of short, 16, so ppl is read in windows that overlap by half"
    )
    assert notes(17).endswith("; MAUVE sees the first 16 of 17 generated tokens")


def test_a_featurizer_that_counts_positions_from_the_padding_sees_fewer_tokens(tmp_path, masked_lm, gpt2):
    short = shutil.copytree(masked_lm, tmp_path / "short")
    changed = {"model_type": "roberta", "max_position_embeddings": 18, "pad_token_id": 1}
    (short / "config.json").write_text(json.dumps(json.loads((short / "config.json").read_text()) | changed))
    scorers = {"evaluator": str(gpt2), "featurizer": str(short)}
    study = Study(tmp_path, None, scorers, models=[str(masked_lm)], generate_tokens=17)
    assert "MAUVE sees the first 16 of 17" in str(context_notes(study.plan.score_shards[0], study.store))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_of({"models": {"roberta-bse": {"revision": "a"}}}), "Did you mean 'roberta-base'"),
        (config_of({"models": {"mine": {"source": "a/b", "family": "lada"}}}), "Did you mean 'llada'"),
        (config_of({"shard_by": ["model", "task", "seeds"]}), "Did you mean 'seed'"),
        (config_of(strategies=["None"]), "Did you mean 'none'"),
        (config_of(strategies=["random:fraction=0.1", "block=8"]), "within quotes"),
        (config_of(seeds="3"), "count or one seed"),
        (config_of(samples=10**9), "less than or equal to 1000000"),
        (config_of(data="C:\0ne"), "single quotes"),
    ],
)
def test_a_mistake_in_a_config_is_refused_with_its_fix(config, message):
    with pytest.raises(UserError, match=message):
        Jobs(parse_config(config))


def test_a_stored_task_cannot_name_a_path():
    with pytest.raises(ValueError, match="Unknown task"):
        Corpus.model_validate_json('{"task": "../../elsewhere"}')


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("anvoa scores.csv", "Did you mean 'anova'?"),
        ("run --model markov --unmask_tmp 0", "Did you mean '--unmask_temp'? See `care-eval run --help`"),
        ("plan --configfile absent.yaml", "Cannot read absent.yaml"),
    ],
)
def test_a_misspelt_word_on_the_command_line_is_named(command, words, message):
    status, output, errors = command(*words.split())
    assert (status, output) == (2, "")
    assert message in errors


def test_equal_and_repeated_flags_are_one_cell(command, tmp_path):
    flags = "--model markov markov --tasks sotu_prefix sotu_prefix --strategy random random:fraction=.150 --steps 8 08"
    flags += " --unmask_temp 0 0.0 -0 0.1 --unmask-temp 0.10 1e-1 --token_temp 1 1.0 --seeds 1 --dry_run"
    assert command("run", *flags.split(), "--outputs", tmp_path)[1].startswith("2 cells")
