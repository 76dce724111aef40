const PAGE_SIZE = 12;
const EXCERPT_CHARS = 45;
const SEARCH_LABEL = "Search the text of the sample";
const searchInput = assign(create("input"), { type: "search", placeholder: SEARCH_LABEL, ariaLabel: SEARCH_LABEL });
const listSummary = assign(create("p.list-summary"), { role: "status", tabIndex: -1 });
const rowList = create(".list");
const formatOutcome = ({ dataset, step, reason }) =>
  `${dataset} · ${step ? `${step} · ${formatName(reason)}` : "kept"}`;
/** The number of rows in the whole run for each outcome. */
const outcomeCounts = new Map(
  Object.entries(audit.kept).flatMap(([dataset, keptCount]) => [
    [formatOutcome({ dataset }), keptCount],
    ...audit.funnel
      .filter((step) => step.dataset === dataset)
      .flatMap((step) =>
        listOutcomes(step).map(({ reason, count }) => [formatOutcome({ dataset, step: step.name, reason }), count]),
      ),
  ]),
);
const searchTexts = new Map(
  audit.examples.map((row) => {
    const reports = [row.report, row.rival_report].map((tree) => tree && getNodeText(tree));
    return [row, [getRowText(row), row.answer, row.figure?.caption, ...reports].filter(Boolean).join(" · ")];
  }),
);

function renderRowBrowser() {
  const options = [new Option("All rows", ""), ...[...outcomeCounts.keys()].map((outcome) => new Option(outcome))];
  const select = createSelect("Filter by outcome", options, () => replaceState({ outcome: select.value }));
  searchInput.oninput = () => replaceState({ search: searchInput.value });
  onStateChange(["outcome", "search"], ({ outcome, search }) => {
    [select.value, searchInput.value] = [outcome, search];
    listRows(PAGE_SIZE);
  });
  return create(".card", create(".filters", searchInput, select), listSummary, rowList);
}

function listRows(limit) {
  const { outcome, search } = getState();
  const terms = search.toLowerCase().split(/\s+/).filter(Boolean);
  const isMatch = (row) =>
    terms.every((term) => term === row.row_id || searchTexts.get(row).toLowerCase().includes(term));
  const hasOutcome = (row) => !outcome || formatOutcome(row) === outcome;
  const matches = audit.examples.filter(isMatch);
  const rows = matches.filter(hasOutcome);
  const sampledCount = formatCount(audit.examples.filter(hasOutcome).length);
  const totalCount = formatCount(outcomeCounts.get(outcome) ?? sum([...outcomeCounts.values()]));
  const sample = `${sampledCount} of ${totalCount} rows${outcome && ` in ${outcome}`}`;
  const otherCount = terms.length ? matches.length - rows.length : 0;
  setChildren(
    listSummary,
    terms.length ? `${formatCount(rows.length)} matching in the sample of ${sample}.` : `The sample has ${sample}.`,
    otherCount > 0 && createButton("link", searchAllOutcomes, `Show ${formatCount(otherCount)} more in other outcomes`),
  );
  const emptyMessage = outcome.endsWith("personal info")
    ? "Text dropped as personal is never stored or shown."
    : "No sampled row matches.";
  function showAllRows() {
    listRows(Infinity);
    rowList.children[limit].focus();
  }
  setChildren(
    rowList,
    rows.slice(0, limit).map((row) => renderListRow(row, terms)),
    !rows.length && create("p.empty", emptyMessage),
    rows.length > limit && createButton("link", showAllRows, `Show all ${formatCount(rows.length)}`),
  );
}

/** If a term is beyond the start of the title, an excerpt shows it. */
function renderListRow(row, terms) {
  const text = searchTexts.get(row);
  const index = Math.max(...terms.map((term) => text.toLowerCase().indexOf(term)));
  const isInTitle = index < Math.min(getTitle(row).length, EXCERPT_CHARS);
  const excerpt = !isInTitle && `…${text.slice(Math.max(0, index - EXCERPT_CHARS), index + EXCERPT_CHARS)}…`;
  return createButton(
    "row",
    () => openRow(row),
    create("span", highlightTerms(getTitle(row), terms)),
    create("span.muted", row.dataset),
    renderOutcome(row),
    excerpt && create("span.excerpt.muted", highlightTerms(excerpt, terms)),
  );
}

function searchAllOutcomes() {
  pushState({ outcome: "" });
  listSummary.focus();
}

function filterRows(outcome) {
  pushState({ section: "rows", outcome: formatOutcome(outcome), search: "" });
  showSection("rows");
  listSummary.focus({ preventScroll: true });
}
