import pytest
from support.plugins import save_strategies
from support.studies import Study

from care_eval.errors import UserError

SOURCE = """
import torch
from care_eval import RemaskingStrategy, UnmaskingOrder

def entropy(logits):
    logs = logits.log_softmax(dim=-1)
    return -(logs.exp() * logs).sum(dim=-1)

class Unsure(RemaskingStrategy):
    name = "unsure"
    def select_batch(self, read, history, step):
        return self.worst(read(entropy, self.visible))

class Improbable(RemaskingStrategy):
    name = "improbable"
    def select_batch(self, read, history, step):
        own = read(lambda logits, ids: logits.softmax(dim=-1).gather(1, ids[:, None])[:, 0], self.visible, history[-1])
        return self.worst(1 - own.double())

class Confident(UnmaskingOrder):
    name = "confident"
    def select_batch(self, read, history, step):
        assert self.count.shape == (len(history[-1]),) and len(history) == step + 1
        assert torch.equal(history[-1][self.masked].unique(), torch.tensor([self.mask_id]))
        return self.best(self.confidence)

class Uneven(UnmaskingOrder):
    "Samples end at different steps."
    name = "uneven"
    def select_batch(self, read, history, step):
        return self.uniform() < 0.6

class UnevenAlone(UnmaskingOrder):
    name = "uneven_alone"
    def select(self, logits, history, step):
        return self.masked & (self.uniform() < 0.6)

class Heir(UnevenAlone):
    name = "heir"
    def select_batch(self, read, history, step):
        return self.best(self.confidence)
"""


def written(folder, source, strategies, batch_size=None, **grid):
    study = Study(folder / "out", {"plugins": [str(save_strategies(folder, source))]}, strategies=strategies, **grid)
    samples = study.generate(batch_size=batch_size).samples()
    return {name: rows[["token_ids", "nfe", "remasks"]].values.tolist() for name, rows in samples.groupby("strategy")}


@pytest.mark.parametrize(("settings", "batch_size"), [("", None), (":block=8,cfg=0.5", 4)])
def test_copies_give_the_samples_and_counts_of_their_originals(tmp_path, masked_lm, corpus, settings, batch_size):
    originals = {
        "unsure": "high_entropy",
        "improbable": "low_confidence",
        "confident": "none",
        "uneven": "uneven_alone",
    }
    names = [name + settings for pair in originals.items() for name in pair]
    grid = {"models": [str(masked_lm)], "data": str(corpus), "generate_tokens": 16, "unmask_temp": [0.25]}
    found = written(tmp_path, SOURCE, names, batch_size, **grid)
    assert [found[name] for name in names[::2]] == [found[name] for name in names[1::2]]
    assert all(remasks for *_, remasks in found[names[0]])
    assert len({nfe for _, nfe, _ in found[names[-1]]}) > 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return self.visible[:1]", r"shape \(1, 12\). It must be a boolean tensor of shape \(6, 12\)"),
        ("return read(lambda logits: logits, self.visible)", "gave `read` a function that returned"),
        ("return read(lambda logits: logits[:, 0], history[-1])", "gave `read` as its positions a torch.int64"),
        ("return self.worst(self.confidence * float('nan'))", "NaN"),
        ("return torch.rand(self.visible.shape) < 0.1", "drew random numbers.*self.uniform"),
        ("return self.visible & (numpy.random.rand() < 0.1)", "drew random numbers"),
        ("return self.visible & (random.random() < 0.1)", "drew random numbers"),
        ("return 1 / 0", "failed in select_batch, line 4: ZeroDivisionError"),
    ],
)
def test_a_fault_names_the_class(tmp_path, body, message):
    source = "import care_eval, numpy, random, torch\nclass Mine(care_eval.RemaskingStrategy):\n"
    with pytest.raises(UserError, match=f"Mine in .*{message}"):
        written(tmp_path, f"{source} def select_batch(self, read, history, step):\n  {body}", ["Mine"])


def test_a_subclasss_method_goes_before_its_parents(tmp_path):
    found = written(tmp_path, SOURCE, ["heir", "none", "uneven_alone"])
    assert found["heir"] == found["none"] != found["uneven_alone"]


def test_a_class_needs_one_of_the_two_methods(tmp_path):
    source = "import care_eval\nclass Mine(care_eval.RemaskingStrategy):\n def selct(self): pass"
    with pytest.raises(UserError, match="neither select nor select_batch"):
        written(tmp_path, source, ["Mine"])
