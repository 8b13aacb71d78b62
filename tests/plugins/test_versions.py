import hashlib
import shutil
import sys

import pytest
import yaml
from support.plugins import save_plugin
from support.studies import Study, config_of

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.planning.registry import Registry
from care_eval.stages.listings import scored_shards
from care_eval.store.files import read_table
from care_eval.store.format1 import shard_json
from care_eval.study.fingerprints import code_digest, fingerprint
from care_eval.verify.rerun_sources import RerunOptions, Sources

ALONE = """
from care_eval import RemaskingStrategy
class Coin(RemaskingStrategy):
    name = "coin"
    def select(self, logits, history, step):
        return self.visible & (self.uniform("coin") < chance())
def chance():
    return 0.0
"""
IMPORTING = ALONE.replace("    return 0.0", "    import odds\n    return odds.CHANCE")
COMMENTED = ("    def select", "    # Tosses a coin.\n\n    def   select")


def save(folder, source=IMPORTING, chance="0.0"):
    folder.mkdir(exist_ok=True)
    (folder / "odds.py").write_text("from deeper import CHANCE")
    (folder / "deeper.py").write_text(f"CHANCE = {chance}")
    (folder / "coin.py").write_text(source)
    return folder / "coin.py"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def study_of(outputs, *files, by_bytes=False, strategies=("coin",), **top):
    """`by_bytes` gives the keys that release 0.1.0 gave."""
    digests = {str(file): hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files if by_bytes}
    top = {"plugins": list(map(str, files)), "fingerprints": digests} | top
    return Study(outputs, top, strategies=strategies)


def computed(study):
    study.jobs.registry.plugins.versions.remember()
    return study.generate().total("cells_computed")


def remasks(study, strategy="coin"):
    (cell,) = (cell for cell in study.generate().plan.cells if cell.strategy.text == strategy)
    return sum(read_table(study.store.samples(cell))[0]["remasks"].to_pylist())


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_digest_sees_all_but_comments_and_layout():
    plain = b"def f(x):\n    return f'{x:>{2}}', None, 'a', {**x}"
    assert code_digest(plain) == code_digest(
        b'# Why.\r\ndef f(\r\n\tx,\r\n):\r\n\t"""What."""\r\n\treturn (f"{x:>{0x2}}", None, u"a", {**x,})  # So.\r\n'
    )
    # Stored cells are named by it, on any Python.
    assert code_digest(plain) == "47879a17b10dffc7"
    values = ["0", "0.0", "False", "None", "''", "b''", "[]", "()", "'# a'", "'# b'", "f'{a}'", "f'{a!r}'", "-0"]
    blocks = ["if a:\n b\n c", "if a:\n b\nc", "'one'\nprint(__doc__)", "'two'\nprint(__doc__)"]
    sources = [f"x = {value}" for value in values] + blocks
    assert len({code_digest(source.encode()) for source in sources}) == len(sources)


def test_editing_a_module_gives_new_samples_and_editing_a_comment_does_not(tmp_path):
    file, out = save(tmp_path / "own"), tmp_path / "out"
    assert remasks(study_of(out, file)) == 0
    edit(file, *COMMENTED)
    edit(file.with_name("deeper.py"), "0.0", "(0.0)  # Never.")
    assert computed(study_of(out, shutil.copytree(file.parent, tmp_path / "copy") / "coin.py")) == 0
    planned = study_of(tmp_path / "other", file)
    edit(file.with_name("deeper.py"), "0.0", "0.5")
    assert remasks(study_of(out, file)) > 0
    with pytest.raises(UserError, match="or a file that it uses, has changed"):
        planned.generate()


def test_two_plug_ins_each_get_their_own_module_of_one_name(tmp_path):
    files = save(tmp_path / "a"), save(tmp_path / "b", IMPORTING.replace('name = "coin"', 'name = "often"'), "0.5")
    study = study_of(tmp_path / "out", *files, strategies=["coin", "often"])
    assert (remasks(study), remasks(study, "often") > 0) == (0, True)


@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("import odds", "deeper.py"),
        ("import importlib; importlib.import_module(f'kinds.{KIND}')", "kinds/soft.py"),
        ("exec(open('kinds/soft.py').read())", "kinds/soft.py"),
    ],
)
def test_a_models_key_follows_its_modules(tmp_path, masked_lm, line, module):
    file = save_plugin(tmp_path, masked_lm, ("class Mine", f"{line}\nclass Mine"))
    save(tmp_path)
    (tmp_path / "kinds").mkdir()
    keys = []
    for name, source in ((module, "A = 1"), (module, "A = 1  # One."), ("coin.py", "A = 2"), (module, "A = 2")):
        (tmp_path / name).write_text(source)
        keys.append(Registry(plugins=[str(file)]).resolve("mine").key)
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_an_installed_strategy_follows_its_modules_and_outlives_its_package(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "shop-1.dist-info").mkdir(parents=True)
    (site / "shop-1.dist-info/METADATA").write_text("Name: shop\nVersion: 1")
    (site / "shop-1.dist-info/RECORD").write_text("shop/coin.py,,\nshop_odds.py,,")
    (site / "shop-1.dist-info/entry_points.txt").write_text("[care_eval.strategies]\nshop = shop.coin")
    save(site / "shop", IMPORTING.replace("import odds", "from . import odds"))
    (site / "shop/__init__.py").write_text("")
    (site / "shop/odds.py").write_text("from shop_odds import CHANCE")
    (site / "shop_odds.py").write_text("CHANCE = 0.0")
    monkeypatch.syspath_prepend(site)
    assert remasks(study_of(tmp_path / "out")) == 0
    edit(site / "shop_odds.py", "0.0", "0.5")
    study = study_of(tmp_path / "out")
    assert remasks(study) > 0
    shutil.rmtree(site)
    assert study_of(tmp_path / "out", fingerprints=study.jobs.registry.fingerprints).plan == study.plan


@pytest.mark.parametrize("source", [ALONE, IMPORTING])
def test_cells_that_are_stored_under_the_bytes_stay_valid(tmp_path, source):
    file, out = save(tmp_path / "own", source), tmp_path / "out"
    old = study_of(out, file, by_bytes=True).score()
    assert old.plan.cells[0].strategy.plugin.fingerprint == hashlib.sha256(source.encode()).hexdigest()[:16]
    (scored,) = scored_shards(old.store, old.plan.record)
    rerun = Sources(old.store, RerunOptions(plugin=(str(file),))).own(scored)
    assert rerun.cells[0].strategy.plugin.fingerprint == old.plan.cells[0].strategy.plugin.fingerprint
    assert computed(study_of(out, file)) == 0
    edit(file, *COMMENTED)
    assert computed(study_of(out, file, strategies=["coin", "coin:warmup=0"])) == 1
    edit(file, "<", ">")
    assert remasks(study_of(out, file)) > 0


@pytest.mark.parametrize("elsewhere", [False, True])
def test_such_cells_are_not_taken_for_those_of_another_module(tmp_path, capsys, elsewhere):
    other, file = save(tmp_path / "other", chance="0.5"), save(tmp_path / "own")
    assert remasks(study_of(tmp_path / "out", file, by_bytes=True)) == 0
    if not elsewhere:
        # It keeps its time, which is before the cells'.
        other.with_name("deeper.py").replace(file.with_name("deeper.py"))
    assert remasks(study_of(tmp_path / "out", other if elsewhere else file)) > 0
    assert "1 stored cells of coin may be from another version of odds.py, deeper.py" in capsys.readouterr().err


@pytest.mark.parametrize("by_bytes", [False, True])
def test_results_outlive_the_plug_ins_folder(tmp_path, masked_lm, corpus, command, by_bytes):
    folder, out = tmp_path / "own", tmp_path / "out"
    files = [str(save(folder)), str(save_plugin(folder, masked_lm))]
    digests = {path: fingerprint(folder / path) for path in (*files, f"{folder}/weights/**") if by_bytes}
    grid = {"models": ["mine"], "strategies": ["coin"], "data": str(corpus)}
    study = Study(out, {"plugins": files, "fingerprints": digests}, **grid).generate()
    config = config_of({"plugins": files, "fingerprints": digests or study.jobs.registry.fingerprints}, **grid)
    (out / "study.yaml").write_text(yaml.safe_dump(config))
    folder.rename(tmp_path / "moved")
    again = Study(None, config=parse_config(config | {"outputs": str(out)}))
    assert [shard_json(job) for job in again.plan.shards] == [shard_json(job) for job in study.plan.shards]
    status, printed, _ = command("plan", "--outputs", out)
    assert (status, printed.splitlines()[4].split()[:3]) == (0, ["mine", "1", "1"])


def test_an_installed_strategy_never_stands_in_for_a_file_that_cannot_be_read(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "mint-1.dist-info").mkdir(parents=True)
    (site / "mint-1.dist-info/METADATA").write_text("Name: mint\nVersion: 1")
    (site / "mint-1.dist-info/entry_points.txt").write_text("[care_eval.strategies]\nmint = mint")
    (site / "mint.py").write_text(ALONE)
    monkeypatch.syspath_prepend(site)
    config = config_of(strategies=["coin"])
    assert list(Jobs.despite_mistakes(config).plans) == ["test"]
    with pytest.raises(UserError, match="not valid Python"):
        Jobs.despite_mistakes(config | {"plugins": [str(save(tmp_path / "own", ALONE + "\n("))]})
