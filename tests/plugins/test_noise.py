"""A plug-in's order is perturbed by its ranking, whatever the units of its score."""

import pytest
import torch
from support.denoisers import Mixing, run
from support.plugins import save_strategies
from support.studies import Study

from care_eval import UnmaskingOrder
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings, as_confidence
from care_eval.strategies.building import procedure_of_class

LENGTH, STEPS = 12, 4
MODEL, PROMPTS = Mixing(LENGTH), [(n,) for n in range(6)]
UNITS = [lambda c: 0.1 * c, lambda c: 10 * c, torch.log, lambda c: c**3 - 1e3, lambda c: 1 / (1 - c)]


def written(score, unmask_temp, method="select", **settings):
    order = type("Mine", (UnmaskingOrder,), {method: lambda self, *_: self.best(score(self))})
    procedure, noise = procedure_of_class(order, **settings), Noise(42, range(len(PROMPTS)))
    return generate(MODEL, PROMPTS, procedure, DecodeSettings(LENGTH, STEPS, unmask_temp), noise).tokens.tolist()


def built_in(strategy, unmask_temp):
    return run(MODEL, strategy, LENGTH, STEPS, PROMPTS, unmask_temp).tokens.tolist()


@pytest.mark.parametrize("method", ["select", "select_batch"])
@pytest.mark.parametrize("unmask_temp", [0, 0.1, 1])
def test_the_ranking_of_none_in_any_units_writes_its_texts(method, unmask_temp):
    expected = built_in("none", unmask_temp)
    assert expected != built_in("none", unmask_temp + 0.2)
    for unit in UNITS:
        assert written(lambda own, unit=unit: unit(own.confidence), unmask_temp, method) == expected


@pytest.mark.parametrize("unmask_temp", [0.1, 50])
def test_a_window_of_finite_scores_is_a_block(unmask_temp):
    def within_first_open_half(own):
        is_late = torch.arange(LENGTH) >= LENGTH // 2
        waits = is_late & own.masked[:, ~is_late].any(dim=1, keepdim=True)
        return own.confidence.log().masked_fill(waits, -torch.inf)

    assert written(within_first_open_half, unmask_temp, "select_batch") == built_in("none:block=6", unmask_temp)


def test_equal_scores_leave_the_choice_to_the_noise_alone():
    assert written(lambda own: own.confidence * 0, 1e-3) == built_in("none", 1e9)
    assert written(lambda own: own.confidence * 0, 0) == built_in("left_to_right", 0)


def test_ranks_by_hand():
    score = torch.tensor([[7, -torch.inf, 7, torch.inf, -1e9, 99], [-torch.inf] * 6]).double()
    confidence = torch.tensor([[0.125, 1, 0.75, 0.25, 0.5, 1]] * 2).double()
    among = torch.tensor([[True] * 5 + [False]] * 2)
    expected = [[0.375, -torch.inf, 0.375, 0.75, 0.125, -torch.inf], [-torch.inf] * 6]
    assert as_confidence(score, confidence, among).tolist() == expected


SOURCE = """
from care_eval import RemaskingStrategy, UnmaskingOrder
from helper import pick

class Ranked(UnmaskingOrder):
    def select(self, logits, history, step):
        return self.best(self.confidence)

class Heir(Ranked):
    pass

class Helped(UnmaskingOrder):
    def select(self, logits, history, step):
        return pick(self)

class Rule(RemaskingStrategy):
    def select(self, logits, history, step):
        return self.worst(self.confidence)
"""
DEAF = """
class Deaf(UnmaskingOrder):
    def select(self, logits, history, step):
        best = self.confidence > 0.5
        return self.masked & best
"""


def test_only_the_cells_that_had_noise_on_a_score_get_a_new_version(tmp_path):
    (tmp_path / "helper.py").write_text("def pick(order):\n    return order.best(order.confidence)")
    deaf = save_strategies(tmp_path, SOURCE.replace("from helper import pick", "") + DEAF, "deaf.py")
    changed, kept = ["Ranked", "Heir", "Helped", "t2m:on=Ranked", "Rule:on=Ranked"], ["Rule", "twin:Rule"]
    for file, names in ((save_strategies(tmp_path, SOURCE), changed + kept), (deaf, ["Ranked", "Deaf", "t2m:on=Deaf"])):
        cells = Study(tmp_path, {"plugins": [str(file)]}, strategies=names, unmask_temp=[0, 0.1]).plan.cells
        assert len(cells) == 2 * len(names)
        for cell in cells:
            assert cell.version == 1 + (cell.strategy.text in changed and cell.axes["unmask_temp"] > 0)
            assert (cell.strategy.noise_law == "noise on confidence") == ("Deaf" not in cell.strategy.text)
