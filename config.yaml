# The studies. Each is a target: `snakemake --cores 2 demo`. docs/configuration.md has every key.

default_study: paper

# The paper's HumanEval runs code that a model wrote, in a sandbox. Set this to true to allow that.
allow_code_execution: false

resources:
  # What run times are estimated from: about an A100 on an 8B model. `care-eval plan` shows measured rates.
  tokens_per_second: 8000
  max_runtime_minutes: 1440

studies:
  # The experiments of Shah, Chakraborty and Gupta (arXiv 2607.24763). Needs GPUs: see docs/cluster.md.
  # A cell that several grids share is computed once, and every cell keeps traces of its first ten samples.
  paper:
    evaluator: llama-3-8b
    featurizer: gpt2-xl
    grids:
      - &sweep
        name: stochasticity
        models: [llada-8b-base]
        tasks: [openwebtext_prefix, lm1b_prefix]
        strategies: [none, random, high_entropy]
        steps: [64, 128, 256]
        unmask_temp: [0, 0.1, 0.25, 0.5]
        seeds: [42, 43, 44]
        samples: 250
        prefix_tokens: 64
        generate_tokens: 128
      - &main
        <<: *sweep
        name: main finding
        tasks: [openwebtext_prefix]
        strategies: [none, high_entropy]
        steps: [128, 256]
        unmask_temp: [0, 0.25]
      - <<: *main
        name: seven strategies
        strategies: [none, random, high_entropy, low_confidence, conf_entropy, agreement, running_confidence]
        steps: [64, 128, 256]
      - <<: *main
        name: matched budgets
        strategies: [none, random, high_entropy]
        steps: null
        nfe: [128, 256, 512]
      # Not in the paper: what the draining schedule does without any remasking.
      - <<: *main
        name: twin control
        strategies: [none, high_entropy, "twin:high_entropy"]
      - <<: *main
        name: remask fraction
        strategies: ["high_entropy:fraction=0.05", high_entropy, "high_entropy:fraction=0.3"]
        steps: [256]
        unmask_temp: [0.25]
      - <<: *main
        name: Dream's orders
        models: [dream-7b-base]
        strategies: [origin, maskgit, entropy]
        steps: [64, 128, 256]
        unmask_temp: [0, 0.5]
      - <<: *main
        name: mixture of experts
        models: [llada-moe-7b-a1b]
        unmask_temp: [0, 0.1]
      - <<: *main
        name: leaderboard
        models: &twelve
          - llada-8b-base
          - llada-8b-instruct
          - llada-1.5
          - llada-moe-7b-a1b
          - dream-7b-base
          - dream-7b-instruct
          - sm-dream-7b
          - dream-coder-7b
          - diffullama-7b
          - tiny-a2d-qwen-06b
          - tiny-a2d-qwen-05b
          - bert-chat
        steps: [256]
        unmask_temp: [0.25]
      - <<: *main
        name: autoregressive reference
        models: [gpt2-xl]
        strategies: ["autoregressive:top_p=0.95"]
      # Greedy tokens in a fixed order draw no random number, so more seeds would repeat the first.
      - &code
        name: HumanEval
        models: [llada-8b-base]
        tasks: [humaneval]
        strategies: [none, high_entropy, low_confidence]
        steps: [256]
        nfe: [437]
        unmask_temp: [0]
        seeds: [42]
        samples: 100
      - <<: *code
        name: HumanEval with noise
        unmask_temp: [0.1]
        seeds: [42, 43, 44]
      - <<: *code
        name: HumanEval for the leaderboard
        models: *twelve
        strategies: [none]
        nfe: null
      - &words
        name: GSM8K
        models: [llada-8b-instruct]
        tasks: [gsm8k]
        strategies: [none, high_entropy]
        steps: [128, 256]
        unmask_temp: [0, 0.1]
        seeds: [42]
        samples: 200
      # The paper gives no setting for this one.
      - <<: *words
        name: HellaSwag
        tasks: [hellaswag]

  # What `make demo` runs on a CPU: a few texts of a real network to read, and enough of a perfect model's for a verdict.
  demo:
    evaluator: distilgpt2
    featurizer: distilgpt2
    grids:
      - name: network
        models: [roberta-base]
        tasks: [sotu_prefix]
        strategies: [none, high_entropy]
        steps: [16]
        unmask_temp: [0, 0.25]
        seeds: [42]
        samples: 4
        prefix_tokens: 12
        generate_tokens: 16
      - name: known truth
        models: [markov]
        tasks: [sotu_prefix]
        strategies: [none, high_entropy]
        steps: [16, 32]
        nfe: [32]
        unmask_temp: [0, 0.25]
        seeds: [42, 43, 44]
        samples: 100
        prefix_tokens: 8
        generate_tokens: 32

  # A perfect model at the paper's size, so that every deviation from the truth is the sampler's. Downloads nothing.
  calibration:
    grids:
      - &known
        name: sweep
        models: [markov]
        tasks: [sotu_prefix]
        strategies: [none, random, high_entropy, "twin:high_entropy"]
        steps: [64, 128, 256]
        unmask_temp: [0, 0.1, 0.25, 0.5]
      - <<: *known
        name: seven strategies
        strategies: [none, random, high_entropy, low_confidence, conf_entropy, agreement, running_confidence]
        steps: [128]
        unmask_temp: [0, 0.25]
      - <<: *known
        name: matched budgets
        strategies: [none, random, high_entropy]
        steps: null
        nfe: [128, 256]
        unmask_temp: [0, 0.25]
      - <<: *known
        name: remask fraction
        strategies: ["high_entropy:fraction=0.05", high_entropy, "high_entropy:fraction=0.3"]
        steps: [256]
        unmask_temp: [0.25]
      # One token a step in random order samples the chain exactly, so it must land on the floor.
      - <<: *known
        name: exact sampler
        strategies: [random_order]
        steps: [128]
        unmask_temp: [0]

  # The same questions of a real network, at the size that a CPU runs in an hour.
  roberta:
    evaluator: distilgpt2
    featurizer: distilgpt2
    grids:
      - &network
        name: sweep
        models: [roberta-base]
        tasks: [sotu_prefix]
        strategies: [none, random, high_entropy]
        steps: [8, 16]
        unmask_temp: [0, 0.25]
        samples: 108
        prefix_tokens: 10
        generate_tokens: 16
      - <<: *network
        name: twin control
        strategies: [none, high_entropy, "twin:high_entropy"]
        steps: [16]
      - <<: *network
        name: matched budget
        steps: null
        nfe: [16]
      - <<: *network
        name: remask fraction
        strategies: [high_entropy, "high_entropy:fraction=0.3"]
        steps: [16]
        unmask_temp: [0.25]

  # Published baselines, each beside its published score. Needs GPUs, the hub and allow_code_execution.
  recipes:
    grids:
      - recipe: llada-base
      - recipe: dream-base
      - recipe: fast-dllm
      - recipe: fast-dllm-dream

  # Caches, parallel decoding and remasking at equal FLOPs, with their seconds. Needs GPUs and the hub.
  # A plain pass costs about 1.4e13 FLOPs here, and 256 passes on the dual cache about 2.3e14.
  equal_flops:
    timing: true
    grids:
      - &caches
        models: [llada-8b-instruct]
        tasks: [gsm8k]
        strategies:
          - "none:block=32,cache=none/prefix/dual/dkv"
          - "threshold:block=32,cache=none/prefix/dual"
          - "wino:block=32,cache=none/dual"
          - "random:block=32,cache=none/dual"
          - "high_entropy:block=32,cache=none/dual"
          - "low_confidence:block=32,cache=dual"
          - "conf_entropy:block=32,cache=dual"
          - "agreement:block=32,cache=dual"
          - "running_confidence:block=32,cache=dual"
        nfe: [32, 64]
        flops: [4e14, 8e14]
        unmask_temp: [0]
        seeds: [42]
        generate_tokens: 256
      # Too little for most rules without a cache.
      - <<: *caches
        strategies:
          - "none:block=32,cache=none/prefix/dual"
          - "threshold:block=32,cache=dual"
          - "wino:block=32,cache=dual"
          - "high_entropy:block=32,cache=dual"
        nfe: null
        flops: [2e14]

  # Does any remasking method beat threshold's curve? Needs GPUs, the hub and allow_code_execution.
  # docs/downstream.md has its cost, and the command that gives the answer.
  remasking:
    shard_by: [model, task, seed, strategy]
    grids:
      - recipe: fast-dllm
        tasks: [gsm8k, humaneval]
        strategies:
          - "threshold:block=32/128"
          - "wino:block=32/128"
          - "saber:block=32/128"
          - "t2m:on=threshold,block=32/128"
          - "low_confidence:block=32/128"
          - "rcr:block=32/128"
          - "core:block=32/128"
        nfe: [32, 64, 128]

  # ParallelBench's standard sweeps: k from 1 to 32, six thresholds and five factors. Needs GPUs and the hub.
  # Its five text tasks are scored only with a server: add `languagetool: http://HOST:8081` beside `grids`.
  parallelbench:
    grids:
      - &lists
        models: [llada-1.5, dream-7b-instruct]
        tasks: [parallelbench_waiting_line]
        strategies: [pb_random, pb_left_to_right, pb_confidence_topk, pb_topk_margin, pb_entropy_topk]
        generate_tokens: 32
        steps: [32, 16, 8, 4, 2, 1]
        seeds: [42]
      - &longer
        <<: *lists
        tasks: [parallelbench_text_writing, parallelbench_puzzles]
        generate_tokens: 64
        steps: [64, 32, 16, 8, 4, 2]
      - <<: *lists
        steps: [32]
        strategies: &adaptive
          - pb_confidence_threshold:alg_threshold=0.5
          - pb_confidence_threshold:alg_threshold=0.6
          - pb_confidence_threshold:alg_threshold=0.7
          - pb_confidence_threshold:alg_threshold=0.8
          - pb_confidence_threshold:alg_threshold=0.9
          - pb_confidence_threshold:alg_threshold=1
          - pb_confidence_factor:alg_factor=0.7
          - pb_confidence_factor:alg_factor=1
          - pb_confidence_factor:alg_factor=1.3
          - pb_confidence_factor:alg_factor=1.6
          - pb_confidence_factor:alg_factor=1.9
      - <<: *longer
        steps: [64]
        strategies: *adaptive

  # Two list tasks of our own making, with a network that runs on a CPU.
  parallelbench_demo:
    grids:
      - &own
        models: [modernbert-base]
        tasks: [parallelbench_waiting_line_copy, parallelbench_waiting_line_shuffle]
        data: generated
        strategies: [pb_random, pb_confidence_topk]
        generate_tokens: 16
        steps: [8, 4, 1]
        seeds: [42]
        samples: 6
      - <<: *own
        strategies: ["pb_confidence_threshold:alg_threshold=0.5", pb_confidence_threshold]
        steps: [16]

  # The sweep of Pynadath, Shi and Zhang (arXiv 2604.02718) for MDLM. Needs GPUs and the hub.
  # The model's context of 1,024 tokens includes its start token.
  frontiers:
    evaluator: gpt2-large
    featurizer: gpt2-large
    grids:
      - models: [mdlm-owt]
        tasks: [openwebtext_prefix]
        strategies: [ancestral, remdm_cap]
        steps: [8, 16, 32, 64, 128]
        token_temp: [0.8, 0.825, 0.85, 0.875, 0.9, 0.925, 0.95, 0.975, 1]
        seeds: [42]
        samples: 128
        prefix_tokens: 0
        generate_tokens: 1023

  # Frontiers of a perfect model and of a real network, on a CPU.
  frontiers_demo:
    evaluator: distilgpt2
    featurizer: ngram
    grids:
      - &sweeps
        models: [markov]
        tasks: [sotu_prefix]
        strategies: [none, random_order]
        steps: [8, 64]
        unmask_temp: [0.25]
        token_temp: [0.7, 0.85, 1, 1.15, 1.3]
        seeds: [42]
        samples: 200
        prefix_tokens: 8
        generate_tokens: 64
      - <<: *sweeps
        models: [roberta-base]
        steps: [4]
        token_temp: [0.4, 0.7, 1]
        samples: 24
        generate_tokens: 16

  # The smallest study that builds every table and figure of an untuned prefix task. Downloads nothing.
  smoke:
    grids:
      - models: [markov]
        tasks: [sotu_prefix]
        strategies: [none, high_entropy, "high_entropy:fraction=0.3", "twin:high_entropy"]
        steps: [8, 16]
        unmask_temp: [0, 0.25]
        seeds: [42, 43]
        samples: 24
        prefix_tokens: 8
        generate_tokens: 16
      - models: [markov]
        tasks: [sotu_prefix]
        strategies: [none, high_entropy]
        nfe: [16, 24]
        seeds: [42, 43]
        samples: 24
        prefix_tokens: 8
        generate_tokens: 16
