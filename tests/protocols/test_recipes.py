import pandas as pd
import pytest
import yaml
from support.paths import ROOT

from care_eval.errors import UserError
from care_eval.planning.config_file import parse_config
from care_eval.planning.plan import plan_study
from care_eval.protocols.answers.tables import recipes_table
from care_eval.study.recipes import recipes


def planned(**grid):
    return plan_study(parse_config({"studies": {"test": {"grids": [grid]}}}), "test")


def table_of(plan, score):
    rows = [
        cell.columns
        | {"setup": cell.prompts.setup_key, "template": cell.prompts.template.name, "n": cell.prompts.samples}
        | {
            "generate_tokens": cell.prompts.generate_tokens,
            "corpus": cell.prompts.corpus.label,
            "nfe": 1.0,
            "score": score,
        }
        | {"item_scores": [1.0] * round(score * 1000) + [0.0] * round(1000 - score * 1000)}
        for cell in plan.work
    ]
    return recipes_table(pd.DataFrame(rows), plan.record)


@pytest.mark.parametrize(
    ("recipe", "task", "settings"),
    [
        ("llada-base", "gsm8k", ("llada-8b-base", 5, 256, 256, "none", 0)),
        ("dream-base", "gsm8k", ("dream-7b-base", 8, 256, 256, "entropy_top_p", 0)),
        ("dream-base", "mbpp", ("dream-7b-base", 3, 512, 512, "entropy_top_p", 0.2)),
        ("fast-dllm", "math500", ("llada-8b-instruct", 4, 256, 256, "none:block=32", 0)),
    ],
)
def test_one_word_sets_the_papers_settings(recipe, task, settings):
    cell = planned(recipe=recipe, tasks=task).work[0]
    prompts = cell.prompts
    asked = prompts.model.name, prompts.template.shots, prompts.generate_tokens
    assert (*asked, cell.steps, cell.strategy.text, cell.axes["token_temp"]) == settings


def test_the_study_recipes_has_a_published_score_for_every_cell():
    plan = plan_study(parse_config(yaml.safe_load((ROOT / "config.yaml").read_text())), "recipes")
    table = table_of(plan, 0.5)
    assert len(table) >= len(plan.work) and table["published"].notna().all() and table["met"].notna().all()
    assert {"llada-base", "dream-base", "fast-dllm"} <= set(table["recipe"]) <= set(recipes())


@pytest.mark.parametrize(("score", "met"), [(0.68, "yes"), (0.72, "yes"), (0.67, "no"), (0.73, "no")])
def test_a_recipe_is_met_within_two_standard_errors(score, met):
    (row,) = table_of(planned(recipe="llada-base", tasks="gsm8k"), score).to_dict("records")
    assert (row["published"], row["met"]) == (0.7, met) and "EVAL.md" in row["source"]
    assert row["score_high"] - row["score_low"] == pytest.approx(2 * 1.96 * (score * (1 - score) / 1319) ** 0.5, 0.01)


def test_a_departure_is_named_and_a_strategy_of_ones_own_has_no_published_score():
    table = table_of(
        planned(recipe="fast-dllm", tasks="gsm8k", strategies=["none", "margin"], steps=64, samples=9), 0.79
    )
    assert list(table["strategy"]) == ["none:block=32", "margin:block=32"] and table["met"].isna().all()
    assert "not the recipe's steps, samples" in table["notes"][0] and pd.isna(table["published"][1])


def test_a_given_value_that_is_a_grids_default_still_goes_before_the_recipe_when_the_config_is_read_back():
    grid = {"recipe": "fast-dllm", "tasks": "gsm8k", "samples": 250, "generate_tokens": 128, "seeds": [42, 43, 44]}
    config = parse_config({"studies": {"test": {"grids": [grid]}}})
    assert parse_config(config.model_dump(mode="json", exclude_defaults=True)) == config


def test_an_unknown_recipe_or_task_is_named():
    with pytest.raises(UserError, match="Did you mean 'llada-base'"):
        planned(recipe="lada-base")
    with pytest.raises(UserError, match="has no task hellaswag"):
        planned(recipe="llada-base", tasks="hellaswag")


def test_the_command_needs_no_other_flag(command, tmp_path):
    status, output, _ = command("run", "--recipe", "fast-dllm", "--dry_run", "--outputs", tmp_path)
    assert status == 0 and output.startswith("8 cells") and "recipes" in output
