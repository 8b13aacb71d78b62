"""From a study's model to a loaded one that can write."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from care_eval.decoding.denoiser import Denoiser
from care_eval.errors import setting_up
from care_eval.models.chain import Chain
from care_eval.models.codec import Detokenizer
from care_eval.models.devices import describe_device, free_bytes, generation_dtype, working_device
from care_eval.models.downloads import model_folder
from care_eval.models.markov import MarkovDenoiser
from care_eval.models.plugin import PluginModel
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PromptSet

if TYPE_CHECKING:
    from care_eval.models.checkpoint import Checkpoint

# Larger batches are no faster, and a kill loses one batch.
_LARGEST_BATCH = {"cpu": 16, "mps": 32, "cuda": 64}
_MARKOV_BATCH = 128
# On a CPU the cache takes this much, or half of what the weights take, so that a long canvas costs little more memory.
_CPU_CACHE, _MARKOV_CACHE = 2**28, 2**27
# markov's passes are so cheap that in a batch of fewer tokens the loop would cost more than sharing them saves.
_MARKOV_TOKENS = 2**13
# A CPU's free memory may be shared with other jobs or capped by a scheduler, so little of it is claimed.
_CPU_BUDGET = 4 * 2**30
_USABLE_SHARE = 0.7
# A layer's working memory per token, in hidden states: queries, keys, values and the MLP's wide activations.
_ACTIVATIONS_PER_STATE = 24


class Fitting(NamedTuple):
    batch_size: int
    cache_bytes: int


@dataclass(frozen=True)
class Generator:
    denoiser: Denoiser
    detokenizer: Detokenizer
    #: Recorded with the samples.
    runtime: dict[str, str]
    #: The memory that may be used, and what one prompt takes of it: in a pass, and per cached canvas.
    budget_bytes: int
    pass_bytes: int
    canvas_bytes: int
    largest_batch: int
    #: Whether the task's prompts are in the model's chat template.
    takes_chat: bool = False
    most_cached_bytes: int = 2**62
    smallest_batch: int = 1
    #: The keys, values and states of one sequence, where a cache keeps them.
    kept_bytes: int = 0

    def ready(self, chat: bool) -> "Generator":
        """Uses without `chat` must come first, since a model that has its template keeps it."""
        if chat and self.takes_chat:
            self.denoiser.leave_start_to_chat_template()
        return self

    def fitting(self, canvases: int, cache_bytes: int | None = None, kept: int = 0) -> Fitting:
        """The largest batch for which the cache can keep that many `canvases` of every prompt.

        `cache_bytes` is the size that a user has given the cache. `kept` sequences a prompt have their keys kept.
        """
        pass_bytes = self.pass_bytes + (kept or bool(self.denoiser.block_size)) * self.kept_bytes
        most = self.most_cached_bytes if cache_bytes is None else cache_bytes
        cached = canvases * self.canvas_bytes if self.denoiser.cacheable and most else 0
        affordable = min(self.budget_bytes // (pass_bytes + cached), most // cached if cached else 2**62)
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
    """Of a block-diffusion model, and else 0. No weights are read."""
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
    length = prompts.generate_tokens
    if prompts.model.family == "markov":
        chain = Chain.load(store.chain(prompts.corpus))
        runtime = {"device": "cpu", "dtype": "float32"}
        # Beside states this small, a canvas's key and its draw count too.
        memory, fewest = (2**30, 2**12, 16 * length + 1024), max(1, _MARKOV_TOKENS // length)
        return Generator(
            MarkovDenoiser(chain, length, prompts.model.block_size or 0),
            chain,
            runtime,
            *memory,
            _MARKOV_BATCH,
            False,
            _MARKOV_CACHE,
            fewest,
        )

    opened = open_model(prompts.model, store)
    device, dtype = placement(prompts.model)
    denoiser = opened.load(device, dtype)
    takes_chat = prompts.corpus.info.asks and opened.uses_chat
    tokens = max(prompts.prefix_tokens, longest_prompt) + length
    runtime = {"device": describe_device(device), "dtype": str(dtype).removeprefix("torch.")}
    if isinstance(opened, PluginModel):
        runtime["dtype"] = "the plug-in's"
        # It returns logits for all positions, and both passes of a step are held at once.
        state_bytes, kept_bytes, pass_bytes = 0, 0, 4 * tokens * opened.framing.vocabulary_size * 4
    else:
        runtime["parameters"] = str(opened.parameters)
        state_bytes = opened.config.hidden_size * dtype.itemsize
        past = 2 * opened.config.num_hidden_layers if opened.family.causal else 0
        pass_bytes = tokens * state_bytes * (_ACTIVATIONS_PER_STATE + past)
        kept_bytes = tokens * dtype.itemsize * kept_width(opened.config) if opened.family.opens_attention else 0
    runtime |= {"cuda": str(torch.version.cuda)} if device.type == "cuda" else {}
    runtime |= {"note": opened.note} if opened.note else {}
    budget = int(_USABLE_SHARE * free_bytes(device))
    most_cached = budget
    if device.type == "cpu":
        weights = 0 if isinstance(opened, PluginModel) else opened.parameters * dtype.itemsize
        budget, most_cached = min(budget, _CPU_BUDGET), max(_CPU_CACHE, weights // 2)
    limits = budget, pass_bytes, length * state_bytes, _LARGEST_BATCH[device.type]
    return Generator(denoiser, opened.codec, runtime, *limits, takes_chat, most_cached, 1, kept_bytes).ready(chat)


def kept_width(config: Any) -> int:
    """The numbers that a decoder's cache keeps of one token: each layer's key and value, and the final state."""
    return (
        2
        * config.num_hidden_layers
        * config.num_key_value_heads
        * (getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)
        + config.hidden_size
    )
