"""`care-eval doctor`."""

import shutil
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from care_eval.errors import UserError
from care_eval.models.devices import describe_device, find_device, free_bytes, generation_dtype
from care_eval.models.downloads import download_model, require_adapter
from care_eval.models.generators import open_model, placement
from care_eval.planning.checkpoints import is_autoregressive, read_config
from care_eval.planning.config_file import DEFAULT_CONFIG, read_config_file, read_yaml
from care_eval.planning.registry import Registry
from care_eval.store.hub import cache_space, require_access
from care_eval.study.specs import ModelSpec

Findings = Iterator[tuple[str, str]]

_GATED = ("llama-3-8b",)
_SLURM_SECONDS = 15


def execute(arguments: Namespace) -> None:
    registry = _registry(arguments)
    findings = _machine(registry) if arguments.model is None else _model(registry.resolve(arguments.model))
    for topic, finding in findings:
        print(f"{topic + ':':11}{finding}", flush=True)


def _registry(arguments: Namespace) -> Registry:
    plugins = arguments.plugin or []
    if arguments.configfile is None and not (DEFAULT_CONFIG.is_file() and "studies" in read_yaml(DEFAULT_CONFIG)):
        return Registry(plugins=plugins)
    config = read_config_file(arguments.configfile or DEFAULT_CONFIG)
    return Registry(config.models, plugins=[*config.plugins, *plugins])


def _machine(registry: Registry) -> Findings:
    device = find_device()
    yield "Device", f"{describe_device(device)}, {generation_dtype(device)}, {free_bytes(device) / 1e9:.1f} GB free"
    if device.type == "cpu":
        yield "Note", "No GPU: small models only. An 8B model needs a GPU of 24 GB, and the paper's scorers 32 GB."
    folder, free = cache_space()
    yield (
        "Disk",
        f"{shutil.disk_usage(Path.cwd()).free / 1e9:.0f} GB free here, and {free:.0f} GB for downloads in {folder}",
    )
    for model in map(registry.resolve, _GATED):
        try:
            if model.on_hub:
                require_access(str(model.source), model.revision)
            yield "Access", f"{model.name} is available"
        except UserError as error:
            yield "Access", str(error)
    yield "Slurm", _slurm()


def _slurm() -> str:
    if shutil.which("sbatch") is None or shutil.which("sinfo") is None:
        return "not installed, so jobs run on this machine"
    try:
        command = ["sinfo", "--noheader", "--format", "%P (%a, GPUs: %G)"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_SLURM_SECONDS)
    except subprocess.TimeoutExpired:
        return f"installed, but the controller gave no answer in {_SLURM_SECONDS} s"
    if answer.returncode:
        return f"installed, but sinfo failed: {' '.join(answer.stderr.split())}"
    return "partitions " + ", ".join(answer.stdout.replace("(null)", "none").splitlines())


def _model(model: ModelSpec) -> Findings:
    if model.source is None:
        yield "Model", f"{model.name} is built in: it has no weights or tokens that could be loaded wrongly"
        return
    require_adapter(model)
    from care_eval.models.checkpoint import Checkpoint
    from care_eval.models.diagnosis import diagnose

    folder = download_model(model, None)
    if model.family == "auto" and is_autoregressive(read_config(folder)):
        model = model.as_autoregressive()
    opened = open_model(model, None)
    yield "Model", f"{model.name}, of the family {opened.family_name}, in {folder}"
    if model.adapter is not None:
        yield "Adapter", f"{model.adapter}, merged into it"
    device, dtype = placement(model)
    denoiser = opened.load(device, dtype)
    causal, framing = opened.family_name == "autoregressive", opened.framing
    if isinstance(opened, Checkpoint):
        attention = "" if causal else ", attention is bidirectional"
        yield "Loaded", f"on {describe_device(device)} in {dtype}: all tensors fit, logits are finite{attention}"
        if opened.uses_chat:
            yield "Chat", repr(opened.codec.decode(opened.codec.encode_chat("QUESTION", model.chat_format)))
    mask = "" if causal else f"mask {framing.mask_id}, "
    ends = sorted(opened.codec.stop_ids)
    yield "Tokens", f"{mask}start {list(framing.before)}, end {ends}, logits {'' if framing.shift else 'not '}shifted"
    diagnosis = diagnose(opened, denoiser)
    yield "Recovered", f"{diagnosis.recovered} of {diagnosis.hidden} hidden tokens of a known text"
    for warning in filter(None, [opened.note, *diagnosis.warnings]):
        yield "Warning", warning
