import re
from itertools import pairwise

import pytest
import yaml
from support.denoisers import PROTOCOL
from support.paths import ROOT
from support.studies import COMPANIONS, GRID, Study, config_of, levels_of

from care_eval.decoding.budgets import affordable_steps, count_passes
from care_eval.planning.config_file import parse_config
from care_eval.planning.jobs import Jobs
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy


@pytest.mark.parametrize(
    ("strategy", "steps"),
    [
        ("high_entropy", (74, 150, 300)),
        ("running_confidence", (63, 127, 255)),
        ("random", (127, 255, None)),
        ("none", (128, None, None)),
    ],
)
def test_the_published_steps_for_each_budget(strategy, steps):
    found = [affordable_steps(procedure_of(parse_strategy(strategy)), 128, budget) for budget in (128, 256, 512)]
    assert tuple(None if each.saturated else each.steps for each in found) == steps


@pytest.mark.parametrize("name", ["none", "random", "agreement", "running_confidence", "maskgit"])
def test_the_search_agrees_with_trying_every_step_count(name):
    strategy = procedure_of(parse_strategy(name))
    for budget in range(1, 40, 3):
        fitting = [
            steps
            for steps in range(1, budget + 1)
            if (cost := count_passes(strategy, 8, steps)).steps_used == steps and cost.max_nfe <= budget
        ]
        found = affordable_steps(strategy, 8, budget)
        assert (found and found.steps) == max(fitting, default=None)


def test_plan_predicts_the_passes_then_counts_what_is_stored_at_a_measured_rate(command, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(config_of({"outputs": str(tmp_path)}, seeds=[42, 43])))

    def row(*flags):
        status, output, errors = command("plan", "--configfile", config, *flags)
        assert status == 0, errors
        return re.search(r"^markov .*", output, re.MULTILINE)[0].split(), output

    assert row()[0][1:3] + row()[0][-1:] == ["4", "0", "stated"]
    one_seed = Study(tmp_path).generate()
    assert row()[0][1:4] + row()[0][-3:] == ["4", "2", str(2 * one_seed.total("nfe")), "measured", "on", "cpu"]
    # 276 passes of 16 tokens, at 160 times the stated rate.
    stated, output = row("--tokens_per_second", 276 * 16 / 160 / 7200, "--nfe", 20)
    assert stated[4:] == ["2.00", "1.00", "stated"]
    assert "12 (12, saturated)" in output
    assert command("plan", "tset", "--configfile", config)[0] == 2


def planned(command, tmp_path, grids):
    config = config_of({"outputs": str(tmp_path)})
    config["studies"]["test"]["grids"] = [GRID | grid for grid in grids]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    return command("plan", "--configfile", tmp_path / "config.yaml")[1]


@pytest.mark.parametrize(
    ("strategy", "most"), [("threshold:tau=0.5", 12), ("factor:f=9", 12), ("eb_sampler:cfg=1", 24), ("t2m", 41)]
)
def test_plan_never_understates_an_adaptive_strategy(command, tmp_path, strategy, most):
    output = planned(command, tmp_path, [{"strategies": [strategy], "steps": [20]}])
    stated = int(re.search(r"^markov .*", output, re.MULTILINE)[0].split()[3])
    spent = Study(tmp_path, strategies=[strategy], steps=[20]).generate().samples()["nfe"].sum()
    assert spent <= stated == 6 * most
    assert "affords" not in output


def test_plan_lists_the_studys_own_budgets(command, tmp_path):
    grids = [{}, {"strategies": ["none"], "nfe": [5, 9]}, {"strategies": ["random"], "nfe": [9]}]
    *_, header, _, first, second = (line.split() for line in planned(command, tmp_path, grids).splitlines())
    assert header == ["strategy", "NFE", "5", "NFE", "9"]
    assert (first, second) == (["none", "5", "(5)", "9", "(9)"], ["random", "-", "8", "(9)"])


def test_plan_gives_no_steps_of_a_plain_model_for_one_with_blocks(command, tmp_path):
    grid = {"models": ["markov-block"], "strategies": ["none"], "nfe": [9]}
    assert planned(command, tmp_path, [grid]).endswith("needs the model\n")
    *_, row, _, remark = planned(command, tmp_path, [grid | {"models": ["markov", "markov-block"]}]).splitlines()
    assert (row.split(), "block-diffusion" in remark) == (["none", "9", "(9)"], True)


@pytest.mark.parametrize("model", ["markov", "markov-block"])
def test_plan_gives_the_real_passes_or_says_that_they_can_differ(command, tmp_path, model):
    grid = {"models": [model], "strategies": ["none"], "steps": [12], "prefix_tokens": 5}
    output = planned(command, tmp_path, [grid])
    stated = int(re.search(r"^markov.*", output, re.MULTILINE)[0].split()[3])
    assert ("can differ" in output) == (stated != Study(tmp_path, **grid).generate().samples()["nfe"].sum())


def test_the_paper_study_is_the_default_and_holds_every_experiment():
    jobs = Jobs(parse_config(yaml.safe_load((ROOT / "config.yaml").read_text())))
    plan = jobs.plans[jobs.default_study]
    held = {(c.prompts.model.name, c.prompts.corpus.task.split("_")[0], *levels_of(c)[:3]) for c in plan.cells}
    base = ("llada-8b-base", "openwebtext")
    assert jobs.default_study == "paper"
    assert {(*base, strategy, steps, 0) for strategy in PROTOCOL for steps in (64, 128, 256)} <= held
    assert {("llada-8b-base", "lm1b", "high_entropy", 256, t) for t in (0, 0.1, 0.25, 0.5)} <= held
    assert {("dream-7b-base", "openwebtext", order, 64, 0.5) for order in ("origin", "maskgit", "entropy")} <= held
    assert {(*base, f"high_entropy:fraction={fraction}", 256, 0.25) for fraction in (0.05, 0.3)} <= held
    assert ("gpt2-xl", "openwebtext", "autoregressive", 128, 0) in held
    budgets = {levels_of(cell)[:3] for cell in plan.work if cell.prompts.corpus.task == "openwebtext_prefix"}
    assert {(name, nfe, 0) for name in ("none", "random", "high_entropy") for nfe in (128, 256, 512)} <= budgets
    beyond = {"truth_distance", "tuning", "math500", "mbpp", "questions", "own_tasks", "recipes"}
    beyond |= {"seconds", "quality_vs_flops"}
    assert {name for _, name, _ in plan.record.skipped} == {*beyond, *COMPANIONS}
    leaderboard = {cell[0] for cell in held if cell[2:] == ("high_entropy", 256, 0.25)}
    assert len(leaderboard | set(plan.record.not_run)) == 12
    text = [cell for cell in plan.cells if not cell.prompts.corpus.info.asks]
    sizes = {(c.prompts.samples, c.prompts.prefix_tokens, c.prompts.generate_tokens) for c in text}
    assert (sizes, len(text)) == ({(250, 64, 128)}, 3 * sum(cell[1] in ("openwebtext", "lm1b") for cell in held))


def test_the_first_ten_samples_keep_a_trace_that_gives_the_published_stable_cells(tmp_path):
    study = Study(tmp_path, samples=12, generate_tokens=128, steps=[128]).generate(batch_size=7)
    traces = study.samples().dropna(subset="trace").groupby("strategy")["trace"].agg(list)

    def stable(trace):
        return sum(old == new == "#" for lines in pairwise(trace) for old, new in zip(*lines, strict=True))

    assert [stable(trace) for trace in traces["none"]] == [8128] * 10
    assert all(2302 <= stable(trace) <= 2711 and trace[-1].count(".") == 19 for trace in traces["high_entropy"])
