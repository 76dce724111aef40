extends: astabrief
description: A demonstration with very small models. The sample's log and papers are made up; train nothing on them.

input:
  paths: demo/made-up-log.jsonl
corpus: demo/made-up-corpus.jsonl

models:
  screen: {model: "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", context_tokens: 8192}
  teacher: {model: "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", context_tokens: 8192}
  rival: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", context_tokens: 8192}
  judge: {model: "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", context_tokens: 8192}

steps:
  split:
    dpo_share: 0.5
  retrieve:
    passages: 3
  teach:
    mode: one_pass
    prompt: demo/report.txt
    max_tokens: 200
  rival:
    max_tokens: 200
    allow_same_model: true
  judge:
    # Small models seldom give one verdict in both orders, so their odds are averaged over the two.
    vote: probability
    # The 360M model judges no better than a coin, so here one model stands for both judges. Other recipes refuse that.
    allow_same_model: true
