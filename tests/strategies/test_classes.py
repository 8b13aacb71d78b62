"""Strategies that are classes of the caller's process, as in a notebook."""

import pytest
import torch

from care_eval import RemaskingStrategy, UnmaskingOrder
from care_eval.decoding.denoiser import Blank
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.strategies.building import procedure_of_class


class Coin(RemaskingStrategy):
    def select(self, logits, history, step):
        return self.worst(self.uniform("coin"))


class Rightmost(UnmaskingOrder):
    divisor = 1

    def select(self, logits, history, step):
        return self.best(torch.arange(logits.shape[1])[None] * (1 / self.divisor))


def decoded(method, **options):
    return generate(Blank(), [()], method, DecodeSettings(16, 4), Noise(0, [0]), **options)


def test_a_class_takes_its_own_settings_and_the_common_ones():
    assert (
        decoded(procedure_of_class(Coin, fraction=0)).remasks
        == 0
        < decoded(procedure_of_class(Coin, fraction=0.5)).remasks
    )
    seen = []
    decoded(procedure_of_class(Rightmost, block=8), after_step=seen.append)
    assert (~seen[0].masked[0]).nonzero()[:, 0].tolist() == [4, 5, 6, 7]


def test_its_exception_keeps_its_type_and_its_traceback():
    with pytest.raises(ZeroDivisionError) as raised:
        decoded(procedure_of_class(Rightmost, divisor=0))
    assert raised.traceback[-1].name == "select"


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [(Coin, {"fracton": 0.1}, "fraction"), (Coin, {"fraction": 2}, "at most 1"), (Coin(), {}, "no strategy")],
)
def test_a_mistake_is_refused(given, settings, message):
    with pytest.raises(UserError, match=message):
        procedure_of_class(given, **settings)


def test_a_setting_of_its_own_cannot_be_taken_for_a_common_one():
    class Wide(Coin):
        block = 4

    with pytest.raises(UserError, match="Wide has an attribute block"):
        procedure_of_class(Wide, block=8)
