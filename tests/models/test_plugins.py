import json

import pyarrow as pa
import pytest
import torch
from huggingface_hub import constants
from support.checkpoints import save_masked_lm
from support.denoisers import run
from support.loading import logits_of
from support.plugins import save_plugin
from support.studies import Study
from transformers import AutoModelForMaskedLM, AutoTokenizer

from care_eval.decoding.cache import PassCache
from care_eval.errors import UserError
from care_eval.models.generators import open_model
from care_eval.planning.registry import Registry
from care_eval.store.files import write_table
from care_eval.store.format1 import stored_settings

STEP = "return self.model(masked_ids).logits"
PROMPTS = [[20, 21], [30], [22, 23]]


def spec(file, name="mine"):
    return Registry(plugins=[str(file)]).resolve(name)


def loaded(file):
    plugin = open_model(spec(file), None)
    return plugin, plugin.load(torch.device("cpu"), torch.float32)


def test_it_gets_unpadded_ids_and_no_dropout(tmp_path, masked_lm):
    found, plain = (
        logits_of(loaded(save_plugin(tmp_path, masked_lm))[1], PROMPTS),
        AutoModelForMaskedLM.from_pretrained(masked_lm),
    )
    for row, prompt in enumerate(PROMPTS):
        torch.testing.assert_close(found[row], plain(torch.tensor([[*prompt, 4, 4, 77, 4, 4, 4]])).logits[0, -6:])


def test_every_call_is_counted_and_knows_its_step(tmp_path, masked_lm):
    recording = (STEP, f"self.calls = [*getattr(self, 'calls', []), (step_idx, total_steps)]; {STEP}")
    plugin, denoiser = loaded(save_plugin(tmp_path, masked_lm, recording))
    decoded = run(denoiser, "high_entropy", 12, 4, cache=PassCache(10**8))
    assert plugin.sampler.calls == [(step, 4) for step in (0, 1, 1, 2, 2, 3, 3, 3)]
    assert decoded.nfe.item() == 8
    assert decoded.tokens.min() > 4


def test_load_may_make_the_tokenizer_and_the_name_may_be_left_out(tmp_path, masked_lm):
    own = "import transformers; self.tokenizer = transformers.AutoTokenizer.from_pretrained('weights'); self.model ="
    file = save_plugin(
        tmp_path,
        masked_lm,
        ('    tokenizer = "weights"\n', ""),
        ('name = "mine"', "mask_id = 3"),
        ("self.model =", own),
    )
    assert open_model(spec(file, "Mine"), None).framing.mask_id == 3


def test_a_local_tokenizer_is_covered_without_being_listed(tmp_path, masked_lm):
    file = save_plugin(tmp_path, masked_lm, ('files = ["weights"]', "pass"))
    before = spec(file).key
    (tmp_path / "weights/tokenizer.json").write_text("{}")
    assert spec(file).key != before


def test_the_key_follows_the_code_and_the_listed_files(tmp_path, masked_lm):
    file = save_plugin(tmp_path / "a", masked_lm)
    first = spec(file)
    assert spec(save_plugin(tmp_path / "moved", masked_lm)).key == first.key
    assert spec(save_plugin(tmp_path / "edited", masked_lm, (STEP, STEP + " * 2"))).key != first.key
    (tmp_path / "moved/weights/deep").mkdir()
    (tmp_path / "moved/weights/deep/table.npz").write_text("anything")
    assert spec(tmp_path / "moved/mine.py").key != first.key
    save_masked_lm(tmp_path / "a" / "weights", seed=1)
    assert spec(file).key != first.key
    with pytest.raises(UserError, match="has changed since"):
        open_model(first, None)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ((STEP, STEP + "[:, 1:]"), r"Mine in .* returned \(1, 4, 600\) from step"),
        ((STEP, "return self.model(masked_ids)"), "returned MaskedLMOutput from step"),
        ((STEP, "return 1 / 0"), "Mine in .* failed in step, line 16: ZeroDivisionError"),
        ((STEP, STEP + " * float('nan')"), "NaN"),
        (('pretrained("weights")', "pretrained(absent)"), "failed in load, line 13: NameError"),
        (("def step", "def stepp"), "abstract method"),
        (('tokenizer = "weights"', "pass"), "has no tokenizer"),
        (("class Mine", "klass Mine"), "not valid Python"),
        (("Mine(RemaskingSampler)", "Mine"), "defines no subclass"),
        (('"mine"', '"markov"'), "'markov', which is taken"),
        (('"mine"', '"mi" + "ne"'), r"line 8: write Mine\.name out"),
        (('["weights"]', '["absent.pt"]'), r"absent\.pt"),
    ],
)
def test_a_mistake_in_a_plugin_is_named(tmp_path, masked_lm, replacement, message):
    with pytest.raises(UserError, match=message):
        run(loaded(save_plugin(tmp_path, masked_lm, replacement))[1], "none", 4, 2)


SWITCH = "{{ messages[0].content }} we{% if enable_thinking is false %} must{% endif %}"
TAGGED = "self.tokenizer.add_special_tokens({'additional_special_tokens': ['<answer>', '<|im_start|>']}); self.model ="
MADE_BY_LOAD = [
    ('    tokenizer = "weights"\n', ""),
    (
        "self.model =",
        "import transformers as t; self.tokenizer = t.AutoTokenizer.from_pretrained('weights'); self.model =",
    ),
]


def corrections(file, outputs):
    """Of the prompts of a text, and of a question."""
    (data := file.with_name("q.csv")).write_text("question,answer\nWho?,We\n")
    grids = {}, {"tasks": ["questions"], "data": str(data)}
    studies = (Study(outputs, {"plugins": [str(file)]}, models=["mine"], **grid) for grid in grids)
    return [study.plan.cells[0].prompts.corrections for study in studies]


@pytest.mark.parametrize(
    ("changes", "architecture", "ending"),
    [
        ([], "SDARForCausalLM", "we"),
        (MADE_BY_LOAD, "Unknown", "we"),
        ([], "A2DQwen3LMHeadModel", "must"),
        ([('    name = "mine"\n', '    name = "mine"\n    thinking = False\n')], "Unknown", "must"),
    ],
)
def test_its_think_block_is_closed_only_where_that_is_its_way(tmp_path, masked_lm, changes, architecture, ending):
    file = save_plugin(tmp_path, masked_lm, *changes)
    (tmp_path / "weights" / "chat_template.jinja").write_text(SWITCH)
    config = tmp_path / "weights" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": [architecture]}))
    codec = open_model(spec(file), None).codec
    assert codec.encode_chat("the", None) == codec.encode("the we must" if ending == "must" else "the we")
    assert corrections(file, tmp_path / "out") == [(), ("thinking",) if ending == "we" else ()]


def test_it_can_write_the_tags_that_load_adds(tmp_path, masked_lm):
    plugin = open_model(spec(save_plugin(tmp_path, masked_lm, *MADE_BY_LOAD, ("self.model =", TAGGED))), None)
    tag, control = plugin.codec.tokenizer.convert_tokens_to_ids(["<answer>", "<|im_start|>"])
    assert {tag, control} & {*plugin.framing.banned_ids} == {control}
    assert "<answer>" in plugin.codec.whole([], [tag])


def test_a_hubs_tags_change_keys_only_where_an_earlier_release_has_cells(tmp_path, masked_lm, monkeypatch):
    repository = tmp_path / "hub" / "models--lab--tagged"
    tokenizer = AutoTokenizer.from_pretrained(masked_lm)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<answer>"]})
    tokenizer.save_pretrained(repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    file = save_plugin(tmp_path, masked_lm, ('tokenizer = "weights"', 'tokenizer = "lab/tagged"'))
    study = Study(tmp_path / "out", {"plugins": [str(file)]}, models=["mine"])
    cell = study.plan.cells[0]
    settings = stored_settings(cell)
    write_table(study.store.samples(cell), pa.table({"text": ["we"]}), {"settings": settings})
    assert corrections(file, tmp_path / "out") == [(), ()]
    del settings["model"]["tokenizer"]
    write_table(study.store.samples(cell), pa.table({"text": ["we"]}), {"settings": settings})
    assert corrections(file, tmp_path / "out") == [("tags",), ("tags",)]


def test_its_checkpoints_end_tokens_end_a_text(tmp_path, masked_lm):
    file = save_plugin(tmp_path, masked_lm)
    (tmp_path / "weights" / "generation_config.json").write_text('{"eos_token_id": [30]}')
    assert open_model(spec(file), None).codec.continuation([], [20, 21, 30, 22])[1] == 2
    assert corrections(file, tmp_path / "out") == [("ends",), ("ends",)]
