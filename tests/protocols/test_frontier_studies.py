import json

import pandas as pd
import pytest
from support.checkpoints import sotu_texts
from support.figures import faults
from support.studies import Study

from care_eval.errors import UserError
from care_eval.metrics.diversity import unigram_entropy
from care_eval.planning.registry import Registry
from care_eval.protocols.frontiers.points import imported_cells
from care_eval.stages.report.draw import draw_figure
from care_eval.stages.report.tabulate import derive_table


def frontier_of(study):
    for name in ("frontier", "frontier_matched", "frontier_dominance"):
        derive_table(study.layout, study.record, name)
    draw_figure(study.layout, study.record, "frontier")
    assert faults(study.layout.figure("test", "frontier")) == []
    return pd.read_parquet(study.layout.table("test", "frontier"))


def test_random_order_at_temperature_one_lands_on_the_truth(tmp_path):
    grid = {"strategies": ["random_order"], "steps": [24], "generate_tokens": 24, "samples": 200}
    study = Study(tmp_path, token_temp=[0.8, 1], **grid).score()
    cold, exact, human = frontier_of(study).to_dict("records")
    truth = study.cells()["ppl_true"][0]
    assert cold["gen_ppl_high"] < exact["gen_ppl_low"] < truth < exact["gen_ppl_high"] < 1.1 * truth
    assert cold["entropy_high"] < exact["entropy_low"]
    # The references are a sample too, so the difference has twice the variance.
    assert abs(exact["entropy"] - human["entropy"]) < (exact["entropy_high"] - exact["entropy_low"]) / 2**0.5


@pytest.fixture(scope="module")
def network(tmp_path_factory, masked_lm, gpt2, corpus):
    grid = {"models": [str(masked_lm)], "data": str(corpus), "prefix_tokens": 0, "generate_tokens": 24, "samples": 19}
    scorers = {"evaluator": str(gpt2), "featurizer": "ngram"}
    return Study(tmp_path_factory.mktemp("frontier"), None, scorers, token_temp=[1, 3], **grid).score()


def test_a_point_covers_the_whole_canvas_past_an_end_token(network):
    samples = network.samples().query("strategy == 'none' and token_temp == 3")
    assert (samples["text_tokens"] < 23).any(), "the test needs a sample that ends early"
    point = frontier_of(network).query("strategy == 'none' and token_temp == 3").iloc[0]
    cell = network.cells().query("strategy == 'none' and token_temp == 3").iloc[0]
    assert point["entropy"] == pytest.approx(unigram_entropy(samples["token_ids"].tolist()))
    assert point["entropy"] != pytest.approx(cell["entropy"])
    assert sum(cell["sample_tokens"]) > cell["ppl_tokens"]


def test_imported_texts_join_the_study_only_at_its_length(network, gpt2, command, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(gpt2)

    def imported(length, *flags):
        ids = [tokenizer.encode(text.encode("ascii", "ignore").decode())[:length] for text in sotu_texts()[:10]]
        rows = [
            {"model": "duo", "nfe": 8, "token_temp": n % 2, "text": tokenizer.decode(row)} for n, row in enumerate(ids)
        ]
        (tmp_path / "duo.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return ids, command(
            "frontier", "--outputs", network.layout.outputs, "--imports", tmp_path / "duo.jsonl", *flags
        )

    ids, (status, output, errors) = imported(24)
    assert status == 0, errors
    points = pd.read_parquet(network.layout.outputs / "frontier/tables/frontier.parquet")
    assert points["task"].nunique() == 1
    assert points.query("model == 'duo'")["entropy"].tolist() == pytest.approx(
        [unigram_entropy(ids[n::2]) for n in (0, 1)]
    )
    assert "duo is imported, so its NFE is declared" in output
    assert "about 60 tokens, not 24" in imported(60)[1][2]
    assert "imported texts: corpus unknown" in imported(60, "--generate_tokens", 60)[1][1]


def test_imported_texts_count_no_line_end_and_no_foreign_end_token(gpt2, tmp_path, capsys):
    from transformers import AutoTokenizer

    model, end = Registry().resolve(str(gpt2)), AutoTokenizer.from_pretrained(gpt2).eos_token

    def point(ending):
        rows = [{"model": "duo", "nfe": 8, "token_temp": 1, "text": text + ending} for text in ("We the", "We the")]
        (tmp_path / "duo.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (cell,) = imported_cells([tmp_path / "duo.jsonl"], model, model, None)
        return cell["canvas_entropy"], cell["gen_ppl"], cell["generate_tokens"]

    assert point("\n") == point("\r\n") == point("")
    assert "2 of 2 texts from" in capsys.readouterr().err
    assert point(end)[1:] == (point("")[1], point("")[2] + 1)
    with pytest.raises(UserError, match=r"line 1 ends in <\|eot_id\|>, which is no special token"):
        point(f"<|eot_id|>{end}")
