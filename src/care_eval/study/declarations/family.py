"""The families of checkpoints. Each is declared as plain data, so that planning can read it without transformers.

Where a family's files differ from those of the class that runs it, `models/families.py` translates them.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal


@dataclass(frozen=True)
class ModelFamily:
    """A registry entry can override the tokens, the shift, the block size and the thinking."""

    name: str
    #: The transformers class that runs it, if there is one.
    network: str = ""
    #: What config.json calls its network. The model_type would not do, since dense and MoE LLaDA share theirs.
    architectures: tuple[str, ...] = ()
    _: KW_ONLY
    #: A decoder's class is causal until it is given a full attention mask. Only a decoder can keep keys.
    #: A maskless one is given random tokens for masks, and conditions each pass on the last.
    kind: Literal["decoder", "encoder", "maskless", "autoregressive", "unknown"] = "decoder"
    #: The model_type of the stock decoder whose config keys and tensors it has. A fine-tune may be saved as that.
    stock_type: str | None = None
    #: Tensors with one of these in their names may be stored though the class has no use for them.
    spare_tensors: tuple[str, ...] = ()
    #: The most tokens that it takes, where the authors' limit is below the config's.
    context: int | None = None
    #: Whether output row i predicts token i + 1.
    shift: bool = False
    #: The block length of a block-diffusion family, unless config.json has one. 0 stands for full attention.
    block_size: int = 0
    #: Whether its blocks are counted from the prompt's end, and not from position 0.
    from_prompt_end: bool = False
    #: The tokenizer class for vocab.json and merges.txt, where the checkpoint names remote code instead.
    remote_tokenizer: str | None = None
    mask_token: str | None = None
    mask_id: int | None = None
    #: Whether the mask is the last id that has an embedding, whatever config.json says.
    mask_is_last: bool = False
    starts_with_bos: bool = False
    #: Whether the text stands within the special tokens that the tokenizer adds.
    framed: bool = False
    #: These end a text, besides the tokenizer's own end tokens.
    stop_tokens: tuple[str, ...] = ()
    stop_text: str | None = None
    #: What its authors tell the chat template of thinking, if anything.
    thinking: bool | None = None
    #: What its authors end a prompt with, right after the assistant's name, for a model that thinks.
    opens_thought: str = ""
    #: Special tokens that belong to its text, though its files do not show that.
    tags: tuple[str, ...] = ()


_llada = partial(ModelFamily, remote_tokenizer="PreTrainedTokenizerFast")
_ling = partial(_llada, mask_token="<|mask|>", stop_tokens=("<|endoftext|>", "<|role_end|>"))
_qwen = partial(
    ModelFamily, remote_tokenizer="Qwen2Tokenizer", mask_token="<|mask|>", stop_tokens=("<|endoftext|>", "<|im_end|>")
)
_qwen2 = partial(_qwen, network="Qwen2ForCausalLM", stock_type="qwen2")
_qwen3 = partial(_qwen, network="Qwen3ForCausalLM", stock_type="qwen3")
# An encoder keeps its ordinary attention mask: a full one would override ModernBERT's local attention.
# Checkpoints from pretraining also hold the heads of other objectives.
_masked_lm = partial(
    ModelFamily,
    network="AutoModelForMaskedLM",
    kind="encoder",
    spare_tensors=("pooler", "seq_relationship", "sop_classifier", "position_ids"),
)

_DECLARED = (
    _llada(
        "llada",
        "LlamaForCausalLM",
        ("LLaDAModelLM",),
        mask_token="<|mdm_mask|>",
        stop_tokens=("<|endoftext|>", "<|eot_id|>"),
    ),
    _ling("llada_moe", "Qwen3MoeForCausalLM", ("LLaDAMoEModel", "LLaDAMoEModelLM")),
    _qwen2("dream", architectures=("DreamModel",), shift=True, starts_with_bos=True, context=2048),
    ModelFamily("diffullama", "LlamaForCausalLM", stock_type="llama", shift=True, starts_with_bos=True, mask_id=811),
    _qwen2("a2d_qwen2", architectures=("A2DQwen2LMHeadModel",)),
    _qwen3("a2d_qwen3", architectures=("A2DQwen3LMHeadModel",), thinking=False),
    _qwen3("sdar", architectures=("SDARForCausalLM",), block_size=4, mask_token="<|MASK|>", opens_thought="<think>\n"),
    _ling("llada2", "Glm4MoeForCausalLM", ("LLaDA2MoeModelLM",), block_size=32),
    _qwen2(
        "fast_dllm_v2", architectures=("Fast_dLLM_QwenForCausalLM",), shift=True, block_size=32, mask_token="|<MASK>|"
    ),
    # dLLM saves these two with the architectures of its a2d models.
    _qwen2("bd3lm_qwen2", block_size=32, from_prompt_end=True),
    _qwen3("bd3lm_qwen3", block_size=32, from_prompt_end=True, thinking=False),
    ModelFamily(
        "diffusion_gemma",
        "DiffusionGemmaForBlockDiffusion",
        ("DiffusionGemmaForBlockDiffusion",),
        kind="maskless",
        block_size=256,
        starts_with_bos=True,
        stop_tokens=("<turn|>",),
        thinking=False,
        tags=("<|channel>", "<channel|>"),
    ),
    _masked_lm("bert_chat", stop_tokens=("[PAD]",), stop_text="[/Answer]"),
    _masked_lm("masked_lm", framed=True),
    ModelFamily(
        "mdlm", "", ("MDLM",), kind="encoder", mask_is_last=True, starts_with_bos=True, remote_tokenizer="GPT2Tokenizer"
    ),
    ModelFamily(
        "autoregressive",
        "AutoModelForCausalLM",
        kind="autoregressive",
        shift=True,
        framed=True,
        spare_tensors=(".attn.bias", "masked_bias"),
    ),
)
FAMILIES = {family.name: family for family in _DECLARED}
ARCHITECTURES = {architecture: family.name for family in _DECLARED for architecture in family.architectures}


def family_named(name: str) -> ModelFamily:
    """Nothing is declared of `auto`, which waits for the files, or of the models that have no checkpoint."""
    return FAMILIES.get(name) or ModelFamily(name, kind="unknown")
