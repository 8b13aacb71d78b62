import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file
from support.plugins import remasks_of, save_plugin
from support.studies import Study

from care_eval import sample
from care_eval.errors import UserError
from care_eval.planning.registry import Registry
from care_eval.plugins.watch import noting_reads
from care_eval.stages.listings import scored_shards
from care_eval.study.fingerprints import code_fingerprint
from care_eval.verify.rerun_sources import RerunOptions, Sources

COIN = """
import glob, json, logging, os, tempfile, time
from pathlib import Path
import numpy, pyarrow.parquet, safetensors.torch, torch
from care_eval import RemaskingStrategy
HERE = Path(__file__).parent
def note(path, text):
    with open(path, "a") as file:
        file.write(text)
class Coin(RemaskingStrategy):
    name = "coin"
    which = "spare.npy"
    def select(self, logits, history, step):
        {body}
        return self.visible & (self.uniform() < float(chance))
"""
SAVERS = {
    ".pt": lambda path, value: torch.save(torch.tensor(value), path),
    ".npy": np.save,
    ".txt": lambda path, value: path.write_text(str(value)),
    ".safetensors": lambda path, value: save_file({"p": torch.tensor(value)}, path),
    ".parquet": lambda path, value: pq.write_table(pa.table({"p": [value]}), path),
}
BUILT = "chance = open(HERE / ''.join(['he', 'ad.', 'txt'])).read()"


def save(folder, body):
    folder.mkdir(exist_ok=True)
    (folder / "coin.py").write_text(COIN.format(body=body))
    return folder / "coin.py"


def train(path, chance):
    path.parent.mkdir(exist_ok=True)
    SAVERS[path.suffix](path, chance)


def fingerprint(file, name="coin"):
    return Registry(plugins=[str(file)]).plugins.strategies.get(name).fingerprint


@pytest.mark.parametrize(
    ("name", "body", "strategy"),
    [
        ("head.pt", "chance = torch.load(HERE / 'head.pt')", "coin"),
        ("w/head.npy", "chance = numpy.load(os.path.join(os.path.dirname(__file__), 'w', 'head.npy'))", "coin"),
        ("head.txt", BUILT, "coin"),
        ("../far.txt", "chance = (HERE.parent / 'FAR.txt'.lower()).read_text()", "coin"),
        ("b.npy", "chance = numpy.load(HERE / self.which)", "coin:which=b.npy"),
        ("a.safetensors", "chance = safetensors.torch.load_file(HERE / 'A.SAFETENSORS'.lower())['p']", "coin"),
        ("h0.parquet", "chance = pyarrow.parquet.read_table(HERE / f'h{step * 0}.parquet')['p'][0].as_py()", "coin"),
        ("a.parquet", "chance = __import__('pandas').read_parquet(HERE / 'A.PARQUET'.lower())['p'][0]", "coin"),
        ("head.pt", "p = HERE / 'head.pt'; p.exists() or torch.save(0, p); chance = torch.load(p)", "coin"),
    ],
)
def test_a_file_that_is_read_counts_without_being_listed(tmp_path, name, body, strategy):
    file, runs = save(tmp_path / "own", body), []
    for chance in (0.0, 0.0, 0.5, 0.5, 0.0):
        train(file.parent / name, chance)
        runs.append(remasks_of(tmp_path / "out", file, strategy))
    assert [computed for computed, _ in runs] == [1, 0, 1, 0, 0]
    assert [remasks > 0 for _, remasks in runs] == [False, False, True, True, False]


@pytest.mark.parametrize(
    "body",
    [
        "open(HERE / 'out.txt', 'a').write('x')",
        "note(HERE / 'out.txt', 'x')",
        "self.log = HERE / 'out.txt'; self.log.write_text(str(os.urandom(8)))",
        "getattr(__import__('io'), 'FileIO')(HERE / 'out.txt', 'A'.lower()).write(b'x')",
        "note(p := HERE / f'out{step * 0}.txt', 'x'); p.read_text()",
        "d = tempfile.mkdtemp(dir=HERE); note(f'{d}/t', 'x'); open(f'{d}/t').read(); os.remove(f'{d}/t')",
        "p = HERE / f'o{step}.pt'; torch.save([*(torch.load(p) if p.exists() else []), step], p)",
        "p = HERE / f'o{step}.safetensors'; safetensors.torch.save_file({'t': torch.tensor(time.time_ns())}, p);"
        " safetensors.torch.load_file(p)",
        "p = HERE / 'O'.lower(); p.exists() or p.write_text(''); f = open(p, 'r+'); f.read(); print(file=f); f.close()",
        "note(HERE / f'{len(list(HERE.glob(\"*.out\")))}.out', 'x')",
        "note(HERE / f'{time.time_ns()}.out', 'x'); glob.glob(f'{HERE}/*.out')",
        "list(HERE.parent.rglob('*.json')), os.listdir(HERE.parent)",
        "list(HERE.parent.glob('out/store/samples/**/*.parquet'))",
        "list(HERE.parent.glob('*/store/samples/**/*.parquet'))",
        "list(HERE.parent.rglob('*.parquet'))",
    ],
)
def test_a_file_that_it_writes_does_not_count(tmp_path, body):
    file = save(tmp_path / "own", f"chance = 0.5; {body}")
    assert [remasks_of(tmp_path / "out", file)[0] for _ in range(3)] == [1, 0, 0]


@pytest.mark.parametrize(
    "found",
    [
        "(HERE / 'runs').glob('*.pt')",
        "HERE.rglob('*.pt')",
        "glob.glob(glob.escape(str(HERE)) + '/runs/*')",
        "(HERE / 'runs' / name for name in os.listdir(HERE / 'runs'))",
    ],
)
def test_a_newer_checkpoint_counts_where_it_takes_the_latest(tmp_path, found):
    file, runs = save(tmp_path / "own", f"chance = torch.load(max({found}))"), []
    for name, chance in (("100", 0.0), ("100", 0.0), ("200", 0.5), ("200", 0.5)):
        train(file.parent / "runs" / f"{name}.pt", chance)
        runs.append(remasks_of(tmp_path / "out", file))
    assert [(computed, remasks > 0) for computed, remasks in runs] == [(1, False), (0, False), (1, True), (0, True)]


def test_only_the_class_that_names_a_file_gets_another_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = save(tmp_path, "chance = 0.5; note('log.txt', 'x')")
    other = "HEAD = torch.load('head.pt')\nclass Other(RemaskingStrategy):\n def select(self, *_): return HEAD"
    file.write_text(f"{file.read_text()}{other}\nif __name__ == '__main__':\n torch.save(0, 'head.pt')")
    for name in ("head.pt", "log.txt", "unrelated.pt"):
        train(tmp_path / name, 0.0)
    assert fingerprint(file) == code_fingerprint(file, [])
    assert fingerprint(file, "Other") == code_fingerprint(file, [str(tmp_path / "head.pt")])
    assert remasks_of(tmp_path / "out", file)[0] == 1
    train(tmp_path / "head.pt", 0.5)
    assert remasks_of(tmp_path / "out", file)[0] == 0


def test_a_file_that_changes_during_a_study_stops_it(tmp_path):
    file = save(tmp_path / "own", BUILT)
    train(file.with_name("head.txt"), 0.0)
    remasks_of(tmp_path / "out", file)
    planned = Study(tmp_path / "out", {"plugins": [str(file)]}, strategies=["coin"], seeds=[7])
    train(file.with_name("head.txt"), 0.5)
    with noting_reads(planned.store), pytest.raises(UserError, match=r"head\.txt, which coin\.py reads, has changed"):
        planned.generate()


def test_what_a_module_has_read_counts_for_each_plug_in_and_is_read_again(tmp_path):
    file = save(tmp_path / "own", "from heads import chance")
    file.with_name("heads.py").write_text(f"from pathlib import Path\nHERE = Path(__file__).parent\n{BUILT}")
    train(file.with_name("head.txt"), 0.0)
    assert sample("markov", "coin", "we", plugin=file)[0].remasks == 0
    assert remasks_of(tmp_path / "out", file) == (1, 0)
    train(file.with_name("head.txt"), 0.5)
    assert sample("markov", "coin", "we", plugin=file)[0].remasks > 0
    assert remasks_of(tmp_path / "out", file)[0] == 1


def test_a_rerun_needs_the_same_file(tmp_path):
    file = save(tmp_path / "own", BUILT)
    for chance in (0.0, 0.5):
        train(file.with_name("head.txt"), chance)
        study = Study(tmp_path / "out", {"plugins": [str(file)]}, strategies=["coin"])
        with noting_reads(study.store):
            study.score()
    (scored,) = scored_shards(study.store, study.plan.record)
    copy = shutil.copytree(file.parent, tmp_path / "copy") / file.name
    sources = Sources(study.store, RerunOptions(plugin=(str(copy),)))
    assert sources.own(scored).cells[0].strategy.plugin.fingerprint == scored.cells[0].strategy.plugin.fingerprint
    train(copy.with_name("head.txt"), 0.0)
    with pytest.raises(UserError, match=r"coin read another 'head\.txt'"):
        sources.own(scored)


def test_a_models_unlisted_checkpoint_counts_as_a_listed_one(tmp_path, masked_lm):
    unlisted = ('    tokenizer = "weights"\n    files = ["weights"]\n', "")
    model = Registry(plugins=[str(save_plugin(tmp_path, masked_lm, unlisted))]).resolve("mine")
    assert model.files == (f"{tmp_path}/weights/**",)


TASK = """
from pathlib import Path
from care_eval import QuestionTask, SampleMetric
HERE = Path(__file__).parent
MARK = float((HERE / "mark.txt").read_text())
class Ask(QuestionTask):
    data = "items.jsonl"
    def prompt(self, item):
        return (HERE / "ASK.TXT".lower()).read_text() + item["word"]
    def score(self, item, answer):
        return MARK
class Size(SampleMetric):
    name = "my_size"
    def measure(self, text, item):
        return float((HERE / "SIZE.TXT".lower()).read_text())
"""


def test_a_tasks_and_a_metrics_files_count_for_their_own_part(tmp_path, masked_lm):
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "items.jsonl").write_text("".join(json.dumps({"word": word}) + "\n" for word in "abcdef"))

    def run(**values):
        for name, value in values.items():
            train(tmp_path / f"{name}.txt", value)
        grid = {"models": [str(masked_lm)], "tasks": ["plugin:Ask"], "strategies": ["none"], "steps": [2]}
        study = Study(tmp_path / "out", {"plugins": [str(tmp_path / "task.py")]}, **grid)
        with noting_reads(study.store):
            return study.score().total("cells_computed"), *study.cells().loc[0, ["score", "my_size"]]

    assert run(ask=1, mark=0, size=3) == (1, 0, 3)
    assert run(mark=1, size=4) == (0, 1, 4)
    assert run(ask=2) == (1, 1, 4)
