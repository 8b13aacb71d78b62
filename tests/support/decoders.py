"""Stock decoders with random weights of deviation 0.2, as diffusion models."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from care_eval.models.decoders import BlockDenoiser, DecoderDenoiser
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork

MASK = 99


def llama(layers=3, width=64, **changes):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 96, "vocab_size": 100}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "use_cache": False}
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**sizes | changes)).eval().requires_grad_(False)


def decoder(layers=3, width=64, shift=False, end_ids=(), **changes):
    framing = Framing(MASK, 0, 100, (MASK,), before=(1,) * shift, shift=shift, end_ids=end_ids)
    return DecoderDenoiser(SplitNetwork(llama(layers, width, **changes)), framing)


def prompts_of(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(MASK, (length,), generator=generator).tolist() for length in lengths]


def costs(decoded):
    return {name: rows.tolist() for name, rows in (vars(decoded.work) | {"nfe": decoded.nfe}).items()}


def block_decoder(size=4, layers=3, from_prompt_end=False, shift=False, end_ids=()):
    framing = Framing(MASK, 0, 100, (MASK,), shift=shift, end_ids=end_ids)
    return BlockDenoiser(SplitNetwork(llama(layers, 32)), framing, size, from_prompt_end)
