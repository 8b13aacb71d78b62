import hashlib
import json
import os
import re
import shutil
import socket
import zipfile
from contextlib import chdir
from dataclasses import replace

import pyarrow as pa
import pytest
from support.plugins import save_strategies
from support.studies import GRID, Clone, Study, care_eval, config_of

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.record import StudyRecord
from care_eval.plugins.watch import noting_reads
from care_eval.stages.report.summarize import summarize
from care_eval.store.files import read_table, table_bytes, write_table
from care_eval.study.fingerprints import sha256
from care_eval.verify.archive import write_archive

pytestmark = pytest.mark.xdist_group("archive")


@pytest.fixture(scope="module")
def archive(tmp_path_factory, gpt2, masked_lm):
    """Of a study whose models no longer exist, from a store that holds another study too."""
    models = tmp_path_factory.mktemp("gone")
    generator, scorer = (str(shutil.copytree(folder, models / folder.name)) for folder in (masked_lm, gpt2))
    study = {"evaluator": scorer, "featurizer": scorer, "products": ["anova", "contrasts", "nfe_audit", "pareto"]}
    config = config_of(None, study, models=[generator], samples=22, seeds=[1, 2])
    config["studies"]["other"] = config_of(steps=[3])["studies"]["test"]
    clone = Clone(tmp_path_factory.mktemp("clone"), config)
    # The networks' jobs run here, where torch is imported already.
    with chdir(clone.folder):
        Study(None, config=parse_config(config)).generate().score_samples()
    clone.snakemake("other_generate", "test_archive")
    shutil.rmtree(models)
    return clone.folder / "results/test/archive.zip"


@pytest.fixture
def forge(archive, tmp_path):
    """Edits the unpacked archive, and packs it again with all of its checksums made to fit."""

    def repack(edit, sums=True):
        folder = tmp_path / "unpacked"
        shutil.unpack_archive(archive, folder)
        edit(folder)
        for path in folder.glob("store/manifests/**/*.json") if sums else ():
            manifest = json.loads(path.read_text())
            for entry in manifest["files"]:
                entry["sha256"] = sha256(folder / "store" / entry["path"])
            path.write_text(json.dumps(manifest))
        members = [file for file in folder.rglob("*") if file.is_file() and file.name != "SHA256SUMS"]
        if sums:
            (folder / "SHA256SUMS").write_text("".join(f"{sha256(f)}  {f.relative_to(folder)}\n" for f in members))
        return shutil.make_archive(tmp_path / "forged", "zip", folder)

    return repack


def changing(pattern, column, change):
    def edit(folder):
        path = min(folder.glob(pattern))
        table, provenance = read_table(path)
        values = pa.array([change(value) for value in table[column].to_pylist()], table[column].type)
        write_table(path, table.set_column(table.column_names.index(column), column, values), provenance)

    return edit


def test_it_holds_all_that_is_promised_and_nothing_of_other_studies(archive):
    with zipfile.ZipFile(archive) as opened:
        names = opened.namelist()
        promised = (
            "config.yaml requirements.txt report.html tables/anova.tex figures/pareto.pdf code/care_eval/__init__.py"
        )
        assert {*promised.split(), "code/care_eval/pipeline/Snakefile"} <= set(names)
        assert [sum(name.startswith(f"store/{kind}/") for name in names) for kind in ("samples", "scores")] == [4, 4]
        assert not any("markov" in name for name in names if name.startswith("store"))
        assert b"other" not in opened.read("config.yaml").split(b"studies:")[1]
        assert b"pareto.pdf" in opened.read("report.html")
        assert (
            f"{hashlib.sha256(opened.read('config.yaml')).hexdigest()}  config.yaml"
            in opened.read("SHA256SUMS").decode()
        )


PLUGIN = """
from care_eval import RemaskingStrategy, SampleMetric

class One(RemaskingStrategy):
    files = ["one.txt"]
    def select(self, logits, history, step):
        return self.worst(self.uniform())

class Other(One):
    files = ["other.txt"]
    def __init__(self):
        self.named, self.built = (open(f"{__file__[:-7]}{name}").read() for name in ("named.txt", "BUILT".lower()))

class Words(SampleMetric):
    files = ["words.txt"]
    def measure(self, text, item):
        return len(text.split())
"""


def test_it_holds_the_files_that_any_class_of_a_plugin_names_or_reads_unless_one_tells_a_path(tmp_path):
    files = {
        "mine.py": PLUGIN,
        "one.txt": "1",
        "other.txt": "2",
        "named.txt": "3",
        "built": "4",
        "words.txt": f"{tmp_path}/words",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    plugins = {"plugins": [str(tmp_path / "mine.py")]}
    study = Study(tmp_path / "out", plugins, {"products": ["cells"]}, strategies=["One", "Other"])
    with noting_reads(study.store):
        study.score()
    summarize(study.layout, study.record)
    with pytest.raises(UserError, match=r"words\.txt names"):
        write_archive(study.layout, study.record, study.jobs.config)
    assert not study.layout.archive("test").exists()
    write_archive(study.layout, study.record, study.jobs.config.model_copy(update={"allow_named_archive": True}))
    with zipfile.ZipFile(study.layout.archive("test")) as opened:
        assert {name.removeprefix("code/plugins/1/") for name in opened.namelist()} >= files.keys()


def test_corpora_of_one_name_leave_no_path_and_an_archive_with_paths_still_verifies(tmp_path, corpus, command):
    files = [tmp_path / owner / "test.jsonl" for owner in ("alice", "roberto")]
    for first, file in enumerate(files):
        file.parent.mkdir()
        file.write_text("".join(corpus.read_text().splitlines(True)[first::2]))
    config = config_of({"outputs": str(tmp_path / "out")}, {"products": ["cells"]})
    config["studies"]["test"]["grids"] = [GRID | {"data": str(file), "strategies": ["none"]} for file in files]
    study = Study(None, config=parse_config(config))
    paths = {job.prompts.setup_key: job.prompts.corpus.data for job in study.plan.score_shards}
    # The second is the record of an earlier release.
    for record in (study.plan.record, StudyRecord(**study.plan.record.model_dump() | {"corpora": paths})):
        study.plan = replace(study.plan, record=record)
        summarize(study.score().layout, study.record)
        write_archive(study.layout, study.record, study.jobs.config)
        with zipfile.ZipFile(study.layout.archive("test")) as opened:
            has_paths = any(str(tmp_path).encode() in opened.read(name) for name in opened.namelist())
        assert has_paths == (record.corpora == paths)
        assert command("verify", study.layout.archive("test"))[0] == 0
    assert "have paths in them" in command("site", "--outputs", tmp_path / "out", "--into", tmp_path / "site")[1]
    site = b"".join(file.read_bytes() for file in (tmp_path / "site").rglob("*") if file.is_file())
    assert (b"roberto" in site, len({*re.findall(rb"test\.jsonl@\w+", site)})) == (False, 2)


def test_a_plugin_that_has_changed_since_its_run_is_not_archived(tmp_path):
    plugin = save_strategies(tmp_path)
    study = Study(tmp_path / "out", {"plugins": [str(plugin)]}, {"products": ["cells"]}, strategies=["coin"]).score()
    summarize(study.layout, study.record)
    plugin.write_text(plugin.read_text() + "\nOTHER = 1\n")
    with pytest.raises(UserError, match="has changed since"):
        write_archive(study.layout, study.record, study.jobs.config)


def test_an_adaptive_strategys_nfe_is_named_as_unchecked_until_a_rerun(tmp_path, command):
    study = Study(tmp_path / "out", None, {"products": ["cells"]}, strategies=["threshold"]).score()
    summarize(study.layout, study.record)
    write_archive(study.layout, study.record, study.jobs.config)
    status, output, _ = command("verify", study.layout.archive("test"))
    assert (status, "skipped: The NFE of threshold, which only --rerun can count" in output) == (0, True)
    status, output, _ = command("verify", study.layout.archive("test"), "--rerun")
    assert (status, "skipped" in output, "They have the same tokens and NFE" in output) == (0, False, True)


def test_a_reviewer_without_models_or_network_rebuilds_every_table_and_figure(archive, command, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *address: pytest.fail("the network was used"))
    status, output, _ = command("verify", archive, "--outputs", tmp_path / "rebuilt")
    assert status == 0, output
    assert "scores of all 4 cells follow" in output
    assert output.count("note:") == output.count("For --rerun: The run used the local checkpoint") == 2
    shutil.unpack_archive(archive, tmp_path / "sent")
    for kind, original in (("tables", tmp_path / "sent/tables"), ("figures", archive.parents[2] / "figures/test")):
        rebuilt = {file.name: file.read_bytes() for file in (tmp_path / "rebuilt" / kind).iterdir()}
        sent = {file.name: file.read_bytes() for file in original.iterdir()}
        if kind == "tables":
            # The sent one was read and written again without its paths, which renames the items of its lists.
            rebuilt["cells.parquet"] = table_bytes(*read_table(tmp_path / "rebuilt/tables/cells.parquet"))
        assert rebuilt == sent
    assert command("verify", archive, "--outputs", tmp_path / "rebuilt")[0] == 2


def test_the_code_inside_checks_it_too(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    with (tmp_path / "code/care_eval/__main__.py").open("r+") as entry:
        source = entry.read()
        entry.seek(0)
        entry.write("print('the archived code')\n" + source)
    done = care_eval("verify", archive, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "code"})
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "the archived code")


@pytest.mark.parametrize(
    ("edit", "sums", "message"),
    [
        (lambda folder: (folder / "tables/anova.tex").write_text("x"), False, "anova.tex does not match its checksum"),
        (lambda folder: (folder / "figures/pareto.pdf").unlink(), False, "pareto.pdf is missing"),
        (lambda folder: (folder / "extra").write_text("x"), False, "extra has no checksum"),
        (lambda folder: (folder / "tables/anova.tex").write_text("x"), True, "anova.tex differs from the one rebuilt"),
        (lambda folder: (folder / "figures/pareto.pdf").unlink(), True, "pareto.pdf is missing"),
        (
            lambda folder: shutil.copy(folder / "figures/nfe_audit.pdf", folder / "figures/pareto.pdf"),
            True,
            "pareto.pdf differs",
        ),
        (
            changing("tables/contrasts.parquet", "p", lambda p: p and p / 2),
            True,
            "contrasts does not follow from the scores in p",
        ),
        (changing("store/scores/**/*.parquet", "ppl", lambda ppl: ppl * 0.999), True, "ppl is"),
        (changing("store/scores/**/*.parquet", "mauve", lambda mauve: mauve - 2), True, "mauve is"),
        (changing("store/scores/**/*.parquet", "nfe", lambda nfe: nfe - 1), True, "nfe is 14.0 in the archive"),
        (changing("store/samples/**/*.parquet", "text", str.upper), True, "its texts are not the ones"),
    ],
)
def test_a_changed_archive_fails_by_name(forge, command, edit, sums, message):
    status, output, _ = command("verify", forge(edit, sums))
    assert status == 1
    assert any(line.startswith("FAILED") and message in line for line in output.splitlines()), output
    assert ("skipped: " in output) == (not sums or "scores of all 4 cells follow" not in output)


def test_files_that_other_code_wrote_otherwise_take_one_note(forge, command):
    def by_other_code(folder):
        for name in ("code/care_eval/__init__.py", "tables/anova.tex", "tables/anova.md"):
            (folder / name).write_text("other")

    status, output, _ = command("verify", forge(by_other_code))
    [note] = [line for line in output.splitlines() if "so does the code" in line]
    assert (status, note.split()[1], "anova.tex" in note, "anova.md" in note) == (0, "2", True, True)


@pytest.mark.parametrize(("factor", "expected"), [(1, 0), (2, 1)])
def test_other_code_may_have_kept_fewer_errors_in_another_order_but_no_wrong_ones(forge, command, factor, expected):
    def by_other_code(folder):
        (folder / "code/care_eval/__init__.py").write_text("other")
        table, provenance = read_table(path := folder / "tables/by_document.parquet")
        write_table(path, table.take([2, 1]), provenance)
        changing("tables/by_document.parquet", "ppl_se", lambda se: se * factor)(folder)

    status, output, _ = command("verify", forge(by_other_code))
    assert (status, "by_document does not follow from the scores in ppl_se" in output) == (expected, bool(expected))


@pytest.mark.parametrize("name", ["../outside", "/outside", "store/../../outside", "..\\outside"])
def test_a_member_cannot_leave_the_folder(archive, command, tmp_path, name):
    with zipfile.ZipFile(shutil.copy(archive, tmp_path), "a") as opened:
        opened.writestr(zipfile.ZipInfo(name), "x")
    status, _, errors = command("verify", tmp_path / "archive.zip", "--outputs", tmp_path / "inside")
    assert status == 2
    assert "lies outside" in errors
    assert not list(tmp_path.rglob("*outside"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_member_cannot_be_there_twice(archive, command, tmp_path):
    with zipfile.ZipFile(shutil.copy(archive, tmp_path), "a") as opened:
        opened.writestr("summary.txt", opened.read("summary.txt"))
    status, output, _ = command("verify", tmp_path / "archive.zip")
    assert (status, "summary.txt is in the archive twice" in output) == (1, True)


def test_what_is_no_archive_is_refused(archive, command, tmp_path):
    (tmp_path / "cut.zip").write_bytes(archive.read_bytes()[:1000])
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    assert [command("verify", tmp_path / f"{name}.zip")[0] for name in ("cut", "empty", "absent")] == [2, 2, 2]
