"""From a study's model to a loaded one that can write."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from care_eval.decoding.denoiser import Denoiser
from care_eval.errors import setting_up
from care_eval.models.chain import Chain
from care_eval.models.codec import Detokenizer
from care_eval.models.devices import describe_device, free_bytes, generation_dtype, working_device
from care_eval.models.downloads import model_folder
from care_eval.models.markov import MarkovDenoiser
from care_eval.models.memory import Memory
from care_eval.models.plugin import PluginModel
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PromptSet

if TYPE_CHECKING:
    from care_eval.models.checkpoint import Checkpoint


@dataclass(frozen=True)
class Generator:
    denoiser: Denoiser
    detokenizer: Detokenizer
    #: These facts of the device and the weights are recorded with the samples.
    runtime: dict[str, str]
    memory: Memory
    #: Whether the task's prompts are in the model's chat template.
    takes_chat: bool = False

    def ready(self, chat: bool) -> "Generator":
        """Uses without `chat` must come first, since a model that has its template keeps it."""
        if chat and self.takes_chat:
            self.denoiser.leave_start_to_chat_template()
        return self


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
    memory = Memory.on(device.type, free_bytes(device), denoiser, footprint, prompts.generate_tokens)
    return Generator(denoiser, opened.codec, runtime, memory, prompts.corpus.info.asks and opened.uses_chat).ready(chat)


def _markov_generator(prompts: PromptSet, store: StorePaths) -> Generator:
    chain, length = Chain.load(store.chain(prompts.corpus)), prompts.generate_tokens
    denoiser = MarkovDenoiser(chain, length, prompts.model.block_size or 0)
    memory = Memory(
        denoiser,
        budget_bytes=2**30,
        most_cached_bytes=2**27,
        pass_bytes=2**12,
        # Beside states this small, a canvas's key and its draw count too.
        canvas_bytes=16 * length + 1024,
        kept_bytes=0,
        largest_batch=128,
        # Passes are so cheap that in a batch of fewer tokens the loop would cost more than sharing them saves.
        smallest_batch=max(1, 2**13 // length),
    )
    return Generator(denoiser, chain, {"device": "cpu", "dtype": "float32"}, memory)
