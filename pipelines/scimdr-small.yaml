extends: scimdr
description: Questions on scientific papers and their figures, each with its location, brief reasoning and a short answer.

# Short prompts and responses, for small models: name them with --model.
# These are the requests of scimdr in version 0.2, so a store of that version has their responses.
steps:
  claims:
    prompt: scimdr-small/claims.txt
    tokens_per_claim: 250
  ground:
    prompt: scimdr-small/ground.txt
    max_tokens: 300
  ask:
    prompt: scimdr-small/ask.txt
    depth: short
    max_tokens: 600
