"""Rows and FLOPs, against torch's own count and against the rows of the authors' loops."""

from dataclasses import dataclass

import pytest
import torch
import transformers
from support.checkpoints import save_masked_lm
from support.decoders import costs, decoder, llama, prompts_of
from support.denoisers import Counting, Mixing, run
from support.families import save_adapter
from support.loading import load
from torch.utils.flop_counter import FlopCounterMode

from care_eval.decoding.budgets import Cost, affordable_steps
from care_eval.decoding.cache import PassCache
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import FlopRates
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.orders import Order
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import DecodeSettings
from care_eval.models import mdlm, split
from care_eval.models.split import COUNTED_TYPES, flop_rates
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

LLADA = FlopRates(13_958_643_712, 524_288, 1_035_993_088)


@pytest.fixture
def counted(monkeypatch):
    """Runs a function under torch's counter, with a head that pads no rows and attention that the counter sees."""
    for module in (split, mdlm):
        monkeypatch.setattr(
            module, "in_steady_rows", lambda head, rows: head(rows) if len(rows) else torch.ones(0, 100)
        )

    def count(function):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as mode:
            return function(), mode.get_total_flops()

    return count


def of_rows(rates, query, key, head):
    return RowTotals(*torch.tensor([[query], [key], [head], [query * key], [0], [0]])).flops(rates)[0]


def test_the_tiny_llama_has_its_known_counts():
    rates = flop_rates(llama())
    assert (of_rows(rates, 40, 40, 40), of_rows(rates, 8, 40, 8)) == (9_113_600, 1_822_720)


@pytest.mark.parametrize(
    ("kind", "sizes", "rates"),
    [
        ("Llama", (4096, 12288, 32, 32, 32, 126464), LLADA),
        ("Qwen2", (3584, 18944, 28, 28, 4, 152064), (13_050_576_896, 401_408, 1_089_994_752)),
    ],
)
def test_llada_and_dream_have_their_known_rates(kind, sizes, rates):
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    config = getattr(transformers, f"{kind}Config")(**dict(zip(names.split(), sizes, strict=True)))
    with torch.device("meta"):
        assert flop_rates(transformers.AutoModelForCausalLM.from_config(config)) == rates


@pytest.mark.parametrize("model_type", COUNTED_TYPES)
def test_every_counted_kind_of_network_agrees_with_torch(model_type, counted):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50, "pad_token_id": 0}
    if model_type not in ("gpt2", "distilbert"):
        sizes |= {"intermediate_size": 24, "num_key_value_heads": 2}
    if "moe" in model_type:
        sizes |= {"moe_intermediate_size": 16, "num_experts_per_tok": 2, "num_local_experts": 4}
        sizes |= {"experts_implementation": "eager"}
    auto = transformers.AutoModelForMaskedLM if "bert" in model_type else transformers.AutoModelForCausalLM
    network = auto.from_config(transformers.AutoConfig.for_model(model_type, **sizes)).requires_grad_(False).eval()
    assert counted(lambda: network(torch.arange(1, 8)[None]))[1] == of_rows(flop_rates(network), 7, 7, 7)


def test_a_network_that_uses_a_weight_twice_gets_no_count(tmp_path):
    assert load(save_masked_lm(tmp_path, "albert")).rates is None


@pytest.mark.parametrize(
    "strategy",
    [
        *("none", "high_entropy:cfg=1", "klass:block=4", "ancestral", "best_of:2", "core:every=1", "wino:tau=0.1"),
        *("none:cache=prefix,block=4", "low_confidence:cache=dual,block=4,cfg=1", "random:cache=dkv3,block=6"),
        "wino:tau=0.1,cache=dual,block=6",
    ],
)
def test_a_whole_run_costs_what_torch_counts(strategy, counted):
    model = decoder()
    decoded, flops = counted(lambda: run(model, strategy, 12, 12, prompts_of(9), unmask_temp=0.5))
    assert decoded.work.flops(model.rates) == [flops]


@pytest.mark.parametrize("family", ["dream", "llada_moe", "bert_chat", "gpt2", "topk", "temp"])
def test_a_loaded_family_costs_what_torch_counts(family, family_folder, gpt2, tmp_path, counted):
    if family in ("topk", "temp"):
        save_adapter(tmp_path, family_folder("dream"), transparency_alg=f"mixinputs_with_{family}")
        model = load(family_folder("dream"), soft_masking=True, adapter=str(tmp_path))
    else:
        model = load(gpt2, family="autoregressive") if family == "gpt2" else load(family_folder(family))
    model.network.network.set_experts_implementation("eager")
    decoded, flops = counted(lambda: run(model, "autoregressive" if family == "gpt2" else "none", 6, 6, prompts_of(5)))
    assert decoded.work.flops(model.rates) == [flops]


def test_mdlm_costs_what_torch_counts_but_for_its_time(family_folder, counted):
    model = load(family_folder("mdlm"))
    decoded, flops = counted(lambda: run(model, "none", 6, 3, prompts_of(5)))
    time = 2 * (256 * 8 + 8 * 8 + 8 * 32 * (2 * 6 + 2))
    assert decoded.work.flops(model.rates) == [flops - 3 * time]


@dataclass(frozen=True)
class ReadsTheBlock(Order):
    """Runs the head on the whole block, as the known answers assume."""

    def choose(self, step):
        candidates = step.draw(step.masked | step.visible)
        return self.best(step, candidates.confidence), candidates


@pytest.mark.parametrize(
    ("steps", "cache", "rows", "flops"),
    [
        (256, "", 327_680, 4_802_357_552_480_256),
        (256, "prefix", 45_952, 680_752_316_416_000),
        (256, "dual", 18_176, 274_396_870_606_848),
        (256, "dkv", 78_944, 1_163_416_446_173_184),
        (64, "", 81_920, 1_200_589_388_120_064),
        (64, "prefix", 18_304, 269_904_334_815_232),
        (64, "dual", 12_032, 178_146_653_503_488),
    ],
)
def test_the_known_answers_for_llada(steps, cache, rows, flops):
    model = decoder(1, 8, num_attention_heads=1, num_key_value_heads=1)
    strategy, fed = Procedure(ReadsTheBlock(), block=32, cache=cache), []
    model.network.network.model.embed_tokens.register_forward_hook(lambda _, ids, out: fed.append(ids[0].numel()))
    decoded = generate(model, prompts_of(1024), strategy, DecodeSettings(256, steps), Noise(0, [0]))
    assert (int(decoded.nfe), int(decoded.work.query_rows), decoded.work.flops(LLADA)) == (steps, rows, [flops])
    assert sum(fed) == rows
    assert int(decoded.tokens_processed) == steps * 256
    if cache == "dkv":
        assert fed[:10] == [1280, 1280, 255, 254, 253, 252, 251, 250, 1280, 248]


def test_a_reused_pass_costs_what_it_would_have():
    model, cache = Counting(Mixing(8)), PassCache(2**20)
    first = run(model, "high_entropy", 8, 8, cache=cache)
    assert int(first.work.head_rows) == model.head_rows
    again = run(model, "high_entropy", 8, 8, cache=cache)
    assert (again.passes_run, costs(again)) == (0, costs(first))


def test_flops_do_not_overflow():
    assert of_rows(LLADA, 2**30, 2**30, 0) == LLADA[0] * 2**30 + LLADA[1] * 2**60


@pytest.mark.parametrize("strategy", ["none:block=8", "none:cache=dual,block=8", "low_confidence:cache=prefix,block=8"])
def test_a_budget_in_flops_affords_what_trying_every_count_finds(strategy):
    model, tried = decoder(1, 16), {}

    def measure(method, steps):
        if steps not in tried:
            decoded = generate(model, prompts_of(20), method, DecodeSettings(16, steps), Noise(0, [0]))
            cost = Cost.of(decoded.nfe, decoded.steps_used)
            tried[steps] = cost._replace(mean_flops=decoded.work.flops(model.rates)[0])
        return tried[steps]

    method = procedure_of(parse_strategy(strategy))
    used = {n: cost.mean_flops for n in range(2, 25) if (cost := measure(method, n)).steps_used == n}
    assert affordable_steps(method, 16, used[2] - 1, measure, in_flops=True) is None
    for budget in (used[2], used[5] + 1, used[11] - 1, used[15] + 1):
        found = affordable_steps(method, 16, budget, measure, in_flops=True)
        assert (found.steps, found.saturated) == (max(n for n in used if used[n] <= budget), False)
    if strategy.startswith("none"):
        assert affordable_steps(method, 16, 100 * used[16], measure, in_flops=True) == (16, 16, True)
