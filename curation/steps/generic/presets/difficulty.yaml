prompt: |
  Rate how much expertise and literature a good answer to a query needs.
  1: common knowledge, or no research question at all
  2: a fact or definition from a textbook
  3: an explanation that draws on a few papers
  4: a comparison or synthesis of many papers in a specialty
  5: an open problem, or conflicting evidence at the frontier of a field

  Query: Why have trials of amyloid antibodies disagreed about cognitive decline?
  Difficulty: 5

  Query: What is an isotope?
  Difficulty: 2

  Query: How does drought change soil microbes?
  Difficulty: 3

  Now rate this query.
  Query: {{ query }}
outputs:
  difficulty: {type: integer, minimum: 1, maximum: 5}
