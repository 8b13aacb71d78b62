"""Each family's forward pass for one unpadded sequence, written from its description with matrix products alone."""

import json

import torch
from safetensors.torch import load_file
from torch.nn.functional import gelu, layer_norm, silu


def rotate(x, theta, share=1):
    """(length, heads, size), with each half-split pair turned as one complex number."""
    if share < 1:
        turning = int(share * x.shape[-1])
        return torch.cat([rotate(x[..., :turning], theta), x[..., turning:]], dim=-1)
    half = x.shape[-1] // 2
    angles = torch.arange(len(x))[:, None, None] * theta ** -(torch.arange(half, dtype=torch.float64) / half)
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], dim=-1)


def attend(q, k, v, theta, reach=None, blocks=None, share=1):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", rotate(q, theta, share), rotate(k, theta, share)) / q.shape[-1] ** 0.5
    if blocks is not None:
        scores = scores.masked_fill(blocks[:, None] < blocks, -torch.inf)
    if reach is not None:
        places = torch.arange(len(q))
        scores = scores.masked_fill((places[:, None] - places).abs() > reach, -torch.inf)
    return torch.einsum("hij,jhd->ihd", scores.softmax(dim=-1), v).flatten(1)


class Plain:
    blocks = None

    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = {name: tensor.double() for name, tensor in load_file(folder / "model.safetensors").items()}

    def linear(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def rms(self, name, x):
        return (
            x
            / (x.square().mean(-1, keepdim=True) + self.config["rms_norm_eps"]).sqrt()
            * self.tensors[f"{name}.weight"]
        )

    def norm(self, name, x):
        return layer_norm(x, x.shape[-1:], self.tensors[f"{name}.weight"], eps=1e-5)

    def gated(self, gate, up, down, x):
        return self.linear(down, silu(self.linear(gate, x)) * self.linear(up, x))

    def __call__(self, ids, blocks=None):
        """`blocks` has each position's block, for a block-diffusion model."""
        self.blocks = blocks
        own = {"LLaDAModelLM": self.llada, "MDLM": self.mdlm, "ModernBertForMaskedLM": self.modernbert}
        own["LLaDA2MoeModelLM"] = self.llada2
        if self.config["architectures"][0] in own:
            return own[self.config["architectures"][0]](ids).float()
        return self.decoder(self.tensors["model.embed_tokens.weight"][ids]).float()

    def llada(self, ids):
        x, size = self.tensors["model.transformer.wte.weight"][ids], self.config["d_model"] // self.config["n_heads"]
        for n in range(self.config["n_layers"]):
            at = f"model.transformer.blocks.{n}."
            normed = self.rms(at + "attn_norm", x)
            q, k, v = (self.linear(f"{at}{name}_proj", normed).unflatten(1, (-1, size)) for name in "qkv")
            x = x + self.linear(at + "attn_out", attend(q, k, v, self.config["rope_theta"]))
            x = x + self.gated(at + "ff_proj", at + "up_proj", at + "ff_out", self.rms(at + "ff_norm", x))
        return self.linear("model.transformer.ff_out", self.rms("model.transformer.ln_f", x))

    def decoder(self, x):
        size = self.config.get("head_dim", self.config["hidden_size"] // self.config["num_attention_heads"])
        for n in range(self.config["num_hidden_layers"]):
            at = f"model.layers.{n}."
            normed = self.rms(at + "input_layernorm", x)
            q, k, v = (self.linear(f"{at}self_attn.{name}_proj", normed).unflatten(1, (-1, size)) for name in "qkv")
            if at + "self_attn.q_norm.weight" in self.tensors:
                q, k = self.rms(at + "self_attn.q_norm", q), self.rms(at + "self_attn.k_norm", k)
            x = x + self.linear(at + "self_attn.o_proj", attend(q, k, v, self.config["rope_theta"], None, self.blocks))
            x = x + self.mlp(at + "mlp", self.rms(at + "post_attention_layernorm", x))
        return self.linear("lm_head", self.rms("model.norm", x))

    def mlp(self, at, x):
        if f"{at}.gate.weight" not in self.tensors:
            return self.gated(f"{at}.gate_proj", f"{at}.up_proj", f"{at}.down_proj", x)
        weights = self.linear(f"{at}.gate", x).softmax(dim=-1)
        weights = weights * (weights >= weights.topk(self.config["num_experts_per_tok"]).values[:, -1:])
        return sum(weights[:, e, None] * self.mlp(f"{at}.experts.{e}", x) for e in range(self.config["num_experts"]))

    def llada2(self, ids):
        x, config = self.tensors["model.word_embeddings.weight"][ids], self.config
        heads = [config["num_attention_heads"], *[config["num_key_value_heads"]] * 2]
        for n in range(config["num_hidden_layers"]):
            at = f"model.layers.{n}."
            fused = self.linear(at + "attention.query_key_value", self.rms(at + "input_layernorm", x))
            q, k, v = fused.unflatten(1, (-1, config["head_dim"])).split(heads, dim=1)
            q, k = self.rms(at + "attention.query_layernorm", q), self.rms(at + "attention.key_layernorm", k)
            mixed = attend(q, k, v, config["rope_theta"], None, self.blocks, config["partial_rotary_factor"])
            x = x + self.linear(at + "attention.dense", mixed)
            normed = self.rms(at + "post_attention_layernorm", x)
            x = x + (self.grouped_experts(at + "mlp", normed) if n else self.mlp(at + "mlp", normed))
        return self.linear("lm_head", self.rms("model.norm", x))

    def grouped_experts(self, at, x):
        """The bias chooses the groups and the experts, and has no part in their weights."""
        config, scores = self.config, self.linear(f"{at}.gate", x).sigmoid()
        grouped = (scores + self.tensors[f"{at}.gate.expert_bias"]).unflatten(1, (config["n_group"], -1))
        merit = grouped.topk(2).values.sum(dim=-1)
        shut = merit < merit.topk(config["topk_group"]).values[:, -1:]
        choice = grouped.masked_fill(shut[:, :, None], -torch.inf).flatten(1)
        weights = scores * (choice >= choice.topk(config["num_experts_per_tok"]).values[:, -1:])
        weights = config["routed_scaling_factor"] * weights / weights.sum(dim=1, keepdim=True)
        routed = sum(weights[:, e, None] * self.mlp(f"{at}.experts.{e}", x) for e in range(config["num_experts"]))
        return routed + self.mlp(f"{at}.shared_experts", x)

    def mdlm(self, ids):
        x, time = self.tensors["backbone.vocab_embed.embedding"][ids], torch.tensor([1.0] * 128 + [0.0] * 128).double()
        c = silu(self.linear("backbone.sigma_map.mlp.2", silu(self.linear("backbone.sigma_map.mlp.0", time))))
        for n in range(self.config["n_blocks"]):
            at = f"backbone.blocks.{n}."
            attention, mlp = self.linear(at + "adaLN_modulation", c).view(2, 3, -1)
            fused = self.linear(at + "attn_qkv", self.norm(at + "norm1", x) * (1 + attention[1]) + attention[0])
            q, k, v = (part.unflatten(1, (self.config["n_heads"], -1)) for part in fused.chunk(3, dim=1))
            x = x + attention[2] * self.linear(at + "attn_out", attend(q, k, v, 10000))
            wide = self.linear(at + "mlp.0", self.norm(at + "norm2", x) * (1 + mlp[1]) + mlp[0])
            x = x + mlp[2] * self.linear(at + "mlp.2", gelu(wide, approximate="tanh"))
        shift, scale = self.linear("backbone.output_layer.adaLN_modulation", c).chunk(2)
        normed = self.norm("backbone.output_layer.norm_final", x)
        return self.linear("backbone.output_layer.linear", normed * (1 + scale) + shift)

    def modernbert(self, ids):
        table = self.tensors["model.embeddings.tok_embeddings.weight"]
        x = self.norm("model.embeddings.norm", table[ids])
        for n, kind in enumerate(self.config["layer_types"]):
            at = f"model.layers.{n}."
            fused = self.linear(at + "attn.Wqkv", self.norm(at + "attn_norm", x) if n else x)
            q, k, v = (part.unflatten(1, (self.config["num_attention_heads"], -1)) for part in fused.chunk(3, dim=1))
            window = (160000, None) if kind == "full_attention" else (10000, self.config["local_attention"] // 2)
            x = x + self.linear(at + "attn.Wo", attend(q, k, v, *window))
            wide, gate = self.linear(at + "mlp.Wi", self.norm(at + "mlp_norm", x)).chunk(2, dim=1)
            x = x + self.linear(at + "mlp.Wo", gelu(wide) * gate)
        x = self.norm("head.norm", gelu(self.linear("head.dense", self.norm("model.final_norm", x))))
        return x @ table.T + self.tensors["decoder.bias"]
