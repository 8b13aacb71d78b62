"""A new axis, added to a copy of the package as a developer would add it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.studies import Study

import care_eval
from care_eval.store.format1 import shard_json

EDITS = {
    "study/declarations/axis.py": {
        'always_as="token"),\n': 'always_as="token"),\n    Axis("nucleus", float, 1.0, "top_p", at_most=1),\n',
    },
    "decoding/step.py": {
        "    token_temp: float = 1.0\n": "    token_temp: float = 1.0\n    nucleus: float = 1.0\n",
        "self.token_temp, top_p, at_most)": "self.token_temp, min(top_p, self.nucleus), at_most)",
    },
}
GRID = {"seeds": [42, 43], "nfe": [6]}
WITH_THE_AXIS = f"""
import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from pytest import approx
from scipy import stats
from support.studies import Study

from care_eval.analysis.selection import Side, find_pairs
from care_eval.cli.main import build_parser, main
from care_eval.protocols.parallelbench import speed_quality
from care_eval.site.boards import measured_boards
from care_eval.site.content import _effects_on_one_board
from care_eval.stages.report.draw import draw_page, write_figure_data
from care_eval.stages.report.tabulate import derive_table
from care_eval.stages.report.inputs import StudyTables, read_cells
from care_eval.store.samples import matching_files
from care_eval.store.format1 import shard_json

out = Path(sys.argv[1])
old = Study(out, **{GRID})
print(old.plan.record.key, *map(shard_json, old.plan.shards), *(job.to_json() for job in old.plan.score_shards))
assert old.score().total("cells_computed") == 0 and "nucleus" not in old.cells()

new = Study(out, {{"shard_by": ["model", "task", "seed", "nucleus"]}}, nucleus=[1, 0.5], **{GRID}).score()
cells = new.cells()
assert cells["nucleus"].value_counts().to_dict() == {{1: 8, 0.5: 8}} and cells["samples_hash"].nunique() == 16
assert all(("_nucleus0.5_" in cell.samples_file) == (cell.nucleus < 1) for cell in cells.itertuples())
for level in (1, 0.5):
    # The folders are those of a budget's trials.
    whole = [new.store.relative(path) for path in matching_files(new.store, {{"nucleus": [level]}}) if path.is_file()]
    assert sorted(whole) == sorted(cells.loc[cells["nucleus"] == level, "samples_file"])
for name in set(new.plan.record.tables) - {{"cells"}}:
    derive_table(new.layout, new.record, name)
    # Decoys are made from the references, which no axis changes.
    if name not in ("anova", "decoys"):
        assert {{*read_cells(new.layout, new.plan.record, name)["nucleus"]}} == {{1, 0.5}}, name
for row in read_cells(new.layout, new.plan.record, "contrasts").query("metric == 'ppl'").itertuples():
    means = cells.query("by_steps and nucleus == @row.nucleus").groupby("strategy")["ppl"].mean()
    assert row.gap == approx(means["none"] - means["high_entropy"])

# In two levels of two factors with two seeds, an effect's sum of squares is its signed sum squared, over 8.
stepped = cells[cells["by_steps"]]
strategy, nucleus = (stepped["strategy"] == "none") * 2 - 1, (stepped["nucleus"] == 1) * 2 - 1
error = stepped.groupby(["strategy", "nucleus"])["ppl"].var().mean()
anova = read_cells(new.layout, new.plan.record, "anova").query("metric == 'ppl'")
assert anova["grid"].tolist() == ["1"] * 3 + ["1, by nfe"] * 3
for effect, signs in {{"strategy": strategy, "nucleus": nucleus, "strategy × nucleus": strategy * nucleus}}.items():
    row, signed = anova.query("grid == '1' and effect == @effect").iloc[0], signs * stepped["ppl"]
    assert (row["F"], row["df"], row["df_residual"]) == (approx(signed.sum() ** 2 / 8 / error), 1, 4)
    assert row["p_repeated"] == approx(stats.ttest_1samp(signed.groupby(stepped["seed"]).sum(), 0).pvalue)
with redirect_stdout(StringIO()) as printed:
    assert main(["anova", str(new.layout.table("test", "cells")), "--metric", "ppl", "--json"]) == 0
assert [row["F"] for row in json.loads(printed.getvalue())] == approx(anova["F"].tolist())
page = draw_page(StudyTables(new.layout, new.plan.record), "effect_sizes")
assert "nucleus" not in page.get_label()
assert _effects_on_one_board(SimpleNamespace(cells=cells, anova=anova)) == []
assert len(_effects_on_one_board(SimpleNamespace(cells=cells, anova=anova.assign(nucleus=0.5)))) == 6
assert "anova" in Study(out, strategies=["none"], seeds=[42, 43], nucleus=[1, 0.5]).plan.record.tables

write_figure_data(new.layout, new.record, "replacement_rate_data.csv")
assert {{*pd.read_csv(next(out.rglob("replacement_rate_data.csv")))["nucleus"]}} == {{1, 0.5}}
marked = cells.assign(task="parallelbench_waiting_line_copy", strategy="pb_random", score=0.5, edition="2026")
(page,) = speed_quality.page(marked)
assert [axes.get_title("left").split()[-2:] == ["nucleus", "0.5"] for axes in page.axes] == [False, True]
assert [board.setting.get("axes") for board in measured_boards({{"run": cells}})] == [None, "nucleus 0.5"]

assert not any(pair.unequal_axes for pair in find_pairs(cells, Side("none"), Side("high_entropy"))[0])
pairs, _ = find_pairs(cells, Side("none", {{"nucleus": (1,)}}), Side("none", {{"nucleus": (0.5,)}}))
assert all(pair.unequal_axes == {{"nucleus": "unequal nucleus: 1 against 0.5"}} for pair in pairs)
for command in (["run"], ["compare", "a", "b"], ["evict"]):
    assert build_parser().parse_args([*command, "--nucleus", "0.5"]).nucleus == [0.5]
"""


def test_a_new_axis_takes_two_files_changes_nothing_stored_is_a_factor_of_the_anova_and_is_never_pooled(tmp_path):
    package = shutil.copytree(Path(care_eval.__file__).parent, tmp_path / "src/care_eval")
    for name, edits in EDITS.items():
        text = (package / name).read_text()
        for old, new in edits.items():
            assert text.count(old) == 1
            text = text.replace(old, new)
        (package / name).write_text(text)
    plan = Study(tmp_path / "out", **GRID).score().plan
    path = os.pathsep.join(map(str, [package.parent, Path(__file__).parents[1]]))
    ended = subprocess.run(
        [sys.executable, "-c", WITH_THE_AXIS, tmp_path / "out"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 0, ended.stderr
    assert (
        " ".join([plan.record.key, *map(shard_json, plan.shards), *(job.to_json() for job in plan.score_shards)])
        in ended.stdout
    )
