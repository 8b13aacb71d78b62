"""Greedy runs of the authors' caches, of WINO and of the block models' samplers, recorded on a tiny Llama.

Of the 49 cases, 40 are equal. Each of the other tests takes one reason for a difference, and shows that it is all.
"""

import json
import runpy
from dataclasses import replace

import pytest
from support.paths import real_data

from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.orders import ByConfidence
from care_eval.decoding.step import DecodeSettings
from care_eval.models.decoders import BlockDenoiser, DecoderDenoiser
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

#: Every case that differs has blocks of this size.
BLOCK = 8


def cuts_the_last_block(case):
    return case["strategy"] == "bd3lm" and case["length"] % BLOCK != 0


def has_a_remainder(case):
    return case["length"] % case["steps"] != 0


def can_fill_a_cached_block_at_once(case):
    return case["strategy"].startswith("threshold") and "cache=none" not in case["strategy"]


@pytest.fixture(scope="module")
def cases():
    return json.loads(real_data("samplers/vectors_caches_blocks.json").read_text())["cases"]


@pytest.fixture(scope="module")
def decode():
    """A case's prompts go in one batch, though the authors ran each alone."""
    tiny = runpy.run_path(str(real_data("samplers/network.py")))
    network = SplitNetwork(tiny["llama"]())

    def decode(case, order=None, traced=False):
        model, rows = case["model"], range(len(case["runs"]))
        framing = Framing(tiny["MASK"], 0, tiny["VOCAB"], (tiny["MASK"],), shift=model.get("shift", False))
        if model["kind"] == "full":
            denoiser = DecoderDenoiser(network, framing)
        else:
            denoiser = BlockDenoiser(network, framing, model["size"], model.get("from_prompt_end", False))
        policy = procedure_of(parse_strategy(case["strategy"]))
        policy = replace(policy, order=order or policy.order)
        settings = DecodeSettings(case["length"], case["steps"], token_temp=0)
        return generate(
            denoiser, theirs(case, "prompt"), policy, settings, Noise(0, rows), traced=rows if traced else ()
        )

    return decode


def theirs(case, name):
    return [run[name] for run in case["runs"]]


def assert_equal(decoded, case):
    assert decoded.tokens.tolist() == theirs(case, "tokens"), case["strategy"]
    assert decoded.nfe.tolist() == theirs(case, "passes"), case["strategy"]
    # The block models' loops feed other rows than ours, so theirs were not recorded.
    if case["model"]["kind"] == "full":
        assert decoded.work.query_rows.tolist() == theirs(case, "query_rows"), case["strategy"]


def those(cases, reason, count):
    found = list(filter(reason, cases))
    assert len(found) == count
    return found


def test_forty_cases_have_the_authors_tokens_passes_and_rows(cases, decode):
    reasons = cuts_the_last_block, has_a_remainder, can_fill_a_cached_block_at_once
    assert len(cases) == 49
    for case in those(cases, lambda case: not any(reason(case) for reason in reasons), 40):
        assert_equal(decode(case), case)


def test_four_differ_since_the_protocol_commits_a_remainder_in_the_last_steps(cases, decode):
    """With the authors' counts in its place, they are equal."""

    def remainder_first(step):
        return -(-step.masked.sum(dim=1) // step.steps_left)

    def rounded(step):
        return (step.masked.sum(dim=1) / step.steps_left).round().long()

    for case in those(cases, has_a_remainder, 4):
        assert decode(case).tokens.tolist() != theirs(case, "tokens")
        assert_equal(decode(case, ByConfidence(rounded if case["strategy"] == "bd3lm" else remainder_first)), case)


def test_four_differ_since_fast_dllms_release_runs_again_on_a_block_that_one_pass_has_filled(cases, decode):
    for case in those(cases, can_fill_a_cached_block_at_once, 4):
        decoded, idle = decode(case, traced=True), []
        for history in decoded.histories.values():
            # A threshold commits at every step, so a block's steps are those after which it is the last one begun.
            in_hand = [line.rindex("#") // BLOCK for line in history.trace]
            idle.append(sum(in_hand.count(block) == 1 for block in set(in_hand)))
        assert any(idle)
        assert decoded.tokens.tolist() == theirs(case, "tokens")
        assert [ours + more for ours, more in zip(decoded.nfe.tolist(), idle, strict=True)] == theirs(case, "passes")


def test_one_differs_since_we_decode_the_whole_of_a_last_block_that_dllm_shortens(cases, decode):
    (case,) = those(cases, cuts_the_last_block, 1)
    decoded, whole, beyond = decode(case), case["length"] // BLOCK * BLOCK, -case["length"] % BLOCK
    assert decoded.tokens.tolist() != theirs(case, "tokens")
    assert decoded.tokens[:, :whole].tolist() == [tokens[:whole] for tokens in theirs(case, "tokens")]
    assert (decoded.nfe - beyond).tolist() == theirs(case, "passes")
