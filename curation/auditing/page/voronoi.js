/* A Voronoi treemap: a power diagram whose weights are adjusted until each cell has its share of the area. */

const MOVING_ITERATIONS = 60;
const MAX_ITERATIONS = 150;
const MAX_AREA_ERROR = 0.1;

/** Return `{ polygon, x, y, area }` for each of `items`, which have `x`, `y` and `size`. (x, y) is the centroid. */
function layOutCells(items, width, height) {
  const totalSize = sum(items.map((item) => item.size));
  const sites = items.map((item) => ({ weight: 0, target: (width * height * item.size) / totalSize, item }));
  partitionSites(sites, 0, 0, width, height);
  const bounds = [
    [0, 0],
    [width, 0],
    [width, height],
    [0, height],
  ];
  for (const site of sites)
    site.others = sites.toSorted((a, b) => getDistance(site, a) - getDistance(site, b)).slice(1);
  const computeCells = () => sites.map((site) => measurePolygon(clipCell(bounds, site), site));
  let cells = computeCells();
  for (let iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
    const isAccurate = cells.every(({ area }, index) => Math.abs(area / sites[index].target - 1) < MAX_AREA_ERROR);
    if (iteration >= MOVING_ITERATIONS && isAccurate) break;
    const moveShare = Math.max(0, 0.7 * (1 - iteration / MOVING_ITERATIONS)); // Weights converge once sites are fixed.
    cells.forEach(({ x, y, area, perimeter }, index) => {
      const site = sites[index];
      const share = moveShare * Math.min(1, Math.sqrt(site.target) / 3 / getDistance(site, { x, y }));
      assign(site, { x: site.x + share * (x - site.x), y: site.y + share * (y - site.y) });
      // An empty cell gets the least weight at which it contains its site.
      if (!area) site.weight = Math.max(...site.others.map((other) => other.weight - getDistance(site, other) ** 2));
      // The area grows by at most perimeter / (2 * distance) per unit of weight, which limits the step.
      const distance = Math.min(width, ...site.others.slice(0, 12).map((other) => getDistance(site, other)));
      site.weight += (site.target - area) * Math.min(0.4, (2 * distance) / (perimeter || width + height));
    });
    cells = computeCells();
  }
  return cells;
}

/** Give each site a starting point by halving the rectangle recursively, which keeps neighbours together. */
function partitionSites(sites, left, top, width, height) {
  if (sites.length === 1) return assign(sites[0], { x: left + width / 2, y: top + height / 2 });
  const axis = width > height ? "x" : "y";
  const sorted = sites.toSorted((a, b) => a.item[axis] - b.item[axis]);
  const halves = [sorted.slice(0, sorted.length >> 1), sorted.slice(sorted.length >> 1)];
  const [firstArea, secondArea] = halves.map((half) => sum(half.map((site) => site.target)));
  const share = firstArea / (firstArea + secondArea);
  const [offsetX, offsetY] = axis === "x" ? [width * share, 0] : [0, height * share];
  partitionSites(halves[0], left, top, offsetX || width, offsetY || height);
  partitionSites(halves[1], left + offsetX, top + offsetY, width - offsetX, height - offsetY);
}

const getDistance = (a, b) => Math.sqrt((a.x - b.x) ** 2 + (a.y - b.y) ** 2);

/** Return the part of the convex `polygon` whose power distance to `site` is at most that to any other site. */
function clipCell(polygon, site) {
  let radius = Infinity;
  for (const other of site.others) {
    const distance = getDistance(site, other);
    const borderDistance = (distance ** 2 + site.weight - other.weight) / (2 * distance);
    if (borderDistance >= radius) continue;
    const project = ([x, y]) => ((x - site.x) * (other.x - site.x) + (y - site.y) * (other.y - site.y)) / distance;
    polygon = clipPolygon(
      polygon,
      polygon.map((point) => project(point) - borderDistance),
    );
    radius = Math.max(0, ...polygon.map(([x, y]) => getDistance(site, { x, y })));
  }
  return polygon;
}

/** Cut `polygon` along a line. `excesses` are its points' signed distances from the line; positive ones are removed. */
function clipPolygon(polygon, excesses) {
  if (excesses.every((excess) => excess <= 0)) return polygon;
  return polygon.flatMap((point, index) => {
    const nextIndex = (index + 1) % polygon.length;
    const [next, excess, nextExcess] = [polygon[nextIndex], excesses[index], excesses[nextIndex]];
    const crossing = point.map((value, axis) => value + ((next[axis] - value) * excess) / (excess - nextExcess));
    return [...(excess <= 0 ? [point] : []), ...(excess <= 0 !== nextExcess <= 0 ? [crossing] : [])];
  });
}

/** The shoelace formula. An empty `polygon` is positioned at `site`. */
function measurePolygon(polygon, site) {
  let [area, perimeter, momentX, momentY] = [0, 0, 0, 0];
  polygon.forEach(([x, y], index) => {
    const [nextX, nextY] = polygon[(index + 1) % polygon.length];
    const triangle = (x * nextY - nextX * y) / 2;
    area += triangle;
    perimeter += getDistance({ x, y }, { x: nextX, y: nextY });
    momentX += ((x + nextX) * triangle) / 3;
    momentY += ((y + nextY) * triangle) / 3;
  });
  const centroid = area > 1e-6 ? { x: momentX / area, y: momentY / area } : { x: site.x, y: site.y };
  return { polygon, area, perimeter, ...centroid };
}
