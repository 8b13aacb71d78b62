import shutil

from care_eval.plugins.watch import noting_reads
from care_eval.store.files import read_table
from support.studies import Study

SAMPLER = """
from transformers import AutoModelForMaskedLM

from care_eval import RemaskingSampler


class Mine(RemaskingSampler):
    name = "mine"
    tokenizer = "weights"
    files = ["weights"]

    def load(self):
        self.model = AutoModelForMaskedLM.from_pretrained("weights").to(self.device).train()

    def step(self, masked_ids, step_idx, total_steps):
        return self.model(masked_ids).logits
"""


def save_plugin(folder, masked_lm, *replacements):
    shutil.copytree(masked_lm, folder / "weights", dirs_exist_ok=True)
    source = SAMPLER
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    (folder / "mine.py").write_text(source)
    return folder / "mine.py"


STRATEGIES = '''
import torch
from care_eval import RemaskingStrategy, UnmaskingOrder


class Unsure(RemaskingStrategy):
    """As high_entropy."""

    name = "unsure"

    def select(self, logits, history, step):
        probabilities = logits.softmax(-1)
        return self.worst(-(probabilities * logits.log_softmax(-1)).sum(-1))


class Confident(UnmaskingOrder):
    """As none."""

    name = "confident"

    def select(self, logits, history, step):
        return self.best(logits.softmax(-1).gather(-1, self.candidates[..., None])[..., 0])


class Coin(RemaskingStrategy):
    name = "coin"
    chance = 0.2
    shared = True

    def __init__(self):
        self.confidence = "its own"

    def select(self, logits, history, step):
        assert self.confidence == "its own" and len(history) == step + 1
        assert torch.equal(history[-1] == self.mask_id, self.masked)
        logits.gather(-1, history[-1][..., None])
        draws = self.uniform("coin") if self.shared else torch.rand(logits.shape[:2])
        return self.visible & (draws < self.chance)
'''


def save_strategies(folder, source=STRATEGIES, name="strategies.py"):
    (folder / name).write_text(source)
    return folder / name


def remasks_of(outputs, file, strategy="coin"):
    """Runs a plug-in's strategy as a job would. Gives the cells that this computed, and their remasks."""
    study = Study(outputs, {"plugins": [str(file)]}, strategies=[strategy])
    with noting_reads(study.store):
        study.generate()
    samples = read_table(study.store.samples(study.plan.cells[0]))[0]
    return study.total("cells_computed"), sum(samples["remasks"].to_pylist())
