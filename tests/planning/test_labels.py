import re

import pytest
from support.studies import GRID

from care_eval.planning.config_file import parse_config
from care_eval.planning.plan import plan_study


def saved(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(content)
    return str(folder / name)


def checkpoint(folder, owner, name="final"):
    saved(folder, f"{owner}/{name}/config.json", f'{{"by": "{owner}"}}')
    return str(folder / owner / name)


def planned(*grids, **study):
    return plan_study(parse_config({"studies": {"test": {"grids": [GRID | each for each in grids], **study}}}), "test")


def test_checkpoints_of_one_name_differ_by_a_digest_wherever_they_lie(tmp_path):
    plans = [planned({"models": [checkpoint(tmp_path / at, who) for who in ("alice", "bob")]}) for at in "xy"]
    labels = list(plans[0].record.labels.values())
    assert [bool(re.fullmatch("final@[0-9a-f]{8}", label)) for label in set(labels)] == [True, True]
    assert plans[1].record.labels == plans[0].record.labels
    assert f"{labels[1]} in the tables is {tmp_path}/x/bob/final." in plans[0].remarks


def test_one_checkpoint_keeps_its_name_in_all_of_its_roles(tmp_path):
    model = checkpoint(tmp_path, "alice")
    plan = planned({"models": [model]}, {"models": [model], "strategies": ["autoregressive"]}, evaluator=model)
    assert (plan.record.labels, plan.legend) == ({}, [])


def test_a_model_passes_neither_for_its_scorers_nor_for_a_public_one(tmp_path):
    model, evaluator, featurizer = (checkpoint(tmp_path, owner) for owner in ("alice", "bob", "carol"))
    record = planned({"models": [model]}, evaluator=evaluator, featurizer=featurizer).record
    assert len({"final", *record.labels.values(), record.featurizers["final"]}) == 3
    record = planned({"models": ["roberta-base", checkpoint(tmp_path, "alice", "roberta-base")]}).record
    assert [label.partition("@")[:2] for label in record.labels.values()] == [("roberta-base", "@")]


@pytest.mark.parametrize(
    ("key", "name", "field", "task"),
    [
        ("data", "test.jsonl", "corpora", "sotu_prefix"),
        ("data", "test.jsonl", "corpora", "questions"),
        ("template", "ask.txt", "templates", "gsm8k"),
    ],
)
def test_files_of_one_name_get_short_labels(tmp_path, key, name, field, task):
    files = [saved(tmp_path, f"{owner}/{name}", f"{len(owner)}: {{{{question}}}}") for owner in ("alice", "bob")]
    record = planned(*({"models": ["roberta-base"], "tasks": [task], key: file} for file in files)).record
    labels = set(getattr(record, field).values())
    assert [bool(re.fullmatch(r"(test\.jsonl|ask)@[0-9a-f]{8}", label)) for label in labels] == [True, True]
