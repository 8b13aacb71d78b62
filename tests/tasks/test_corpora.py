import gzip
import json
from collections import Counter

import huggingface_hub
import pandas as pd
import pytest
from scipy import stats
from support.checkpoints import save_masked_lm, tiny_tokenizer
from support.items import on_both
from support.paths import real_data
from support.studies import Study

from care_eval.errors import UserError
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus
from care_eval.study.tasks import TASKS
from care_eval.tasks.corpora import open_corpus, sotu_passages
from care_eval.tasks.prompts import Prompts
from care_eval.tasks.selection import select_documents


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Puts a data set into an empty Hugging Face cache as its download would, and goes offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(source, commit, files):
        repository = tmp_path / "hub" / f"datasets--{source.replace('/', '--')}"
        for name, texts in files.items():
            (repository / "snapshots" / commit / name).parent.mkdir(parents=True, exist_ok=True)
            pd.DataFrame({"text": texts}).to_parquet(repository / "snapshots" / commit / name)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    return publish


def opened(task, store):
    return open_corpus(Corpus(task=task, revision=TASKS[task].revision), StorePaths(store))


def test_openwebtext_is_the_last_100000_rows_at_the_pinned_commit(hub_cache, tmp_path):
    commit, last = "79d93d786212f7344586290adb811d4ae6a1762c", "plain_text/train-00079-of-00080.parquet"
    rows = [str(number) for number in range(100_172)]
    hub_cache("Skylion007/openwebtext", commit, {last: rows, "plain_text/train-00078-of-00080.parquet": ["early"]})
    hub_cache("Skylion007/openwebtext", "f" * 40, {last: ["a later commit"]})
    corpus = opened("openwebtext_prefix", tmp_path / "store")
    assert corpus.revision == commit
    assert list(corpus.documents(1)) == rows[172:]


def test_lm1b_joins_test_sentences_and_keeps_the_commit_of_its_first_download(hub_cache, tmp_path):
    test = "data/test-00000-of-00001.parquet"
    hub_cache("dvruette/lm1b", "a" * 40, {test: ["a b", "c", "d e f g", "h"], "data/train-00000.parquet": ["x y z"]})
    assert list(opened("lm1b_prefix", tmp_path / "store").documents(3)) == ["a b c", "d e f g"]
    hub_cache("dvruette/lm1b", "b" * 40, {test: ["changed"]})
    assert opened("lm1b_prefix", tmp_path / "store").revision == "a" * 40
    assert opened("lm1b_prefix", tmp_path / "another store").revision == "b" * 40


def test_an_unreachable_corpus_points_to_the_data_flag(hub_cache, tmp_path):
    with pytest.raises(UserError, match=r"Skylion007/openwebtext.*--data"):
        opened("openwebtext_prefix", tmp_path)


def test_the_embedded_corpus_is_clean_and_large_enough():
    texts = list(sotu_passages(192))
    assert len(texts) > 1000
    assert min(len(text.split()) for text in texts) >= 250
    assert not any(noise in text for text in texts for noise in ("[Laughter]", "[applause]", "Audience members."))
    assert min(len(text.split()) for text in sotu_passages(600)) >= 600


def test_a_seed_picks_uniformly_among_long_enough_documents():
    documents = ["long enough text", "too short"] * 10
    picks = Counter()
    for seed in range(500):
        own, others = select_documents(documents, seed, 2, 3, "corpus")
        assert len({*own, *others}) == 4
        picks.update(document.id for document in own)
    assert sorted(picks) == list(range(0, 20, 2))
    assert stats.chisquare(list(picks.values())).pvalue > 0.001


def test_too_few_documents_are_counted_in_the_error():
    with pytest.raises(UserError, match="has 1 documents of at least 2 words among its 3, but 2 are needed"):
        select_documents(["a b", "c", ""], 0, 2, 2, "corpus")


def test_models_with_different_tokenizers_get_the_same_documents(masked_lm, tmp_path):
    other = save_masked_lm(tmp_path / "pieces")
    tiny_tokenizer("<s> $A </s>", "pieces").save_pretrained(other)
    study = Study(tmp_path / "out", models=[str(masked_lm), str(other)], seeds=[1, 2]).prepare()
    ids = {}
    for job in study.plan.score_shards:
        prompts = Prompts.load(study.store.prompts(job.prompts.stem)).prompts
        ids.setdefault(job.prompts.seed, set()).add(tuple(prompt.prompt_id for prompt in prompts))
    assert len(ids[1]) == len(ids[2]) == 1
    assert ids[1] != ids[2]


def made_up_corpus(file, sentences_in_a_row):
    sentences = (f"On day {n} the café sold “{n % 7}” rolls — and {n % 11} buns." for n in range(10_000))
    rows = map(" ".join, zip(*[sentences] * sentences_in_a_row, strict=True))
    file.write_bytes(gzip.compress("".join(json.dumps({"text": row}) + "\n" for row in rows).encode()))
    return file


@on_both
@pytest.mark.parametrize(
    ("task", "name", "joined"), [("openwebtext", "owt/openwebtext_1000", 20), ("lm1b", "lm1b/test", 1)]
)
def test_corpora_at_the_papers_sizes(tmp_path, source, task, name, joined):
    file = real_data(f"{name}.jsonl.gz") if source == "real" else made_up_corpus(tmp_path / "a.jsonl.gz", joined)
    sizes = {"samples": 250, "prefix_tokens": 64, "generate_tokens": 128}
    study = Study(tmp_path, models=["roberta-base"], tasks=[f"{task}_prefix"], data=str(file), **sizes)
    made = Prompts.load(study.prepare().store.prompts(study.plan.shards[0].prompts.stem))
    with gzip.open(file, "rt") as lines:
        whole = " ".join(" ".join(json.loads(line)["text"].split()) for line in lines)
    assert len({prompt.prompt_id for prompt in made.prompts + made.others}) == 500
    for prompt in made.prompts:
        assert (len(prompt.prefix_ids), len(prompt.reference_ids)) == (64, 128)
        # A cut can fall inside a character of several bytes.
        assert all(" ".join(part.split()) in whole for part in (prompt.prefix + prompt.reference).split("\ufffd"))
