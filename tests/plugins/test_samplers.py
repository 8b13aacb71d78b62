"""A Sampler in a plug-in file has what a built-in strategy has."""

import inspect
import shlex

import pytest
from support.manual import assert_printed, blocks
from support.plugins import save_plugin, save_strategies
from support.studies import Study
from transformers import AutoModelForMaskedLM

import care_eval
from care_eval.errors import UserError
from care_eval.plugins.definitions import generators_in
from care_eval.stages.failures import CellsFailed
from care_eval.strategies import samplers

SAMPLERS = """
from care_eval import Sampler


class Chunks(Sampler):
    name = "chunks"
    size = 1
    dial = ("size", 1, 8)

    def decode(self, ids):
        while self.mask_id in ids:
            ids = (yield ids).masks.best(self.size).commit()
        return ids


class Gibbs(Sampler):
    name = "gibbs"

    def decode(self, ids):
        ids = (yield ids).masks.commit()
        for step in range(1, self.total_steps):
            place = -1 - step % (len(ids) - self.prompt_length)
            ids[place] = self.mask_id
            ids = (yield ids)[place].commit()
        return ids


class Lazy(Sampler):
    name = "lazy"

    def decode(self, ids):
        yield ids
        return ids


class Attentive(Lazy):
    attention_layers = 2
"""


def test_budgets_are_met_by_its_dial_or_its_steps_and_a_fault_costs_only_its_own_cells(tmp_path):
    top, sizes = {"plugins": [str(save_strategies(tmp_path, SAMPLERS))]}, {"samples": 2, "generate_tokens": 6}
    study = Study(tmp_path, top, strategies=["chunks", "lazy", "gibbs"], steps=None, nfe=[2, 9], **sizes)
    with pytest.raises(CellsFailed, match=r"Lazy in .* returned masks at 6 of its 6 positions"):
        study.generate()
    found = set(study.samples()[["strategy", "steps", "nfe", "remasks"]].itertuples(index=False, name=None))
    assert {("gibbs", 2, 2, 0), ("gibbs", 9, 9, 7), ("chunks", 6, 6, 0)} <= found
    assert any(strategy.startswith("chunks:size=") and nfe == 2 for strategy, _, nfe, _ in found)


@pytest.mark.parametrize(
    ("model", "strategy", "message"),
    [
        ("markov", "dawn", "no attention to read"),
        ("markov", "Attentive", "no attention to read"),
        ("sdar-8b", "chunks:attention_layers=1", "no whole attention"),
        ("llada-8b-base", "soar:cache=dual", "a cache is not defined"),
        ("markov", "twin:saber", "has no twin"),
        ("markov", "random:on=gibbs", "gibbs is no order"),
        ("markov", "saber:block=4,stop_at_end=true", "can take an end token back"),
        ("markov", "info_gain:variant=lookahead", "info_gain or lookum"),
    ],
)
def test_what_cannot_work_is_refused_by_planning(tmp_path, model, strategy, message):
    with pytest.raises(UserError, match=message):
        Study(tmp_path, {"plugins": [str(save_strategies(tmp_path, SAMPLERS))]}, models=[model], strategies=[strategy])


def test_sample_refuses_a_class_before_the_model_is_fetched():
    with pytest.raises(UserError, match=r"cannot run Dawn: .* no whole attention"):
        care_eval.sample("sdar-8b", samplers.Dawn, "we must")


def test_the_built_in_samplers_are_a_plug_in_file_as_they_are(tmp_path):
    file = save_strategies(tmp_path, inspect.getsource(samplers))
    copy, built_in = (care_eval.sample("markov", name, "we must", plugin=file, n=3) for name in ("Saber", "saber"))
    assert copy == built_in
    assert copy[0].remasks


def test_a_plug_in_model_gives_it_the_prompts_rows_too(tmp_path, masked_lm):
    class Reading(care_eval.Sampler):
        def decode(self, ids):
            view = yield ids
            seen.append((ids, view.token))
            return view.masks.commit()

    seen, stock = [], AutoModelForMaskedLM.from_pretrained(masked_lm)
    options = {"plugin": save_plugin(tmp_path, masked_lm), "generate_tokens": 2, "token_temp": 0}
    care_eval.sample("mine", Reading, ["we", "the state of the union"], **options)
    assert len({len(ids) for ids, _ in seen}) == 2
    for ids, tokens in seen:
        assert tokens.tolist() == stock(ids[None].clone()).logits[0].argmax(dim=-1).tolist()


def test_another_class_called_sampler_is_no_strategy(tmp_path):
    source = "import care_eval as ce\nfrom torch.utils.data import Sampler\n"
    source += "class Batches(Sampler): ...\nclass Mine(ce.Sampler): ...\n"
    assert [each.name for each in generators_in(str(save_strategies(tmp_path, source)))] == ["Mine"]


def test_the_manuals_sampler_prints_the_trace_that_its_page_shows(tmp_path, command, monkeypatch):
    page = "docs/plugins.md"
    (sampler,) = [block for block in blocks(page, "python") if "class LookAhead" in block]
    monkeypatch.chdir(tmp_path)
    save_strategies(tmp_path, sampler, "look_ahead.py")
    status, output, _ = command(*shlex.split(blocks(page, "sh")[0])[1:])
    assert status == 0
    assert_printed(blocks(page, "text")[0], output)
