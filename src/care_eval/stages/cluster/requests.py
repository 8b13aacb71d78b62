"""From a profile's resources to ones that both Slurm and Snakemake's Slurm plugin accept."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_GPU_GRES = re.compile(r"gpu(?::(?!\d+$)(?P<type>[^:]+))?(?::(?P<count>\d+))?")
# The plugin refuses any other type, such as a100-80gb.
_PLAIN_TYPE = re.compile(r"[\w.]*", re.ASCII)
# Slurm's other spelling of --gres=gpu:…, whose value the plugin leaves to Slurm.
_PER_NODE = "--gpus-per-node"


def slurm_request(given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """`given` has resources and their values, of which the later ones count.

    GPUs are asked for once, since Slurm refuses a typed and an untyped request together.
    """
    latest: dict[str, Any] = {}
    for name, value in given:
        latest.pop(name, None)
        latest[name] = value
    request = {name: value for name, value in latest.items() if value is not None}

    entries = [entry.strip() for entry in str(request.get("gres", "")).split(",") if entry.strip()]
    in_gres = next(filter(None, map(_GPU_GRES.fullmatch, entries)), None)
    types = {"gpu_model": request.get("gpu_model"), "gres": in_gres and in_gres["type"]}
    gpu_type = next((str(types[name]) for name in reversed(request) if types.get(name)), "")
    other_gres = [entry for entry in entries if not _GPU_GRES.fullmatch(entry)]
    count = request.get("gpu", 1 if in_gres or gpu_type else 0)
    if count and in_gres and in_gres["count"]:
        count = int(in_gres["count"])

    for name in ("gpu", "gpu_model", "gres"):
        request.pop(name, None)
    if other_gres:
        request["gres"] = ",".join(other_gres)
    if not count:
        return request | {"gpu": 0} if "gpu" in latest else request
    gpus = f"{gpu_type}:{count}".lstrip(":")
    # Nor does the plugin take a list in gres.
    if not _PLAIN_TYPE.fullmatch(gpu_type) or (in_gres and other_gres):
        return request | {"slurm_extra": f"{request.get('slurm_extra', '')} {_PER_NODE}={gpus}".lstrip()}
    if in_gres:
        return request | {"gres": f"gpu:{gpus}"}
    return request | {"gpu": count} | ({"gpu_model": gpu_type} if gpu_type else {})


def asks_for_gpu(request: Mapping[str, Any]) -> bool:
    in_gres = _GPU_GRES.fullmatch(request.get("gres") or "")
    return bool(request.get("gpu") or in_gres or _PER_NODE in (request.get("slurm_extra") or ""))
