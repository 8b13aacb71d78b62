import json
from dataclasses import replace

import pandas as pd
import pytest
from support.downstream import save_long_model, saved
from support.own import CAPITALS, marks_of, own_study, questions_of, unloaded, written
from support.paths import ROOT
from support.studies import modification_times

import care_eval
from care_eval.errors import UserError
from care_eval.metrics.scorers import Scorers
from care_eval.protocols.answers import matching
from care_eval.protocols.prefix.scorer import TextScorer
from care_eval.stages.listings import prompts_of
from care_eval.store.files import read_table
from care_eval.tasks.prompts import spaced

TASK = """
from care_eval import QuestionTask

class Long(QuestionTask):
    name = "long"

    def prompt(self, item):
        return item["Word"] + " is"

    def score(self, item, answer):
        return len(item["word"]) > 3
"""
METRIC = """
from care_eval import SampleMetric

class Size(SampleMetric):
    name = "characters"
    higher = True

    def measure(self, text, item):
        return len(text)
"""
WORDS = [{"Word": word} for word in ("sun", "moon", "star", "sky")]
PROMPTS = ["We the people", "Tonight I", "Our nation is", "The"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_long_model(tmp_path_factory.mktemp("long"))


@pytest.mark.parametrize(
    ("match", "gold", "answer", "mark"),
    [
        (None, "Paris", ' "paris".\nQuestion: next', 1),
        (None, "Paris", "Paris, Texas", 0),
        (None, ["NYC", "New York"], "new  york", 1),
        (None, 1024, "It is $1,024.00 in all", 1),
        (None, 42.0, "42", 1),
        (None, "1,2", "1,2", 1),
        (None, "1,2", "1.2", 0),
        (None, "Apollo 11", "Gemini 11", 0),
        (None, "2 + 2\n#### 4", "so 4", 1),
        (None, "1969-07-20", "1970-01-20", 0),
        (None, "...", "", 0),
        ("exact", 4, "4.0", 0),
        ("math", "1e-3", "0.001", 1),
        ("math", r"\[\frac{1}{2}\]", r"$\frac12$", 1),
        ("numeric", "$18", "3 + 15 = 18", 1),
        ("numeric", "-5", "5", 0),
        ("numeric", 1e-05, "0.00001", 1),
        ("math", r"\frac{\sqrt2}{2}", r"\boxed{\frac{1}{\sqrt{2}}}", 1),
        ("math", "$x+1$", r"\boxed{x+2}", 0),
    ],
)
def test_an_answer_is_matched(tmp_path, match, gold, answer, mark):
    study = unloaded(tmp_path, "questions", [{"question": "?", "answer": gold}], study={"match": match})
    assert marks_of(study, [answer])["score"] == mark


def test_a_spreadsheets_decimal_commas_are_read_as_such(tmp_path):
    (data := tmp_path / "q.csv").write_bytes("\ufeffQuestion;Answer\r\nA?;1,250\r\nB?;0,5\r\n".encode())
    assert marks_of(unloaded(tmp_path, "questions", str(data)), ["1.25", "0,5"])["score"] == 1


@pytest.mark.parametrize(
    ("text", "match", "said"),
    [
        ("question\nA?\n", None, "has no field 'answer'"),
        ("question,answer\n", None, "no rows"),
        ("question,answer\nA?,\n", None, "line 2: answer must be"),
        ("question,answer\nA?,3 or 4\n", "numeric", "not plainly one number"),
        ("question,answer\nA?,3 dozen\n", "numeric", "not plainly one number"),
        ("question,answer\nA?,2\\pi\n", "numeric", "not plainly one number"),
        ("question;answer\nA?;1.250\nB?;0,5\n", None, "not plainly one number"),
        ('question,answer\nA?,"a\nb"\n', None, "several lines"),
    ],
)
def test_a_faulty_file_of_questions_is_named_without_a_model(tmp_path, text, match, said):
    with pytest.raises(UserError, match=said):
        study = unloaded(tmp_path, "questions", written(tmp_path / "q.csv", text), study={"match": match})
        matching.check(study.plan.score_shards[0], study.store)


def test_another_match_keeps_the_samples(tmp_path):
    one, other = (unloaded(tmp_path, "questions", CAPITALS, study={"match": m}).plan for m in ("exact", "math"))
    assert one.work[0].key == other.work[0].key and one.score_shards[0].stem != other.score_shards[0].stem


def test_whole_prompts_without_references_have_no_mauve_and_say_why(tmp_path, model, gpt2):
    data, scorers = written(tmp_path / "p.txt", "\n".join(PROMPTS)), {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    study = own_study(tmp_path, "prompts", data, model, study=scorers, token_temp=[0.5, 1]).score()
    assert list(study.samples()["prefix"]) == PROMPTS * 2
    cells = study.cells()
    assert cells["mauve"].isna().all() and cells["notes"].str.contains("the prompts have no references").all()
    assert cells["gen_ppl"].notna().all() and "human_entropy" not in cells


def test_references_are_joined_to_their_prompts_and_cut_to_the_generated_length(tmp_path, model, gpt2):
    rows = [{"text": text, "reference": "will rise again " * 9} for text in PROMPTS]
    scorers = {"evaluator": str(gpt2), "featurizer": str(gpt2)}
    study = own_study(tmp_path, "prompts", rows, model, study=scorers, generate_tokens=6).prepare()
    stored = pd.read_parquet(study.store.prompts(study.plan.work[0].prompts.stem))
    assert stored["reference"].str.startswith(" will").all() and set(stored["reference_ids"].map(len)) == {6}


@pytest.mark.parametrize(
    "whole",
    [
        *("It costs| $5 now", 'He said| "Go"', "He said| “Go”", "He said| 'so'", "It is| -5", "It is| .5", "See| (a)"),
        *("Ask| @bob", "It is| #1", "In the| ’90s", "So| 🙂", "Dijo| ¿qué?", "One| - two", "Then| élan", "A| *b*"),
        *("He left|, and", "He left|.", "It is 5|% up", "John|'s dog", 'Go|" he said', "well|-known", "(so|) on"),
        *("Ends in a space |$5", "Has its own|\nline", "Has none|"),
    ],
)
def test_a_reference_gets_the_space_that_a_writer_would_put(whole):
    prompt, reference = whole.split("|")
    assert spaced(prompt, reference.removeprefix(" ")) == spaced(prompt, reference) == reference


def test_a_reference_that_was_stored_without_its_space_is_scored_with_it(tmp_path, model, gpt2):
    rows, scorers = [{"text": text, "reference": "$5 now"} for text in PROMPTS], {"evaluator": str(gpt2)}
    study = own_study(tmp_path, "prompts", rows, model, study=scorers | {"featurizer": "ngram"}).score()
    job, right = study.plan.score_shards[0], study.cells()["ppl_human"][0]
    prompts = prompts_of(job, study.store)
    assert {prompt.reference for prompt in prompts.prompts} == {" $5 now"}
    stored = replace(prompts, prompts=[replace(prompt, reference="$5 now") for prompt in prompts.prompts])

    def ppl_human(version):
        scoring, cell = job.scoring.model_copy(update={"version": version}), study.plan.work[0]
        readers = Scorers(scoring.evaluator, scoring.featurizer, study.store)
        scorer = TextScorer(job.model_copy(update={"scoring": scoring}), stored, study.store, readers)
        return scorer(cell, read_table(study.store.samples(cell))[0], None)[0]["ppl_human"]

    assert ppl_human(job.scoring.version) == right != ppl_human(1)


def test_a_plugins_task_asks_and_marks_in_its_own_way(tmp_path):
    study = unloaded(tmp_path, "long", WORDS, top={"plugins": [written(tmp_path / "task.py", TASK)]})
    assert questions_of(study)[1].text == "moon is"
    assert marks_of(study, [""] * 4)["item_scores"] == [0, 1, 1, 0]


def test_mending_a_scorer_keeps_the_samples_and_changing_the_prompt_does_not(tmp_path):
    def keys(text):
        plan = unloaded(tmp_path, "long", WORDS, top={"plugins": [written(tmp_path / "task.py", text)]}).plan
        return plan.work[0].key, plan.score_shards[0].scoring.key

    first, mended, reworded = keys(TASK), keys(TASK.replace("> 3", "> 4")), keys(TASK.replace('" is"', '" was"'))
    assert mended[0] == first[0] != reworded[0] and mended[1] != first[1]
    assert keys(TASK + METRIC)[0] == first[0]


@pytest.mark.parametrize(
    ("result", "said"), [("2", "from 0 to 1"), ("None", "from 0 to 1"), ("1 / 0", "line 11: Zero")]
)
def test_a_faulty_scorer_is_named(tmp_path, result, said):
    plugin = written(tmp_path / "task.py", TASK.replace('len(item["word"]) > 3', result))
    with pytest.raises(UserError, match=said):
        marks_of(unloaded(tmp_path, "long", WORDS, top={"plugins": [plugin]}), [""] * 4)


def test_a_scorer_that_raises_costs_its_cell_only(tmp_path, model):
    grid = {"steps": [1, 2, 4], "token_temp": [1]}
    texts = own_study(tmp_path, "questions", CAPITALS, model, **grid).generate().samples()
    fatal = texts[texts["steps"] == 2]["text"].iloc[0]
    assert (texts["text"] == fatal).sum() == 1
    plugin = written(tmp_path / "metric.py", METRIC.replace("len(text)", f"1 / (text != {fatal!r})"))
    study = own_study(tmp_path, "questions", CAPITALS, model, top={"plugins": [plugin]}, **grid).generate()
    with pytest.raises(UserError, match="ZeroDivisionError"):
        study.score_samples()
    scored = pd.concat(map(pd.read_parquet, (study.store.root / "scores").rglob("*.parquet")))
    assert sorted(scored["steps"]) == [1, 4]


def test_a_metric_cannot_take_a_built_in_columns_name(tmp_path):
    plugin = written(tmp_path / "metric.py", METRIC.replace("characters", "ppl"))
    with pytest.raises(UserError, match="named like a built-in column"):
        unloaded(tmp_path, "questions", CAPITALS, top={"plugins": [plugin]})


@pytest.mark.usefixtures("jobs_in_process")
def test_a_metric_that_is_added_generates_nothing_and_gets_a_verdict_by_document(tmp_path):
    grid = {"model": "markov", "tasks": "sotu_prefix", "strategy": ["none", "random_order"], "steps": 4, "seeds": 1}
    sizes = {"unmask_temp": 0.5, "samples": 30, "prefix_tokens": 4, "generate_tokens": 8}
    care_eval.run(**grid, **sizes, outputs=tmp_path / "out", products="cells")
    before = modification_times(tmp_path / "out/store/samples")
    results = care_eval.rescore(outputs=tmp_path / "out", plugin=written(tmp_path / "metric.py", METRIC))
    assert modification_times(tmp_path / "out/store/samples") == before
    assert (results.cells["acceptance"] == 1).all()
    lengths = [results.samples(strategy=name)["text"].str.len().to_numpy() for name in grid["strategy"]]
    assert list(results.cells["characters"]) == pytest.approx([each.mean() for each in lengths])
    (tmp_path / "metric.py").unlink()
    (row,) = results.compare("none", "random_order", metric="characters").to_dict("records")
    assert row["unit"] == "document" and row["se"] == pytest.approx(pd.Series(lengths[0] - lengths[1]).sem())


@pytest.mark.usefixtures("jobs_in_process")
def test_the_manuals_task_and_metric_reach_budgets_verdicts_tables_the_site_and_a_rerun(tmp_path, model, command):
    blocks = [b.partition("```")[0] for b in (ROOT / "docs/own-tasks.md").read_text().split("```python\n")[1:]]
    assert len(blocks) == 2 and all(len(block.splitlines()) < 20 for block in blocks)
    plugins = [written(tmp_path / f"plugin{number}.py", block) for number, block in enumerate(blocks)]
    data = saved(tmp_path / "words.jsonl", [{"word": row["Word"]} for row in WORDS * 3])
    grid = {"model": model, "tasks": "backwards", "strategy": ["none", "high_entropy"], "nfe": [2, 4], "seeds": 2}
    sizes = {"unmask_temp": 0.5, "token_temp": 1, "generate_tokens": 4}
    results = care_eval.run(**grid, **sizes, data=data, plugin=plugins, outputs=tmp_path / "out", archive=True)
    assert set(results.compare("high_entropy", "none", task="backwards")["metric"]) == {"score", "words"}
    assert "words" in (tmp_path / "out/tables/own_tasks.md").read_text()
    assert "words" in set(results.table("anova")["metric"])
    assert (tmp_path / "out/figures/metrics_vs_nfe.pdf").is_file()

    assert command("site", "--outputs", tmp_path / "out", "--into", tmp_path / "site")[0] == 0
    assert any(json.dumps("Words") in file.read_text() for file in (tmp_path / "site").rglob("*.js"))
    rerun = "verify", tmp_path / "out/archive.zip", "--rerun", "--local", data, model
    assert "runs its author's code" in command(*rerun)[2]
    assert command(*rerun, "--plugin", *plugins)[0] == 0
