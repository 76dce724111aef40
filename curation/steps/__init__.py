"""Import paths of the built-in steps and dataset schemas, by their names in recipes. They are imported lazily."""

STEPS = {
    "filter": "curation.steps.generic.filter:Filter",
    "annotate": "curation.steps.generic.annotate:Annotate",
    "traffic": "curation.steps.queries.traffic:Traffic",
    "length": "curation.steps.queries.length:Length",
    "language": "curation.steps.queries.language:Language",
    "privacy": "curation.steps.generic.privacy:Privacy",
    "dedup": "curation.steps.queries.dedup:Dedup",
    "paraphrase": "curation.steps.queries.paraphrase:Paraphrase",
    "decontaminate": "curation.steps.queries.decontaminate:Decontaminate",
    "screen": "curation.steps.queries.screen:Screen",
    "topics": "curation.steps.queries.topics:Topics",
    "sample": "curation.steps.queries.sample:Sample",
    "split": "curation.steps.queries.split:Split",
    "rewrite": "curation.steps.reports.rewrite:Rewrite",
    "retrieve": "curation.steps.reports.retrieve:Retrieve",
    "teach": "curation.steps.reports.teach:Teach",
    "citations": "curation.steps.reports.citations:Citations",
    "faithfulness": "curation.steps.reports.faithfulness:Faithfulness",
    "ai2_layout": "curation.steps.reports.ai2_layout:Ai2Layout",
    "rival": "curation.steps.preference.rival:Rival",
    "judge": "curation.steps.preference.judge:Judge",
    "select": "curation.steps.papers.select:Select",
    "claims": "curation.steps.papers.claims:Claims",
    "ground": "curation.steps.papers.ground:Ground",
    "ask": "curation.steps.papers.ask:AskQuestion",
    "reground": "curation.steps.papers.reground:Reground",
}

SHAPES = {
    "queries": "curation.steps.queries.schema:QUERIES",
    "sft": "curation.steps.reports.schema:SFT",
    "dpo": "curation.steps.preference.schema:DPO",
    "papers": "curation.steps.papers.schema:PAPERS",
    "qa": "curation.steps.papers.schema:QA",
}
