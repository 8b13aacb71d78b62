"""Which of a model's conventions earlier releases did not follow. They join its prompts' key, so that the cells that
they made wrong are made again, and no others.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from care_eval.errors import UserError
from care_eval.planning.checkpoints import has_tokenizer, settings_in
from care_eval.planning.conventions import Conventions, stated_block_size, thinking_of
from care_eval.planning.registry import Registry
from care_eval.plugins.lm_eval_tasks import HARNESS
from care_eval.store.format1 import stored_plugins
from care_eval.study.declarations.family import ARCHITECTURES, family_named
from care_eval.study.keys import digest
from care_eval.study.layout import FOLLOWS_CONVENTIONS, StorePaths
from care_eval.study.specs import ModelSpec, PromptSet

_OF_ALL_TASKS = ("ends", "tags")
_USUAL_ENDS = ("<|endoftext|>", "</s>", "[SEP]")


def corrected(prompts: PromptSet, registry: Registry) -> PromptSet:
    model, found, block = prompts.model, set(), 0
    # What a merged study had read of its model is kept, though that model is not here.
    is_recorded = model.fingerprint and key_of_departures(model) in registry.fingerprints
    if folder := Path(str(model.source)) if is_recorded else _folder_to_read(model, registry.layout.store):
        key = key_of_departures(model)
        found = set(registry.as_planned(key, lambda: departures(model, folder)))
        [block] = registry.as_planned(f"{key}::block", lambda: [_stated_block(model, folder)])
    return prompts.model_copy(update={"corrections": reaching(prompts, found), "stated_block": block})


def key_of_departures(model: ModelSpec) -> str:
    """Where a study's fingerprints keep them."""
    return f"{model.adapter or model.source}::{digest(model.key, model.chat_format, model.thinking)}"


def _stated_block(model: ModelSpec, folder: Path) -> int:
    files = Conventions(model, folder)
    return stated_block_size(model, _family(model, files), files.config)


def uncorrected(prompts: PromptSet, own: ModelSpec, store: StorePaths) -> bool:
    """Whether stored prompts lack a correction. `own` is their model, with its local files where they are here."""
    folder = _folder_to_read(prompts.model if own.on_hub else own, store)
    found = set() if folder is None else set(departures(own, folder))
    return not set(reaching(prompts, found)) <= set(prompts.corrections)


def reaching(prompts: PromptSet, found: set[str]) -> tuple[str, ...]:
    """Picks the corrections that change these prompts' cells."""
    if not prompts.corpus.info.asks or prompts.model.chat is False:
        return tuple(sorted(found & {*_OF_ALL_TASKS}))
    # A task of lm-eval puts its description into a system turn.
    has_system = (
        prompts.template.messages[0].role == "system" if prompts.template else prompts.corpus.task.startswith(HARNESS)
    )
    has_prefill = prompts.template.prefill if prompts.template else prompts.corpus.task == "humaneval"
    if not has_system:
        found = found - {"system"}
    if not has_prefill:
        found = found - {"prefill"}
    return tuple(sorted(found | {*prompts.declared_corrections}))


def departures(model: ModelSpec, folder: Path) -> list[str]:
    files = Conventions(model, folder)
    family = _family(model, files)
    thinking, asked = thinking_of(model, family, files.config), [("user", "?")]
    chat = _rendered(files, asked, thinking) or model.chat_format or ""
    starts = "<s>", "[CLS]", *filter(None, map(files.roles.get, ("bos_token", "cls_token")))
    instructed = _rendered(files, [("system", "INSTRUCTION"), *asked], thinking)
    found = {
        "ends": any(not _was_an_end(number, model, family, files) for number in files.ends),
        "tags": files.tags,
        "start": family == "masked_lm" and chat.startswith(starts),
        "system": instructed and "INSTRUCTION" not in instructed,
        "thinking": _rendered(files, asked, thinking) != _rendered(files, asked, False),
        "prefill": chat.rstrip().endswith("<think>"),
        "thought": family == "sdar" and thinking and model.thinking is None,
    }
    return [name for name in found if found[name]]


def checkpoint_behind(plugin: ModelSpec, tokenizer: str) -> Path | None:
    """The folder that a plug-in's tokenizer comes from: its own, or one in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    if tokenizer and (own := Path(str(plugin.source)).parent / tokenizer).is_dir():
        return own
    with suppress(ValueError):
        if isinstance(file := try_to_load_from_cache(tokenizer, "tokenizer_config.json"), str):
            return Path(file).parent
    return None


def _folder_to_read(model: ModelSpec, store: StorePaths) -> Path | None:
    """A hub's files are not here when a study is first planned, so they count only if an earlier release fetched them.

    Otherwise the store has no cells of that release, and the keys must not change with the download.
    """
    if model.source is None:
        return None
    if model.family == "plugin":
        return _behind_plugin(model, store)
    if not model.on_hub:
        return Path(model.source)
    pin = store.revision(model.source, model.revision)
    with suppress(UserError):
        if (record := settings_in(pin.parent, pin.name)) and FOLLOWS_CONVENTIONS not in record:
            from huggingface_hub import try_to_load_from_cache

            file = try_to_load_from_cache(model.source, "config.json", revision=record.get("commit"))
            return Path(file).parent if isinstance(file, str) else None
    return None


def _behind_plugin(model: ModelSpec, store: StorePaths) -> Path | None:
    """The checkpoint of its tokenizer, by the same rule. A tokenizer that `load` makes is sought among its files."""
    if model.tokenizer is None:
        return None
    own = [file.parent for file in map(Path, model.files) if file.name == "**"]
    folder = checkpoint_behind(model, model.tokenizer) if model.tokenizer else next(filter(has_tokenizer, own), None)
    if folder is None or folder.resolve() in own:
        return folder
    stored = (each.plugin for each in stored_plugins(store, model))
    earlier = (each for each in stored if isinstance(each, ModelSpec) and each.tokenizer is None)
    return folder if any(each.key == model.key for each in earlier) else None


def _family(model: ModelSpec, files: Conventions) -> str:
    architecture = next(iter(files.config.get("architectures") or [""]))
    if model.family != "auto" or architecture in ARCHITECTURES:
        return ARCHITECTURES[architecture] if model.family == "auto" else model.family
    if files.config.get("model_type") in ("llama", "mdlm"):
        return "auto"
    return "bert_chat" if "[/Answer]" in files.chat_template else "masked_lm"


def _was_an_end(number: int, model: ModelSpec, family: str, files: Conventions) -> bool:
    own = [files.roles["eos_token"]] if "eos_token" in files.roles else _USUAL_ENDS
    names = *own, files.roles.get("sep_token"), *family_named(family).stop_tokens
    return number in model.stop_ids or files.text_of(number) in names


def _rendered(files: Conventions, messages: list[tuple[str, str]], thinking: bool | None) -> str:
    """Near enough to transformers' rendering to compare two. Empty if the template refuses the messages."""
    given: dict[str, Any] = {"bos_token": "<s>", "cls_token": "[CLS]", "eos_token": "</s>"} | files.roles
    given |= {"messages": [{"role": role, "content": text} for role, text in messages], "add_generation_prompt": True}
    given |= {"strftime_now": str} | ({} if thinking is None else {"enable_thinking": thinking})
    source = re.sub(r"(\{%-?\s*(end)?)generation", r"\1with", files.chat_template)
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    with suppress(TemplateError, TypeError):
        return jinja.from_string(source).render(given)
    return ""
