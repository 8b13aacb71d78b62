import pytest
from support.plugins import save_strategies
from support.studies import Study

import care_eval
from care_eval.errors import UserError
from care_eval.stages.listings import scored_shards
from care_eval.study.strategies import STRATEGIES, parse_strategy
from care_eval.verify.rerun_sources import RerunOptions, Sources

RULES = [name for name, each in STRATEGIES.items() if each.remasks and not each.own_order]
ORDERS = [name for name, each in STRATEGIES.items() if not each.remasks and not each.sampler]
ORDERS = [name for name in ORDERS if name not in ("best_of", "autoregressive")]
PLUGINS = """
from care_eval import RemaskingStrategy, UnmaskingOrder


class Lucky(UnmaskingOrder):
    def select(self, logits, history, step):
        assert len(history) == step + 1
        return self.best(self.uniform())


class Unlucky(RemaskingStrategy):
    warmup = 0
    fraction = 0.5

    def select(self, logits, history, step):
        assert len(history) == step + 1
        return self.worst(self.uniform())
"""


def written(strategy, prompts=("we must", "the"), **options):
    return care_eval.sample("markov", strategy, prompts, **{"steps": 12, "generate_tokens": 12} | options)


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "own.py").write_text(PLUGINS)
    return tmp_path / "own.py"


@pytest.mark.parametrize("order", ORDERS)
def test_every_rule_runs_on_every_order_which_makes_the_first_commits(order):
    def first_commits(sample):
        return [change[:4] for change in sample.changes if change.step == 0 and change.action == "commit"]

    alone = list(map(first_commits, written(order)))
    for rule in (rule for rule in RULES if STRATEGIES[rule].plain != order):
        assert list(map(first_commits, written(f"{rule}:on={order}"))) == alone, rule


def test_a_rule_that_takes_nothing_back_leaves_its_order_as_it_is_and_pays_for_its_passes():
    pairs = zip(
        written("high_entropy:fraction=0.0000001,on=threshold,on.tau=0.08"), written("threshold:tau=0.08"), strict=True
    )
    for both, alone in pairs:
        assert (both.text, both.nfe) == (alone.text, 2 * alone.nfe - 3)
    assert written("threshold:tau=0.08") != written("threshold")


def test_a_plug_in_stands_on_an_order_as_the_built_in_rule_does(tmp_path):
    own = written("unsure:on=threshold,on.tau=0.08", plugin=save_strategies(tmp_path))
    assert own == written("high_entropy:on=threshold,on.tau=0.08") != written("high_entropy")


def test_a_class_does_too():
    class Never(care_eval.RemaskingStrategy):
        extra_pass = False

        def select(self, logits, history, step):
            return self.visible & False

    assert written(Never, on="threshold", **{"on.tau": 0.08}) == written("threshold:tau=0.08")


def test_two_plug_ins_share_neither_history_nor_random_numbers(plugins):
    samples = written("Unlucky:on=Lucky", ["the"] * 20, plugin=plugins)
    for_commits, for_remasks = (
        {change.score for each in samples for change in each.changes if change.action == action}
        for action in ("commit", "remask")
    )
    assert for_remasks
    assert not for_commits & for_remasks


def test_in_a_study_the_order_is_part_of_the_cell(tmp_path, plugins):
    def study():
        strategies = ["random", "random:on=Lucky", "Unlucky:on=Lucky", "random:on=factor", "random:on=factor,on.f=2"]
        return Study(tmp_path / "out", {"plugins": [str(plugins)]}, strategies=strategies)

    first = study().score()
    assert [(cell.strategy.is_adaptive, cell.version) for cell in first.plan.cells] == [
        (False, 1),
        *[(True, 1)] * 2,
        *[(True, 2)] * 2,
    ]
    (scored,) = scored_shards(first.store, first.plan.record)
    again = Sources(first.store, RerunOptions(plugin=(str(plugins),))).own(scored)
    assert [part.name for part in again.cells[2].strategy.plugin.parts] == ["Unlucky", "Lucky"]
    plugins.write_text(PLUGINS.replace("best(self", "best(-self"))
    assert study().generate().total("cells_computed") == 2


def test_one_spelling():
    assert (
        parse_strategy("random: on.tau=.90, on=threshold, fraction=0.2").canonical().text
        == "random:fraction=0.2,on=threshold"
    )
    assert (
        parse_strategy("random:on=none").canonical().text,
        parse_strategy("remdm_cap:on=ancestral").canonical().text,
    ) == (
        "random",
        "remdm_cap",
    )
    assert parse_strategy("random:fraction=0.2,on=threshold,on.tau=0.5").method == "random:on=threshold"


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        ("rcr:on=margin", "its own order"),
        ("margin:on=threshold", "never remasks"),
        ("random:on=t2m", "t2m is no order"),
        ("random:on=treshold", "Did you mean 'threshold'"),
        ("random:on.tau=0.5", "names no order"),
        ("random:on=threshold,on.tau=2", "at most 1"),
        ("random:on=threshold,on.block=4", "random's own"),
        ("remdm_cap:top_p=0.9,on=margin", "belongs to ancestral"),
        ("twin:random:on=margin", "has no twin"),
    ],
)
def test_what_is_not_defined_is_refused(strategy, cause):
    with pytest.raises(UserError, match=cause):
        parse_strategy(strategy).canonical()
