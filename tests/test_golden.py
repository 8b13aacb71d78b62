"""If one of these fails, stored results would differ from new ones under the same name.

If only some strategies changed, add a correction to their declarations, and each changed case's new digest to the
end of its list in golden_strategies.json. Otherwise raise that stage's version in STAGE_VERSIONS, and add its values
here under the new number.
"""

import json
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import pytest
from support.denoisers import ALL_STRATEGIES, LIVELY, Mixing, run
from support.studies import Study, cell_of, levels_of

from care_eval.study.keys import STAGE_VERSIONS, digest
from care_eval.study.limit import Limit
from care_eval.study.specs import Corpus, ModelSpec, PromptSet
from care_eval.study.strategies import STRATEGIES, parse_strategy
from care_eval.tasks.prompts import Prompts

PROMPTS = {1: "ab63c13ca5e27036"}
SAMPLES = {1: "02d577a7717a1618"}
SCORES = {
    1: {
        "markov": [0.99182, 0.99182, 0.98616, 38.192, 25.574, 0.023694, 0.97743, 2.3627],
        "roberta-base": [0.62869, 0.91089, 0.96436, 230.8, 42.312, 0.0049576, 1.0, 1.3233],
    }
}
KEYS = {(1, 1, 1): "acacc6f880dc0a07"}
#: By the version of the samples, then by case: a digest for each version of its strategy.
BY_STRATEGY = json.loads(Path(__file__).with_name("golden_strategies.json").read_text())
FIRST_KEYS = {(1, 1): "5df0307f64a32f08"}

LENGTH = 12
MODEL = Mixing(LENGTH)
PROMPT_SET = PromptSet(
    model=ModelSpec(name="markov", family="markov"),
    corpus=Corpus(task="sotu_prefix"),
    seed=42,
    samples=6,
    prefix_tokens=1,
    generate_tokens=LENGTH,
)
RULES = [name for name, info in STRATEGIES.items() if info.remasks and not info.sampler]
TWINS = dict.fromkeys(parse_strategy(f"twin:{name}").stored.text for name in RULES)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    grid = {"strategies": ALL_STRATEGIES, "unmask_temp": [0.25], "samples": 24}
    markov = Study(tmp_path_factory.mktemp("markov"), **grid).score()
    scorers = {"evaluator": "distilgpt2", "featurizer": "distilgpt2"}
    sizes = {"strategies": ["none"], "steps": [2], "samples": 22, "prefix_tokens": 4, "generate_tokens": 4}
    return markov, Study(tmp_path_factory.mktemp("network"), None, scorers, models=["roberta-base"], **sizes).score()


pytestmark = pytest.mark.xdist_group("golden")


def test_prompts(studies):
    made = [Prompts.load(study.store.prompts(study.plan.shards[0].prompts.stem)) for study in studies]
    assert digest([vars(p) for each in made for p in each.prompts + each.others]) == PROMPTS[STAGE_VERSIONS["prompts"]]


def test_samples(studies):
    rows = [study.samples()[["token_ids", "text", "nfe", "remasks"]].to_json() for study in studies]
    assert digest(rows) == SAMPLES[STAGE_VERSIONS["samples"]]


def test_scores(studies):
    metrics = ["mauve", "mauve_pooled", "mauve_human", "ppl", "ppl_human", "self_bleu", "distinct_3", "entropy"]
    found = {study.cells()["model"][0]: study.cells()[metrics].mean().tolist() for study in studies}
    assert found == {
        model: pytest.approx(values, rel=1e-3) for model, values in SCORES[STAGE_VERSIONS["scores"]].items()
    }


def test_keys_change_only_with_a_version_so_that_stored_cells_are_found(studies):
    stems = [job.stem for study in studies for job in (*study.plan.cells, *study.plan.score_shards)]
    assert digest(stems) == KEYS[tuple(STAGE_VERSIONS.values())]


def cases(name):
    """A strategy under each setting that a correction may depend on: by label, the cell."""
    base = name.removeprefix("twin:")
    common = [""] if base == "autoregressive" else ["", "block=4"]
    common += ["untempered=true"] * (name in ("threshold", "entropy"))
    nuclei = ["", "top_p=0.7"] if "top_p" in STRATEGIES[base].settings else [""]
    for setting, nucleus, token_temp in product(common, nuclei, (0.0, 0.8)):
        strategy = (
            parse_strategy(f"{name}:{','.join(filter(None, [LIVELY.get(base), nucleus, setting]))}").canonical().text
        )
        yield f"{strategy} at {token_temp:g}", cell_of(PROMPT_SET, strategy, LENGTH, 0.1, token_temp)


def outcome(cell):
    strategy, steps, *temperatures = levels_of(cell)
    # A change to its confidences moves only a few of its random remasks.
    samples = 80 if "remdm_conf:top_p" in strategy else PROMPT_SET.samples
    decoded = run(MODEL, strategy, LENGTH, steps, [(n,) for n in range(samples)], *temperatures)
    return digest([getattr(decoded, name).tolist() for name in ("tokens", "nfe", "remasks", "steps_used")])[:8]


@pytest.mark.parametrize("name", [*STRATEGIES, *TWINS])
def test_a_strategys_version_rises_exactly_where_its_samples_change(name):
    for label, cell in cases(name):
        known, found = BY_STRATEGY[str(STAGE_VERSIONS["samples"])].get(label, []), outcome(cell)
        assert known[-1:] == [found], f"{label} gives {found}. Unless it is new, it needs a correction."
        assert all(old != new for old, new in pairwise(known)), f"{label} has a version that changed nothing."
        assert cell.version == len(known), f"{label} is at version {cell.version}, but had {len(known)} outcomes."


def test_a_strategys_first_version_keeps_its_keys_and_each_later_one_has_its_own():
    cells = [cell for name in ("none", "p2", "rcr", "twin:remdm_cap", "best_of") for _, cell in cases(name)]
    cells += [replace(cell, limit=Limit("nfe", cell.steps)) for cell in cells]
    first = [replace(cell, version=1).key for cell in cells]
    assert digest(first) == FIRST_KEYS[STAGE_VERSIONS["prompts"], STAGE_VERSIONS["samples"]]
    assert [cell.key == key for cell, key in zip(cells, first, strict=True)] == [cell.version == 1 for cell in cells]
