"""A stored sample's trace and events as the changes that replay it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

#: As the store has them: `step`, `action`, `position` and `token`.
Events = Sequence[Mapping[str, Any]]


def flips(trace: Sequence[str], events: Events | None = None) -> list[list[int]]:
    """For each step, the positions that turn from masked to visible or back, in order. The canvas ends whole.

    Without `events`, a position that turns twice within one step goes unseen.
    """
    lines = ["." * len(trace[0]), *trace, *["#" * len(trace[0])] * ("." in trace[-1])]
    if events is None:
        canvases = np.frombuffer("".join(lines).encode("ascii"), np.uint8).reshape(len(lines), -1)
        return [np.flatnonzero(changed).tolist() for changed in canvases[1:] != canvases[:-1]]
    steps: list[list[int]] = [[] for _ in lines[1:]]
    for event in events:
        if not 0 <= event["position"] < len(trace[0]):
            raise ValueError("An event lies outside the canvas.")
        steps[event["step"]].append(int(event["position"]))
    return steps


def remasked_tokens(events: Events) -> list[int]:
    return [event["token"] for event in events if event["action"] in ("remask", "edit")]
