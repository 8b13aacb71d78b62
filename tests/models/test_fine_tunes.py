"""Chat prompts, end tokens and tags as a checkpoint has them, and the keys of the cells that lacked them."""

import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from support.checkpoints import save_masked_lm
from support.families import END, END_OF_TURN, MASK, START
from support.loading import checkpoint
from support.studies import Study, cell_of

from care_eval.decoding.canvas import Canvas
from care_eval.errors import UserError
from care_eval.models import downloads
from care_eval.models.checkpoint import Checkpoint
from care_eval.planning.conventions import Conventions
from care_eval.planning.model_corrections import uncorrected
from care_eval.planning.registry import Registry
from care_eval.protocols.answers.prompts import ask_questions
from care_eval.store.hub import Pin
from care_eval.study.cells import other_version

TURNS = "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}assistant{{ '\\n' }}"
CLOSED = "<think>\n\n</think>\n\n"
SWITCH = TURNS + "{% if enable_thinking is false %}" + CLOSED + "{% endif %}"
NO_SYSTEM = TURNS.replace("in messages", "in messages if m.role != 'system'")
ASKED = "user\nQ<|im_end|>\nassistant"
ADDED, SECOND = MASK + 1, MASK + 2


@pytest.fixture
def tuned(family_folder, tmp_path):
    def make(family="llada", template=None, tokens=(), ends=None, name="tuned"):
        folder = shutil.copytree(family_folder(family), tmp_path / name)
        if tokens:
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            tokenizer.add_special_tokens({"additional_special_tokens": list(tokens)})
            tokenizer.save_pretrained(folder)
        if template:
            (folder / "chat_template.jinja").write_text(template)
        if ends:
            (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
        return folder

    return make


@pytest.fixture
def prompts_of(tmp_path):
    (tmp_path / "questions.csv").write_text("question,answer\nWho?,We\n")
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{question}}"}]
    (tmp_path / "system.json").write_text(json.dumps({"messages": turns}))

    def planned(model, kind):
        asking = {"tasks": ["questions"], "data": str(tmp_path / "questions.csv")}
        grids = {"text": {}, "question": asking, "system": asking | {"template": [str(tmp_path / "system.json")]}}
        return Study(tmp_path / "out", models=[str(model)], strategies=["none"], **grids[kind]).plan.cells[0].prompts

    return planned


@pytest.fixture
def made_again(prompts_of):
    """The kinds of prompts whose key is not the one that they had without corrections."""

    def kinds(model):
        planned = {kind: prompts_of(model, kind) for kind in ("text", "question", "system")}
        earlier = {kind: type(p)(**p.model_dump(exclude={"corrections"})) for kind, p in planned.items()}
        return [kind for kind in planned if planned[kind].key != earlier[kind].key]

    return kinds


def prompt_of(opened):
    # The tiny tokenizers know no line end.
    opened.codec.tokenizer.add_tokens(["\n"])
    return opened.codec.decode(opened.codec.encode_chat("Q", opened.model.chat_format))


@pytest.mark.parametrize(
    ("given", "family", "name", "ending"),
    [
        ("{}", "sdar", "tuned", "\n"),
        ("trado-4b={}", "sdar", "tuned", "\n"),
        ("trado-8b-thinking={}", "sdar", "tuned", "<think>\n"),
        ("{}", "sdar", "TraDo-8B-Thinking-sft/final", "<think>\n"),
        ("{}", "dream", "tuned", "\n"),
        ("{}", "a2d_qwen3", "tuned", "\n" + CLOSED),
        ("bd3lm-qwen-06b={}", "bd3lm_qwen3", "tuned", "\n" + CLOSED),
    ],
)
def test_each_family_has_its_authors_prompt(given, family, name, ending, tuned, made_again):
    folder = tuned(family, SWITCH, name=name)
    model = Registry().resolve(given.format(folder)).model_copy(update={"mask_id": MASK})
    assert prompt_of(Checkpoint(model, folder)) == ASKED + ending
    assert made_again(given.format(folder)) == ([] if CLOSED in ending else ["question", "system"])


def test_an_entry_can_say_whether_its_model_thinks(tuned):
    assert prompt_of(checkpoint(tuned("sdar", SWITCH), thinking=False)) == f"{ASKED}\n{CLOSED}"
    assert prompt_of(checkpoint(tuned("a2d_qwen3", SWITCH, name="other"), thinking=True)) == f"{ASKED}\n"


@pytest.mark.parametrize(("prefill", "ending"), [("", "<think>"), ("We", "<think></think>We")])
def test_a_prefill_follows_the_think_block_that_a_chat_template_opens(prefill, ending, tuned, tmp_path):
    folder = tuned(template=TURNS + "<think>", tokens=["<think>", "</think>", "We"])
    (data := tmp_path / "q.csv").write_text("question,answer\nWho?,We\n")
    (template := tmp_path / "t.json").write_text(json.dumps({"prompt": "{{question}}", "prefill": prefill}))
    study = Study(tmp_path / "out", models=[str(folder)], tasks=["questions"], data=str(data), template=[str(template)])
    planned = study.plan.cells[0].prompts
    (prompt,) = ask_questions(planned, study.store).prompts
    assert prompt.prefix.replace("<unk>", "").endswith(ending)
    assert ("prefill" in planned.corrections) == bool(prefill)


def test_of_the_registrys_cells_only_sdars_answers_are_made_again(made_again, prompts_of):
    assert made_again("sdar-4b") == made_again("trado-8b-thinking") == ["question", "system"]
    assert made_again("tiny-a2d-qwen-06b") == made_again("llada-8b-instruct") == made_again("lab/unseen") == []
    now = prompts_of("sdar-4b", "question")
    earlier = type(now)(**now.model_dump(exclude={"corrections"}))
    assert "closed the think block of sdar-4b" in other_version(cell_of(earlier, "none", 8, 0, 0))
    assert other_version(cell_of(now, "none", 8, 0, 0)) is None


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_listed_end_token_can_be_written_and_ends_the_text(file, tuned, made_again):
    folder = tuned(tokens=["<|im_end|>"])
    assert ADDED in checkpoint(folder).framing.banned_ids
    assert made_again(folder) == []
    settings = json.loads((folder / file).read_text()) if file == "config.json" else {}
    (folder / file).write_text(json.dumps(settings | {"eos_token_id": [END, ADDED, MASK, 9999]}))
    opened = checkpoint(folder)
    assert ADDED not in opened.framing.banned_ids
    assert opened.codec.stop_ids == {END, END_OF_TURN, ADDED}
    assert opened.codec.continuation([], [40, ADDED, 41]) == (opened.codec.decode([40]), 1)
    assert ADDED in checkpoint(folder, suppress_eos=True).framing.banned_ids
    assert made_again(folder) == ["text", "question", "system"]


@pytest.mark.parametrize("family", ["llada", "sdar", "diffullama"])
def test_what_was_followed_before_keeps_its_keys(family, tuned, made_again):
    folder = tuned(family, TURNS, ends=[2] if family == "diffullama" else [END, END_OF_TURN])
    assert made_again(f"diffullama-7b={folder}" if family == "diffullama" else folder) == []


@pytest.mark.parametrize("tags", [("<answer>", "</answer>"), ("<|begin_of_thought|>", "[SCRATCHPAD]")])
def test_added_tags_are_read_and_written_as_tokens(tags, tuned, made_again):
    opened = checkpoint(folder := tuned(tokens=[*tags, "<|im_start|>"]))
    assert {START, MASK, ADDED, SECOND, SECOND + 1} & {*opened.framing.banned_ids} == {START, MASK, SECOND + 1}
    text, ids = "we".join(tags), [ADDED, *opened.codec.encode("we"), SECOND]
    assert opened.codec.encode(text) == ids
    assert opened.codec.continuation([], [*ids, END])[0] == opened.codec.whole([], [*ids, END]) == text
    assert END not in opened.codec.encode(text + "<|endoftext|>")
    assert made_again(folder) == ["text", "question", "system"]


def test_a_rerun_knows_the_cells_that_lack_a_correction(tuned, prompts_of, tmp_path):
    now, store = prompts_of(tuned(tokens=["<answer>"]), "text"), Study(tmp_path / "out").store
    assert not uncorrected(now, now.model, store)
    assert uncorrected(now.model_copy(update={"corrections": ()}), now.model, store)


def test_the_special_tokens_of_published_tokenizers_are_no_tags(tuned):
    marks = [
        f"<|{kind}_{side}|>" for kind in ("im", "object_ref", "box", "quad", "vision") for side in ("start", "end")
    ]
    marks += ["<|vision_pad|>", "<|image_pad|>", "<|video_pad|>", "<|beginoftext|>", "<|MASK|>", "|<MASK>|", "[CLS]"]
    marks += ["[gMASK]", "<|reserved_token_7|>", "<role>", "</role>", "<|arithmetic_end|>", "<|number_start|>"]
    marks += ["<|start_header_id|>", "<|role_end|>", "<|begin_of_text|>", "<|end_of_text|>", "<|eom_id|>"]
    folder = tuned(tokens=marks)
    assert Conventions(Registry().resolve(str(folder)), folder).tags == set()


@pytest.mark.parametrize(
    ("template", "fault"),
    [(NO_SYSTEM, "would leave out the system turn"), ("{{ raise_exception('No such role.') }}", "No such role. Use")],
)
def test_a_template_that_loses_the_system_turn_is_refused(template, fault, tuned):
    with pytest.raises(UserError, match=fault):
        checkpoint(tuned(template=template)).codec.encode_chat("Q", None, system="Be brief.")


def test_only_cells_that_lost_their_system_turn_are_asked_for_again(tuned, made_again):
    assert made_again(tuned(template=NO_SYSTEM)) == ["system"]


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>"])
def test_a_masked_lm_gets_one_start_token(start, tmp_path, made_again):
    folder = save_masked_lm(tmp_path / "lm")
    (folder / "chat_template.jinja").write_text(start + TURNS)
    opened = checkpoint(folder)
    fed = opened.framing.lay_out(Canvas.blank([opened.codec.encode_chat("Q", None)], 2))[0][0].tolist()
    assert opened.codec.decode(fed).startswith("<s>user")
    assert made_again(folder) == (["question", "system"] if start else [])


def test_a_hubs_checkpoint_is_made_again_only_where_an_earlier_release_fetched_it(
    tuned, made_again, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tuned(tokens=["<answer>"], name=f"models--lab--tuned/snapshots/{'a' * 40}")
    pin = Pin(Study(tmp_path / "out").store, "lab/tuned", None)
    pin.download(lambda revision: folder)
    assert made_again("lab/tuned") == []
    pin.path.write_text(json.dumps({"source": "lab/tuned", "declared": None, "commit": folder.name}))
    assert made_again("lab/tuned") == ["text", "question", "system"]


@pytest.mark.parametrize(
    ("file", "settings", "method"),
    [
        ("config.json", {"quantization_config": {"quant_method": "gptq", "bits": 4}}, "gptq"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ("config.json", {"quantization_config": {"load_in_8bit": False, "load_in_4bit": True}}, "bitsandbytes"),
        ("config.json", {"quantization": {"bits": 4, "group_size": 64}}, "quantization in config.json"),
        ("quantize_config.json", {"bits": 4}, "gptq"),
    ],
)
def test_a_quantised_checkpoint_is_refused_as_that(file, settings, method, tuned, tmp_path, monkeypatch):
    folder, fault = tuned(), rf"is a quantised checkpoint \({method}\)"
    (folder / file).write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))
    with pytest.raises(UserError, match=f"tuned {fault}"):
        Study(tmp_path / "out", models=[str(folder)])
    asked = []
    monkeypatch.setattr(downloads, "snapshot", lambda source, revision, patterns: asked.extend(patterns) or folder)
    with pytest.raises(UserError, match=f"lab/small {fault}"):
        downloads.download_model(Registry().resolve("lab/small"), None)
    assert all(pattern.endswith(".json") for pattern in asked)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantised_tensors_are_refused_though_no_setting_names_them(dtype, tuned):
    file = tuned() / "model.safetensors"
    save_file(
        {name: t.to(dtype) if "blocks" in name and t.ndim == 2 else t.clone() for name, t in load_file(file).items()},
        file,
    )
    with pytest.raises(UserError, match=r"quantised checkpoint \(tensors of (I8|F8_E4M3)\)"):
        Registry().resolve(str(file.parent))


def test_gguf_is_refused_as_quantised(tmp_path):
    (tmp_path / "model-Q4_K_M.gguf").write_bytes(b"GGUF")
    for given in (tmp_path, tmp_path / "model-Q4_K_M.gguf"):
        with pytest.raises(UserError, match=r"quantised checkpoint \(GGUF\)"):
            Registry().resolve(str(given))
