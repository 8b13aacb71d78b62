"""The settings that let a pass skip rows, and the strategies for which they are well defined."""

import re
from collections.abc import Mapping

from care_eval.errors import UserError
from care_eval.study.declarations.strategy import Strategy, Value

#: The authors' block for a cache, and how often their dKV-Cache makes a full pass on LLaDA.
CACHE_BLOCK, REFRESH = 32, 8
_CACHE = re.compile(r"(prefix|dual|dkv)(?:(?<=dkv)([1-9]\d{0,5}))?")
OWN_CACHE = "a block-diffusion model always keeps the keys of its finished blocks, which is exact"
NO_SHADOW = "it has no mask token, of which WINO's shadow block is made"
NO_EMPTY_PROMPT = "it has no mask token to hide the prompt with, and its encoder cannot do without a prompt"
SHIFTED_SHADOW = "its rows predict the next position, for which WINO's shadow block is not defined"


def read_cache(written: str) -> tuple[str, int]:
    """The kind, and how often dkv makes a full pass."""
    if not (found := _CACHE.fullmatch(written)):
        raise UserError(f"There is no cache {written!r}. Write prefix, dual, dkv, or dkv4 for a full pass in every 4.")
    return found[1], int(found[2] or REFRESH)


def with_implied_settings(text: str, info: Strategy, common: Mapping[str, Value]) -> dict[str, Value]:
    """The common settings that were written, with the block that a cache implies and one spelling of the cache."""
    given = {key: value for key, value in common.items() if (key, value) != ("cache", "none")}
    if "cache" in given:
        kind, refresh = read_cache(str(given["cache"]))
        given = {"block": CACHE_BLOCK, **given, "cache": kind if refresh == REFRESH else given["cache"]}
    if reason := _undefined(info, given):
        raise UserError(f"In {text!r}, {reason}.")
    return given


def _undefined(info: Strategy, given: Mapping[str, Value]) -> str:
    cache, name = str(given.get("cache", "")), info.name
    if cache and info.sampler:
        return f"{name} makes canvases of its own, for which a cache is not defined. Remove `cache`"
    if cache and not given["block"]:
        return "a cache lasts for one block. For a single block, write the canvas's length in the place of block=0"
    if cache.startswith("dkv") and info.remasks and info.reads_visible:
        return f"{name} reads the predictions at visible tokens, which dkv no longer feeds. Use prefix or dual"
    if cache in ("prefix", "dual") and info.reopens_blocks:
        return f"{name} remasks in earlier blocks, which the {cache} cache no longer feeds. Use dkv"
    if given.get("stop_at_end") and info.reopens_blocks:
        return f"{name} can take an end token back in a later block, so stop_at_end would change its text"
    if given.get("stop_at_end") and name == "best_of":
        return "best_of also scores the tokens after the end, so stop_at_end would change its choice"
    return ""
