"""The matrix products that a plug-in runs itself are counted for each sample, here against closed forms."""

import pytest
import torch
from support.cells import joined, made_up
from support.decoders import costs, decoder, prompts_of
from support.plugins import save_strategies
from support.studies import Study
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from care_eval import RemaskingStrategy, UnmaskingOrder
from care_eval.analysis.budgets import by_budget
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.selection import Side, find_pairs
from care_eval.analysis.terms import terms_of
from care_eval.analysis.unspent import unspent_notes
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.own_work import counting
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.strategies.building import procedure_of_class
from care_eval.verify.rerun_comparisons import unequal

ROWS, LENGTH, STEPS = torch.ones(3, 5, 8), 8, 4
ATTENTION = 2 * 2 * 3 * 5 * 5 * 8
MODEL, PROMPTS = decoder(layers=1, width=32), prompts_of(3, 3, 5, 2)
ENCODER = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize(
    ("work", "flops"),
    [
        (lambda rows: rows.softmax(-1).sum().item(), 0),
        (lambda rows: rows @ torch.ones(8), 2 * 15 * 8),
        (lambda rows: torch.einsum("abc,cd->abd", rows, torch.ones(8, 4)), 2 * 15 * 8 * 4),
        (nn.Linear(8, 4), 2 * 15 * 8 * 4),
        (nn.Conv1d(5, 2, 3), 2 * 3 * 2 * 6 * 5 * 3),
        (nn.LSTM(8, 4), 2 * 15 * 4 * 4 * (8 + 4)),
        (lambda rows: scaled_dot_product_attention(*[rows[None]] * 3), ATTENTION),
        (ENCODER, 2 * 15 * (4 * 8 * 8 + 2 * 8 * 16) + ATTENTION),
    ],
)
def test_each_kind_of_product(mode, work, flops):
    with mode(), counting() as counter:
        work(ROWS)
    assert counter.flops == flops
    assert torch.backends.mha.get_fastpath_enabled()


def decoded(kind, rows=range(4), **options):
    prompts, settings = [PROMPTS[row] for row in rows], DecodeSettings(LENGTH, STEPS, 0.1)
    return generate(MODEL, prompts, procedure_of_class(kind), settings, Noise(1, rows), **options)


class Reads(UnmaskingOrder):
    def select_batch(self, read, history, step):
        return self.best(read(lambda logits: logits.amax(dim=-1), self.masked))


class WithHead(UnmaskingOrder):
    def select_batch(self, read, history, step):
        return self.best(read(lambda logits: logits.amax(dim=-1) + logits @ torch.zeros(100), self.masked))


def test_the_models_head_counts_once_though_the_plugin_sets_it_off():
    plain, headed = decoded(Reads), decoded(WithHead)
    products = 2 * 100 * (8 + 6 + 4 + 2)
    assert costs(plain)["plugin_flops"] == [0] * 4
    assert costs(headed) == costs(plain) | {"plugin_flops": [products] * 4}
    assert headed.work.flops(MODEL.rates) == [flops + products for flops in plain.work.flops(MODEL.rates)]
    assert headed.tokens.equal(plain.tokens)


class Alone(RemaskingStrategy):
    warmup = 0

    def __init__(self):
        self.weights = torch.ones(2, 2) @ torch.ones(2, 2)

    def select(self, logits, history, step):
        return self.worst(logits @ torch.ones(logits.shape[-1]))


def test_a_rule_pays_for_its_prompts_rows_and_for_its_start():
    expected = [16 + STEPS * 2 * (len(prompt) + LENGTH) * 100 for prompt in PROMPTS]
    assert costs(decoded(Alone))["plugin_flops"] == expected


class Uneven(UnmaskingOrder):
    """It starts to multiply late, by amounts that differ between samples or are the same for any batch."""

    def __init__(self):
        self.calls = 0

    def select_batch(self, read, history, step):
        assert self.calls == step
        self.calls += 1
        if step:
            torch.ones(int(self.masked.sum()), 10) @ torch.ones(10, 10)
            torch.ones(3, 3) @ torch.ones(3, 3)
        return self.masked & (self.uniform() < 0.6)


def test_the_batch_changes_no_count_and_no_step_is_shown_twice():
    canvases = []
    together, alone = decoded(Uneven, after_step=canvases.append), [decoded(Uneven, [row]) for row in range(4)]
    masks = torch.stack([canvas.masked.sum(dim=1) for canvas in canvases[: STEPS - 1]])
    expected = (200 * masks + 54 * (masks > 0)).sum(dim=0).tolist()
    assert costs(together)["plugin_flops"] == [int(each.work.plugin_flops) for each in alone] == expected
    assert together.tokens.equal(torch.cat([each.tokens for each in alone]))
    assert len(set(expected)) > 1
    assert len(canvases) == together.steps_used.max()


SOURCE = """
import torch
from care_eval import UnmaskingOrder

class Free(UnmaskingOrder):
    def select(self, logits, history, step):
        return self.best(self.confidence)

class Deaf(UnmaskingOrder):
    def select(self, logits, history, step):
        return self.masked

class Busy(Free):
    size = 1

    def select(self, logits, history, step):
        torch.ones(self.size, self.size) @ torch.ones(self.size, self.size)
        return super().select(logits, history, step)
"""


def test_on_markov_only_a_real_share_misses_a_budget_of_passes(tmp_path):
    top, names = {"plugins": [str(save_strategies(tmp_path, SOURCE))]}, ["none", "Free", "Busy", "Busy:size=200"]
    study = Study(tmp_path / "out", top, strategies=[*names, "Deaf"], steps=None, nfe=[4], unmask_temp=[0.1]).score()
    assert [cell.version for cell in study.plan.work] == [1, 2, 3, 3, 1]
    rows = by_budget(study.cells()).set_index("strategy", drop=False).loc[names]
    assert rows["plugin_flops"].tolist()[1:] == [0, 4 * 2, 4 * 2 * 200**3]
    assert rows["status"].tolist() == ["matched"] * 3 + ["missed"]
    (note,) = unspent_notes(rows.reset_index(drop=True))
    assert note.startswith("Busy:size=200 spends 6.4e7 FLOPs on matrix products of its own")
    (pair,), _ = find_pairs(study.cells(), Side(names[-1]), Side("none"))
    assert not pair.equal_compute and terms_of(pair).a_pays == ("compute (matrix products of its own)",)
    assert terms_of(pair).void.endswith("use --flops, on a model whose FLOPs are counted")
    # The same study shows that a conclusion knows a plug-in's law of noise from the table alone.
    remarks = (terms_of(find_pairs(study.cells(), Side(name), Side("none"))[0][0]).remarks for name in ("Free", "Deaf"))
    assert ["laws of noise differ" in " ".join(each) for each in remarks] == [False, True]


def test_a_budget_of_flops_pays_for_them(tmp_path, masked_lm, corpus):
    top, names = {"plugins": [str(save_strategies(tmp_path, SOURCE))]}, ["Free", "Busy:size=300"]
    grid = {"models": [str(masked_lm)], "data": str(corpus), "steps": None, "flops": [1.5e8], "samples": 2}
    free, busy = (Study(tmp_path / name, top, strategies=[name], **grid).generate().samples() for name in names)
    assert set(busy["steps"]) == {2} and free["steps"].min() > 2
    assert ((busy["plugin_flops"] == 1.08e8) & busy["flops"].between(1.08e8, 1.5e8, "right")).all()
    assert busy["plugin_share"].tolist() == pytest.approx((1.08e8 / busy["flops"]).tolist())


@pytest.mark.parametrize("budgets", [[], [16]])
def test_equal_passes_are_not_equal_compute_but_equal_flops_are(budgets):
    def cells(steps, budgets):
        heavy = made_up("mine", steps, steps, budgets, flops=2e8 * steps, plugin_flops=1e8 * steps, plugin_share=0.5)
        return joined(made_up("none", 16, 16, budgets, flops=16e8), heavy)

    sides = Side("mine"), Side("none")
    if not budgets:
        with pytest.raises(UserError, match=r"mine spends 50% of its FLOPs on matrix products.*use --flops"):
            find_pairs(cells(16, budgets), *sides)
    (pair,), _ = find_pairs(cells(16, budgets), *sides, unequal_nfe=True)
    assert not pair.equal_compute and "use --flops" in " ".join(pair.caveats)
    assert terms_of(pair).a_pays == ("compute (3.2e9 FLOPs against 1.6e9)",)
    assert ("use --flops" in terms_of(pair).void) == bool(budgets)
    (pair,), _ = find_pairs(cells(8, [1_600_000_000] if budgets else []), *sides)
    assert pair.equal_compute and not list(pair.caveats)
    if budgets:
        row = compute_matched_table(cells(16, budgets), BY_SEED).set_index("strategy").loc["mine"]
        assert row["status"] == "missed" and "use --flops" in row["notes"]


def test_a_rerun_compares_the_counts_that_were_stored():
    again = {"prompt_id": 0, "token_ids": [1], "nfe": 1, "remasks": 0, "flops": 9, "plugin_flops": 8, "plugin_share": 1}
    assert not list(unequal([again], [again]))
    assert "own FLOPs, the first at prompt 0, with 0 stored" in next(unequal([again | {"plugin_flops": 0}], [again]))
    assert not list(unequal([again | {"plugin_flops": None, "flops": 1}], [again]))
