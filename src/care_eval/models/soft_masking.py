"""SM-Dream: a mask's input is blended with the embeddings of what the last pass predicted there."""

from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, ValidationError
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext, PassRows, to_device
from care_eval.decoding.prediction import ROWS_PER_HEAD_CALL
from care_eval.errors import UserError
from care_eval.models.network import Framing, NetworkDenoiser
from care_eval.models.split import SplitNetwork
from care_eval.planning.checkpoints import SOFT_MASKING_FILE, settings_in
from care_eval.study.fields import Section, describe_mistake


class Transparency(Section):
    """The keys of transparency_config.json."""

    transparency_alg: Literal["mixinputs_with_topk", "mixinputs_with_temp"]
    transparency_scale: Annotated[float, Field(ge=0, le=1)]
    transparency_centre: float
    transparency_steepness: Annotated[float, Field(gt=0)]
    mixinputs_k: Annotated[int, Field(ge=1)] = 1
    mixture_temp: Annotated[float, Field(gt=0)] = 1.0
    transparency_scheduling: Literal["none", "linear", "stepwise"] = "none"


def read_transparency(adapter: Path) -> Transparency | None:
    """None for an adapter that was trained with hard masks, as a control."""
    raw = settings_in(adapter, SOFT_MASKING_FILE, required=True)
    try:
        return None if raw.get("transparency_alg") == "none" else Transparency.model_validate(raw)
    except ValidationError as error:
        raise UserError(f"{adapter / SOFT_MASKING_FILE}: {describe_mistake(error)}") from None


class SoftMaskedDenoiser(NetworkDenoiser):
    """A position that was visible in the last pass, and has been remasked since, gets the plain mask.

    That pass saw the token itself, so its prediction would hand the rejected token straight back.
    """

    cacheable = False
    reads_previous = opens_attention = True

    def __init__(self, network: SplitNetwork, framing: Framing, transparency: Transparency) -> None:
        super().__init__(network, framing)
        self._table, self._settings = network.network.get_input_embeddings().weight, transparency

    def inputs(self, ids: Tensor, places: Tensor, canvas: Canvas, context: PassContext) -> dict[str, Tensor]:
        embeddings = self._table[ids]
        if context.previous is not None:
            states, was_masked = context.previous
            soft = to_device((canvas.masked & was_masked).nonzero(), ids.device)
            scales = to_device(self._scales(canvas), ids.device)
            for chunk in soft.split(ROWS_PER_HEAD_CALL):
                rows, columns = chunk.unbind(dim=1)
                blended = self._blend(self.head(states[rows, columns]).float(), scales[rows])
                embeddings[rows, places[rows, columns]] = blended.to(embeddings.dtype)
        return {"inputs_embeds": embeddings}

    def rows(self, canvas: Canvas, context: PassContext) -> PassRows:
        """A blend runs the head, and one over the whole vocabulary costs as much again."""
        soft = 0 if context.previous is None else (canvas.masked & context.previous[1]).numpy().sum(axis=1)
        products = 1 if self._settings.transparency_alg == "mixinputs_with_topk" else 2
        return self.framing.rows(canvas)._replace(head=soft * products)

    def _scales(self, canvas: Canvas) -> Tensor:
        """A schedule goes by each sample's own share of masks, so that its batch has no say."""
        left = canvas.masked.float().mean(dim=1)
        schedules = {"none": torch.ones_like(left), "linear": left, "stepwise": (left > 0.5).float()}
        return self._settings.transparency_scale * schedules[self._settings.transparency_scheduling]

    def _blend(self, logits: Tensor, scales: Tensor) -> Tensor:
        settings = self._settings
        if settings.transparency_alg == "mixinputs_with_topk":
            probabilities = logits.softmax(dim=-1)
            top = logits.topk(min(settings.mixinputs_k, logits.shape[1]), dim=-1)
            predicted = (top.values.softmax(dim=-1)[:, :, None] * self._table[top.indices]).sum(dim=1)
        else:
            probabilities = (logits / settings.mixture_temp).softmax(dim=-1)
            predicted = probabilities.to(self._table.dtype) @ self._table
        entropy = -(probabilities * (probabilities + 1e-10).log()).sum(dim=-1)
        share = scales * torch.sigmoid(settings.transparency_steepness * (-entropy - settings.transparency_centre))
        return (1 - share[:, None]) * self._table[self.framing.mask_id] + share[:, None] * predicted
