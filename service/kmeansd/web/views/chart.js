// Draws a result's projection, and its scores for each k, on a canvas.

import { rounded } from "./format.js";

const MAX_NUMBERED = 30;
const MAP_MARGIN = 76; // pixels, which hold the axis's name and "-10,000"
const K_AXIS = "Number of clusters";
const FONT = "12px system-ui, sans-serif";

const painters = new Map();
const repaint = (canvas) => canvas.clientWidth && painters.get(canvas)();
const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => repaint(target)));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => [...painters.keys()].forEach(repaint));

function keepPainted(canvas, bounds, axes, paint) {
  painters.set(canvas, () => paint(new Chart(canvas, bounds, axes)));
  resizes.observe(canvas);
  repaint(canvas);
}

/** [low, high] for x and for y, with a margin. */
export function boundsOf(points) {
  return [0, 1].map((axis) => {
    const low = points.reduce((least, point) => Math.min(least, point[axis]), Infinity);
    const high = points.reduce((most, point) => Math.max(most, point[axis]), -Infinity);
    const margin = (high - low) * 0.05 || Math.max(Math.abs(high) * 0.1, 1);
    return [low - margin, high + margin];
  });
}

/** A km then takes as many pixels along both axes. */
function widenToOneScale(bounds, lengths) {
  const perPixel = Math.max(...bounds.map(([low, high], axis) => (high - low) / lengths[axis]));
  return bounds.map(([low, high], axis) => [-1, 1].map((side) => (low + high + side * perPixel * lengths[axis]) / 2));
}

function ticksOf([low, high], most, leastStep = 0) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = Math.max(unit * [1, 2, 5, 10].find((times) => times * unit * most >= high - low), leastStep);
  const values = Array.from({ length: Math.ceil(most) + 1 }, (_, index) => (Math.ceil(low / step) + index) * step);
  return values.filter((value) => value <= high).map((value) => ({ value, text: rounded(value, step) }));
}

class Chart {
  constructor(canvas, bounds, { names: [xName, yName], isMap }) {
    const { clientWidth: width, clientHeight: height } = canvas;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const style = getComputedStyle(canvas);
    for (const name of ["ink", "muted", "rule", "card"]) this[name] = style.getPropertyValue(`--${name}`);
    this.pen = Object.assign(canvas.getContext("2d"), { font: FONT, textBaseline: "middle" });
    this.pen.scale(devicePixelRatio, devicePixelRatio);

    const widest = (ticks) => Math.max(0, ...ticks.map(({ text }) => this.pen.measureText(text).width));
    const box = { left: MAP_MARGIN, right: width - 8, top: 6, bottom: height - 42 };
    if (isMap) bounds = widenToOneScale(bounds, [box.right - box.left, box.bottom - box.top]);
    const yTicks = yName ? ticksOf(bounds[1], height / 50) : [];
    if (!isMap) box.left = widest(yTicks) + (yName ? 30 : 8);
    const room = (box.right - box.left) / (widest(ticksOf(bounds[0], 8)) + 36);
    const xTicks = ticksOf(bounds[0], Math.max(Math.min(room, 10), 2), xName === K_AXIS ? 1 : 0);
    const share = (value, [low, high]) => (value - low) / (high - low);
    this.at = ([x, y]) => [
      box.left + share(x, bounds[0]) * (box.right - box.left),
      box.bottom - share(y, bounds[1]) * (box.bottom - box.top),
    ];
    this.drawGrid(bounds, xTicks, yTicks);
    this.write(this.cut(xName, box.right - box.left), (box.left + box.right) / 2, height - 9, this.ink);
    this.pen.rotate(-Math.PI / 2);
    this.write(this.cut(yName, box.bottom), -(box.top + box.bottom) / 2, 9, this.ink);
    this.pen.rotate(Math.PI / 2);
  }

  drawGrid([[left, right], [bottom, top]], xTicks, yTicks) {
    for (const { value, text } of xTicks) {
      const [x, y] = this.at([value, bottom]);
      this.line(
        [
          [value, bottom],
          [value, top],
        ],
        this.rule,
      );
      this.write(text, x, y + 13, this.muted);
    }
    for (const { value, text } of yTicks) {
      const [x, y] = this.at([left, value]);
      this.line(
        [
          [left, value],
          [right, value],
        ],
        this.rule,
      );
      this.write(text, x - 6, y, this.muted, "right");
    }
  }

  cut(text, room) {
    const fitting = (text.length * room) / this.pen.measureText(text).width;
    return fitting < text.length ? `${text.slice(0, fitting - 3)}…` : text;
  }

  write(text, x, y, fillStyle, textAlign = "center") {
    Object.assign(this.pen, { fillStyle, textAlign }).fillText(text, x, y);
  }

  line(points, strokeStyle) {
    Object.assign(this.pen, { strokeStyle, lineWidth: 1 }).beginPath();
    for (const point of points) this.pen.lineTo(...this.at(point));
    this.pen.stroke();
  }

  dot(point, radius, fillStyle, rim) {
    Object.assign(this.pen, { fillStyle }).beginPath();
    this.pen.arc(...this.at(point), radius, 0, 2 * Math.PI);
    this.pen.fill();
    if (rim) Object.assign(this.pen, { strokeStyle: rim, lineWidth: radius / 5 }).stroke();
  }

  cross(point, reach) {
    const [x, y] = this.at(point);
    this.pen.fillStyle = this.ink;
    this.pen.fillRect(x - reach, y - 0.5, 2 * reach, 1);
    this.pen.fillRect(x - 0.5, y - reach, 1, 2 * reach);
  }
}

/** With `frames`, draws the last of them, and the centres' paths through the others. */
export function drawClusters(canvas, projection, bounds, frames = []) {
  const { points, colors } = projection;
  const { labels, centers } = frames.at(-1) ?? projection;
  const isNumbered = centers.length <= MAX_NUMBERED;
  const path = frames.filter((frame) => frame.centers.length === centers.length);
  keepPainted(canvas, bounds, { names: projection.axes, isMap: projection.is_map }, (chart) => {
    const radius = Math.min(Math.max(canvas.clientWidth / Math.sqrt(points.length) / 7, 1.6), 4);
    chart.pen.globalAlpha = 0.72;
    points.forEach((point, row) => chart.dot(point, radius, colors[labels[row]]));
    centers.forEach((_, cluster) =>
      chart.line(
        path.map((frame) => frame.centers[cluster]),
        chart.ink,
      ),
    );
    chart.pen.globalAlpha = 1;
    path[0]?.centers.forEach((start) => chart.dot(start, 3, chart.card, chart.ink));
    projection.true_centers?.forEach((center) => chart.cross(center, isNumbered ? 18 : 8));
    chart.pen.font = `bold ${FONT}`;
    centers.forEach((center, cluster) => {
      chart.dot(center, isNumbered ? 10 : 3.5, chart.ink, isNumbered ? colors[cluster] : chart.card);
      if (isNumbered) chart.write(cluster, ...chart.at(center), chart.card);
    });
  });
}

/** `curve` holds [k, score] pairs. */
export function drawScores(canvas, name, curve, chosen) {
  keepPainted(canvas, boundsOf(curve), { names: [K_AXIS, name] }, (chart) => {
    chart.line(curve, chart.muted);
    for (const point of curve) chart.dot(point, 2.5, chart.ink);
    for (const point of curve.filter(([k]) => k === chosen)) chart.dot(point, 6, "#dc4b55");
  });
}
