const MIN_CELL_SHARE = 0.1; // of the mean cell's area, so that every topic can be selected
const MIN_LABEL_PIXELS = 9;
const RANKED_TOPICS = 12;
const TOPIC_EXAMPLES = 4;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ESTIMATE_NOTE = "≈ is estimated from the rows that were removed earlier and resemble the topic.";

const topics = audit.topics?.values ?? [];
const topicRowCount = sum(topics.map((topic) => topic.rows));
const getTopicName = ({ name, value }) => name ?? `Topic ${value}`;
const formatTopicSize = ({ rows }) => `${formatCount(rows)} rows, ${formatPercent(rows, topicRowCount)}`;
const getSelectedTopic = () => topics.find((topic) => `${topic.value}` === getState().topic);
const getColorKey = () => (Object.hasOwn(topics[0].steps, getState().color) ? getState().color : "");
const selectTopic = (topic) => replaceState({ topic: `${topic?.value ?? ""}` });

function renderTopics() {
  const map = assign(create(".topic-map"), { role: "listbox", ariaLabel: "Topics; use the arrow keys", tabIndex: 0 });
  const [panel, legend] = [create(".topic-panel"), create(".legend.muted")];
  const options = Object.keys(topics[0].steps).map((key) => new Option(`Drop rate in ${formatStepKey(key)}`, key));
  const select = createSelect("Colour by", [new Option("Topic", ""), options], () =>
    replaceState({ color: select.value }),
  );
  let cells = [];
  function updateTopics() {
    const [selected, key] = [getSelectedTopic(), getColorKey()];
    const rates = topics.map((topic) => (key ? getDropRate(topic.steps[key]) : 0));
    const minRate = Math.min(0.99, ...rates);
    const maxRate = Math.max(minRate + 0.01, ...rates);
    select.value = key;
    map.classList.toggle("by-rate", Boolean(key));
    for (const { topic, element, caption } of cells) {
      element.ariaSelected = topic === selected;
      element.style.setProperty("--rate", (rates[topics.indexOf(topic)] - minRate) / (maxRate - minRate));
      caption.textContent = key ? formatDropRate(topic.steps[key]) : formatCount(topic.rows);
    }
    map.setAttribute("aria-activedescendant", selected ? `topic-${selected.value}` : "");
    setChildren(legend, key && [formatPercent(minRate, 1), create("i"), formatPercent(maxRate, 1)]);
    setChildren(panel, selected ? renderTopicDetails(selected, map) : renderTopicRanking(key, map));
  }
  new ResizeObserver(() => {
    if (!map.clientWidth) return;
    cells = drawCells(map);
    updateTopics();
  }).observe(map);
  map.onkeydown = (event) => moveSelection(event, cells);
  onStateChange(["topic", "color"], updateTopics);
  const controls = create("label.filters", create("span.muted", "Colour by"), select, legend);
  return create(".card", controls, create(".topics", map, panel));
}

function drawCells(map) {
  const { clientWidth: width, clientHeight: height } = map;
  const minSize = (MIN_CELL_SHARE * topicRowCount) / topics.length;
  const items = topics.map(({ x, y, rows }) => ({ x, y, size: Math.max(rows, minSize) }));
  const cells = layOutCells(items, width, height).map((cell, index) => {
    const [topic, { polygon, x, y }] = [topics[index], cell];
    const caption = create("small");
    const label = assign(renderCellLabel(topic, caption, cell), { ariaHidden: true });
    const shape = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
    shape.setAttribute("points", polygon.join(" "));
    const title = `${getTopicName(topic)}: ${formatTopicSize(topic)}`;
    const element = create(".topic", setChildren(document.createElementNS(shape.namespaceURI, "svg"), shape), label);
    const onclick = () => selectTopic(topic === getSelectedTopic() ? null : topic);
    assign(element, { id: `topic-${topic.value}`, role: "option", title, onclick });
    element.style.setProperty("--hue", (Math.atan2(y / height - 0.5, x / width - 0.5) * 180) / Math.PI);
    element.style.setProperty("--distance", Math.hypot(y / height - 0.5, x / width - 0.5));
    return { topic, element, caption, x, y };
  });
  setChildren(
    map,
    cells.map((cell) => cell.element),
  );
  return cells;
}

/** Fit up to three keywords and `caption` into the cell. A small cell gets the first keyword, or no label. */
function renderCellLabel(topic, caption, { polygon, x, y, area }) {
  const keywords = getTopicName(topic).split(", ").slice(0, 3);
  const label = create(
    ".topic-label",
    keywords.map((keyword, rank) => create(rank ? "span" : "b", keyword)),
    caption,
  );
  const nearCentroid = clipPolygon(
    polygon,
    polygon.map((point) => point[1] - y - 1),
  );
  const chord = clipPolygon(
    nearCentroid,
    nearCentroid.map((point) => y - 1 - point[1]),
  ).map((point) => point[0]);
  const width = Math.max(0, 1.9 * Math.min(x - Math.min(...chord), Math.max(...chord) - x));
  const getFittingSize = (text) => width / (0.66 * Math.max(...text.split(" ").map((word) => word.length)));
  const fontSize = Math.min(20, Math.sqrt(area) / 6.6, getFittingSize(keywords.join(" ")));
  label.classList.toggle("compact", fontSize < MIN_LABEL_PIXELS);
  label.hidden = width < 3 * MIN_LABEL_PIXELS || area < 7 * MIN_LABEL_PIXELS ** 2;
  assign(label.style, {
    left: `${x}px`,
    top: `${y}px`,
    width: `${width}px`,
    fontSize: `${Math.max(fontSize, MIN_LABEL_PIXELS)}px`,
  });
  return label;
}

/** An arrow key selects the nearest cell in its direction, or the largest topic if none is selected. */
function moveSelection(event, cells) {
  if (event.key === "Escape") return selectTopic(null);
  if (!Object.hasOwn(ARROW_DIRECTIONS, event.key) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const current = cells.find((cell) => cell.topic === getSelectedTopic());
  if (!current) return selectTopic(topics[0]);
  const [dx, dy] = ARROW_DIRECTIONS[event.key];
  const getProgress = ({ x, y }) => (x - current.x) * dx + (y - current.y) * dy;
  const getCost = (cell) => Math.hypot(cell.x - current.x, cell.y - current.y) ** 2 / getProgress(cell);
  const [next = current] = cells.filter((cell) => getProgress(cell) > 0).sort((a, b) => getCost(a) - getCost(b));
  selectTopic(next.topic);
}

const renderBarRow = (label, className, share, value) => [
  create("span.text", label),
  create("span.muted", value),
  create(".track", share > 0 && createBar(className, share)),
];

/** All topics by size or, if `key` names a step, by its drop rate. */
function renderTopicRanking(key, map) {
  const getValue = (topic) => (key ? getDropRate(topic.steps[key]) : topic.rows);
  const ranked = topics.toSorted((a, b) => getValue(b) - getValue(a));
  const buttons = ranked.map((topic) => {
    const value = key ? formatDropRate(topic.steps[key]) : formatCount(topic.rows);
    const content = renderBarRow(
      getTopicName(topic),
      key ? "dropped" : "passed",
      getValue(topic) / getValue(ranked[0]),
      value,
    );
    return createButton("bar-row", () => (selectTopic(topic), map.focus({ preventScroll: true })), content);
  });
  const collapsed = buttons.splice(RANKED_TOPICS);
  return [
    create(
      "h3",
      key
        ? `Highest drop rates in ${formatStepKey(key)}`
        : `${topics.length} topics in ${formatCount(topicRowCount)} rows`,
    ),
    create("", buttons),
    collapsed.length > 0 && createDetails(`More topics (${collapsed.length})`, collapsed),
    topics[0].steps[key]?.is_estimate && create("p.muted", ESTIMATE_NOTE),
  ];
}

function renderTopicDetails(topic, map) {
  const isMember = (row) => (row.signals.topic_id ?? row.estimated_topic_id) === topic.value;
  const members = topic.name ? dedupeByTitle(audit.examples.filter((row) => isMember(row) && getRowText(row))) : [];
  members.sort((a, b) => (b.signals.topic_typicality ?? -1) - (a.signals.topic_typicality ?? -1));
  const examples = members
    .slice(0, TOPIC_EXAMPLES)
    .map((row) =>
      createButton(
        "example",
        () => openRow(row),
        create("span.text", getTitle(row)),
        row.status !== "kept" && renderOutcome(row),
      ),
    );
  const rates = Object.entries(topic.steps).map(([key, counts]) => {
    const overall = sumStepCounts(topics, key);
    const [label, value, track] = renderBarRow(
      formatStepKey(key),
      "dropped",
      getDropRate(counts),
      formatDropRate(counts),
    );
    track.append(setPercent(create("i.mean"), "left", getDropRate(overall)));
    const title = `${formatCount(counts.removed)} of ${formatCount(counts.reached)} rows; ${formatDropRate(overall)} in all topics`;
    return assign(create(".bar-row.inline", label, value, track), { title });
  });
  const hasEstimates = Object.values(topic.steps).some((counts) => counts.is_estimate);
  return [
    create(
      "header",
      create("h3.text", getTopicName(topic)),
      createButton("link", () => (selectTopic(null), map.focus({ preventScroll: true })), "All topics"),
      create("p.muted", `${formatTopicSize(topic)} · ${formatCount(topic.kept)} kept in ${audit.topics.dataset}`),
    ),
    create(
      "",
      create("h4", "Examples"),
      topic.name ? examples : create("p.muted", "Too few users for a name or examples."),
    ),
    rates.length > 0 && create("", create("h4", "Drop rate by step"), rates),
    rates.length > 0 && create("p.muted", "A tick is the rate in all topics. ", hasEstimates && ESTIMATE_NOTE),
  ];
}
