import pytest
from support.studies import GRID, config_of

from care_eval.planning.config_file import parse_config
from care_eval.planning.plan import plan_study


@pytest.mark.parametrize(
    ("strategies", "built"),
    [
        (["high_entropy", "high_entropy:fraction=0.05"], True),
        (["high_entropy:fraction=0.05", "high_entropy:fraction=0.05,block=6"], False),
        (["high_entropy:fraction=0.05", "random:fraction=0.3"], False),
    ],
)
def test_the_fraction_table_needs_one_rule_at_two_fractions(strategies, built):
    record = plan_study(parse_config(config_of(strategies=strategies)), "test").record
    assert ("remask_fraction" in record.tables) == built


def test_two_corpora_of_one_name_and_own_worked_examples_are_told_apart(tmp_path):
    files = [tmp_path / folder / "corpus.jsonl" for folder in "ab"]
    for file in files:
        file.parent.mkdir()
        file.write_text(f'{{"text": "{file.parent.name}"}}')
    grids = [GRID | {"data": str(file)} for file in files]
    grids += [GRID | {"models": ["roberta-base"], "tasks": ["gsm8k"]} | own for own in ({}, {"shots": str(files[0])})]
    record = plan_study(parse_config({"studies": {"test": {"grids": grids}}}), "test").record
    assert len(set(record.corpora.values())) == 4


def test_a_strategy_that_sets_its_own_pace_is_in_no_anova_over_steps():
    grid = {"strategies": ["pb_confidence_threshold"], "steps": [4, 8], "seeds": [1, 2]}
    assert "anova" not in plan_study(parse_config(config_of(**grid)), "test").record.tables
