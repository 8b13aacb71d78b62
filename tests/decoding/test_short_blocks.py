import pytest
from support.denoisers import Mixing, run
from support.studies import cell_of

from care_eval.study.specs import Corpus, ModelSpec, PromptSet

PROMPTS = [(n % 7,) for n in range(2000)]


@pytest.mark.parametrize(("strategy", "length"), [("random:block=4", 8), ("high_entropy:fraction=0.1", 8)])
def test_the_asked_share_of_a_short_block_is_remasked_on_average(strategy, length):
    # With one step a block, the rule sees each token once.
    blocks, fraction = (2, 0.15) if "block" in strategy else (1, 0.1)
    remasks = run(Mixing(length), strategy, length, blocks, PROMPTS).remasks.numpy()
    assert remasks.mean() == pytest.approx(fraction * length, abs=3 * remasks.std() / len(PROMPTS) ** 0.5)


def test_a_block_that_is_long_enough_rounds_down_even_where_the_last_one_is_short():
    assert run(Mixing(10), "random:block=8", 10, 2, PROMPTS[:50]).remasks.tolist() == [1] * 50


@pytest.mark.parametrize(
    ("model", "stated", "strategy", "version"),
    [
        ({"family": "sdar"}, 0, "random", 2),
        ({"family": "sdar"}, 0, "twin:random", 2),
        ({"family": "sdar"}, 0, "random:fraction=0.25", 1),
        ({"family": "sdar"}, 0, "none", 1),
        ({"family": "sdar", "block_size": 8}, 0, "random", 1),
        ({"family": "auto"}, 4, "random", 2),
        ({"family": "llada2"}, 0, "random:block=4", 2),
        ({"family": "llada"}, 0, "random", 1),
    ],
)
def test_only_the_cells_of_short_blocks_get_a_new_version(model, stated, strategy, version):
    sizes = {"seed": 1, "samples": 1, "prefix_tokens": 1, "generate_tokens": 32, "stated_block": stated}
    prompts = PromptSet(model=ModelSpec(name="m", **model), corpus=Corpus(task="sotu_prefix"), **sizes)
    assert cell_of(prompts, strategy, 32, 0, 1).version == version


@pytest.mark.parametrize("strategy", ["random:fraction=0.4", "core:every=1", "remdm_cap:eta=0.3", "best_of"])
def test_restores_are_the_remasks_that_got_their_token_back(strategy):
    decoded = run(Mixing(12), strategy, 12, 12, PROMPTS[:20], traced=range(20))
    for row, history in decoded.histories.items():
        taken, same = {}, []
        for event in history.events:
            if event["action"] == "remask":
                taken[event["position"]] = event["token"]
            elif event["position"] in taken:
                same.append(taken.pop(event["position"]) == event["token"])
        assert (decoded.recommits[row], decoded.restores[row]) == (len(same), sum(same))
    assert (0 < decoded.restores.sum() < decoded.recommits.sum()) == (strategy != "best_of")
