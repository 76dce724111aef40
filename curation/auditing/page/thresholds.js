const BOUNDARY_ROW_COUNT = 2;
const MIN_DRAG_PIXELS = 8;
const overrides = new Map();
const overridesBar = assign(create(".overrides"), { hidden: true });

function renderThresholds() {
  const { adjustable = [], other = [] } = Object.groupBy(audit.histograms, ({ setting, is_annotation }) =>
    setting ? "adjustable" : is_annotation ? "annotations" : "other",
  );
  adjustable.sort((a, b) => isInactive(a) - isInactive(b));
  const cards = other.map(renderHistogramCard);
  return [
    adjustable.length > 0 && create(".grid", adjustable.map(renderThresholdCard)),
    other.length > 0 && createDetails(`Signals without a threshold (${other.length})`, create(".grid.small", cards)),
  ];
}

const renderHistogramCard = (histogram) => create(".card", renderHeader(histogram), renderChart(histogram).element);

/** Whether no row is beyond the threshold. */
function isInactive({ bars, stops: edges, value, drops }) {
  const index = edges.indexOf(value) + 1;
  return value === null || !sum(drops === "below" ? bars.slice(0, index) : bars.slice(index));
}

const renderHeader = ({ signal, step, of: datasets }) =>
  create("header", create("h3", formatName(signal)), create("span.muted", `${step} · ${datasets.join(", ")}`));

/** Bar i ends at edge i. Heights use a square-root scale, so that a thin tail is visible beside a peak. */
function renderChart({ bars, blocked, stops: edges, is_integer: isInteger }) {
  const isDiscrete = isInteger && edges.at(-1) - edges[0] === edges.length - 1; // Each bar has one value.
  const maxCount = Math.max(...bars);
  const columns = bars.map((count, index) => {
    const from = index > 0 ? ` from ${formatValue(edges[index - 1])}` : "";
    const to = index < edges.length ? ` to ${formatValue(edges[index])}` : "";
    const bar = create(".bar", blocked[index] > 0 && setPercent(create(".blocked"), "height", blocked[index] / count));
    const column = create(".column", count > 0 && setPercent(bar, "height", Math.sqrt(count / maxCount)));
    return assign(column, {
      title: `${formatCount(count)} rows${isDiscrete ? ` at ${edges[0] + index - 1}` : from + to}`,
    });
  });
  const moveToEdge = (element, index) => setPercent(element, "left", (index + 1) / bars.length);
  const tickIndices = isDiscrete && edges.length < 15 ? [...edges.keys()].slice(0, -2) : chooseTicks(edges);
  const ticks = tickIndices.map((index) =>
    moveToEdge(create("span", formatValue(edges[index])), index + (isDiscrete ? 0.5 : 0)),
  );
  const plot = create(".plot", columns);
  return { element: create(".chart", plot, create(".axis", ticks)), plot, columns, moveToEdge };
}

/** Return the indices of the edges to label: round numbers first, and at least 1/7 of the axis apart. */
function chooseTicks(edges) {
  const digits = edges.map((edge) => edge.toExponential().replace(/e.*|\D/g, ""));
  const costs = digits.map(
    (text, index) => 3 * text.length + (text <= "1" && Number.isInteger(edges[index]) ? 0 : 1 + (text % 2)),
  );
  const ticks = [];
  for (const index of [...edges.keys()].sort((a, b) => costs[a] - costs[b])) {
    const isCandidate = digits[index].length === 1 || ticks.length < 3;
    if (isCandidate && ticks.every((tick) => Math.abs(tick - index) > edges.length / 7)) ticks.push(index);
  }
  return ticks;
}

function renderThresholdCard(histogram) {
  const { stops: edges, datasets, drops, value, setting, unmeasured, uncounted } = histogram;
  const { element, plot, columns, moveToEdge } = renderChart(histogram);
  const [min, max] = (histogram.range ?? [edges[0], edges.at(-1)]).map((edge) => edges.indexOf(edge));
  const initialIndex = value === null ? (drops === "below" ? min : max) : edges.indexOf(value);
  const [handle, result] = [create(".handle"), create(".result")];
  const [command, boundary] = [create(".command"), create(".boundary")];
  const slider = assign(create("input"), { type: "range", min, max, ariaLabel: setting });
  const resetButton = createButton("link", resetThreshold, "reset");

  function selectEdge(index, isChanged) {
    const threshold = value === null && !isChanged ? null : edges[index];
    const isRejected = (barIndex) => threshold !== null && barIndex <= index === (drops === "below");
    assign(slider, { value: index, ariaValueText: `${threshold ?? "off"}` });
    moveToEdge(handle, index).replaceChildren(create("span", formatValue(threshold ?? "off")));
    columns.forEach((column, barIndex) => column.classList.toggle("rejected", isRejected(barIndex)));
    boundary.replaceChildren(...renderBoundaryRows(histogram, threshold));
    if (!datasets) return command.replaceChildren(create("span.muted", `Rerun to evaluate another ${setting}.`));
    result.replaceChildren(...renderPassingCount(histogram, isChanged ? index : null));
    const option = `--set ${setting}=${threshold}`;
    command.replaceChildren(create("code", option), isChanged ? resetButton : "");
    isChanged ? overrides.set(setting, threshold) : overrides.delete(setting);
    updateOverridesBar();
  }

  function resetThreshold() {
    selectEdge(initialIndex, false);
    saveOverrides();
    slider.focus({ preventScroll: true });
  }

  const moveThreshold = (index) => selectEdge(index, edges[index] !== value);
  assign(slider, { oninput: () => moveThreshold(slider.valueAsNumber), onchange: saveOverrides });
  onStateChange(["set"], (state) => {
    const index = edges.findIndex((edge) => state.set.split(" ").includes(`${setting}=${edge}`));
    index >= min && index <= max ? moveThreshold(index) : selectEdge(initialIndex, false);
  });
  plot.append(moveToEdge(create(".origin"), initialIndex), handle);
  if (datasets) {
    plot.append(slider);
    listenForDrag(plot, (share) => moveThreshold(clamp(Math.round(share * columns.length) - 1, min, max)));
  }
  const notes = create(
    "p.muted",
    `Drops rows ${drops} the threshold.`,
    unmeasured > 0 && ` ${formatCount(unmeasured)} have no value.`,
    uncounted?.length > 0 && ` It also applies to ${uncounted.join(" and ")}, which is not counted here.`,
  );
  const card = create(".card.threshold", renderHeader(histogram), result, element, command, notes, boundary);
  card.dataset.setting = setting;
  return card;
}

const listOverrides = () => [...overrides].map(([setting, threshold]) => `${setting}=${threshold}`);
const saveOverrides = () => replaceState({ set: listOverrides().join(" ") });

/** Call `onDrag` with the pointer's position in `plot`, from 0 to 1. A touch must first move sideways. */
function listenForDrag(plot, onDrag) {
  plot.onpointerdown = (start) => {
    if (start.button) return;
    let isDragging = start.pointerType === "mouse";
    plot.onpointermove = ({ clientX, clientY }) => {
      isDragging ||=
        Math.abs(clientX - start.clientX) > Math.max(MIN_DRAG_PIXELS, 2 * Math.abs(clientY - start.clientY));
      const { left, width } = plot.getBoundingClientRect();
      if (isDragging) onDrag((clientX - left) / width);
    };
    plot.setPointerCapture(start.pointerId);
    plot.onpointermove(start);
  };
  plot.onpointerup = plot.onpointercancel = () => {
    plot.onpointermove = null;
    saveOverrides();
  };
}

/** The number of rows that pass the step with the threshold at edge `index`, or in the actual run if it is null. */
function renderPassingCount({ datasets, step }, index) {
  const countPassing = ({ passed, passing }) => (index === null ? passed : passing[index]);
  const sumDatasets = (getCount) => sum(Object.values(datasets).map(getCount));
  const [passing, reached] = [sumDatasets(countPassing), sumDatasets(({ reached }) => reached)];
  const delta = passing - sumDatasets(({ passed }) => passed);
  const details = Object.entries(datasets).map(([name, counts]) => `${name} ${formatCount(countPassing(counts))}`);
  const [status, sign] = delta > 0 ? ["kept", "+"] : ["dropped", "−"];
  return [
    create("b.passing", formatCount(passing)),
    create("span.muted", `of ${formatCount(reached)} pass ${step}`, details.length > 1 && ` (${details.join(", ")})`),
    delta ? create(`span.chip.${status}`, sign, formatCount(Math.abs(delta))) : "",
  ];
}

/** The sampled rows nearest to `threshold` on each side, among those that no other rule rejects. */
function renderBoundaryRows({ setting, drops }, threshold) {
  const sign = drops === "below" ? 1 : -1;
  const rows = dedupeByTitle(audit.examples.filter((row) => typeof row.deciding[setting] === "number"));
  rows.sort((a, b) => sign * (a.deciding[setting] - b.deciding[setting]));
  const index = rows.filter((row) => threshold !== null && sign * row.deciding[setting] < sign * threshold).length;
  const renderLink = (row, status) => renderRowLink(row, formatValue(row.deciding[setting]), getTitle(row), status);
  return [
    ...rows.slice(Math.max(0, index - BOUNDARY_ROW_COUNT), index).map((row) => renderLink(row, "dropped")),
    ...rows.slice(index, index + BOUNDARY_ROW_COUNT).map((row) => renderLink(row, "kept")),
  ];
}

function updateOverridesBar() {
  const options = create(
    "code",
    listOverrides()
      .map((override) => `--set ${override}`)
      .join(" "),
  );
  const copyButton = createButton("primary", copyOptions, "Copy");
  function copyOptions() {
    getSelection().selectAllChildren(options); // The text stays selected if clipboard access is denied.
    navigator.clipboard?.writeText(options.textContent).then(
      () => (copyButton.textContent = "Copied"),
      () => {},
    );
  }
  overridesBar.hidden = !overrides.size;
  overridesBar.replaceChildren(create("span.muted", "Run again with"), options, copyButton);
}
