const dialog = assign(create("dialog"), {
  onclick: (event) => event.target === dialog && dialog.close(),
  onclose: () => !dialog.open && getState().row && popState({ row: "" }),
});
const openRow = ({ row_id: row }) => (dialog.open ? replaceState({ row }) : pushState({ row }));
onStateChange(["row"], ({ row }) => (rowsById.has(row) ? showRow(rowsById.get(row)) : dialog.close()));

const getRowText = ({ question, claim, query, title }) => question || claim || query || title;
const getTitle = (row) => getRowText(row) || `Row ${row.row_id} (not checked for personal data, so no text)`;
const getNodeText = (node) =>
  typeof node === "string" ? node : node.children.map(getNodeText).join(node.tag.match(/^(div|[ou]l|t)/) ? " " : "");
const dedupeByTitle = (rows) => [...Map.groupBy(rows, getTitle).values()].map(([first]) => first);
const renderOutcome = (row) =>
  create(`span.chip.${row.status}`, row.status === "kept" ? "kept" : `${row.step}: ${formatName(row.reason)}`);
const renderRowLink = (row, label, text = getTitle(row), status = row.status) =>
  createButton(`row-link.${status}`, () => openRow(row), create("b", label), create("span", text));

function showRow(row) {
  const sourcePanel = create("aside.source");
  const original = rowsById.get(row.duplicate_of);
  const unpairedSignals = Object.keys(row.signals).filter((name) => !isPaired(row, name.replace(/^rival_/, "")));
  const reports = [row.report, row.rival_report].map(
    (tree, index) => tree && renderReport(row, tree, index + 1, sourcePanel),
  );
  const sources = (row.sources ?? []).map((source, index) => create(".cited", renderSource(source, index + 1)));
  const closeButton = createButton("close", () => dialog.close(), "Close");
  const command = `curation why ${row.row_id}${row.status === "failed" ? " --prompts" : ""}`;
  const article = create(
    "article",
    create("header", renderOutcome(row), create("code", command), closeButton),
    create("h2.text", original ? markDifferences(getTitle(row), getTitle(original)) : getTitle(row)),
    row.duplicate_of && renderOriginal(row, original),
    row.status === "failed" &&
      create("p.muted", `This row failed in ${row.step}, so that step’s rules were not applied.`),
    renderSignals(row, unpairedSignals, ""),
    row.votes && renderVotes(row.votes),
    row.report && create(".report-pair", reports),
    sources.length > 0 && createDetails(`Sources (${sources.length})`, sources),
    renderQuestion(row),
    sourcePanel,
  );
  dialog.replaceChildren(article);
  dialog.ariaLabel = `Row ${row.row_id}`;
  if (!dialog.open) dialog.showModal();
  closeButton.focus();
}

/** The row that `row` duplicates, which the sample may lack, with the words that `row` does not have highlighted. */
function renderOriginal(row, original) {
  const similarity = row.similarity === undefined ? "" : `, with similarity ${row.similarity.toFixed(2)}`;
  const link = original && renderRowLink(original, "", markDifferences(getTitle(original), getTitle(row)));
  return create(".original", create("p.muted", `Duplicate of row ${row.duplicate_of}${similarity}`), link);
}

/** Whether both reports of a pair have the signal `name`, the second with the prefix `rival_`. */
const isPaired = (row, name) => row.rival_report && name in row.signals && `rival_${name}` in row.signals;
const renderSignal = (name, value) => create("", create("dt", formatName(name)), create("dd", formatValue(value)));
const renderSignals = (row, names, prefix) =>
  create("dl", ...names.map((name) => renderSignal(name, row.signals[prefix + name])));
const renderSource = (source, number) => [
  create("h3.text", `[${number}] ${source.title ?? source.id ?? ""}`),
  (source.passages ?? []).map((passage) => create("p.text", passage)),
];

/** Each node of `tree` is a string or `{ tag, children }`. Clicking a citation shows its source in `sourcePanel`. */
function renderReport(row, tree, side, sourcePanel) {
  const hideButton = createButton("link", () => sourcePanel.replaceChildren(), "hide");
  const showSource = (number) =>
    sourcePanel.replaceChildren(create("", hideButton, renderSource(row.sources[number - 1], number)));
  const linkCitations = (text) =>
    text.split(/(\[\d+\])/).map((token, index) => {
      const number = Number(token.slice(1, -1));
      return index % 2 && row.sources?.[number - 1] ? createButton("cite", () => showSource(number), number) : token;
    });
  function renderNode(node) {
    if (typeof node === "string") return linkCitations(node);
    const { tag, children, start } = node;
    const element = create(tag, ["code", "pre"].includes(tag) ? getNodeText(node) : children.map(renderNode));
    return tag === "table" ? create(".table-scroll", element) : assign(element, start && { start });
  }
  const header = create(
    "header",
    create("h3", row.rival_report ? `Report ${side}` : "Report"),
    create("span.muted", row.signals[side === 1 ? "teacher" : "rival"]),
    row.winner === side && create("span.chip.kept", "winner"),
    Object.entries(tree.marks).map(([mark, count]) => create(`mark.${mark}`, `${count} ${mark}`)),
  );
  const signals = Object.keys(row.signals).filter((name) => isPaired(row, name));
  const signalList = renderSignals(row, signals, side === 1 ? "" : "rival_");
  return create("section.report", header, signalList, renderNode(tree));
}

function renderVotes(votes) {
  const formatVerdict = (side) => (side === null ? "–" : side ? `report ${side}` : "tie");
  const rows = votes.map(({ judge, as_given, swapped, log_odds, vote, no_vote }) => {
    const result = vote ? create("b", formatVerdict(vote)) : `none: ${formatName(no_vote ?? "not asked")}`;
    return [judge, formatVerdict(as_given), formatVerdict(swapped), formatValue(log_odds), result];
  });
  return createTable(["judge", "1 shown first", "2 shown first", "log odds", "vote"], rows);
}

/** The fields of a question on a paper. A rejected row has only those of the steps that it reached. */
function renderQuestion(row) {
  const { label, caption, cells, image } = row.figure ?? {};
  const picture = image && assign(create("img"), { src: `data:image/webp;base64,${image}`, alt: label ?? "" });
  const figcaption = create("figcaption", create("b", label), " ", caption);
  const fields = {
    paper: row.title !== getTitle(row) && row.title,
    doi: row.doi,
    answer: row.answer,
    location: row.location,
    reasoning: row.reasoning && createList("ol", row.reasoning),
    evidence: row.figure && create("figure", picture, cells && create("p", cells), figcaption),
    observation: row.observation,
    claim: row.claim,
    quote: row.quote,
    passage: row.passage,
  };
  const presentFields = Object.entries(fields).filter(([, value]) => value);
  return presentFields.map(([name, value]) => create("", create("p.muted", name), create(".text", value)));
}
