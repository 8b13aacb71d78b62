import json
import shutil

import pandas as pd
import pytest
from support.checkpoints import save_masked_lm
from support.downstream import SUMS, save_long_model, saved, study_of
from support.items import items_file
from support.loading import checkpoint
from support.samples import checked_samples
from support.studies import Study, config_of

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.protocols.answers.items import Question
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.protocols.answers.tables import downstream_table
from care_eval.runner.preflight import preflight
from care_eval.stages.report.tabulate import derive_table
from care_eval.study.tasks import TASKS
from care_eval.tasks import corpora
from care_eval.tasks.prompts import Prompts


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_long_model(tmp_path_factory.mktemp("long"))


def prompts_of(study, number=0):
    return Prompts.load(study.store.prompts(study.plan.score_shards[number].prompts.stem)).prompts


@pytest.mark.parametrize("source", ["made_up", pytest.param("real", marks=pytest.mark.slow)])
def test_a_model_runs_all_three_tasks_and_their_tables_are_built(tmp_path, source, needs_sandbox):
    model = "modernbert-base" if source == "real" else str(save_masked_lm(tmp_path / "m", max_position_embeddings=900))
    files = {"humaneval": "humaneval/test", "gsm8k": "gsm8k/test", "hellaswag": "hellaswag/validation_1000"}
    grid = {"models": model, "strategies": ["none", "high_entropy"], "steps": 1, "seeds": [42]}
    grid |= {"samples": 2, "generate_tokens": 8}
    grids = [grid | {"tasks": task, "data": str(items_file(source, file, tmp_path))} for task, file in files.items()]
    study = Study(tmp_path, {"allow_code_execution": True}, {"grids": grids, "likelihood_draws": 1}).score()
    cells = study.cells()
    assert cells[["task", "nfe", "token_temp"]].values.tolist() == [[task, nfe, 0] for task in files for nfe in (1, 3)]
    assert cells["score"].between(0, 1).all() and cells["mauve"].isna().all()
    assert checked_samples(study, "unanswered", "score_numeric", "score_likelihood")["right_answer"].notna().all()
    assert {*files, "contrasts", "nfe_audit"} <= set(study.plan.record.tables)
    for table in study.plan.record.tables[1:]:
        derive_table(study.layout, study.record, table)
    for task, column in zip(files, ("timed_out", "score_numeric", "score_likelihood_norm"), strict=True):
        assert pd.read_parquet(study.layout.table("test", task))[column].notna().tolist() == [True, True]
        assert "unequal NFE: 1 and 3" in study.layout.table("test", task, "md").read_text()


def test_all_seeds_get_the_same_items_and_no_example_gives_its_own_answer_away(tmp_path, model):
    study = study_of(tmp_path, "gsm8k", model, seeds=[1, 2], samples=7).score()
    assert prompts_of(study, 0) == prompts_of(study, 1)
    for prompt in prompts_of(study):
        question = json.loads(prompt.reference)["question"]
        assert (prompt.prefix.count("Question:"), prompt.prefix.count(question)) == (5, 1)
    assert study.cells()["notes"].str.contains("the data file's first rows").all()
    assert study.cells()["item_scores"].map(len).tolist() == [7] * 4

    shots = saved(tmp_path / "shots.jsonl", [{"question": "Own?", "answer": f"#### {n}"} for n in range(4)])
    other = study_of(tmp_path, "gsm8k", model, shots=shots, samples=99).score()
    assert prompts_of(other)[0].prefix.count("Own?") == 4
    assert other.cells()["notes"].str.contains("all 9 items are used").all()


def test_an_example_with_the_items_question_is_passed_over_whatever_its_answer(tmp_path, model):
    copies = [{"question": text, "answer": "Plainly\n#### 1"} for text in ("What is 0 + 1?", " what is 0+1? ")]
    shots = saved(tmp_path / "shots.jsonl", [*copies, *({"question": "Own?", "answer": "#### 7"},) * 4])
    first, second, *_ = prompts_of(study_of(tmp_path, "gsm8k", model, shots=shots, samples=9).prepare())
    assert [(p.prefix.count("Plainly"), p.prefix.count("Own?")) for p in (first, second)] == [(0, 4), (2, 2)]


def test_a_module_that_the_sandbox_lacks_is_named(tmp_path, model, needs_sandbox, monkeypatch):
    monkeypatch.setattr("care_eval.protocols.answers.programs.program", lambda doc, answer: "import sympy")
    cell = study_of(tmp_path, "humaneval", model, {"allow_code_execution": True}).score().cells().iloc[0]
    assert (cell["score"], cell["missing_module"]) == (0, 1)
    assert "2 of 2 programs fail for want of a module in the sandbox: sympy" in cell["notes"]


def test_the_hubs_layout_gives_the_test_items_and_the_training_examples(tmp_path, model, monkeypatch):
    folder = tmp_path / "0123abc"
    for name, rows in {"main/test": SUMS[:2], "main/train": SUMS[4:], "socratic/test": SUMS}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_parquet(folder / f"{name}-00000-of-00001.parquet")
    monkeypatch.setattr(corpora, "snapshot", lambda *arguments, **options: folder)
    first, _ = prompts_of(study_of(tmp_path, "gsm8k", model, data=None).prepare())
    assert first.prefix.startswith("Question: What is 4 + 1?") and "What is 0 + 1?" in first.prefix


def test_an_instruction_model_gets_its_chat_template_and_no_second_start_token(tmp_path, family_folder, monkeypatch):
    from care_eval.models.network import Framing

    folder, laid_out, original = family_folder("dream"), [], Framing.lay_out
    monkeypatch.setattr(Framing, "lay_out", lambda *given: laid_out.append(original(*given)) or laid_out[-1])
    entry = {"source": str(folder), "bos_id": 5, "chat": True, "chat_format": "<|im_start|>{question}<|im_end|>"}
    chat = study_of(tmp_path, "humaneval", "own", {"models": {"own": entry}}, strategies=["none"]).generate()
    prompt = prompts_of(chat)[0]
    assert prompt.prefix.startswith("<|im_start|>Write a solution") and prompt.prefix.rstrip().endswith("return 1")
    assert laid_out[-1][0][0, : len(prompt.prefix_ids)].tolist() == prompt.prefix_ids
    plain = study_of(tmp_path, "humaneval", "own", {"models": {"own": entry | {"chat": False}}}).generate()
    assert (prompts_of(plain)[0].prefix[:8], laid_out[-1][0][0, 0]) == ("def f():", 5)


def test_a_sentencepiece_tokenizer_keeps_the_first_lines_four_spaces(family_folder):
    codec = checkpoint(family_folder("diffullama"), family="diffullama").codec
    prompt, (body,) = codec.encode_choices("def f():", ["    return 1"])
    assert codec.continuation(prompt, body)[0] == "    return 1" != codec.decode(body)


def test_likelihoods_are_estimated_once_for_all_strategies_and_resume(tmp_path, model):
    def run():
        return study_of(tmp_path, "hellaswag", model, None, {"likelihood_draws": 3}, samples=20, unmask_temp=[0, 1])

    study = run().score()
    before = study.cells()
    # Twenty copies of one story, with each label five times.
    assert before["nfe_likelihood"].tolist() == [12] * 4 and before["score_likelihood"].nunique() == 1
    first, second = sorted((study.store.root / "choices").rglob("*.parquet"))
    second.unlink()
    kept = first.stat().st_mtime_ns
    pd.testing.assert_frame_equal(run().score().cells(), before)
    assert first.stat().st_mtime_ns == kept


def test_code_runs_only_with_consent_and_a_sandbox_and_only_once(tmp_path, model, needs_sandbox, monkeypatch):
    def check(study):
        pending = {"score_shard": [job.stem for job in study.plan.score_shards]}
        preflight(study.jobs, pending, on_cluster=False, wants_gpus=False)

    refused, allowed = (study_of(tmp_path, "humaneval", model, {"allow_code_execution": b}) for b in (False, True))
    for attempt in (check, Study.score):
        with pytest.raises(UserError, match="--allow_code_execution"):
            attempt(refused)
    with monkeypatch.context() as without:
        without.setenv("PATH", "")
        with pytest.raises(UserError, match="bwrap is not installed"):
            check(allowed)
    scores = allowed.score().cells()["score"]
    shutil.rmtree(allowed.store.root / "scores")
    assert refused.score().cells()["score"].equals(scores)


def test_what_cannot_answer_is_refused(tmp_path, masked_lm):
    with pytest.raises(UserError, match="markov knows 256 words"):
        Jobs(parse_config(config_of(tasks=["gsm8k"])))
    with pytest.raises(UserError, match=r"context of \d+ tokens of text, but gsm8k has a prompt of \d+ tokens"):
        study_of(tmp_path, "gsm8k", str(masked_lm)).prepare()


@pytest.mark.parametrize("marks", [[1, 0, 0, 0], [1]])
def test_a_new_task_is_one_declaration(tmp_path, model, monkeypatch, marks):
    task = AnswerTask(
        name="echo",
        summary="repeat a word",
        source="echo",
        read=lambda records: [{"word": record.text("word")} for record in records],
        ask=lambda doc, shots, chat: Question(f"Say {doc['word']}:"),
        mark=lambda docs, answers, execute: {"score": marks, "length": [2] * len(docs)},
        further=("length",),
    )
    monkeypatch.setitem(TASKS, "echo", task)
    data = saved(tmp_path / "words.jsonl", [{"word": word} for word in ("we", "the", "people", "of")])
    study = Study(tmp_path / "out", models=[model], tasks=["echo"], data=data, steps=[2], samples=4)
    if len(marks) < 4:
        with pytest.raises(UserError, match="a value for every item"):
            study.score()
    else:
        table = downstream_table("echo", study.score().cells())
        assert table[["score", "length", "token_temp"]].values.tolist() == [[0.25, 2, 0]] * 2
