"""How a checkpoint's own files say that it writes: its end tokens, its tags and its thinking.

Loading follows these, and planning reads them too, to tell which stored cells did not. So they need no transformers.
"""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from care_eval.planning.checkpoints import has_tokenizer, settings_in
from care_eval.study.declarations.family import ARCHITECTURES, family_named
from care_eval.study.specs import ModelSpec

#: Special tokens that frame a text or a chat, or hold a place. With these, Qwen's, LLaDA's and Llama's have no tags.
_CONTROL = re.compile(
    r"(?<![a-z])(g?mask|pad(ding)?|unk|cls|sep|bos|eos|eo[dmt]|im|fim|header|role|turn|user|assistant|system)(?![a-z])"
    r"|(end|start|begin)_?of_?(text|prompt)|reserved|unused|extra_|placeholder|python_tag|^</?s>$|^<\|end\|>$"
    r"|(ref|box|quad|vision|arithmetic|number)_(start|end)",
    re.IGNORECASE,
)


def named(model: ModelSpec, config: Mapping[str, Any], pattern: str) -> re.Match[str] | None:
    """The first of its names, and of those of what it was trained from, that has the pattern."""
    names = [model.name, str(config.get("_name_or_path")), str(config.get("model_type"))]
    for source in (Path(given) for given in (model.adapter, model.source) if given):
        # A trainer saves into RUN/checkpoint-N or RUN/final, and the hub's cache into NAME/snapshots/COMMIT.
        names += source.parts[-3:] if source.parent.name == "snapshots" else source.parts[-2:]
    return next((found for name in names if (found := re.search(pattern, name, re.IGNORECASE))), None)


def thinking_of(model: ModelSpec, family: str, config: dict[str, Any]) -> bool | None:
    """Whether the chat prompt lets the model think. None leaves that to the chat template."""
    if model.thinking is not None:
        return model.thinking
    if family == "plugin":
        family = ARCHITECTURES.get(next(iter(config.get("architectures") or [""])), family)
    # TraDo's Thinking model has the files of its others.
    if family == "sdar" and named(model, config, "trado.*thinking"):
        return True
    return family_named(family).thinking


def stated_block_size(model: ModelSpec, family: str, config: Mapping[str, Any]) -> int:
    """0 for a family with full attention."""
    if not (usual := family_named(family).block_size):
        return 0
    if family_named(family).kind == "maskless":
        return int(config.get("canvas_length") or usual)
    return int(model.block_size or config.get("block_size") or config.get("bd_size") or usual)


def tags_among(added: Mapping[int, str], taken: Collection[object]) -> frozenset[int]:
    """Of the special tokens that were added after the vocabulary, those for the model to write, such as <answer>.

    `taken` has the ids or the texts of those with another use.
    """
    return frozenset(
        n for n, text in added.items() if n not in taken and text not in taken and not _CONTROL.search(text)
    )


class Conventions:
    def __init__(self, model: ModelSpec, folder: Path) -> None:
        self._model, self._folders = model, [folder, Path(model.adapter)] if model.adapter else [folder]
        self._tokenizer = next(filter(has_tokenizer, reversed(self._folders)), folder)
        self.config = settings_in(folder, "config.json")
        self._settings = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")

    @cached_property
    def chat_template(self) -> str:
        if (file := self._tokenizer / "chat_template.jinja").is_file():
            return file.read_text(encoding="utf-8", errors="replace")
        given = self._settings.get("chat_template") or ""
        if isinstance(given, list):
            return next((each["template"] for each in given if each["name"] == "default"), "")
        return str(given)

    @cached_property
    def roles(self) -> dict[str, str]:
        """The tokens that the tokenizer names, as under `eos_token`."""
        given = {role: token for role, token in self._settings.items() if role.endswith("_token")}
        return {role: _text(token) for role, token in given.items() if isinstance(token, str | dict)}

    @cached_property
    def ends(self) -> frozenset[int]:
        """The end tokens that generation_config.json lists.

        config.json often has a class's default there, so of its own only special tokens without another role count.
        """
        listed = [settings_in(folder, "generation_config.json") for folder in self._folders]
        others = {token for role, token in self.roles.items() if role != "eos_token"}
        spare = {number for number, text in self._special.items() if text not in others}
        found = {number for settings in listed for number in _end_ids(settings)} | (_end_ids(self.config) & spare)
        known = {number: text for number in found if (text := self.text_of(number)) is not None}
        return frozenset(number for number, text in known.items() if "mask" not in text.lower())

    @cached_property
    def tags(self) -> frozenset[int]:
        model, first = self._model, len(self._ordinary)
        taken = {*self.ends, *model.stop_ids, model.mask_id, model.bos_id, self.config.get("mask_token_id")}
        added = {number: text for number, text in self._special.items() if number >= first}
        return tags_among(added, {*taken, *self.roles.values()})

    def text_of(self, number: int) -> str | None:
        """None if the files at hand do not tell, as SentencePiece's do not."""
        ordinary = (text for text, own in self._ordinary.items() if own == number)
        return self._added[number]["content"] if number in self._added else next(ordinary, None)

    def _read(self, name: str) -> dict[str, Any]:
        return settings_in(self._tokenizer, name)

    @cached_property
    def _whole(self) -> dict[str, Any]:
        return self._read("tokenizer.json")

    @cached_property
    def _ordinary(self) -> dict[str, int]:
        given = self._whole.get("model", {}).get("vocab") or self._read("vocab.json")
        return given if isinstance(given, dict) else {text: number for number, (text, _) in enumerate(given)}

    @cached_property
    def _added(self) -> dict[int, dict[str, Any]]:
        added = {number: {"content": text} for text, number in self._read("added_tokens.json").items()}
        added |= {token["id"]: token for token in self._whole.get("added_tokens", ())}
        return added | {int(number): token for number, token in self._settings.get("added_tokens_decoder", {}).items()}

    @cached_property
    def _special(self) -> dict[int, str]:
        lists = (self._settings.get(f"{kind}_special_tokens") or () for kind in ("additional", "extra"))
        listed = {_text(token) for tokens in lists for token in tokens}
        return {
            n: token["content"]
            for n, token in self._added.items()
            if token.get("special") or token["content"] in listed
        }


def _text(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token.get("content"))


def _end_ids(settings: dict[str, Any]) -> set[int]:
    given = settings.get("eos_token_id")
    return {number for number in (given if isinstance(given, list) else [given]) if isinstance(number, int)}
