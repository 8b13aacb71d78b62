"""From a study's model to a loaded one that can write."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch

from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.procedures import Procedure
from care_eval.errors import setting_up
from care_eval.models.chain import Chain
from care_eval.models.codec import Detokenizer
from care_eval.models.devices import describe_device, free_bytes, generation_dtype, working_device
from care_eval.models.downloads import model_folder
from care_eval.models.markov import MarkovDenoiser
from care_eval.models.network import Footprint
from care_eval.models.plugin import PluginModel
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PromptSet

if TYPE_CHECKING:
    from care_eval.models.checkpoint import Checkpoint

# Larger batches are no faster, and a kill loses one batch.
_LARGEST_BATCH = {"cpu": 16, "mps": 32, "cuda": 64}
# On a CPU the cache takes this much, or half of what the weights take, so that a long canvas costs little more memory.
_CPU_CACHE = 2**28
# A CPU's free memory may be shared with other jobs or capped by a scheduler, so little of it is claimed.
_CPU_BUDGET = 4 * 2**30
_USABLE_SHARE = 0.7
# A cell that shares with no other still returns to a canvas that it has just seen.
_RECENT_CANVASES = 8


class Fitting(NamedTuple):
    batch_size: int
    cache_bytes: int


@dataclass(frozen=True)
class Generator:
    denoiser: Denoiser
    detokenizer: Detokenizer
    #: These facts of the device and the weights are recorded with the samples.
    runtime: dict[str, str]
    _: KW_ONLY
    #: The memory that may be used, and the most of it that the cache of passes may take.
    budget_bytes: int
    most_cached_bytes: int
    #: One prompt takes this much in a pass, for each cached canvas, and for each sequence whose keys are kept.
    pass_bytes: int
    canvas_bytes: int
    kept_bytes: int = 0
    largest_batch: int
    smallest_batch: int = 1
    #: Whether the task's prompts are in the model's chat template.
    takes_chat: bool = False

    def ready(self, chat: bool) -> "Generator":
        """Uses without `chat` must come first, since a model that has its template keeps it."""
        if chat and self.takes_chat:
            self.denoiser.leave_start_to_chat_template()
        return self

    @property
    def _always_keeps_keys(self) -> bool:
        return bool(self.denoiser.block_size and self.kept_bytes)

    def fitting_of(
        self, cells: Sequence[tuple[Procedure, int]], length: int, cache_bytes: int | None = None
    ) -> Fitting:
        """For a batch that goes through these cells, each a procedure with its steps."""
        keeping = [procedure for procedure, _ in cells if procedure.cache or self._always_keeps_keys]
        kept = max((2 if procedure.cfg else 1 for procedure in keeping), default=0)
        # A model that is opened for its batch makes no use of the cache of passes.
        sharing = [steps for procedure, steps in cells if procedure.feeding.plain]
        canvases = _RECENT_CANVASES if sharing else 0
        if len(sharing) > 1:
            # What cells share must outlast one whole cell, which runs up to two passes a step.
            canvases = 2 * max(sharing) + length
        return self.fitting(canvases, cache_bytes, kept)

    def fitting(self, canvases: int, cache_bytes: int | None = None, kept: int = 0) -> Fitting:
        """The largest batch for which the cache can keep that many `canvases` of every prompt.

        `cache_bytes` is the size that a user has given the cache. `kept` sequences a prompt have their keys kept.
        """
        if self._always_keeps_keys:
            canvases, kept = 0, max(kept, 1)
        pass_bytes = self.pass_bytes + kept * self.kept_bytes
        most = self.most_cached_bytes if cache_bytes is None else cache_bytes
        affordable = self.budget_bytes // pass_bytes
        if self.denoiser.cacheable and most and (cached := canvases * self.canvas_bytes):
            affordable = min(self.budget_bytes // (pass_bytes + cached), most // cached)
        size = min(self.largest_batch, max(self.smallest_batch, affordable))
        room = max(0, self.budget_bytes - size * pass_bytes)
        return Fitting(size, min(most, room) if cache_bytes is None else cache_bytes)


def open_model(
    model: ModelSpec, store: StorePaths | None, device: torch.device | None = None
) -> "Checkpoint | PluginModel":
    """A model with its tokenizer, and without its weights."""
    if model.family == "plugin":
        return PluginModel(model, model_folder(model, store), device)
    # Imported late, since transformers takes seconds that `markov` can save.
    from care_eval.models.checkpoint import Checkpoint

    return Checkpoint(model, model_folder(model, store))


def block_size_of(model: ModelSpec, store: StorePaths) -> int:
    """0 for a model with full attention. No weights are read."""
    if model.block_size or not (model.family == "auto" or model.has_blocks):
        return model.block_size or 0
    opened = open_model(model, store)
    return 0 if isinstance(opened, PluginModel) else opened.block_size


def placement(model: ModelSpec, device: torch.device | None = None) -> tuple[torch.device, torch.dtype]:
    device = device or working_device()
    return device, generation_dtype(device) if model.dtype is None else getattr(torch, model.dtype)


@setting_up()
def load_generator(prompts: PromptSet, store: StorePaths, longest_prompt: int = 0, chat: bool = True) -> Generator:
    """With `chat`, a downstream task's prompts are taken to be in the model's chat template, if it uses one."""
    if prompts.model.is_chain:
        return _markov_generator(prompts, store)
    opened = open_model(prompts.model, store)
    device, dtype = placement(prompts.model)
    denoiser = opened.load(device, dtype)

    runtime = {"device": describe_device(device), "dtype": "the plug-in's"}
    if not isinstance(opened, PluginModel):
        runtime |= {"dtype": str(dtype).removeprefix("torch."), "parameters": str(opened.parameters)}
    if device.type == "cuda":
        runtime["cuda"] = str(torch.version.cuda)
    if denoiser.stops_at_end:
        runtime["stops_at_end"] = "always"
    if opened.note:
        runtime["note"] = opened.note

    footprint = opened.footprint(max(prompts.prefix_tokens, longest_prompt) + prompts.generate_tokens, dtype)
    generator = fitted_generator(
        denoiser, opened.codec, runtime, footprint, prompts.generate_tokens, device.type, free_bytes(device)
    )
    return replace(generator, takes_chat=prompts.corpus.info.asks and opened.uses_chat).ready(chat)


def fitted_generator(
    denoiser: Denoiser,
    detokenizer: Detokenizer,
    runtime: dict[str, str],
    footprint: Footprint,
    length: int,
    device_type: str,
    free: int,
) -> Generator:
    """For canvases of that `length`, on a device that has `free` bytes left beside the weights."""
    budget = most_cached = int(_USABLE_SHARE * free)
    if device_type == "cpu":
        budget, most_cached = min(budget, _CPU_BUDGET), max(_CPU_CACHE, footprint.weights // 2)
    return Generator(
        denoiser,
        detokenizer,
        runtime,
        budget_bytes=budget,
        most_cached_bytes=most_cached,
        pass_bytes=footprint.one_pass,
        canvas_bytes=length * footprint.state,
        kept_bytes=footprint.kept,
        largest_batch=_LARGEST_BATCH[device_type],
    )


def _markov_generator(prompts: PromptSet, store: StorePaths) -> Generator:
    chain, length = Chain.load(store.chain(prompts.corpus)), prompts.generate_tokens
    return Generator(
        MarkovDenoiser(chain, length, prompts.model.block_size or 0),
        chain,
        {"device": "cpu", "dtype": "float32"},
        budget_bytes=2**30,
        most_cached_bytes=2**27,
        pass_bytes=2**12,
        # Beside states this small, a canvas's key and its draw count too.
        canvas_bytes=16 * length + 1024,
        largest_batch=128,
        # Passes are so cheap that in a batch of fewer tokens the loop would cost more than sharing them saves.
        smallest_batch=max(1, 2**13 // length),
    )
