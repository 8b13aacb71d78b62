"""What is counted for every cell, whatever its task."""

from care_eval.study.declarations.metric import POSITIVE, Metric

COUNTS = (
    Metric("nfe", "Counted passes per sample (NFE)", of="passes", verdicts=False, human=""),
    Metric("flops", "FLOPs per sample", of="passes", verdicts=False, human=""),
    Metric("remasks", "Remasks", of="passes", decimals=0, verdicts=False, human="", within=POSITIVE),
)
