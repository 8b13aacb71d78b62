"""A class from a notebook, whose cells are run as IPython runs them, becomes a plug-in file."""

import ast
import linecache
import sys
import types

import pytest
import torch
from support.denoisers import Mixing

import care_eval
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.planning.registry import Registry
from care_eval.plugins.live_classes import save_class
from care_eval.strategies.building import procedure_of, procedure_of_class
from care_eval.study.strategies import parse_strategy


def notebook(*cells):
    names = {"__name__": "__main__", "care_eval": care_eval, "torch": torch}
    for cell in cells:
        file = f"<ipython-input-{len(linecache.cache)}-{hash(cell)}>"
        linecache.cache[file] = len(cell), None, cell.splitlines(keepends=True), file
        for node in ast.parse(cell).body:
            exec(compile(ast.Module([node], []), file, "exec"), names)
    return names


def in_a_job(kind, folder, settings=""):
    name = vars(kind).get("name", kind.__name__)
    return Registry(plugins=[str(save_class(kind, folder))]).plugins.strategy(name + settings)


def tokens(procedure):
    return generate(Mixing(12), [(1,), (2,)], procedure, DecodeSettings(12, 4, 0.1), Noise(0, [0, 1])).tokens.tolist()


HELPERS = """
import functools
import numpy as np
import torch.nn.functional as F
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 4), nn.GELU(), nn.Linear(4, 1))

    def forward(self, rows):
        return self.layers(rows)[..., 0]

def twice(function):
    @functools.wraps(function)
    def doubled(*arguments):
        return 2 * function(*arguments)
    return doubled

def raised_to(power):
    return lambda values: values**power

torch.manual_seed(0)
head, WEIGHT, SHIFTS, cubed = Head(), np.float64(40), {"of": np.arange(3.0)}, raised_to(3)

@twice
def peak(logits, weight=WEIGHT):
    return cubed(F.softmax(logits, dim=-1).amax(dim=-1)) * weight + float(SHIFTS["of"][1])
"""
CLASSES = """
WEIGHT = 9

class Base(care_eval.UnmaskingOrder):
    mix = WEIGHT * 10

    @torch.no_grad()
    def select(self, logits, history, step):
        return self.best(self.score(logits))

    def score(self, logits):
        return self.mix * head(torch.stack([self.confidence.float(), peak(logits)], dim=-1))

class Learned(Base):
    name = "learned"

    def score(self, logits):
        return super().score(logits) + self.confidence
"""


def test_the_file_writes_what_the_class_does_and_has_its_settings(tmp_path):
    learned = notebook(HELPERS, CLASSES)["Learned"]
    written = tokens(procedure_of(in_a_job(learned, tmp_path)))
    assert written == tokens(procedure_of_class(learned))
    plain = tokens(procedure_of(in_a_job(learned, tmp_path, ":mix=0")))
    assert plain == tokens(procedure_of_class(learned, mix=0)) != written


def test_its_key_follows_what_it_uses_and_nothing_else(tmp_path):
    def key(*cells):
        return in_a_job(notebook(*cells)["Learned"], tmp_path / str(len(cells))).plugin.fingerprint

    first = key(HELPERS, CLASSES)
    assert key("unused = object()", HELPERS, "# A comment.\n\n" + CLASSES, CLASSES, "WEIGHT = 1") == first
    changes = ["Base.mix = 1", "head.layers[0].bias.data += 1", "SHIFTS['of'][1] = 5", "cubed = raised_to(2)"]
    changes.append("def peak(logits):\n    return logits[..., 0]")
    assert len({first, *(key(HELPERS, CLASSES, change) for change in changes)}) == 1 + len(changes)


SMALL = "class Mine(care_eval.UnmaskingOrder):\n    def select(self, logits, history, step):\n        return {}\n"


def test_the_files_spelling_stays_since_stored_cells_are_found_by_it(tmp_path):
    file = save_class(notebook("TAU = 0.5", SMALL.format("torch.gt(self.confidence, TAU)"))["Mine"], tmp_path)
    assert file.read_text() == (
        "from __future__ import annotations\nfrom care_eval import UnmaskingOrder\nimport torch\n\n"
        "class Mine(UnmaskingOrder):\n\n    def select(self, logits, history, step):\n"
        "        return torch.gt(self.confidence, TAU)\n\nTAU = 0.5\n"
    )


def test_a_module_beside_the_notebook_is_copied_and_an_edited_file_is_kept(tmp_path, monkeypatch):
    (tmp_path / "beside_it.py").write_text("def everything(order):\n    return order.masked")
    monkeypatch.syspath_prepend(tmp_path)
    mine = notebook("from beside_it import everything", SMALL.format("everything(self)"))["Mine"]
    file = save_class(mine, tmp_path / "classes")
    assert file.with_name("beside_it.py").read_text() == (tmp_path / "beside_it.py").read_text()
    source = file.read_text()
    file.write_text("edited")
    assert save_class(mine, tmp_path / "classes").read_text() == source
    assert file.with_name(f"{file.name}.kept-1").read_text() == "edited"
    del sys.modules["beside_it"]


def test_a_run_takes_classes_of_each_kind_beside_names_and_a_dry_one_writes_nothing(tmp_path):
    class Length(care_eval.SampleMetric):
        name = "my_length"

        def measure(self, text, item):
            assert text
            return len(text)

    own = notebook(HELPERS, CLASSES)
    options = {"model": "markov", "tasks": "sotu_prefix", "steps": 4, "seeds": 1, "unmask_temp": 0, "plugin": Length}
    strategies = ["none", own["Learned"], own["Base"], "learned:mix=1/2"]
    assert care_eval.run(strategy=strategies, outputs=tmp_path / "out", dry_run=True, **options).startswith("5 cells")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("import threading\nx = threading.Lock()", "Mine uses x, which cannot be saved for a job"),
        ("x = []\nx.append(x)", "Mine uses x, which cannot be saved for a job"),
        ("x = 'head.pt'", "names 'head.pt', but its jobs run in another folder. Write '/"),
        ("exec('def x(): pass')", "needs the source of x, which Python has not kept"),
        ("import enum\nclass x(enum.Enum):\n    A = 1", "needs x, a class whose methods Python made"),
        ("import functools\nx = functools.cache(lambda: 1)", "uses x, which wraps a function"),
    ],
)
def test_what_cannot_be_saved_is_named(tmp_path, monkeypatch, cell, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "head.pt").touch()
    with pytest.raises(UserError, match=message):
        save_class(notebook(cell, SMALL.format("x"))["Mine"], tmp_path)
    with pytest.raises(UserError, match="int is no plug-in"):
        save_class(int, tmp_path)


def test_a_script_that_was_edited_after_it_ran_is_refused(tmp_path):
    script, names = tmp_path / "script.py", {"__name__": "__main__", "care_eval": care_eval}
    script.write_text(SMALL.format("self.best(1 + self.confidence)"))
    exec(compile(script.read_text(), str(script), "exec"), names)
    script.write_text(SMALL.format("self.best(1 - self.confidence)"))
    with pytest.raises(UserError, match="edited after it ran"):
        save_class(names["Mine"], tmp_path)


def test_at_pythons_own_prompt_the_source_is_in_the_history(tmp_path, monkeypatch):
    names, typed = {"__name__": "__main__", "care_eval": care_eval}, SMALL.format("self.masked")
    exec(compile(typed, "<stdin>", "exec"), names)
    lines = ["x = (", *typed.splitlines(), "1 + 1", *SMALL.format("~self.masked").splitlines()]
    history = types.SimpleNamespace(
        get_current_history_length=lambda: len(lines), get_history_item=lambda number: lines[number - 1]
    )
    monkeypatch.setitem(sys.modules, "readline", history)
    assert "return self.masked" in save_class(names["Mine"], tmp_path).read_text()


SAMPLER = """
class Mine(care_eval.Sampler):
    def decode(self, ids):
        while (ids == self.mask_id).any():
            masks = (yield ids).masks
            ids = masks.best(3, masks.confidence[:, None] @ torch.ones(1)).commit()
        return ids
"""


def test_a_sampler_and_its_products_get_there_too(tmp_path):
    mine, settings = notebook(SAMPLER)["Mine"], DecodeSettings(12, 4, 0.1)
    decoded = generate(Mixing(12), [(1,), (2,)], procedure_of(in_a_job(mine, tmp_path)), settings, Noise(0, [0, 1]))
    assert decoded.tokens.tolist() == tokens(procedure_of(parse_strategy("none")))
    assert decoded.work.plugin_flops.tolist() == [2 * (12 + 9 + 6 + 3)] * 2
