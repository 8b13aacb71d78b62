"""MDLM's network, for which transformers has no class. Attribute names are the checkpoint's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from care_eval.decoding.denoiser import FlopRates
from care_eval.errors import UserError
from care_eval.models.pretrained import require_shapes
from care_eval.models.split import band_if_exact, in_steady_rows, products

_TIME_FEATURES = 256


@dataclass
class MdlmConfig:
    vocab_size: int
    hidden_size: int
    cond_dim: int
    n_blocks: int
    n_heads: int
    max_position_embeddings: int
    model_type: str = "mdlm"


def mdlm_config(raw: Any) -> MdlmConfig:
    if raw.get("time_conditioning"):
        raise UserError("config.json has time_conditioning, which this network lacks. Load it through a plug-in.")
    return MdlmConfig(
        *(raw[key] for key in ("vocab_size", "hidden_dim", "cond_dim", "n_blocks", "n_heads", "model_length"))
    )


def _modulate(normed: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return normed * (1 + scale) + shift


class _Block(nn.Module):
    def __init__(self, config: MdlmConfig) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.n_heads
        self.norm1, self.norm2 = nn.LayerNorm(width, bias=False), nn.LayerNorm(width, bias=False)
        self.attn_qkv, self.attn_out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.adaLN_modulation = nn.Linear(config.cond_dim, 6 * width)

    def forward(self, x: Tensor, condition: Tensor, angles: Tensor, attends: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.adaLN_modulation(condition).chunk(6)
        fused = self.attn_qkv(_modulate(self.norm1(x), shift, scale)).unflatten(-1, (3, self.heads, -1))
        query, key, value = fused.permute(2, 0, 3, 1, 4)  # each (batch, heads, length, head size)
        mixed = functional.scaled_dot_product_attention(_rotate(query, angles), _rotate(key, angles), value, attends)
        x = x + gate * self.attn_out(mixed.transpose(1, 2).flatten(2))
        return x + mlp_gate * self.mlp(_modulate(self.norm2(x), mlp_shift, mlp_scale))


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1).to(x.dtype)


class Mdlm(nn.Module):
    def __init__(self, config: MdlmConfig) -> None:
        super().__init__()
        width, cond = config.hidden_size, config.cond_dim
        self.vocab_embed = nn.ParameterDict({"embedding": torch.empty(config.vocab_size, width)})
        time = nn.Sequential(nn.Linear(_TIME_FEATURES, cond), nn.SiLU(), nn.Linear(cond, cond))
        self.sigma_map = nn.ModuleDict({"mlp": time})
        self.rotary_emb = nn.Module()
        self.rotary_emb.register_buffer("inv_freq", torch.empty(width // config.n_heads // 2))
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.n_blocks))
        self.output_layer = nn.ModuleDict(
            {
                "norm_final": nn.LayerNorm(width, bias=False),
                "linear": nn.Linear(width, config.vocab_size),
                "adaLN_modulation": nn.Linear(cond, 2 * width),
            }
        )

    @property
    def device(self) -> torch.device:
        return self.vocab_embed["embedding"].device

    @property
    def dtype(self) -> torch.dtype:
        return self.vocab_embed["embedding"].dtype

    @property
    def rates(self) -> FlopRates:
        """This leaves out the products of the time, which do not grow with the rows."""
        layers = [layer for block in self.blocks for name, layer in block.named_children() if "adaLN" not in name]
        width = self.vocab_embed["embedding"].shape[1]
        return FlopRates(products(layers), 4 * len(self.blocks) * width, products([self.output_layer["linear"]]))

    def body(self, **inputs: Tensor) -> Tensor:
        x = functional.embedding(inputs["input_ids"], self.vocab_embed["embedding"])
        # Time is fixed at zero, where its features are cosines of 1 and sines of 0.
        time = (torch.arange(_TIME_FEATURES, device=x.device) < _TIME_FEATURES // 2).to(x.dtype)
        condition = functional.silu(self.sigma_map["mlp"](time))
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * self.rotary_emb.get_buffer("inv_freq")
        for block in self.blocks:
            x = block(x, condition, angles, inputs["attention_mask"].bool()[:, None, None])
        shift, scale = self.output_layer["adaLN_modulation"](condition).chunk(2)
        return _modulate(self.output_layer["norm_final"](x), shift, scale)

    def head(self, hidden: Tensor) -> Tensor:
        return in_steady_rows(self.output_layer["linear"], hidden)


def load_mdlm(
    folder: Path, stored: Mapping[str, Tensor], config: MdlmConfig, device: torch.device, dtype: torch.dtype
) -> Mdlm:
    with torch.device("meta"):
        network = Mdlm(config)
    shapes = {f"backbone.{name}": tensor.shape for name, tensor in network.state_dict().items()}
    require_shapes(folder, shapes, {name: tensor.shape for name, tensor in stored.items()})
    # Angles need float32 whatever the weights have.
    tensors = {
        name.removeprefix("backbone."): t.to(device, torch.float32 if "inv_freq" in name else dtype)
        for name, t in stored.items()
    }
    network.load_state_dict(tensors, assign=True)
    band_if_exact(network.eval().requires_grad_(False).output_layer["linear"])
    return network
