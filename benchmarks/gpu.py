"""The paper's grid on random weights in LLaDA-8B's shape. Needs only torch and transformers:

PYTHONPATH=src python -m benchmarks.gpu --peak_tflops 989
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks import caches
from benchmarks.plain_loop import STRATEGIES, UNMASK_TEMPS, plain_decode
from benchmarks.timing import Clock, speed_up
from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.models.decoders import DecoderDenoiser
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

LLADA_8B: dict[str, Any] = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 126464,
}
_CACHE_SHARE, _CPU_CACHE_BYTES = 0.6, 2**31


class Operations:
    """Counts the floating-point operations of the matrix products that a network really runs, attention's apart."""

    def __init__(self, network: torch.nn.Module) -> None:
        self.count = 0
        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_hook(self._add)

    def _add(self, module: Any, inputs: Any, output: torch.Tensor) -> None:
        self.count += 2 * module.in_features * output.numel()


def random_model(shape: dict[str, Any]) -> DecoderDenoiser:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        network = AutoModelForCausalLM.from_config(LlamaConfig(**shape, use_cache=False), dtype=torch.bfloat16)
    mask_id = shape["vocab_size"] - 1
    framing = Framing(mask_id, 0, shape["vocab_size"], (mask_id,))
    return DecoderDenoiser(SplitNetwork(network.eval().requires_grad_(False)), framing)


def race(shape: dict[str, Any], samples: int, length: int, temperatures: list[float]) -> tuple[Clock, Clock, int]:
    """The plain loop's time, ours, and the operations in ours. The two take turns by temperature."""
    on_gpu, denoiser = torch.cuda.is_available(), random_model(shape)
    network, framing, mask_id = denoiser.network.network, denoiser.framing, denoiser.framing.mask_id
    operations = Operations(network)
    prompts = torch.randint(mask_id, (samples, length // 2)).tolist()
    ids, real, places = (tensor.to(network.device) for tensor in framing.lay_out(Canvas.blank(prompts, length)))
    nothing_blocked = torch.zeros(samples, 1, ids.shape[1], ids.shape[1], dtype=network.dtype, device=network.device)
    inputs = {"input_ids": ids, "attention_mask": nothing_blocked}
    plain_cell = partial(plain_decode, network, inputs, torch.zeros_like(real).scatter_(1, places, True), mask_id)

    def our_cell(cache: PassCache | None, strategy: str, steps: int, unmask_temp: float) -> int:
        method, settings = procedure_of(parse_strategy(strategy)), DecodeSettings(length, steps, unmask_temp)
        return int(generate(denoiser, prompts, method, settings, Noise(42, range(samples)), cache=cache).nfe[0])

    wait: Callable[[], None] = torch.cuda.synchronize if on_gpu else lambda: None
    plain_cell("high_entropy", 2, 0.1)
    our_cell(None, "high_entropy", 2, 0.1)
    torch.cuda.empty_cache()
    cache_bytes = int(_CACHE_SHARE * torch.cuda.mem_get_info()[0]) if on_gpu else _CPU_CACHE_BYTES
    plain, ours, our_operations = Clock(), Clock(), 0
    for unmask_temp in temperatures:
        cells = list(product(STRATEGIES, (length // 2, length, 2 * length), [unmask_temp]))
        wait()
        with plain.running():
            expected = [plain_cell(*cell)[1] for cell in cells]
            wait()
        operations.count, cache = 0, PassCache(cache_bytes)
        with ours.running():
            found = [our_cell(cache, *cell) for cell in cells]
            wait()
        our_operations += operations.count
        del cache
        if found != expected:
            raise SystemExit(f"The two loops asked for other passes: {found} and {expected}.")
    return plain, ours, our_operations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=16, help="in one batch (default 16)")
    parser.add_argument("--length", type=int, default=128, help="generated tokens; prefix and steps scale with it")
    parser.add_argument("--prompt", type=int, default=caches.PROMPT, help="its tokens, in the rows of the caches")
    parser.add_argument("--unmask_temp", type=float, nargs="+", default=UNMASK_TEMPS, help="default: all four")
    parser.add_argument("--layers", type=int, default=LLADA_8B["num_hidden_layers"], help="fewer, for a trial")
    parser.add_argument("--peak_tflops", type=float, help="the card's dense bfloat16 peak, from its data sheet")
    given = parser.parse_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: these figures are a CPU's.")
    shape = LLADA_8B | {"num_hidden_layers": given.layers}
    plain, ours, operations = race(shape, given.samples, given.length, given.unmask_temp)
    print(*speed_up(f"{given.layers} layers, {given.samples} samples of {given.length} tokens", plain, ours), sep=": ")
    tflops = operations / ours.seconds / 1e12
    print(f"{tflops:.3g} TFLOP/s" + (f", {tflops / given.peak_tflops:.0%} of the peak" if given.peak_tflops else ""))
    for row in caches.race(
        f"{given.layers} layers", random_model(shape), given.samples, given.prompt, given.length // 2
    ):
        print(*row, sep=": ")


if __name__ == "__main__":
    main()
