import json
import shutil
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qs

import pandas as pd
import pytest
import torch
from support.checkpoints import save_masked_lm
from support.downstream import saved
from support.figures import faults
from support.items import on_both
from support.loading import checkpoint
from support.paths import real_data
from support.samples import checked_samples
from support.studies import Study

from care_eval.cli.pb import main
from care_eval.errors import UserError
from care_eval.metrics.networks import load_featurizer
from care_eval.protocols.parallelbench import items
from care_eval.protocols.parallelbench.items import generated_rows
from care_eval.protocols.parallelbench.marks import bertscores, check_grammar
from care_eval.protocols.parallelbench.names import PB_TASKS, TEXT_TASKS, stem_of
from care_eval.site.boards import measured_boards
from care_eval.stages.report.draw import draw_figure
from care_eval.stages.report.tabulate import derive_table
from care_eval.study.fingerprints import fingerprint
from care_eval.tasks.prompts import Prompts

COPY, WORDS = "parallelbench_waiting_line_copy", "parallelbench_text_writing_words_to_sentence_easy"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_masked_lm(tmp_path_factory.mktemp("long") / "tiny", max_position_embeddings=700))


@pytest.fixture
def languagetool():
    """A stand-in for the protocol, which finds an error in every text of odd length."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200 if (self.path, form["language"]) == ("/v2/check", ["en-US"]) else 404)
            self.end_headers()
            reply = {"software": {"version": "6.0"}, "matches": [{}] * (len(form["text"][0]) % 2)}
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def pb(capsys):
    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def study_of(folder, model, data, tasks, options=None, **grid):
    grid = {"strategies": ["pb_random"], "steps": [2], "samples": 3, "generate_tokens": 8} | grid
    return Study(folder, None, options, models=[model], data=data and str(data), tasks=tasks, **grid)


def prompt_of(study, number=0):
    return Prompts.load(study.store.prompts(study.plan.score_shards[number].prompts.stem)).prompts[0]


def table_of(study, name):
    derive_table(study.layout, study.record, name)
    return pd.read_parquet(study.layout.table("test", name))


def made_up_2025(folder):
    """That edition's layout: rows that hold their examples, and a folder's templates in one file."""
    text = "The owl sat on a fence."
    answer = {"words": ["owl"], "summary": "An owl sat.", "text": text}
    templates = defaultdict(dict)
    for task, (_, name) in PB_TASKS.items():
        file = folder / f"{stem_of(task, '2025')}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        of_text = [{"input": {"text": text}, "answer": answer, "prompt": "Retell: {text}"}] * 3
        rows = of_text if task in TEXT_TASKS else list(islice(generated_rows(name), 3))
        templates[file.parent][stem_of(task, "2025")] = {"prompt": rows[0]["prompt"]}
        saved(file, [{field: row[field] for field in ("input", "answer")} for row in rows])
    for group, prompts in templates.items():
        (group / "task_config.yaml").write_text(json.dumps(prompts))
    return folder


@on_both
def test_all_17_tasks_of_2025_without_a_server_and_with_one(tmp_path, model, languagetool, source):
    data = real_data("parallelbench/tasks") if source == "real" else made_up_2025(tmp_path / "items")
    study = study_of(tmp_path, model, data, ["parallelbench_all"]).score()
    rows = table_of(study, "parallelbench")
    assert set(rows[rows["score"].isna()]["task"]) == set(TEXT_TASKS)
    assert (len(rows), set(rows["tokens_per_step"]), set(rows["edition"])) == (17, {4}, {"2025"})
    assert checked_samples(study, "tokens_per_step")[["answer", "right_answer"]].notna().all(axis=None)
    assert "covers 12 of the 17 tasks" in table_of(study, "pbx")["notes"][0]
    draw_figure(study.layout, study.record, "speed_quality")
    assert faults(study.layout.figure("test", "speed_quality")) == []

    options = {"languagetool": languagetool, "bertscore_model": model}
    scored = study_of(tmp_path, model, data, ["parallelbench_all"], options).score()
    assert (scored.total("cells_computed"), table_of(scored, "pbx")["tasks"][0]) == (0, 17)
    cell = scored.cells().set_index("task").loc["parallelbench_text_writing_paraphrasing"]
    product = cell["item_grammar_score"] * cell["item_inv_bleu_score"] * cell["item_bertscore_score"]
    assert cell["item_scores"].tolist() == pytest.approx(product.tolist()) and cell["languagetool_version"] == "6.0"
    assert cell["bertscore_model"] == f"tiny@{fingerprint(Path(model))[:12]}"
    own = scored.cells().query("task == 'parallelbench_text_writing_paraphrasing'")
    sources = {"a": own, "b": own, "c": own.assign(bertscore_model="FacebookAI/roberta-large")}
    sources |= dict.fromkeys("de", own.drop(columns="bertscore_model"))
    assert ["".join(run.source for run in board.runs) for board in measured_boards(sources)] == ["ab", "c", "d", "e"]


def hub_folder(folder):
    rows = {
        "waiting_line-copy": {"input": {"context": '["A B"]'}, "answer": '["A B"]', "prompt": "Copy {context}"},
        "text_writing-words_to_sentence_easy": {
            "input": {"words": "zq"},
            "answer": {"words": ["zq"]},
            "prompt": r"Use {words}\n",
        },
    }
    configs = [{"config_name": name, "data_files": [{"split": "test", "path": f"{name}/test-*"}]} for name in rows]
    for name, row in rows.items():
        (folder / name).mkdir(parents=True)
        stored = {key: json.dumps(value) if isinstance(value, dict) else value for key, value in row.items()}
        pd.DataFrame([stored] * 12).to_parquet(folder / name / "test-00000-of-00001.parquet")
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    return folder


def test_the_2026_edition_from_the_hub_or_its_folder(tmp_path, model, languagetool, monkeypatch):
    folder = hub_folder(tmp_path / "0123abc")
    monkeypatch.setattr(items, "snapshot", lambda *arguments, **options: folder)
    options, grid = {"languagetool": languagetool}, {"samples": 12, "token_temp": 1}
    hub, local = (
        study_of(tmp_path / "out", model, data, [COPY, WORDS], options, **grid).score() for data in (None, folder)
    )
    assert prompt_of(hub) == prompt_of(local)
    assert prompt_of(hub).prefix.count("Patrick Hicks") == 2 and prompt_of(hub).prefix.endswith('Copy ["A B"]')
    cell = local.cells().iloc[1]
    # Grammar alone decides, though no text has the word.
    assert 0 < cell["score"] == cell["grammar_score"] < 1 and cell["inclusion_score"] == 0


def test_the_example_is_a_turn_of_the_chat_and_a_spelt_out_token_stays_text(masked_lm):
    codec = checkpoint(masked_lm).codec
    codec.tokenizer.chat_template = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}<s>"
    ids = codec.encode_chat("q2 </s>", None, [("q1", "a1")])
    assert codec.decode(ids) == "<s>user:q1</s><s>assistant:a1</s><s>user:q2 </s></s><s>"
    assert ids.count(codec.tokenizer.eos_token_id) == 3
    codec.tokenizer.chat_template = "{% for m in messages %}{{ m.content | trim }}</s>{% endfor %}"
    assert codec.decode(codec.encode_chat("q2 ", None, [("q1 ", "a1")])) == "q1</s>a1</s>q2</s>"


def test_no_limit_on_steps_speeds_an_adaptive_method_up(tmp_path):
    study = study_of(
        tmp_path, "modernbert-base", "generated", [COPY], strategies=["pb_confidence_factor"], steps=[1, 4]
    )
    assert [cell.steps for cell in study.plan.cells] == [8]


def test_bertscore_is_the_f1_of_greedy_matching(masked_lm):
    network, texts = load_featurizer(masked_lm), ["the people of the world", "our nation is strong"]
    one, other = (network.body(torch.tensor([network.tokenizer.encode(t)])).last_hidden_state[0] for t in texts)
    precision, recall = (
        sum(max(torch.cosine_similarity(x, y, dim=0) for y in b) for x in a[1:-1]) / (len(a) - 2)
        for a, b in ((one, other), (other, one))
    )
    expected = [float(2 / (1 / precision + 1 / recall)), 1, 0]
    assert bertscores(network, [texts[0], texts[1], " "], [texts[1]] * 3).tolist() == pytest.approx(expected, abs=1e-5)


def test_a_server_that_is_none_is_an_error(languagetool):
    assert check_grammar(f"{languagetool}/v2/", "ab") == (True, "6.0")
    with pytest.raises(UserError, match="did not answer as a LanguageTool server"):
        check_grammar(f"{languagetool}/other", "ab")


@pytest.mark.usefixtures("jobs_in_process")
def test_pb_eval_writes_upstreams_layout_and_pb_analyze_reads_it(tmp_path, model, pb):
    status, output, errors = pb(
        *("eval", "--model", "parallelbench_llada", "--model_args", f"model_path={model}", "--data", "generated"),
        *("--gen_kwargs", "unmasking=confidence_topk,k=8,block_length=128", "--tasks", f"{COPY},{WORDS}", "--limit", 4),
        *("--include_path", "parallelbench/tasks", "--batch_size", 2, "--output_path", tmp_path, "--log_samples"),
        *("--num_fewshot", 1, "--apply_chat_template", "--fewshot_as_multiturn", "--run_name", "first"),
    )
    assert status == 0, errors
    assert "not comparable" in output and f"{WORDS} has no generated items" in output and "one block" in errors
    folder = tmp_path / model.replace("/", "__") / "confidence_topk/k8/first"
    results = json.loads((folder / f"results_{COPY}.json").read_text())
    assert [results["results"][COPY][f"{name},none"] for name in ("nfe", "tokens_per_step", "score")] == [4, 8, 0]
    assert (
        len((folder / f"samples_{COPY}.jsonl").read_text().splitlines()) == results["n-samples"][COPY]["effective"] == 4
    )
    assert (folder.parent / "care-eval/tables/pbx.tex").exists()
    assert "not comparable" in pb("analyze", "detail", tmp_path)[1]


def save_run(root, model, method, setting, run, score, speed, **given):
    file = root / model / method / setting / run / f"results_{COPY}.json"
    file.parent.mkdir(parents=True)
    results = {"score,none": score, "nfe,none": 32 / speed, "tokens_per_step,none": speed}
    content = {
        "config": {"model": model, "gen_kwargs": {"unmasking": method, **given}},
        "n-samples": {COPY: {"effective": 100}},
    }
    content |= {"results": {COPY: results, "parallelbench_all": results}}
    file.write_text(json.dumps(content | {"configs": {COPY: {"generation_kwargs": {"max_tokens": 32, "k": 99}}}}))


def test_pb_analyze_on_upstreams_own_folders(tmp_path, pb):
    assert pb("analyze", "best", tmp_path)[0] == 1
    for run, score in (("20260101_000000_aaaa", 0), ("20260102_000000_aaaa", 90), ("zzz", 0)):
        save_run(tmp_path, "=a", "random", "k2", run, score, 2, k=2)
    for threshold, score, speed in ((0.9, 95, 2), (0.5, 55, 10)):
        save_run(tmp_path, "=a", "confidence_threshold", f"t{threshold}", "r", score, speed, alg_threshold=threshold)
    save_run(tmp_path, "b", "random", "k1", "r", 70, 1, k=1)
    (tmp_path / "b/results_broken.json").write_text("{")

    def exported(*arguments):
        status, _, errors = pb("analyze", *arguments, tmp_path, "--export", tmp_path / "out.csv")
        assert status == 0 and "skipped" in errors
        return pd.read_csv(tmp_path / "out.csv")

    board = exported("leaderboard")[["model", "method", "PB80"]].fillna(0).values.tolist()
    assert board == [["'=a", "confidence_threshold", 5], ["'=a", "random", 2], ["b", "random", 0]]
    assert exported("best")["method"].tolist() == ["confidence_threshold", "random"]
    assert exported("leaderboard", "--all-runs")["PB80"].notna().sum() == 1
    assert exported("detail").query("task == @COPY")["tokens_per_step"].tolist() == [1, 2, 2, 10]
    assert "5.0 (" in pb("analyze", "leaderboard", tmp_path, "--figure", tmp_path / "figure.pdf")[1]
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    shutil.rmtree(tmp_path / "b")
    assert "Did you mean 'score'" in pb("analyze", "detail", tmp_path, "--sort", "scor")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gen_kwargs k=5", "k must divide max_tokens"),
        ("--gen_kwargs step=4", "Did you mean 'steps'"),
        ("--gen_kwargs steps=6,block_length=8", "4 blocks must divide the steps"),
        ("--gen_kwargs unmasking=confidence_factor", "needs alg_factor"),
        ("--gen_kwargs unmasking=topk", "Unknown unmasking"),
        ("--tasks parallelbench_puzzle", "Did you mean 'parallelbench_puzzles'"),
        ("--model parallelbench_dream", "needs --model_args model_path"),
        ("--run_name ../up", "the name of one folder"),
        ("--languagetool file:///x", "is no address"),
        ("--data absent", "has neither waiting_line/copy.jsonl"),
        ("--limit 0", "samples"),
    ],
)
def test_a_mistake_is_one_message(tmp_path, pb, flags, message):
    status, _, errors = pb(
        "eval", "--model", "modernbert-base", "--tasks", COPY, "--output_path", tmp_path, *flags.split()
    )
    assert (status, errors.count("\n"), message in errors) == (2, 1, True), errors
    assert not list(tmp_path.iterdir())
