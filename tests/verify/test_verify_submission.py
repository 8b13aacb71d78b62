import json
import shutil
import socket
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx
from scipy import stats
from support.paths import ROOT
from support.studies import GRID, Study
from support.submissions import bundled, config_for, edit_json, edit_table, fit_checksums, forge_samples

from care_eval.errors import UserError
from care_eval.stages.report.tabulate import derive_table
from care_eval.store.files import read_table, write_table
from care_eval.study.strategies import STRATEGIES
from care_eval.verify.bundle import write_submission
from care_eval.verify.submissions.document import ModelConfig, json_schema
from care_eval.verify.submissions.entries import Receipt, Receipts, find_submissions, load_entry
from care_eval.verify.submissions.results import results_of

pytestmark = [pytest.mark.xdist_group("submissions"), pytest.mark.usefixtures("quickly")]
SAMPLES, SCORES = (f"store/{kind}/markov/*/high_entropy/*seed1-*.parquet" for kind in ("samples", "scores"))


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    declared = {"hardware": {"gpu_type": "A100\nTier: verified"}}
    return bundled(tmp_path_factory.mktemp("honest"), declared, seeds=[1, 2, 3], samples=10)


@pytest.fixture
def file(honest, tmp_path):
    return shutil.copytree(honest.parent, tmp_path / "sent") / honest.name


@pytest.fixture
def verify(command, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *address: pytest.fail("the network was used"))
    return lambda file, *flags: command("verify", file, "--receipts", tmp_path / "receipts", *flags)


def inside(file, pattern):
    [path] = file.with_name("submission_evidence").glob(pattern)
    return path


def failures(output):
    return "\n".join(line for line in output.splitlines() if line.startswith("FAILED"))


def test_the_published_schema_is_that_of_the_models():
    """Renew it with `python -m care_eval.verify.submissions.document > schema/submission.schema.json`."""
    assert json.loads((ROOT / "schema/submission.schema.json").read_text()) == json_schema()


def test_a_budget_has_one_result_over_its_seeds_with_the_errors_of_the_studys_table(tmp_path, verify):
    grid = {"strategies": ["none", "threshold"], "nfe": [6], "seeds": [1, 2], "samples": 20}
    run = Study(tmp_path / "outputs", **grid).score()
    for name in ("by_document", "compute_matched"):
        derive_table(run.layout, run.record, name)
    table = read_table(run.layout.table("test", "compute_matched"))[0].to_pandas().set_index("strategy")
    declared, file = ModelConfig.model_validate(config_for(GRID | grid)), tmp_path / "sent/submission.json"
    submission = write_submission(run.layout, run.plan.record, declared, file)
    assert submission.contradictions == ()
    budgeted = [result for result in submission.results if result.budget]
    assert [(each.strategy, each.budget.amount, each.seeds) for each in budgeted] == [
        (name, 6, (1, 2)) for name in grid["strategies"]
    ]
    for result, name in product(budgeted, ("mauve", "ppl")):
        stated, row = result.metrics[name], table.loc[result.strategy]
        assert (stated.unit, stated.mean, stated.se) == ("document", approx(row[name]), approx(row[f"{name}_se"]))

    assert verify(file)[0] == 0
    error = submission.results[1].metrics["mauve"].se
    for share, statuses in ((0.9, [1, 0]), (0.5, [1, 1])):
        edit_json(file, metric("mauve", se=share * error))
        assert [verify(file, *flags)[0] for flags in ([], ["--inexact"])] == statuses


def test_intervals_of_format_1_are_scipys_over_seeds(honest, tmp_path):
    entry = load_entry(honest, Receipts(tmp_path))
    for result in results_of(entry.cells, None, version=1):
        values = entry.cells.query("strategy == @result.strategy")["ppl"]
        ppl, interval = result.metrics["ppl"], stats.ttest_1samp(values, 0).confidence_interval()
        assert (ppl.mean, ppl.se, ppl.ci_low, ppl.ci_high) == approx((values.mean(), stats.sem(values), *interval))
    assert [badge.point for badge in entry.submission.badges if badge.earned] == [1, 4, 5, 6]
    assert entry.samples(entry.cells["samples_file"][0]).num_rows == 10


def test_an_honest_one_passes_and_cannot_write_its_own_verdict(honest, verify):
    status, output, _ = verify(honest)
    assert status == 0
    assert [line.split(".")[0] for line in output.splitlines() if line.startswith("Tier")] == ["Tier: self-evaluated"]
    assert "hardware.gpu_type is declared as A100" in output


def metric(name, **values):
    return lambda submission: submission["results"][1]["metrics"][name].update(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (metric("ppl", mean=7.0), "high_entropy at 8 steps, unmask_temp 0.0, token_temp 1.0: metrics.ppl.mean is 7.0"),
        (metric("nfe", mean=8.0), "metrics.nfe.mean is 8.0 in the submission, but the evidence gives 15.0"),
        (lambda s: s["results"].pop(), "is left out of the results"),
        (lambda s: s["results"].append(s["results"][0] | {"steps": 9}), "has no samples"),
        (lambda s: s["results"][0]["conditions"].update(evaluator="llama-3-8b"), "conditions.evaluator is"),
        (lambda s: s["badges"][2].update(earned=True), "Badge 3"),
    ],
)
def test_an_edited_result_fails_by_name_and_has_no_tier(file, verify, tmp_path, change, message):
    edit_json(file, change)
    status, output, _ = verify(file)
    assert status == 1
    assert message in failures(output)
    with pytest.raises(UserError, match="has no tier"):
        load_entry(file, Receipts(tmp_path / "receipts"))


def without_ppl(file):
    table, made = read_table(inside(file, SCORES))
    write_table(inside(file, SCORES), table.drop_columns("ppl"), made)


def each(**values):
    return lambda rows: [row | values for row in rows]


def drop_the_prompt_too(file):
    edit_table(inside(file, "store/prompts/*/*/seed1-*"), lambda rows: rows[1:])
    for path in file.parent.glob("*/store/samples/**/*seed1-*"):
        edit_table(path, lambda rows: rows[1:])


def drop_a_seed(file):
    edit_json(inside(file, "provenance/*"), lambda record: record["study"]["score_shards"].pop())


def repeat_a_seed(file):
    edit_json(
        inside(file, "provenance/*"),
        lambda record: record["study"]["score_shards"].extend(record["study"]["score_shards"]),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: edit_table(inside(file, SCORES), each(ppl=7.0)), "ppl is 7.0 in the submission"),
        (without_ppl, "ppl is None in the submission"),
        (lambda file: edit_table(inside(file, SCORES), lambda rows: rows * 2), "2 rows of scores"),
        (
            lambda file: edit_table(inside(file, "tables/*"), each(entropy=9.0)),
            "does not follow from the scores in entropy",
        ),
        (lambda file: edit_table(inside(file, SAMPLES), lambda rows: rows[:3] + rows[4:]), "prompt 3 was dropped"),
        (drop_the_prompt_too, "samples were dropped or added: it has 9, of 10"),
        (drop_a_seed, "seeds is (1, 2, 3) in the submission, but the evidence gives (1, 2)"),
        (repeat_a_seed, "in the study twice"),
        (lambda file: edit_json(file, lambda s: s.update(contradictions=[])), "It leaves out that hardware.gpu_type"),
        (lambda file: edit_json(file, lambda s: s["found"].update(devices=["A100"])), "found.devices is"),
        (lambda file: edit_json(inside(file, "provenance/*"), lambda record: record.update(study=[])), "malformed"),
    ],
)
def test_edited_evidence_fails_by_name_though_its_checksums_fit(file, verify, change, message):
    change(file)
    fit_checksums(file)
    status, output, _ = verify(file, "--rerun")
    assert status == 1
    assert message in failures(output)
    assert "skipped: The rerun" in output


def test_a_changed_or_missing_file_is_named(file, verify):
    edit_table(inside(file, SAMPLES), lambda rows: rows[1:])
    inside(file, SCORES).unlink()
    status, output, _ = verify(file)
    assert status == 1
    assert f"{inside(file, SAMPLES).name} does not match its checksum" in failures(output)
    assert "is missing" in failures(output)
    assert "skipped:" in output


def one_pass_less(rows):
    return [row | {"nfe": row["nfe"] - 1} for row in rows]


@pytest.mark.parametrize("strategy", ["high_entropy", "ancestral"])
def test_an_nfe_that_is_understated_throughout_fails_without_a_model(tmp_path, verify, strategy):
    status, output, _ = verify(forge_samples(tmp_path / "sent", one_pass_less, strategies=[strategy]))
    assert status == 1
    assert "the NFE of 6 of 6 samples is misstated" in failures(output)


def test_an_adaptive_strategys_nfe_takes_a_rerun(tmp_path, verify):
    file = forge_samples(tmp_path / "sent", one_pass_less, strategies=["threshold"], samples=8)
    status, output, _ = verify(file)
    assert status == 0
    assert "skipped: The NFE of threshold, which only --rerun can count" in output
    assert "8 of 8 regenerated samples differ in their NFE" in failures(verify(file, "--rerun")[1])
    assert "NFE is" in failures(verify(file, "--rerun", "--inexact")[1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rerun_seed", 0], "--rerun_seed is for a rerun"),
        (["--allow_code_execution"], "--allow_code_execution is for a rerun"),
        (["--rerun", "--rerun_samples", 0], "--rerun_samples must be at least 1"),
        (["--rerun", "--batch_size", 0], "--batch_size must be at least 1"),
        (["--outputs", "kept"], "this is a submission"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(honest, verify, flags, message):
    status, _, errors = verify(honest, *flags)
    assert status == 2
    assert message in errors


def test_no_honest_strategy_is_accused(tmp_path, verify):
    names = [name for name in STRATEGIES if name not in ("autoregressive", "dawn")]
    names += ["twin:high_entropy", "twin:remdm_cap", "none:block=4,cfg=1"]
    file = bundled(tmp_path / "sent", strategies=names, samples=3, unmask_temp=[0.25])
    status, output, _ = verify(file)
    assert status == 0, output


@pytest.mark.parametrize("where", [[], ["declared", "submission_metadata"], ["results", 0]])
def test_a_tier_cannot_be_declared(file, verify, where):
    def declare(part):
        for key in where:
            part = part[key]
        part["tier"] = "verified"

    edit_json(file, declare)
    status, _, errors = verify(file)
    assert status == 2
    assert "cannot be declared" in errors


def test_only_the_verifiers_own_receipt_for_this_very_submission_counts(file, verify, command, tmp_path):
    receipts, submission = Receipts(tmp_path / "receipts"), load_entry(file, Receipts(tmp_path / "none")).submission
    forged = Receipt(compared="tokens", regenerated=60, samples=60, seed=0, device="cpu", date="2026-01-01")
    Receipts(file.parent / "receipts").issue(submission, forged)
    assert load_entry(file, receipts).tier == "self-evaluated"
    assert command("verify", file, "--receipts", file.parent / "receipts")[0] == 2

    assert "Tier: self-evaluated" in verify(file, "--rerun", "--rerun_samples", 1)[1]
    assert "48 of 60 samples" in verify(file, "--rerun")[1]
    assert load_entry(file, receipts).receipt.compared == "tokens"
    edit_json(file, lambda content: content["declared"]["model"].update(name="Another model"))
    assert load_entry(file, receipts).tier == "self-evaluated"


@pytest.mark.parametrize("name", ["../secret", "/secret", "store/../../secret", "..\\secret", "C:secret", "."])
def test_no_path_leaves_the_folder(file, verify, name):
    original = file.read_text()
    for change in ({"folder": name}, {"record": name}, {"files": {name: "0" * 64}}):
        file.write_text(original)
        edit_json(file, lambda submission, change=change: submission["evidence"].update(change))
        status, _, errors = verify(file)
        assert status == 2
        assert "no plain path inside" in errors


@pytest.mark.parametrize("name", ["submission.json", "submission_evidence", "submission_evidence/tables/cells.parquet"])
def test_no_link_is_followed(file, verify, tmp_path, name):
    link = file.parent / name
    link.symlink_to(link.rename(tmp_path / "outside"))
    status, _, errors = verify(file)
    assert status == 2
    assert "symbolic link" in errors
    with pytest.raises(UserError, match="symbolic link"):
        load_entry(file, Receipts(tmp_path / "receipts"))


def test_a_manifest_cannot_lead_outside(file, verify, tmp_path):
    manifest = inside(file, "store/manifests/score/*/*/seed1-*")
    edit_json(manifest, lambda m: m.update(shard=m["shard"].replace('"task":"sotu_prefix"', '"task":"../../.."')))
    fit_checksums(file)
    assert "prompts.corpus.task" in failures(verify(file)[1])


def test_a_table_that_unpacks_too_far_is_not_read(file, verify):
    rows = pa.DictionaryArray.from_arrays(pa.array([0] * 4000), pa.array(["x" * 2**20]))
    pq.write_table(pa.table({"text": rows}), inside(file, "README.txt"))
    fit_checksums(file)
    status, _, errors = verify(file)
    assert status == 2
    assert "README.txt unpacks" in errors


def test_submissions_are_found_in_folders_of_their_own_or_side_by_side(file, tmp_path):
    shutil.copy(file, tmp_path / "other.json")
    (tmp_path / "link").symlink_to(file.parent)
    assert find_submissions(tmp_path) == [tmp_path / "other.json", file]


def test_a_bundle_replaces_only_its_own_folder(tmp_path):
    run, declared = Study(tmp_path / "outputs").score(), ModelConfig.model_validate(config_for(GRID))
    first, second = (write_submission(run.layout, run.plan.record, declared, tmp_path / "a.json") for _ in range(2))
    assert first == second
    (tmp_path / "b_evidence").mkdir()
    with pytest.raises(UserError, match="no bundle wrote it"):
        write_submission(run.layout, run.plan.record, declared, tmp_path / "b.json")


def test_a_mauve_that_is_raised_within_the_noise_of_k_means_fails_unless_the_verifier_allows_it(tmp_path, verify):
    run = Study(tmp_path / "sent/outputs", samples=20).score()
    for path in run.store.root.glob("scores/markov/*/high_entropy/*.parquet"):
        edit_table(path, lambda rows: [row | {"mauve": row["mauve"] + 0.01} for row in rows])
    file = bundled(tmp_path / "sent", samples=20)
    assert "within the noise of k-means" in failures(verify(file)[1])
    status, output, _ = verify(file, "--inexact")
    assert (status, "within the noise of k-means" in output) == (0, True)


def test_a_bare_bundle_takes_the_folder_of_the_last_run(tmp_path, command, monkeypatch, jobs_in_process):
    monkeypatch.chdir(tmp_path)
    config = config_for(GRID | {"nfe": [8]}, artifacts={"raw_outputs_path": "./raw/"})
    (tmp_path / "c.json").write_text(json.dumps(config))
    assert command("run", "--config", "c.json", "--outputs", "outputs", "--samples", 3, "--products", "cells")[0] == 0
    # One cell of `none` serves both its 8 steps and the budget of 8 passes.
    assert "4 results from 3 cells in outputs." in command("bundle")[1]
