# The model registry. `models:` in config.yaml takes entries of the same form (docs/models.md).

llada-8b-base: &llada
  source: GSAI-ML/LLaDA-8B-Base
  revision: 0f2787f2d87eac5eed8a087d5ecd24277e6255b2
  family: llada
  mask_id: 126336
  stop_ids: [126081, 126348]
  shift: false
  chat: false
  memory_gb: 16.1
  summary: LLaDA 8B Base

llada-8b-instruct: &llada-instruct
  <<: *llada
  source: GSAI-ML/LLaDA-8B-Instruct
  revision: 08b83a6feb34df1a6011b80c3c00c7563e963b07
  chat: true
  chat_format: "<|startoftext|><|start_header_id|>user<|end_header_id|>\n\n{question}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
  summary: LLaDA 8B Instruct

llada-1.5:
  <<: *llada-instruct
  source: GSAI-ML/LLaDA-1.5
  revision: null
  summary: LLaDA 1.5

llada-moe-7b-a1b:
  source: inclusionAI/LLaDA-MoE-7B-A1B-Base
  family: llada_moe
  mask_id: 156895
  stop_ids: [156892]
  shift: false
  chat: false
  memory_gb: 14.8
  summary: LLaDA-MoE Base

dream-7b-base: &dream
  source: Dream-org/Dream-v0-Base-7B
  revision: 6572adb5535263e4d1a337b56942ba48b6dee2a9
  family: dream
  mask_id: 151666
  # The tokenizer's start token; config.json names another.
  bos_id: 151665
  stop_ids: [151643, 151645]
  shift: true
  chat: false
  memory_gb: 15.3
  summary: Dream 7B Base

dream-7b-instruct: &dream-instruct
  <<: *dream
  source: Dream-org/Dream-v0-Instruct-7B
  revision: 05334cb9faaf763692dcf9d8737c642be2b2a6ae
  chat: true
  chat_format: "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
  summary: Dream 7B Instruct

sm-dream-7b:
  <<: *dream-instruct
  soft_masking: true
  summary: Dream with soft masking; needs an adapter that you trained, as sm-dream-7b=FOLDER

dream-coder-7b:
  <<: *dream-instruct
  source: Dream-org/Dream-Coder-v0-Instruct-7B
  # Only the start of its commit is known, 5d9e88c723, so the store pins the one that it first downloads.
  revision: null
  summary: Dream-Coder 7B Instruct

diffullama-7b:
  source: diffusionfamily/diffullama
  revision: 31b22850c7b397d6948ea04076099b9ff7110adc
  family: diffullama
  mask_id: 811
  bos_id: 1
  stop_ids: [2]
  shift: true
  chat: false
  memory_gb: 13.5
  summary: DiffuLLaMA 7B

tiny-a2d-qwen-06b: &a2d3
  source: dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1
  revision: c8d24a3f4adaeef46881b450e1bf7d1005203bd7
  family: a2d_qwen3
  mask_id: 151669
  stop_ids: [151643, 151645]
  shift: false
  chat: true
  chat_format: "<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
  memory_gb: 1.6
  summary: Tiny-A2D, from Qwen3 0.6B

tiny-a2d-qwen-05b: &a2d2
  source: dllm-hub/Qwen2.5-Coder-0.5B-Instruct-diffusion-mdlm-v0.1
  revision: a284e895a6248256baf2f60502e54aba61b24c1a
  family: a2d_qwen2
  mask_id: 151665
  stop_ids: [151643, 151645]
  shift: false
  chat: true
  memory_gb: 1.3
  summary: Tiny-A2D, from Qwen2.5-Coder 0.5B

sdar-1.7b: &sdar
  source: JetLM/SDAR-1.7B-Chat
  family: sdar
  mask_id: 151669
  stop_ids: [151643, 151645]
  shift: false
  chat: true
  block_size: 4
  memory_gb: 4.1
  summary: SDAR 1.7B Chat, in blocks of 4

sdar-4b:
  <<: *sdar
  source: JetLM/SDAR-4B-Chat
  memory_gb: 8.9
  summary: SDAR 4B Chat

sdar-8b:
  <<: *sdar
  source: JetLM/SDAR-8B-Chat
  memory_gb: 16.4
  summary: SDAR 8B Chat

trado-4b:
  <<: *sdar
  source: Gen-Verse/TraDo-4B-Instruct
  memory_gb: 8.9
  summary: TraDo 4B Instruct

trado-8b:
  <<: *sdar
  source: Gen-Verse/TraDo-8B-Instruct
  memory_gb: 16.4
  summary: TraDo 8B Instruct

trado-8b-thinking:
  <<: *sdar
  source: Gen-Verse/TraDo-8B-Thinking
  thinking: true
  memory_gb: 16.4
  summary: TraDo 8B Thinking

llada2.0-mini: &llada2
  source: inclusionAI/LLaDA2.0-mini
  family: llada2
  mask_id: 156895
  stop_ids: [156892]
  shift: false
  chat: true
  block_size: 32
  memory_gb: 32.6
  summary: LLaDA2.0 mini, in blocks of 32

llada2.1-mini:
  <<: *llada2
  source: inclusionAI/LLaDA2.1-mini
  memory_gb: 32.6
  summary: LLaDA2.1 mini, which edits tokens

fast-dllm-v2-7b: &fast
  source: Efficient-Large-Model/Fast_dLLM_v2_7B
  family: fast_dllm_v2
  mask_id: 151665
  stop_ids: [151645]
  shift: true
  chat: true
  block_size: 32
  memory_gb: 15.3
  summary: Fast-dLLM v2 7B, in blocks of 32

fast-dllm-v2-1.5b:
  <<: *fast
  source: Efficient-Large-Model/Fast_dLLM_v2_1.5B
  memory_gb: 3.1
  summary: Fast-dLLM v2 1.5B

bd3lm-qwen-06b:
  <<: *a2d3
  source: dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1
  revision: null
  family: bd3lm_qwen3
  block_size: 32
  memory_gb: 1.6
  summary: Tiny-A2D from Qwen3 0.6B, in blocks of 32

bd3lm-qwen-05b:
  <<: *a2d2
  source: dllm-hub/Qwen2.5-Coder-0.5B-Instruct-diffusion-bd3lm-v0.1
  revision: null
  family: bd3lm_qwen2
  block_size: 32
  memory_gb: 1.3
  summary: Tiny-A2D from Qwen2.5-Coder 0.5B, in blocks of 32

diffusiongemma-26b:
  source: google/diffusiongemma-26B-A4B-it
  # No commit is known, so the store pins the one that it first downloads. Its chat template has changed before.
  family: diffusion_gemma
  stop_ids: [1, 50, 106]
  shift: false
  chat: true
  block_size: 256
  memory_gb: 51.7
  summary: DiffusionGemma 26B-A4B, without masks, in blocks of 256

bert-chat:
  source: dllm-hub/ModernBERT-base-chat-v0.1
  family: bert_chat
  mask_id: 50284
  stop_ids: [50282, 50283]
  shift: false
  chat: true
  chat_format: "[Question]\n{question}\n[/Question]\n\n[Answer]\n"
  memory_gb: 0.6
  summary: ModernBERT, trained for diffusion and chat

mdlm-owt:
  source: kuleshov-group/mdlm-owt
  revision: d0958fa851335ece6c15260ce0025f030673c0fb
  family: mdlm
  mask_id: 50257
  bos_id: 50256
  stop_ids: [50256]
  shift: false
  chat: false
  memory_gb: 0.7
  summary: MDLM, trained on OpenWebText

markov:
  family: markov
  summary: a word chain fitted to the task's corpus, with exact conditionals and a known truth

markov-block:
  family: markov
  block_size: 4
  summary: markov as a block-diffusion model, in blocks of 4

roberta-base:
  source: FacebookAI/roberta-base
  revision: e2da8e2f811d1448a5b465c236feacd80ffbac7b
  family: masked_lm
  memory_gb: 0.5
  summary: a masked LM, not trained for diffusion

modernbert-base:
  source: answerdotai/ModernBERT-base
  revision: 8949b909ec900327062f0ebf497f51aef5e6f0c8
  family: masked_lm
  memory_gb: 0.6
  summary: a masked LM, not trained for diffusion

# GPT-2's logits lie far from zero, where bfloat16's steps are coarse enough to change what is sampled.
distilgpt2:
  source: distilbert/distilgpt2
  revision: 2290a62682d06624634c1f46a6ad5be0f47f38aa
  family: autoregressive
  dtype: float32
  memory_gb: 0.4
  summary: a small evaluator and featurizer, for a CPU

gpt2:
  source: openai-community/gpt2
  revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
  family: autoregressive
  dtype: float32
  memory_gb: 0.5
  summary: a small evaluator and featurizer

gpt2-large:
  source: openai-community/gpt2-large
  family: autoregressive
  dtype: float32
  memory_gb: 3.1
  summary: the featurizer that mauve-text uses by default

gpt2-xl:
  source: openai-community/gpt2-xl
  family: autoregressive
  dtype: float32
  memory_gb: 6.3
  summary: the default evaluator and featurizer, and the autoregressive reference

llama-3-8b:
  source: meta-llama/Meta-Llama-3-8B
  family: autoregressive
  memory_gb: 16.1
  summary: the paper's evaluator; gated

ngram:
  family: ngram
  summary: a featurizer of hashed bigram counts, which downloads nothing
