import json
import sys
from functools import partialmethod

import pytest
import torch
import yaml
from support.denoisers import run
from support.loading import checkpoint, load
from support.plugins import save_plugin

from care_eval.errors import UserError
from care_eval.models.devices import find_device


@pytest.fixture(autouse=True)
def no_index_of_the_harnesss_own_tasks(monkeypatch):
    """It reads thousands of files, and these tests bring their tasks."""
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False))


def test_its_other_tasks_run_with_the_passes_counted(tmp_path, masked_lm, command, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "items.jsonl").write_text('{"text": "We are"}\n{"text": "The people of"}\n')
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(tmp_path / "items.jsonl")}}}
    tasks = {
        "writes": {"output_type": "generate_until", "doc_to_target": "x", "generation_kwargs": {"until": ["\n\n"]}},
        "picks": {"output_type": "multiple_choice", "doc_to_target": 0, "doc_to_choice": ["here", "the state"]},
        "reads": {"output_type": "loglikelihood_rolling", "doc_to_target": "text"},
    }
    for name, task in tasks.items():
        config = {"task": name, "test_split": "test", "doc_to_text": "text", **data, **task}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config))
    options = (
        f"model={masked_lm},strategy=high_entropy:fraction=0.5;block=4,steps=4,generate_tokens=8,likelihood_draws=3"
    )
    status, output, errors = command(
        *("lm-eval", "--model", "care_eval", "--model_args", options, "--batch_size", 2, "--log_samples"),
        *("--tasks", ",".join(str(tmp_path / f"{name}.yaml") for name in tasks), "--output_path", tmp_path / "out"),
    )
    assert status == 0, errors
    recorded = json.loads(next((tmp_path / "out").rglob("results_*.json")).read_text())["config"]
    assert recorded["model_device"] == str(find_device())
    counted = recorded["nfe"]
    assert counted["writes"] == {"generate_until": {"mean": 10, "total": 20}}
    assert counted["reads"]["loglikelihood_rolling"]["mean"] == 3
    assert counted["picks"]["loglikelihood"]["total"] >= 4 * (3 + 1)
    assert json.dumps(counted["writes"]) in output

    codec = checkpoint(masked_lm).codec
    prompt = codec.encode("We are")
    tokens = run(load(masked_lm), "high_entropy:fraction=0.5,block=4", 8, 4, [prompt], token_temp=0).tokens[0].tolist()
    first = json.loads(next((tmp_path / "out").rglob("samples_writes*")).read_text().splitlines()[0])
    assert first["resps"] == [[codec.continuation(prompt, tokens)[0]]]


def test_mistakes_and_code_outside_the_sandbox_are_refused(command):
    from care_eval.lm_eval_model import CareEvalLM

    with pytest.raises(UserError, match="Did you mean 'steps'"):
        CareEvalLM(model="roberta-base", step=4)
    status, _, errors = command("lm-eval", "--tasks", "humaneval", "--confirm_run_unsafe_code")
    assert (status, "outside any sandbox" in errors) == (2, True)


@pytest.fixture
def harness_model(masked_lm):
    from care_eval.lm_eval_model import CareEvalLM

    return lambda **options: CareEvalLM(model=str(masked_lm), generate_tokens=2, likelihood_draws=2, **options)


def test_the_device_that_is_asked_for_is_used_though_there_is_a_better_one(
    harness_model, masked_lm, tmp_path, monkeypatch
):
    from care_eval.lm_eval_model import CareEvalLM

    for module in ("devices", "plugin"):
        monkeypatch.setattr(f"care_eval.models.{module}.find_device", lambda: torch.device("meta"))
    assert harness_model(device="cpu").get_model_info()["model_device"] == "cpu"
    # This one is loaded early, for its tokenizer.
    early = "assert self.device.type == 'cpu'; self.tokenizer = AutoTokenizer.from_pretrained('weights'); self.model ="
    changes = ('tokenizer = "weights"', ""), ("self.model =", early), ("import Auto", "import AutoTokenizer, Auto")
    model = CareEvalLM(model="mine", plugin=str(save_plugin(tmp_path, masked_lm, *changes)), device="cpu")
    assert model.get_model_info()["model_dtype"] == "torch.float32"


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "no such device"), ("gpu", "is no device")])
def test_a_device_that_is_not_there_is_refused(masked_lm, command, monkeypatch, tmp_path, device, message):
    monkeypatch.setattr(sys, "argv", [])
    (tmp_path / "any.yaml").write_text("task: any\ndataset_path: json")
    flags = "--model", "care_eval", "--model_args", f"model={masked_lm}", "--tasks", tmp_path / "any.yaml"
    status, _, errors = command("lm-eval", *flags, "--device", device)
    assert (status, message in errors) == (2, True), errors


def asking(kind, *arguments):
    from lm_eval.api.instance import Instance

    return [Instance(kind, {}, each, 0, metadata=("task", 0, 1)) for each in arguments]


def test_choices_that_merge_with_their_context_are_scored_from_one_place(harness_model):
    model = harness_model()
    whole = model.loglikelihood(asking("loglikelihood", ("We are", " the"), ("We are", " thq")))
    assert model.loglikelihood(asking("loglikelihood", ("We are th", "e"), ("We are th", "q"))) == whole
    assert max(value for value, _ in whole) < 0
    with pytest.raises(UserError, match="has no token"):
        model.loglikelihood(asking("loglikelihood", ("We are", "")))


def test_a_cache_serves_only_the_settings_that_filled_it(harness_model, tmp_path):
    from lm_eval.api.model import CachingLM

    def cached(**options):
        return CachingLM(harness_model(**options), str(tmp_path / "cache.db"))

    requests = asking("generate_until", ("We are", {"until": []}))
    texts, again = cached().generate_until(requests), cached()
    assert again.generate_until(requests) == texts
    assert "found in the cache" in again.get_model_info()["notes"][0]
    with pytest.raises(UserError, match=r"other settings \(strategy, seed\)"):
        cached(strategy="random", seed=1)
    repeated = asking("generate_until", ("The", {"until": []}))
    repeated[0].repeats = 2
    with pytest.raises(UserError, match="all repeats"):
        again.generate_until(repeated)


def test_generation_settings_that_are_not_applied_are_refused_or_noted(harness_model, command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    (tmp_path / "run.yaml").write_text("model: care_eval\ngen_kwargs: {top_k: 5}")
    flags = "--model", "care_eval", "--model_args", "steps=4", "--gen_kwargs", "steps=4,temperature=0,max_gen_toks=9"
    for given, name in ((flags, "max_gen_toks"), (("--config", tmp_path / "run.yaml"), "top_k")):
        status, _, errors = command("lm-eval", "--tasks", "any", *given)
        assert (status, f"does not apply --gen_kwargs {name}." in errors) == (2, True)
    model = harness_model()
    model.generate_until(asking("generate_until", ("We", {"until": ["."], "do_sample": True, "max_gen_toks": 2})))
    assert "task asks for {'do_sample': True}" in model.get_model_info()["notes"][0]


def test_a_cache_from_before_a_correction_of_the_prompt_is_refused(harness_model, tmp_path, monkeypatch):
    from lm_eval.api.model import CachingLM

    CachingLM(harness_model(), str(tmp_path / "cache.db"))
    monkeypatch.setattr("care_eval.lm_eval_model.departures", lambda *given: ["thinking"])
    with pytest.raises(UserError, match=r"other settings \(prompt or tokens\)"):
        CachingLM(harness_model(), str(tmp_path / "cache.db"))


def test_a_chat_keeps_its_roles(harness_model, monkeypatch):
    model, seen = harness_model(), []
    monkeypatch.setattr(model, "_likelihood", lambda request, *ids: seen.append(ids) or (0.0, 0))
    roles = ("system", "user", "assistant", "user", "assistant")
    messages = [{"role": role, "content": f"text {n}"} for n, role in enumerate(roles)]
    requests = asking("loglikelihood", (model.apply_chat_template(messages, add_generation_prompt=False), " so"))
    codec = model._model.codec
    codec.tokenizer.chat_template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"
    model.loglikelihood(requests)
    assert list(map(codec.decode, seen[0])) == ["s:text 0;u:text 1;a:text 2;u:text 3;a:text 4", " so"]
    codec.tokenizer.chat_template = "{{ messages[-1].content }}"
    with pytest.raises(UserError, match="would leave out the system turn"):
        model.loglikelihood(requests)
    codec.tokenizer.chat_template = "{{ raise_exception('no system role') }}"
    with pytest.raises(UserError, match="no system role"):
        model.loglikelihood(requests)
