import json

import pandas as pd
import pytest
from support.cells import joined, made_up
from support.studies import Clone, Study, config_of, modification_times, read_samples

import care_eval
from care_eval.analysis.contrasts import compute_matched_table, contrasts_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.trials import judge_trials
from care_eval.api.comparing import Matchup
from care_eval.cli.main import build_parser
from care_eval.errors import UserError
from care_eval.planning.tuning import with_token_temps
from care_eval.protocols.answers.items import select_items
from care_eval.stages.choose import choose_settings
from care_eval.study.config import Grid
from care_eval.study.strategies import swept
from care_eval.tasks.prompts import Prompts
from care_eval.tasks.selection import select_documents


def test_a_sweep_is_every_combination_in_flags_and_in_the_config(tmp_path):
    text = "t2m:tau=0.3/0.6,limit=1/2,block=4"
    assert swept(text) == [f"t2m:tau={tau},limit={limit},block=4" for tau in (0.3, 0.6) for limit in (1, 2)]
    assert len(Study(tmp_path, strategies=[text, "best_of:2/3"]).plan.cells) == 6
    flags = {"model": "markov", "tasks": "sotu_prefix", "steps": 64, "unmask_temp": 0, "outputs": tmp_path}
    assert care_eval.run(strategy=text, seeds=[7, 9], dry_run=True, **flags).startswith("8 cells")
    with pytest.raises(UserError, match="fraction needs a number"):
        care_eval.run(strategy="random:fraction=0.1/", dry_run=True, **flags)
    with pytest.raises(UserError, match="limit of 1,000"):
        swept("mine:" + ",".join(f"{key}=1/2/3/4" for key in "abcdefghijklmnopqrst"))


@pytest.mark.parametrize(
    ("given", "seeds"), [("3", 3), ("7 8", [7, 8]), ("7,8", [7, 8]), ("7, 8", [7, 8]), ("7,", [7])]
)
def test_one_number_counts_seeds_and_more_name_them(given, seeds):
    assert build_parser().parse_args(["run", "--seeds", *given.split()]).seeds == seeds


def test_no_seed_of_a_test_draws_a_document_or_an_item_of_tuning_even_from_a_copy():
    texts = [f"document {number} goes on" for number in range(200)] * 2

    def drawn(part):
        sides = (side for seed in range(40) for side in select_documents(texts, seed, 20, 3, "texts", part=part))
        return {document.text for side in sides for document in side}

    assert not drawn("tuning") & drawn("test")
    assert len(drawn("tuning") | drawn("test")) == 200
    tuning, test = (set(select_items(range(500), 500, "items", part)) for part in ("tuning", "test"))
    assert (tuning & test, len(tuning | test), len(tuning)) == (set(), 500, pytest.approx(100, abs=25))


def test_each_method_gets_its_best_at_each_level_among_those_that_kept_the_budget():
    cells = joined(
        made_up("none", 8, 8, [8], ppl=30),
        made_up("none", 8, 8, [8], ppl=[10, 20, 57], unmask_temp=0.5),
        made_up("random", 5, 8, [8], ppl=25),
        made_up("random:fraction=0.3", 5, 12, [8], ppl=5),
        made_up("random:fraction=0.5", 5, 8, [8], ppl=[1, 1, None]),
    )
    trials = judge_trials(cells, "ppl")
    chosen = trials.loc[trials["chosen"], ["level", "strategy", "unmask_temp", "trials"]].to_numpy().tolist()
    assert sorted(chosen) == [
        ["5 steps", "random:fraction=0.3", 0, 3],
        ["8 steps", "none", 0.5, 2],
        ["NFE 8", "none", 0.5, 2],
        ["NFE 8", "random", 0, 3],
    ]
    (valueless,) = judge_trials(made_up("none", 8, 8, mauve=float("nan")), "mauve").to_dict("records")
    assert (valueless["chosen"], valueless["notes"]) == (True, "no trial has a mauve, so the first was taken")


def test_the_default_aim_is_won_neither_by_a_collapse_nor_by_mauve_alone():
    # The references have a MAUVE of 0.5, a perplexity of 20, a Self-BLEU of 0.02 and a Distinct-3 of 0.9.
    cells = joined(
        made_up("none", 8, 8, ppl=4, distinct_3=0.5),
        made_up("none", 8, 8, unmask_temp=0.1, mauve=0.99, ppl=60),
        made_up("none", 8, 8, unmask_temp=0.2, mauve=0.45),
        made_up("none", 8, 8, unmask_temp=0.3, mauve=[0.5, 0.5, None]),
    )
    trials = judge_trials(cells, None)
    assert list(trials["value"]) == pytest.approx([0.4 / 0.02, 40 / (0.05 * 40), 1, float("nan")], nan_ok=True)
    assert list(trials["chosen"]) == [False, False, True, False]
    assert [judge_trials(cells, name)["chosen"].idxmax() for name in ("ppl", "mauve")] == [0, 1]
    bare = cells.head(9).assign(mauve=float("nan"), ppl_human=float("nan"), distinct_3_human=float("nan"))
    assert judge_trials(bare, None)["chosen"].idxmax() == 2


def test_token_temp_is_chosen_too_and_a_setting_without_effect_is_no_trial():
    def trial(unmask_temp, token_temp, ppl):
        rows = made_up("remdm_cap", 8, 8, unmask_temp=unmask_temp, token_temp=token_temp, ppl=ppl)
        return rows.assign(samples_hash=rows["seed"].astype(str) + str(token_temp))

    trials = judge_trials(joined(trial(0, 1, 30), trial(0, 0.8, 21), trial(1, 1, 30), trial(1, 0.8, 21)), None)
    assert trials.loc[trials["chosen"], ["unmask_temp", "token_temp", "trials"]].to_numpy().tolist() == [[0, 0.8, 2]]
    assert list(trials["notes"].str.startswith("not counted")) == [False, False, True, True]


def test_texts_are_tried_at_several_token_temps_unless_told_otherwise():
    def tried(**keys):
        grid = Grid(models="roberta-base", tasks=["gsm8k", "sotu_prefix"], strategies="none", steps=8, **keys)
        return {task: each.token_temps(task) for each in with_token_temps(grid) for task in each.tasks}

    assert tried() == {"sotu_prefix": (0.85, 1, 1.15), "gsm8k": (0,)}
    assert tried(token_temp=1) == {"sotu_prefix": (1,), "gsm8k": (1,)}


def test_winners_are_tested_against_the_baselines_whatever_their_temperature_and_settings():
    cells = joined(
        made_up("none:block=4", 8, 8, [8], mauve=[0.5, 0.51, 0.53], unmask_temp=0.5, trials=4),
        made_up("random", 8, 8, [8], mauve=0.9, trials=2, token_temp=0.8),
    ).assign(tuned_axis="token_temp")
    compared = Matchup(cells, ("random", "none"), ["mauve"]).verdicts(BY_SEED)
    assert compared[["a_token_temp", "b_token_temp", "verdict"]].to_numpy().tolist() == [[0.8, 1, "win"]]
    for table in (contrasts_table(cells, BY_SEED, ["mauve"]), compute_matched_table(cells, BY_SEED)):
        assert table.dropna(subset="gap")[["strategy", "unmask_temp", "token_temp", "verdict"]].to_numpy().tolist() == [
            ["random", 0, 0.8, "win"]
        ]


@pytest.mark.parametrize(
    ("tuning", "grid", "cause"),
    [
        (None, {}, "tuning is empty"),
        ({"metric": "pll"}, {}, "Did you mean 'ppl'"),
        ({"metric": "entropy"}, {}, "Choose from: acceptance, mauve"),
        (True, {}, "MAUVE needs 20 texts, and a trial has 6"),
        ({"seeds": 3}, {}, "count or one seed"),
        (True, {"strategies": ["twin:random"]}, "is not tuned"),
        (True, {"models": ["roberta-base"], "tasks": ["parallelbench_waiting_line_copy"]}, "no items to set aside"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_anything_runs(tmp_path, tuning, grid, cause):
    with pytest.raises(UserError, match=cause):
        Study(tmp_path, study={"tuning": tuning}, **grid)


def test_a_network_is_tuned_on_other_documents_and_more_seeds_keep_the_choice(tmp_path, masked_lm, gpt2, corpus):
    def study(**grid):
        settings = {"evaluator": str(gpt2), "featurizer": "ngram", "tuning": {"metric": "ppl", "seeds": [42]}}
        grid |= {"models": [str(masked_lm)], "data": str(corpus), "strategies": ["random:fraction=0.2/0.5"]}
        return Study(tmp_path, study=settings, **grid)

    trying = study().generate().score_samples()
    choose_settings(trying.layout, trying.plan.choosing, trying.layout.choice("test", trying.plan.choosing.key))
    final = study(seeds=[42, 43]).score()
    best = min(final.plan.record.trials, key=lambda trial: trial["value"])
    assert final.cells()[["strategy", "trials"]].to_numpy().tolist() == [[best["strategy"], 2]] * 2
    assert "outside the fifth for tuning" in final.cells()["corpus"][0]
    seen, tested = (
        {
            prompt.prefix
            for job in each.plan.shards
            for prompt in Prompts.load(each.store.prompts(job.prompts.stem)).prompts
        }
        for each in (trying, final)
    )
    assert (len(seen), seen & tested) == (6, set())
    trying.layout.choice("test", trying.plan.choosing.key).write_text("{")
    with pytest.raises(UserError, match="is damaged"):
        study()


def test_the_workflow_chooses_and_runs_only_the_winners_at_full_size(tmp_path):
    settings = {"tuning": {"metric": "ppl_distance", "samples": 5}, "products": ["tuning", "compute_matched"]}
    grid = {"strategies": ["none", "random:fraction=0.2/0.5"], "steps": None, "nfe": [6, 10], "token_temp": [0.5, 1]}
    clone = Clone(tmp_path, config_of(study=settings, **grid))
    assert "choose_settings" in clone.snakemake("--dry-run")
    assert not (tmp_path / "results").exists()
    clone.snakemake("test_archive")
    trials = pd.read_parquet(tmp_path / "results/test/tables/tuning.parquet")
    assert trials.groupby("method").size().to_dict() == {"none": 4, "random": 8}
    winners = trials.loc[trials.groupby(["amount", "method"])["value"].idxmin()]
    assert list(trials.index[trials["chosen"]]) == sorted(winners.index)
    samples = read_samples(tmp_path / "results/store")
    full = samples[samples["seed"] == 42]
    keys = ["strategy", "steps", "token_temp"]
    assert full.groupby(keys).size().to_dict() == dict.fromkeys(map(tuple, winners[keys].to_numpy()), 6)
    assert not {*full["prompt_id"]} & {*samples.drop(full.index)["prompt_id"]}
    rows = care_eval.load(tmp_path / "results/test").compare("random", "none", metric="ppl")
    assert rows[["budget", "a_trials", "b_trials"]].to_numpy().tolist() == [[6, 4, 2], [10, 4, 2]]
    assert json.loads(trials["settings"].iloc[-1]).keys() == {"fraction"}
    before = modification_times(tmp_path / "results")
    assert "Nothing to be done" in clone.snakemake()
    assert modification_times(tmp_path / "results") == before
