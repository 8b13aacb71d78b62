import os
import statistics
import sys

import pytest
from support.plugins import remasks_of
from support.studies import Study, care_eval, read_samples

from care_eval import sample
from care_eval.errors import UserError

COIN = """
from care_eval import RemaskingStrategy
{top}
class Coin(RemaskingStrategy):
    name = "{name}"
    def select(self, logits, history, step):
        {within}
        return self.visible & (self.uniform() < CHANCE)
"""


def save(folder, modules, top="", within="pass", name="coin"):
    for file, source in {"plug.py": COIN.format(top=top, within=within, name=name), **modules}.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(source)
    return folder / "plug.py"


def remasks(file):
    return sample("markov", "coin", "we must", steps=8, plugin=file)[0].remasks


@pytest.fixture
def rival(tmp_path, monkeypatch):
    """Another `utils`, which is on the path and imported already."""
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/utils.py").write_text("CHANCE = 0.0")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    yield __import__("utils")
    del sys.modules["utils"]


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("utils.py", "from utils import CHANCE"),
        ("utils/odds.py", "from utils.odds import CHANCE"),
        ("utils/__init__.py", "CHANCE = __import__('importlib').import_module('utils').CHANCE"),
        ("utils.py", "CHANCE = __import__('pickle').loads(b'cutils\\nCHANCE\\n.')"),
        ("statistics.py", "from statistics import CHANCE"),
        ("yaml/__init__.py", "import yaml; CHANCE = yaml.CHANCE"),
        ("yaml.py", "import importlib; CHANCE = importlib.import_module('yaml').CHANCE"),
    ],
)
@pytest.mark.parametrize("where", ["top", "within"])
def test_a_module_beside_a_plug_in_wins_and_only_for_it(tmp_path, rival, file, line, where):
    path = list(sys.path)
    assert remasks(save(tmp_path / "own", {file: "CHANCE = 0.5"}, **{where: line})) > 0
    assert (sys.modules["utils"], sys.modules["statistics"], sys.path) == (rival, statistics, path)


@pytest.mark.parametrize("first", ["", "import sys; sys.path.insert(0, __file__.removesuffix('plug.py'))"])
def test_a_library_that_the_plug_in_calls_keeps_its_own_imports(tmp_path, monkeypatch, first):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/averages.py").write_text("from statistics import mean")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    # As in a notebook.
    monkeypatch.syspath_prepend("")
    for name in ("averages", "statistics"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    top = f"{first}\nimport averages, statistics\nCHANCE = averages.mean([statistics.HIGH, 0])"
    assert remasks(save(tmp_path / "own", {"statistics.py": "HIGH = 1"}, top)) > 0


def test_a_plug_in_never_gets_another_ones_module(tmp_path):
    top = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent))\nfrom odds import CHANCE"
    assert remasks(save(tmp_path / "a", {"odds.py": "CHANCE = 0.5"}, top)) > 0
    with pytest.raises(UserError, match="No module named 'odds'"):
        remasks(save(tmp_path / "b", {}, top))


def test_cells_that_a_rival_may_have_made_are_made_again(tmp_path, monkeypatch, request):
    top = {"plugins": [str(save(tmp_path / "own", {"utils.py": "CHANCE = 0.5"}, "from utils import CHANCE"))]}
    # As a release left it that noted nothing of what a plug-in reads.
    old = Study(tmp_path / "out", top, strategies=["coin"]).generate()
    request.getfixturevalue("rival")
    assert remasks_of(tmp_path / "out", *top["plugins"])[0] == 1
    monkeypatch.undo()
    assert Study(tmp_path / "out", top, strategies=["coin"]).plan.cells[0].key != old.plan.cells[0].key


def test_in_a_run_it_wins_over_our_scripts_and_pythonpath(tmp_path, rival):
    modules = {
        "jobs.py": "from utils import CHANCE",
        "utils.py": "CHANCE = float(open(__file__[:-2] + 'txt').read())",
    }
    file = save(tmp_path / "own", modules | {"utils.txt": "0.5"}, "from jobs import CHANCE")
    flags = "--model markov --tasks sotu_prefix --samples 4 --prefix_tokens 4 --generate_tokens 8 --unmask_temp 0"
    flags += " --steps 4 --seeds 1 --strategy coin --products cells --cores 1"
    run = ["run", *flags.split(), "--plugin", file, "--outputs", tmp_path / "out"]
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "lab")}}
    done = care_eval(*run, **options)
    assert done.returncode == 0, done.stderr
    assert read_samples(tmp_path / "out/store")["remasks"].sum() > 0
    assert "1 stored, 0 to generate" in care_eval(*run, "--dry_run", **options).stdout
    file.with_name("utils.txt").write_text("0.0")
    assert "0 stored, 1 to generate" in care_eval(*run, "--dry_run", **options).stdout
