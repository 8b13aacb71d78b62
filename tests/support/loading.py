import torch

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext
from care_eval.models.checkpoint import Checkpoint
from care_eval.models.downloads import download_model
from care_eval.planning.registry import Registry
from care_eval.study.config import ModelEntry


def checkpoint(source, **entry):
    model = Registry({"own": ModelEntry(source=str(source), **entry)}).resolve("own")
    return Checkpoint(model, download_model(model, None))


def load(source, dtype=torch.float32, **entry):
    return checkpoint(source, **entry).load(torch.device("cpu"), dtype)


@torch.inference_mode()
def logits_of(denoiser, prompts, length=6):
    """For a canvas of masks with token 77 in third place."""
    canvas = Canvas.blank(prompts, length)
    canvas = canvas.commit(torch.arange(length).expand(len(prompts), -1) == 2, torch.full_like(canvas.tokens, 77))
    return torch.stack([denoiser.head(states) for states in denoiser.hidden(canvas, PassContext(0, 1))])
