# Published settings and scores, in percent. A task's keys go before its recipe's. steps equal generate_tokens.
# `settings` are given to every strategy. `published` has a score for each strategy, in the order of `strategies`.

llada-base:
  model: llada-8b-base
  source: ML-GSAI/LLaDA b7e6c35, EVAL.md
  strategies: [none]
  generate_tokens: 256
  tasks:
    gsm8k: {template: lm_eval_gsm8k, published: [70.0]}
    math500: {template: lm_eval_minerva, published: [30.3]}
    humaneval: {template: lm_eval_humaneval, published: [32.9]}
    mbpp: {template: lm_eval_mbpp, published: [40.2]}

llada-base-1024:
  model: llada-8b-base
  source: ML-GSAI/LLaDA b7e6c35, EVAL.md
  strategies: [none]
  generate_tokens: 1024
  tasks:
    gsm8k: {template: lm_eval_gsm8k, published: [70.3]}
    math500: {template: lm_eval_minerva, published: [31.4]}
    humaneval: {template: lm_eval_humaneval, published: [35.4]}
    mbpp: {template: lm_eval_mbpp, published: [40.0]}

dream-base:
  model: dream-7b-base
  source: Dream's paper, as ZHZisZZ/dllm ca17675 quotes it
  strategies: [entropy_top_p]
  generate_tokens: 512
  tasks:
    gsm8k: {template: lm_eval_gsm8k_cot, generate_tokens: 256, published: [77.2]}
    math500: {template: lm_eval_minerva, published: [39.6]}
    humaneval: {template: lm_eval_humaneval_uncut, token_temp: 0.2, published: [57.9]}
    mbpp: {template: lm_eval_mbpp, token_temp: 0.2, published: [56.2]}

fast-dllm:
  model: llada-8b-instruct
  source: Fast-dLLM, 2505.22618, table 1
  strategies: [none, threshold]
  settings: {block: 32}
  generate_tokens: 256
  tasks:
    gsm8k: {template: lm_eval_gsm8k, published: [79.3, 79.2]}
    math500: {template: lm_eval_minerva, published: [33.5, 33.4], is_assumed: true}
    humaneval: {template: lm_eval_humaneval_uncut, published: [41.5, 43.9]}
    mbpp: {template: lm_eval_mbpp, published: [29.4, 28.4], is_assumed: true}

fast-dllm-cached:
  model: llada-8b-instruct
  source: Fast-dLLM, 2505.22618, table 1
  strategies: [none, threshold]
  settings: {block: 32, cache: prefix}
  generate_tokens: 256
  tasks:
    gsm8k: {template: lm_eval_gsm8k, published: [79.5, 78.5]}
    math500: {template: lm_eval_minerva, published: [33.3, 33.2], is_assumed: true}
    humaneval: {template: lm_eval_humaneval_uncut, published: [42.7, 43.3]}
    mbpp: {template: lm_eval_mbpp, published: [29.6, 28.2], is_assumed: true}

fast-dllm-dream:
  model: dream-7b-base
  source: Fast-dLLM, 2505.22618, table 2
  strategies: [entropy]
  generate_tokens: 256
  tasks:
    gsm8k: {template: lm_eval_gsm8k, published: [75.0]}
    math500: {template: lm_eval_minerva, published: [38.4], is_assumed: true}
    humaneval: {template: lm_eval_humaneval_uncut, published: [49.4]}
    mbpp: {template: lm_eval_mbpp, published: [56.6], is_assumed: true}
