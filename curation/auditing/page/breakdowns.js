const VISIBLE_VALUES = 12;
const MIN_Z_SCORE = 4;

const getDropRate = ({ removed, reached }) => (reached ? removed / reached : 0);
const formatDropRate = ({ removed, reached, is_estimate }) =>
  reached ? `${is_estimate ? "≈" : ""}${formatPercent(removed, reached)}` : "–";

/** `key` is `DATASET.STEP`. The first dataset's name is omitted. */
const formatStepKey = (key) => key.replace(`${audit.funnel[0].dataset}.`, "").replace(".", " · ");

function sumStepCounts(values, key) {
  const sumField = (field) => sum(values.map((item) => item.steps[key][field]));
  return { removed: sumField("removed"), reached: sumField("reached") };
}

function renderBreakdowns() {
  const getKey = ({ dataset, name }) => `${dataset}.${name}`;
  const isSignal = ({ step }) => step !== "read";
  const optionGroups = [...Map.groupBy(audit.breakdowns, (item) => `${item.dataset}.${item.step}`)].map(
    ([key, items]) => {
      const options = items.map((item) => new Option(formatName(item.name), getKey(item)));
      return assign(create("optgroup", options), { label: isSignal(items[0]) ? formatStepKey(key) : "input" });
    },
  );
  const select = createSelect("Break down by", optionGroups, () => replaceState({ breakdown: select.value }));
  const content = create(".breakdown");
  onStateChange(["breakdown"], (state) => {
    const breakdown = audit.breakdowns.find((item) => getKey(item) === state.breakdown) ?? audit.breakdowns[0];
    select.value = getKey(breakdown);
    showBreakdown(content, breakdown, VISIBLE_VALUES);
  });
  return create(".card", create("label.filters", create("span.muted", "Break down by"), select), content);
}

const formatCategory = (value) => (value === null ? "(none)" : value || "(empty)");

/** Numbers and ranges are listed in ascending order. Other values stay in order of frequency. */
function sortValues(values) {
  const getNumber = ({ value }) => (value === "<0" ? -1 : parseFloat(value?.replaceAll(",", "")));
  const { true: others = [], false: numbers = [] } = Object.groupBy(values, (item) => isNaN(getNumber(item)));
  return numbers.length > others.length ? [...numbers.sort((a, b) => getNumber(a) - getNumber(b)), ...others] : values;
}

function showBreakdown(container, breakdown, limit) {
  const { name } = breakdown;
  const values = sortValues(breakdown.values);
  const maxCount = breakdown.values[0].rows;
  const keys = Object.keys(values[0].steps);
  const [totalCount, keptCount] = ["rows", "kept"].map((field) => sum(values.map((item) => item[field])));
  const renderRate = (counts) => {
    const cell = create("span.rate", formatDropRate(counts));
    cell.style.setProperty("--rate", getDropRate(counts));
    return assign(cell, { title: `${formatCount(counts.removed)} of ${formatCount(counts.reached)} rows` });
  };
  const rows = values
    .slice(0, limit)
    .map(({ value, rows: count, kept, steps }) => [
      create("span.text", formatCategory(value)),
      create(
        ".track",
        kept > 0 && createBar("passed", kept / maxCount),
        kept < count && createBar("shared", (count - kept) / maxCount),
      ),
      formatCount(count),
      ...keys.map((key) => renderRate(steps[key])),
      formatPercent(kept, count),
    ]);
  const totals = keys.map((key) => renderRate(sumStepCounts(values, key)));
  rows.push(["all rows", "", formatCount(totalCount), ...totals, formatPercent(keptCount, totalCount)]);
  const otherKeys = keys.filter((key) => key !== `${breakdown.dataset}.${breakdown.step}`); // A step decides by its signal.
  function showAllValues() {
    showBreakdown(container, breakdown, Infinity);
    container.querySelector(".table-scroll").focus({ preventScroll: true });
  }
  const table = createTable(
    [formatName(name), "", "rows", ...keys.map(formatStepKey), `kept in ${breakdown.dataset}`],
    rows,
  );
  setChildren(
    container,
    renderLargestDisparity(values, otherKeys),
    assign(table, { tabIndex: 0, role: "region", ariaLabel: `Drop rates by ${name}` }),
    values.length > limit && createButton("link", showAllValues, `Show all ${values.length} values`),
  );
}

/** Name the value whose drop rate in one step most exceeds that of the other rows, by a two-proportion z-test. */
function renderLargestDisparity(values, keys) {
  const candidates = keys.flatMap((key) => {
    const total = sumStepCounts(values, key);
    const variance = getDropRate(total) * (1 - getDropRate(total));
    return values.map(({ value, steps: { [key]: counts } }) => {
      const others = { removed: total.removed - counts.removed, reached: total.reached - counts.reached };
      const error = Math.sqrt(variance * (1 / counts.reached + 1 / others.reached));
      return { key, value, counts, others, score: (getDropRate(counts) - getDropRate(others)) / error };
    });
  });
  const [largest] = candidates.filter(({ score }) => score > MIN_Z_SCORE).sort((a, b) => b.score - a.score);
  if (!largest) return null;
  const { key, value, counts, others } = largest;
  const [step, category] = [create("b", formatStepKey(key)), create("b.text", formatCategory(value))];
  return create(
    "p.disparity",
    step,
    ` removes ${formatDropRate(counts)} of `,
    category,
    `, and ${formatDropRate(others)} of the other rows.`,
  );
}
