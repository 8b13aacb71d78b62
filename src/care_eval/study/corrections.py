"""Corrections to built-in strategies. Each raises the version, and so the key, of only the cells that it reaches.

Add a new one at the end, and change none: stored cells are named by how many had reached them.
tests/test_golden.py says when one is needed, and when one reaches too far.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from care_eval.study.catalogue import Value


class Use(NamedTuple):
    """How a cell runs its strategy. The steps are left out, so that a budget has the version of its cell."""

    settings: Mapping[str, Value]
    token_temp: float
    length: int

    @property
    def samples_tokens(self) -> bool:
        return self.token_temp > 0

    @property
    def has_blocks(self) -> bool:
        return int(self.settings.get("block", self.length)) < self.length

    @property
    def has_nucleus(self) -> bool:
        return float(self.settings["top_p"]) < 1


class Correction(NamedTuple):
    #: A twin is named too, if it changes.
    strategies: tuple[str, ...]
    reaches: Callable[[Use], bool]
    #: What the version before it did wrong.
    fault: str


_REMDM = ("remdm_cap", "remdm_rescale", "remdm_loop")
_NUCLEUS = "kept the token that crosses top_p"

CORRECTIONS = (
    Correction(("p2",), lambda use: use.samples_tokens, "scored a draw without its Gumbel noise"),
    Correction(("rcr",), lambda use: use.has_blocks, "never remasked a token of an earlier block"),
    Correction(("klass",), lambda use: use.has_blocks, "forgot its last prediction at each new block"),
    Correction(("factor",), lambda use: True, "did not commit the last mask with the one before it"),
    Correction(
        ("ancestral", *_REMDM, *(f"twin:{name}" for name in _REMDM)),
        lambda use: use.has_nucleus and use.samples_tokens,
        _NUCLEUS,
    ),
    # It reads the confidences, which the nucleus changes for a greedy draw too.
    Correction(("remdm_conf", "twin:remdm_conf"), lambda use: use.has_nucleus, _NUCLEUS),
)


def corrected_faults(name: str, use: Use) -> list[str]:
    """What was wrong with version 1, 2 and so on. The current version is the next."""
    return [each.fault for each in CORRECTIONS if name in each.strategies and each.reaches(use)]
