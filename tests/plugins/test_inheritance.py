"""Plug-ins whose parents are in other files."""

from dataclasses import replace

import pytest
from support.plugins import SAMPLER, STRATEGIES, save_plugin
from support.studies import Study

from care_eval.errors import UserError
from care_eval.planning.registry import Registry

UNRUN = "\nraise SystemExit\n"


def saved(folder, **sources):
    for name, source in sources.items():
        file = folder / f"{name.replace('_in_', '/')}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    return str(folder / "child.py")


def planned(folder, **sources):
    return Registry(plugins=[saved(folder, **sources)]).plugins


def tokens_by(column, study):
    return {name: rows["token_ids"].tolist() for name, rows in study.samples().groupby(column)}


@pytest.mark.parametrize(
    ("imports", "parent"),
    [
        ("from lab.base import Coin", "Coin"),
        ("from lab.base import Coin as Child", "Child"),
        ("from lab.base import *", "Coin"),
        ("import lab.base", "lab.base.Coin"),
        ("import lab.base as b", "b.Coin"),
        ("from lab import base", "base.Coin"),
        ("from lab import Coin", "Coin"),
        ("try:\n    from lab.base import Coin\nexcept ImportError:\n    pass", "Coin"),
        ("import sys\nsys.path.append('lab')\nfrom base import Coin", "Coin"),
    ],
)
def test_a_parent_and_its_settings_are_found_without_running_anything(tmp_path, imports, parent):
    child = f"{imports}\nclass Child({parent}):\n    shared = False{UNRUN}"
    sources = {"lab_in_base": STRATEGIES + UNRUN, "lab_in___init__": "from .base import Coin" + UNRUN}
    plugins = planned(tmp_path, child=child, **sources)
    assert list(plugins.strategies) == ["Child"]
    expected = {"fraction": 0.15, "warmup": 0.3, "extra_pass": True, "chance": 0.2, "shared": False}
    assert plugins.strategy("Child").settings == expected


def test_a_child_decodes_as_its_parent_does_and_follows_its_edits(tmp_path):
    def study(parent):
        child = saved(tmp_path, coins=parent, child="from coins import Coin\nclass Child(Coin):\n    chance = 0.5")
        strategies = ["Child", "Child:chance=0.2,shared=false", "coin:chance=0.5", "coin:shared=false", "none"]
        return Study(tmp_path / "out", {"plugins": [child, str(tmp_path / "coins.py")]}, strategies=strategies)

    found = tokens_by("strategy", study(STRATEGIES).generate())
    assert found["Child"] == found["coin:chance=0.5"] != found["coin:shared=false"]
    assert found["Child:chance=0.2,shared=false"] == found["coin:shared=false"]
    assert study(STRATEGIES.replace("draws <", "draws >")).generate().total("cells_computed") == 4


def test_settings_follow_pythons_order_of_parents_and_a_mixin_changes_no_key(tmp_path):
    mixins = "class Shy:\n    fraction = 0.05\n    chance = 0.9\n    floor = 1"
    child = "from coins import Coin\nfrom mixins import Shy\nclass First(Shy, Coin): ...\nclass Last(Coin, Shy): ..."
    plugins = planned(tmp_path, coins=STRATEGIES, mixins=mixins, child=child)
    found = [
        [plugins.strategy(name).settings[key] for key in ("fraction", "chance", "floor")] for name in ("First", "Last")
    ]
    assert found == [[0.05, 0.9, 1], [0.15, 0.2, 1]]

    top = {"plugins": [str(tmp_path / "child.py")]}
    plain, changed = Study(tmp_path / "out", top, strategies=["Last", "Last:floor=2"]).plan.cells
    defaults = {key: value for key, value in plain.strategy.plugin.defaults.items() if key != "floor"}
    without = replace(
        plain, strategy=replace(plain.strategy, plugin=plain.strategy.plugin.model_copy(update={"defaults": defaults}))
    )
    assert without.key == plain.key != changed.key


def test_a_fault_in_the_parent_names_its_line(tmp_path):
    parent = "import care_eval\nclass Base(care_eval.RemaskingStrategy):\n def select(self, *_):\n  1 / 0"
    child = saved(tmp_path, faulty=parent, child="from faulty import Base\nclass Child(Base): ...")
    with pytest.raises(UserError, match=r"Child in .*child.py failed in select, line 4 of faulty.py: ZeroDivision"):
        Study(tmp_path / "out", {"plugins": [child]}, strategies=["Child"]).generate()


def test_a_circle_of_imports_ends(tmp_path):
    with pytest.raises(UserError, match="defines no subclass"):
        planned(tmp_path, a="from b import *", b="from a import *", child="from a import Base\nclass Child(Base): ...")


def test_a_model_inherits_its_tokenizer_and_its_files(tmp_path, masked_lm, corpus):
    parent = save_plugin(tmp_path, masked_lm)
    child = saved(tmp_path, samplers=SAMPLER, child="from samplers import Mine\nclass Child(Mine):\n    name = 'child'")
    grid = {"models": ["mine", "child"], "data": str(corpus), "strategies": ["none"]}
    study = Study(tmp_path / "out", {"plugins": [str(parent), child]}, **grid).generate()
    found = tokens_by("model", study)
    assert found["child"] == found["mine"]
    assert set(study.plan.cells[-1].prompts.model.files) == {
        str(tmp_path / "weights/**"),
        str(tmp_path / "samplers.py"),
    }
