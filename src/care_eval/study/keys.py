"""Hashes and readable names for stored files."""

import hashlib
import json
import re
from typing import Any

#: Raise a stage's version when the same inputs give other outputs; tests/test_golden.py says when.
STAGE_VERSIONS = {"prompts": 1, "samples": 1, "scores": 1}
#: Raise it when a budget would get other steps.
BUDGET_SEARCH_VERSION = 1


def digest(*parts: Any) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def short(revision: str) -> str:
    """Enough of a commit or a fingerprint to tell it apart in a name."""
    return revision[:12]


def slug(text: str) -> str:
    """`text` made safe for any file system, shell and wildcard. Not unique: a hash goes with it."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:60] or "unnamed"
