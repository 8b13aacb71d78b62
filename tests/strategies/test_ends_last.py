import pytest
import torch
from support.denoisers import traced

from care_eval.decoding.denoiser import Denoiser
from care_eval.errors import UserError
from care_eval.study.strategies import parse_strategy

END, FLAT = 2, [0.35, 0.33, 0.32]


class Fixed(Denoiser):
    end_ids = (END,)

    def __init__(self, *rows):
        self.logits = torch.tensor(rows).log()

    def hidden(self, canvas, context):
        return self.logits.expand(len(canvas.prompts), -1, -1)

    def head(self, hidden):
        return hidden.clone()


def steps_masked(denoiser, strategy):
    length = len(denoiser.logits)
    canvases = traced(denoiser, strategy, length, 4 * length, token_temp=0.0)[1]
    return sum(canvas.masked[0].int() for canvas in canvases).tolist()


@pytest.mark.parametrize("name", ["none", "maskgit", "entropy", "margin", "threshold"])
def test_the_surest_candidate_is_committed_last_if_it_ends_the_text(name):
    model = Fixed([0.7, 0.2, 0.1], [0.005, 0.005, 0.99], [0.5, 0.3, 0.2], FLAT)
    usual, deferred = steps_masked(model, name), steps_masked(model, f"{name}:ends_last=true")
    assert usual[1] < usual[0] < usual[2]
    # Dream's counts commit the last two together.
    assert deferred[0] < deferred[2] < deferred[1] == max(deferred)


def test_an_order_without_a_score_refuses_it():
    with pytest.raises(UserError, match="cannot take ends_last"):
        parse_strategy("left_to_right:ends_last=true").canonical()


def test_entropy_top_p_ranks_by_the_entropy_of_the_nucleus():
    # Whole: 0.708 and 0.673 nats. Cut to 0.95, the first loses its tail and has 0.562.
    model = Fixed([0.72, 0.24, 0.04], [0.6, 0.4, 1e-9], FLAT, FLAT)
    whole, cut = steps_masked(model, "entropy"), steps_masked(model, "entropy_top_p")
    assert whole[1] < whole[0] and cut[0] < cut[1]
