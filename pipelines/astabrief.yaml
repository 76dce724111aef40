extends: queries
description: Cited scientific reports, and preference pairs that two judges agree on, for the questions in a query log.

models:
  teacher: vllm:Qwen/Qwen3-30B-A3B-Instruct-2507
  rival: vllm:mistralai/Mistral-Small-3.2-24B-Instruct-2506
  judge: [vllm:allenai/Olmo-3.1-32B-Instruct, vllm:google/gemma-4-31B-it]

datasets:
  sft:
    from: queries
    where: {share: sft}
    steps: [rewrite*, retrieve, teach, citations, faithfulness*, ai2_layout*]
  dpo:
    from: queries
    where: {share: dpo}
    steps: [rewrite*, retrieve, teach, rival, citations, judge, ai2_layout*]

steps:
  teach:
    mode: multi_step
