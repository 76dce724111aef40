description: Scientific questions from a query log, without bots, personal information or repeats.

input:
  reader: logs

models:
  screen: vllm:Qwen/Qwen3-30B-A3B-Instruct-2507

datasets:
  queries:
    # A starred step runs only where a recipe gives it a setting.
    steps: [traffic, length, language, privacy, dedup, paraphrase*, decontaminate*, screen, topics*, sample*, split]
