import json
import re
import shutil

import pandas as pd
import pytest
from support.checkpoints import save_gpt2, sotu_texts
from support.studies import care_eval, modification_times

QUICK = "--strategy none --steps 4 --unmask_temp 0 --seeds 1 --tasks sotu_prefix --samples 4"


@pytest.mark.usefixtures("jobs_in_process")
def test_run_then_rerun_then_metrics_from_an_awkward_folder(tmp_path, masked_lm, gpt2, corpus, command):
    odd = "é it's {a} $(touch oops)"
    shutil.copytree(masked_lm, tmp_path / f"model {odd}")
    shutil.copy(corpus, tmp_path / f"data {odd}.jsonl")
    (tmp_path / "config.yaml").write_text("studies: {stray: {grids: 1}}")
    outputs = tmp_path / f"out {odd}"
    run = ["run", "--model", f"model {odd}", "--data", f"data {odd}.jsonl", "--outputs", outputs.name]
    run += ["--strategy", "none", "random", "--steps", 6, "--unmask-temp", 0, "--seeds", 1, "--samples", 22]
    run += ["--prefix_tokens", 4, "--generate-tokens", 8, "--evaluator", gpt2, "--featurizer", gpt2]
    run += ["--products", "anova", "pareto"]

    first = care_eval(*run, cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert f"{outputs.name}/tables" in first.stdout
    assert re.search("Not built: the table anova.* two or more seeds", first.stdout)
    cells = pd.read_parquet(outputs / "tables/cells.parquet")
    assert cells[["model", "task", "seed", "nfe"]].values.tolist() == [
        [f"model {odd}", "openwebtext_prefix", 42, nfe] for nfe in (6, 7)
    ]
    assert (outputs / "figures/pareto.pdf").exists()
    assert not list(tmp_path.rglob("oops"))

    def results():
        return {
            key: time
            for name in ("store", "tables", "figures")
            for key, time in modification_times(outputs / name).items()
        }

    before, samples = results(), modification_times(outputs / "store/samples")
    assert care_eval(*run, cwd=tmp_path).stdout == first.stdout
    assert results() == before
    assert "4 cells: 2 stored, 2 to generate" in care_eval(*run, "--seeds", 2, "--dry_run", cwd=tmp_path).stdout

    shutil.rmtree(tmp_path / f"model {odd}")
    (tmp_path / f"data {odd}.jsonl").unlink()
    again = care_eval("metrics", "--outputs", outputs, "--evaluator", save_gpt2(tmp_path / "other", seed=1))
    assert again.returncode == 0, again.stderr
    rescored = pd.read_parquet(outputs / "tables/cells.parquet")
    assert modification_times(outputs / "store/samples") == samples
    assert rescored["evaluator"].tolist() == ["other"] * 2
    assert (rescored["ppl"] != cells["ppl"]).all()
    assert rescored["mauve"].tolist() == cells["mauve"].tolist()

    save_gpt2(tmp_path / "other", seed=2)
    assert command("metrics", "--outputs", outputs)[0] == 0
    assert (pd.read_parquet(outputs / "tables/cells.parquet")["ppl"] != rescored["ppl"]).all()

    next(iter(samples)).unlink()
    refused = care_eval("metrics", "--outputs", outputs)
    assert refused.returncode == 2
    assert "1 of 2 cells are missing" in refused.stderr


def test_a_long_list_of_what_was_not_built_is_left_to_the_summary(command, tmp_path):
    lacking = ["anova", "compute_matched", "gsm8k", "tuning"]
    status, output, _ = command(
        "run", "--model", "markov", *QUICK.split(), "--products", *lacking, "--outputs", tmp_path
    )
    summary = (tmp_path / "summary.txt").read_text()
    assert status == 0
    assert all(f"the table {name}" in summary and f"the table {name}" not in output for name in lacking)
    assert output.startswith(summary.partition("Not built")[0])
    assert f"{tmp_path}/summary.txt has the list" in output


def test_a_mistake_found_inside_a_job_is_one_message(tmp_path, masked_lm, gpt2):
    scorers = ["--evaluator", gpt2, "--featurizer", "ngram"]
    done = care_eval("run", "--model", masked_lm, *QUICK.split(), *scorers, "--samples", 9999, "--outputs", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("\n") == 1
    assert "but 9999 are needed" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--strategy high_entrpy", "--strategy: Unknown strategy 'high_entrpy'. Did you mean 'high_entropy'?"),
        ("--unmask_temp -0.5", "--unmask_temp: Input should be greater than or equal to 0"),
        ("--products paretto", "Did you mean 'pareto'?"),
        ("--steps 0", "--steps"),
        ("--steps many", "invalid int value"),
        ("--seeds 0", "--seeds is a count"),
        ("--batch_size 0", "--batch_size"),
        ("--model robertabase", "Did you mean 'roberta-base'?"),
        ("--model ./absent", "Unknown model './absent'"),
        ("--data absent.jsonl", "absent.jsonl does not exist"),
        ("--temperature 1", "unrecognized arguments: --temperature"),
    ],
)
def test_a_mistake_in_the_flags_is_refused_before_anything_is_written(command, tmp_path, flags, message):
    status, output, errors = command(
        "run", "--model", "markov", *QUICK.split(), *flags.split(), "--outputs", tmp_path / "o"
    )
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not (tmp_path / "o").exists()


def test_metrics_needs_a_run(command, tmp_path):
    status, _, errors = command("metrics", "--outputs", tmp_path)
    assert status == 2
    assert "holds no finished samples" in errors


def test_list_names_what_run_accepts(command):
    status, output, _ = command("list")
    assert status == 0
    assert {"roberta-base", "running_confidence", "lm1b_prefix", "pareto"} <= set(output.split())


@pytest.fixture
def score(command, tmp_path, gpt2):
    def run(generations, references):
        for name, rows in (("generations", generations), ("references", references)):
            rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        files = ["--generations", tmp_path / "generations.jsonl", "--references", tmp_path / "references.jsonl"]
        status, output, errors = command("score", *files, "--evaluator", gpt2, "--featurizer", gpt2, "--json")
        return json.loads(output) if status == 0 else (status, errors)

    return run


def snippets(count):
    return [" ".join(text.split()[:12]) for text in sotu_texts()[:count]]


def test_score_of_a_set_against_itself(score):
    scores = score(snippets(44), snippets(44))
    assert scores["mauve"] == scores["mauve_pooled"] == scores["mauve_unfiltered"] == pytest.approx(1)
    assert scores["ppl"] == scores["ppl_human"]
    assert 0 < scores["mauve_human"] <= 1
    assert (scores["n"], scores["acceptance"], scores["nfe"]) == (44, 1, None)


@pytest.mark.parametrize(
    ("dress", "note"),
    [
        ("{}<|endoftext|><|endoftext|>", "22 texts ended in end or padding tokens, which were removed (<|endoftext|>)"),
        ("[CLS] {} [SEP] [PAD] [PAD]\n", "22 texts began with special tokens, which were removed ([CLS])"),
        ("<s>{}\n<|eot_id|></s><pad>", "(<pad> </s> <|eot_id|>)"),
        ("{}\r\n", "22 texts ended in a line break"),
    ],
)
def test_score_takes_no_leftover_for_text(score, dress, note):
    texts = snippets(22)
    dressed = [dress.format(text) for text in texts]
    clean, found, swapped = score(texts, texts), score(dressed, texts), score(texts, dressed)
    assert note in found["notes"] and note.replace("texts", "references") in swapped["notes"]
    assert found | {"notes": ""} == clean | {"notes": ""} == swapped | {"notes": ""}


def test_score_keeps_a_token_within_a_text_and_says_so(score):
    scores = score(["One [SEP] two three", "<|endoftext|>"], ["One [SEP] two three", "four"])
    assert (scores["n_empty"], scores["ppl"]) == (1, scores["ppl_human"])
    assert "1 texts hold special tokens that were scored as plain text ([SEP])" in scores["notes"]


def test_score_cuts_whole_documents_to_the_length_of_the_texts(score, gpt2):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(gpt2)
    documents = [text.encode("ascii", "ignore").decode() for text in sotu_texts()[:30]]
    scores = score([tokenizer.decode(tokenizer.encode(text)[:20]) for text in documents], documents)
    assert scores["mauve"] == pytest.approx(1)
    assert "30 references were cut to the longest text's 20 tokens" in scores["notes"]


def test_score_conditions_on_the_prefix_and_warns_of_a_repeated_one(score):
    rows = [{"prefix": "We know", "text": f" {text}"} for text in snippets(4)]
    assert score(rows, rows)["ppl"] != score([row["text"] for row in rows], rows)["ppl"]
    repeated = [{"prefix": row["prefix"], "text": row["prefix"] + row["text"]} for row in rows]
    assert "repeat their prefix" in score(repeated, rows)["notes"]


def test_score_of_empty_texts_and_empty_files(score):
    scores = score([""] * 25, snippets(30))
    assert (scores["acceptance"], scores["mauve"], scores["ppl"]) == (0, None, None)
    assert score([], snippets(3))[0] == score(snippets(3), [""])[0] == 2
