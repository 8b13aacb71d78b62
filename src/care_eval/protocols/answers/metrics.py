"""The metric of every task whose answers are marked."""

from care_eval.study.declarations.metric import SHARE, Metric

SCORE = Metric("score", "Accuracy", of="answers", higher=True, gap=0.05, anova=True, human="", within=SHARE)
