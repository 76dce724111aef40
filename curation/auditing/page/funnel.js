const listOutcomes = ({ dropped, failures, pending }) => [
  ...Object.entries(dropped).map(([reason, count]) => ({ status: "dropped", reason, count })),
  ...Object.entries(failures).map(([reason, count]) => ({ status: "failed", reason, count })),
  ...(pending ? [{ status: "pending", reason: "budget_exhausted", count: pending }] : []),
];

/** The funnel of one dataset: a line for each step, and one for the kept rows. */
function renderFunnel([dataset, keptCount]) {
  const steps = audit.funnel.filter((step) => step.dataset === dataset);
  const passed = [...steps.slice(1).map((step) => step.rows_in), keptCount]; // A step may expand its rows.
  const totals = steps.map((step, index) => passed[index] + sum(listOutcomes(step).map(({ count }) => count)));
  const maxCount = Math.max(1, ...totals);
  const notes = [...new Set(steps.flatMap((step) => (step.notes ?? []).map((note) => `${step.name}: ${note}`)))];
  const headers = [create(".number", "rows in"), create(".reasons", "removed"), create(".cost", "time, cost")];
  return create(
    ".card.funnel",
    create(".step.head", create("h3.name", dataset), create(".track"), headers),
    steps.map((step, index) => renderStep(step, passed[index], totals[index], maxCount)),
    create(
      ".step.total",
      create(".name", "kept"),
      create(".track", createBar("kept", keptCount / maxCount)),
      create(".number", formatCount(keptCount)),
      create(".reasons", keptCount > 0 && createButton("chip.kept", () => filterRows({ dataset }), "see rows")),
    ),
    notes.length > 0 && createList("ul.notes", notes),
  );
}

function renderStep(step, passedCount, totalCount, maxCount) {
  const outcomes = listOutcomes(step);
  const chips = outcomes.map(({ status, reason, count }) => {
    const onclick = () => filterRows({ dataset: step.dataset, step: step.name, reason });
    const label = [status !== "dropped" && `${status}: `, formatName(reason), create("b", formatCount(count))];
    const title = `${formatPercent(count, totalCount)} of the rows in ${step.name}`;
    return assign(createButton(`chip.${status}`, onclick, label), { title });
  });
  const bars = outcomes.map(({ status, count }) => createBar(status, count / maxCount));
  const condition = audit.conditions[`${step.dataset}.${step.name}`];
  const cost = step.cost_usd > 0 && create("b", formatCost(step.cost_usd));
  return create(
    ".step",
    create(".name", step.name),
    create(".track", passedCount > 0 && createBar("passed", passedCount / maxCount), bars),
    create(".number", formatCount(step.rows_in)),
    create(".reasons", chips, condition && create("code.muted", condition)),
    create(".cost", step.reused ? "reused" : formatDuration(step.seconds), cost),
  );
}
