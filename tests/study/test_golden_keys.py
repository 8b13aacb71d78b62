"""golden_keys.json has the key of every cell and job of config.yaml's studies. Users' stores are found by these.

A key may change only with a version or a correction, which makes users compute it again. Then write the list anew:
python tests/study/test_golden_keys.py
"""

import json
from contextlib import chdir
from pathlib import Path

from care_eval.planning.config_file import read_config_file
from care_eval.planning.jobs import Jobs

GOLDEN = Path(__file__).with_name("golden_keys.json")


def keys_today():
    with chdir(GOLDEN.parents[2]):
        jobs = Jobs(read_config_file(Path("config.yaml")))
    found = {}
    for study, plan in jobs.plans.items():
        kinds = {
            "prompts": [job.prompts for job in plan.score_shards],
            "cells": plan.work,
            "generation": plan.shards,
            "scoring": plan.score_shards,
            "timing": plan.timings,
        }
        for kind, parts in kinds.items():
            found[f"{study} {kind}"] = {part.stem.rpartition("-")[2]: part.stem for part in parts}
    return found


def test_no_key_of_the_configs_studies_has_changed():
    today = keys_today()
    for name, listed in json.loads(GOLDEN.read_text()).items():
        assert [stem for key, stem in today[name].items() if key not in listed] == [], name
        assert sorted(today[name]) == listed.split(), name


if __name__ == "__main__":
    lists = {name: " ".join(sorted(keys)) for name, keys in keys_today().items() if keys}
    GOLDEN.write_text(json.dumps(lists, indent=1) + "\n")
