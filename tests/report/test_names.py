"""What a paper calls things."""

import pytest
from support.cells import SETTING
from support.figures import CODE_NAME

from care_eval.planning.registry import builtin_models
from care_eval.report.names import in_prose, model_name, setting_name, strategy_name, task_name
from care_eval.report.wording import printed_settings
from care_eval.study.strategies import STRATEGIES
from care_eval.study.tasks import TASKS


@pytest.mark.parametrize(
    ("name", "known"), [(strategy_name, STRATEGIES), (model_name, builtin_models()), (task_name, TASKS)]
)
def test_all_that_is_built_in_has_a_printed_name_of_its_own(name, known):
    printed = list(map(name, known))
    assert (len(set(printed)), CODE_NAME.findall(" ".join(printed))) == (len(known), [])


def test_no_setting_is_printed_as_its_key():
    assert not CODE_NAME.findall(" ".join(setting_name(key) for each in STRATEGIES.values() for key in each.settings))


def test_a_stored_note_gets_the_printed_names_and_keeps_its_plain_words_and_files():
    note = "none and high_entropy:fraction=0.3 on sotu_prefix, a random unmask_temp: see a_b.txt."
    assert in_prose(note, {"high_entropy": "Ours"}, ["none"]) == (
        "No remasking and Ours (fraction 0.3) on State of the Union, a random unmasking temperature: see a_b.txt."
    )


def test_titles_have_what_tells_settings_apart_and_the_caption_the_rest():
    own = SETTING | {"task": "questions", "token_temp": 0}
    settings = [own | {"corpus": "hard_sums.jsonl", "n": 50}, own | {"corpus": "b.csv outside the fifth for tuning"}]
    assert printed_settings(settings, {"b.csv": "Trivia"}) == (
        ["Hard sums", "Trivia"],
        "LLaDA-8B-Base, 128 generated tokens, token temperature 0. Hard sums: 50 items. Trivia: 250 items.",
    )
