"""How near the truth each aim of tuning chooses, on the chain. `python -m benchmarks.tuning FOLDER`."""

import sys

import pandas as pd

import care_eval
from care_eval.analysis.budgets import by_level
from care_eval.analysis.trials import judge_trials

AIMS = ("shortfall", "mauve", "ppl_distance", "ppl")
_CONTEST = ["level", "strategy"]
_TRIAL = [*_CONTEST, "unmask_temp", "token_temp"]


def regrets(cells: pd.DataFrame, aim: str) -> pd.Series:
    """Each seed chooses in turn, and the other seeds say how much more KL its winners have than the best trials."""
    levels, found = by_level(cells), []
    for seed in cells["seed"].unique():
        truth = levels[levels["seed"] != seed].groupby(_TRIAL)["bigram_kl"].mean()
        trials = judge_trials(cells[cells["seed"] == seed], aim)
        winners = pd.MultiIndex.from_frame(trials.loc[trials["chosen"], _TRIAL])
        found.append((truth - truth.groupby(_CONTEST).transform("min")).loc[winners])
    return pd.concat(found)


def main(outputs: str) -> None:
    cells = care_eval.run(
        model="markov",
        tasks="sotu_prefix",
        strategy=["none", "high_entropy", "remdm_cap", "margin"],
        nfe=[12, 48],
        unmask_temp=[0, 0.25, 1],
        token_temp=[0.7, 0.85, 1, 1.15],
        seeds=4,
        samples=100,
        prefix_tokens=8,
        generate_tokens=48,
        products="cells",
        cores=1,
        outputs=outputs,
    ).cells
    print("| Aim | Choices | Mean regret | Worst |", "|---|---|---|---|", sep="\n")
    for aim in AIMS:
        own = regrets(cells, aim)
        print(f"| `{aim}` | {len(own)} | {own.mean():.3f} | {own.max():.3f} |")


if __name__ == "__main__":
    main(sys.argv[1])
