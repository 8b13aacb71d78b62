"""The classes that a user's plug-in file extends."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    import torch


class _Plugin(ABC):
    #: What flags and tables call it; a plain string in the class body. The default is the class's name.
    name: str
    #: Files that the results depend on, as a plain list, if it neither imports, names nor opens them itself.
    files: tuple[str, ...] | list[str] = ()


class RemaskingSampler(_Plugin):
    """A model of your own. Save a subclass in a file, and run it with `--plugin FILE.py --model NAME`.

    The file is imported, and `load` is called, with its own folder as the working directory.
    """

    #: A hub id or a folder. Or leave it out, and have `load` set it to a transformers tokenizer.
    tokenizer: Any = None
    #: The default is the tokenizer's mask token.
    mask_id: int | None = None
    #: Whether it learned from documents that run on after an end token, so that its whole canvas is scored.
    packed: bool = False
    #: The chat template's `enable_thinking`, as a plain value. The default is that of the tokenizer's checkpoint.
    thinking: bool | None = None
    #: Set before `load`: where the model belongs, and where `step` gets its input.
    device: "torch.device"

    @abstractmethod
    def load(self) -> None:
        """Load the weights. Called once per job."""

    @abstractmethod
    def step(self, masked_ids: "torch.Tensor", step_idx: int, total_steps: int) -> "torch.Tensor":
        """One forward pass: (batch, length) ids, never padded, to (batch, length, vocabulary) logits.

        Row i must predict token i.
        """


class _Strategy(_Plugin):
    """What all kinds of strategy share.

    A position is a place in the whole sequence: the prompt, then the generated tokens.
    A number, a word or True or False in the class body is a setting, which `--strategy NAME:KEY=VALUE` changes.
    """

    #: The setting that trades cost for quality, and its range, as in `("tau", 0.0, 1.0)`. A budget is met by searching
    #: it, unless the name sets it. Without one, a budget is met by the steps.
    dial: tuple[str, float, float] | None = None

    def __getattr__(self, name: str) -> Any:
        # A fallback, so that nothing that a strategy finds on `self` overwrites an attribute of the subclass's own.
        given = vars(self).get("_given", {})
        if name not in given:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return given[name]


class Sampler(_Strategy):
    """Decodes one sample in any way, and asks for each pass by yielding its canvas. Every sample gets an instance."""

    #: Above 0, a pass has `attention`, averaged over the heads and that many last layers.
    attention_layers: int = 0
    #: It multiplies the requests and the seconds after which a sampler is taken never to end.
    patience: float = 1

    # Available within `decode`:
    #: The generated positions by block, from left to right, and each block's share of `total_steps`.
    blocks: list[slice]
    block_steps: list[int]
    total_steps: int
    mask_id: int
    prompt_length: int
    #: `uniform("any label")` is a draw from (0, 1) for each position, and a fresh one after each yield.
    uniform: "Callable[[object], torch.Tensor]"
    #: `show(ids)` tells the trace, and the count of remasks, how the text stands. Without it they go by the canvases.
    show: "Callable[[torch.Tensor], None]"

    def decode(self, ids: "torch.Tensor") -> "Generator[Any, Any, torch.Tensor]":
        """From the (length,) ids of the prompt and then masks, to the same with every mask filled.

        `view = yield ids` runs one counted pass, and `views = yield [ids, other_ids]` one for each canvas.
        `care_eval.decoding.pass_view.PassView` says what a view has.
        """
        raise NotImplementedError


class _Selecting(_Strategy):
    """For `select`, every sample gets an instance of its own, so state can live on `self`, and the batch has size 1."""

    # Available within `select`:
    #: (batch, length) the generated tokens that can be remasked, and the masks that can be committed.
    visible: "torch.Tensor"
    masked: "torch.Tensor"
    #: (batch, length) each token's probability when it was committed; for an order, each candidate's too.
    confidence: "torch.Tensor"
    #: What stands for a mask in `history`.
    mask_id: int
    prompt_length: int
    #: Where there are blocks, these are the block's steps, and `step` counts within it.
    total_steps: int
    #: `uniform("any label")` is (batch, length) draws from (0, 1), which all strategies of a seed share.
    uniform: "Callable[[str], torch.Tensor]"

    def select(self, logits: "torch.Tensor", history: "list[torch.Tensor]", step: int) -> "torch.Tensor":
        """A boolean (batch, length) mask, from (batch, length, vocabulary) logits.

        `history` holds the (batch, length) token ids at each step so far, and ends with the sequence as it
        stands. The prompt's rows of `logits` are not the model's: each is certain of its own token.
        Both are for reading: a write to them is an error.
        """
        raise NotImplementedError

    def select_batch(
        self, read: "Callable[..., torch.Tensor]", history: "list[torch.Tensor]", step: int
    ) -> "torch.Tensor":
        """Define this in the place of `select` to take the whole batch at once, at a built-in strategy's speed.

        One instance serves the batch, unless it runs matrix products: then each sample is a batch of its own.
        Positions are the generated ones alone. `read(measure, where, *arrays)` calls `measure(logits, *arrays)` on
        the (rows, vocabulary) logits at the positions `where`, some rows at a time, and gives its numbers as a
        (batch, length) array. No sample's choice may depend on another's.
        """
        raise NotImplementedError


class RemaskingStrategy(_Selecting):
    """Chooses the visible tokens to remask, after `none` has committed the step's tokens."""

    #: The share of the steps in which `select` is not yet called.
    warmup: float = 0.3
    #: Whether the logits come from a second pass, after the commit. Otherwise they are the first pass's, for free.
    extra_pass: bool = True
    #: The share of the visible tokens that `worst` marks.
    fraction: float = 0.15
    #: `worst(score)` marks the `fraction` of the visible tokens with the highest (batch, length) score.
    worst: "Callable[[torch.Tensor], torch.Tensor]"


class UnmaskingOrder(_Selecting):
    """Chooses the masks to commit. Their tokens are drawn for it, at token_temp."""

    #: (batch, length) the token that each mask would get. For reading only.
    candidates: "torch.Tensor"
    #: How many masks the protocol would commit at this step.
    count: int
    #: `best(score)` marks the `count` masks with the highest score. unmask_temp perturbs its ranking, in any units.
    best: "Callable[[torch.Tensor], torch.Tensor]"


class QuestionTask(_Plugin):
    """A task of your own. Save a subclass in a file, and run it with `--plugin FILE.py --tasks NAME --data ITEMS`.

    An `item` is a row of the data file, as a dict.
    """

    #: The file of items, from the plug-in's folder, for when `--data` is not given.
    data: str | None = None

    @abstractmethod
    def prompt(self, item: dict[str, Any]) -> str:
        """The question. A chat model gets it as one user turn."""

    @abstractmethod
    def score(self, item: dict[str, Any], answer: str) -> float:
        """From 0 to 1, or True or False."""


class SampleMetric(_Plugin):
    """A number for each sample, whose mean becomes a column. Save a subclass in a file, and give it to `--plugin`.

    Its column has its name in lower case. Write its attributes out as plain values.
    """

    #: For figures and the site. The default is the name.
    label: str = ""
    #: Whether more is better. With None, a verdict says higher or lower.
    higher: bool | None = None
    #: The smallest gap that matters. Without it, a verdict does not say whether a gap matters.
    gap: float | None = None
    #: The tasks that it is measured on. The default is all.
    tasks: tuple[str, ...] | list[str] = ()

    @abstractmethod
    def measure(self, text: str, item: dict[str, Any]) -> float:
        """`item` has `prompt` and `reference` where a text is continued, and else the fields of the question."""
