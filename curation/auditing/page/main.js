const DESCRIPTIONS = {
  Funnel: "The rows that each step removed. Select a reason to list its rows.",
  Topics: "A cell’s area is the topic’s size, and neighbouring topics are similar. Select one to see its rows.",
  Breakdowns: "Of the rows with each value that reached a step, the share that the step removed.",
  Annotations: "The numeric outputs of annotate steps. Bars use a square-root scale.",
  Thresholds: "Drag a threshold to see a rerun’s count. Grey rows fail another rule. Bars use a square-root scale.",
  Overlap: "“Alone” counts the rows that match no other rule. A column of dots is a set of rules that match together.",
  Duplicates: "The least similar matches come first, each with its similarity to the earliest row of its group.",
  Models: "Results by report model and by judge. Signals are means, and ranges are 95% confidence intervals.",
  Rows: "A sample for each reason, checked for personal data before it was stored.",
};
const annotationCards = audit.histograms.filter((histogram) => histogram.is_annotation).map(renderHistogramCard);
const sections = Object.entries({
  Funnel: Object.entries(audit.kept).map(renderFunnel),
  Topics: [audit.topics && renderTopics()],
  Breakdowns: [audit.breakdowns.length > 0 && renderBreakdowns()],
  Annotations: [annotationCards.length > 0 && create(".grid.small", annotationCards)],
  Thresholds: renderThresholds(),
  Overlap: renderOverlaps(),
  Duplicates: renderDuplicates(),
  Models: [renderWriters(), renderJudges()],
  Rows: [renderRowBrowser()],
}).filter(([, content]) => content.flat().some(Boolean));

const renderStat = (value, label) => create(".stat", create("b", value), create("span.muted", label));
const { sent, cached } = audit.model_calls;
const links = sections.map(([name]) => createSectionLink(name));
const pendingCount = sum(audit.funnel.map((step) => step.pending));
const startTime = create("span.muted", `${audit.started.slice(0, 16).replace("T", " ")} UTC`);
const main = create(
  "main",
  create("header.title", create("h1", audit.recipe), audit.version && create("code", audit.version), startTime),
  audit.problem &&
    create("p.problem", `This run ${audit.stopped ? "is incomplete, and " : ""}made no version. ${audit.problem}`),
  create(
    ".card.stats",
    renderStat(formatCount(audit.rows.read), "rows read"),
    Object.entries(audit.kept).map(([dataset, count]) => renderStat(formatCount(count), `kept in ${dataset}`)),
    renderStat(formatCount(sum(audit.funnel.map((step) => step.failed))), "failed"),
    pendingCount > 0 && renderStat(formatCount(pendingCount), "pending"),
    renderStat(formatDuration(audit.seconds), "elapsed"),
    sent + cached > 0 &&
      renderStat(formatCost(audit.cost_usd), `${formatCount(sent)} calls, ${formatCount(cached)} cached`),
  ),
  sections.map(([name, content]) => {
    const heading = assign(create("h2", name), { tabIndex: -1 });
    const section = create("section", heading, create("p.description", DESCRIPTIONS[name]), content);
    return assign(section, { id: name.toLowerCase() });
  }),
);

document.title = `Audit of ${audit.recipe}`;
document.body.append(create("nav", create("", create("b", "curation"), links)), main, overridesBar, dialog);
startNavigation();
