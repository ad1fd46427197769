// A card for each segment, or a swatch for each colour of a photo.

import { byId, element, say } from "./dom.js";
import { counted, percent, rounded } from "./format.js";

export const MAX_SEGMENTS = 60;
const MAX_SWATCHES = 256;
const FULL_BAR = 2.5; // standard deviations
const NOTES = {
  means: "Each figure is the segment's mean or share, against that of all rows.",
  stability:
    "Stability is how well a segment recurs when the rows are resampled: over 0.85 is steady, and under 0.6 is not.",
  typical: "Typical rows are those nearest its centre; the first row of data is row 0.",
  centres:
    "Each figure is the segment's centre, against the average of the centres. " +
    "In a column that was put on a log scale, these differ from the rows' means.",
};

export function drawSegments({ model: { kind, segments, colors }, answer }) {
  const isPhoto = kind === "image";
  const shown = segments.slice(0, isPhoto ? MAX_SWATCHES : MAX_SEGMENTS);
  const items = shown.map((segment) => paint((isPhoto ? buildSwatch : buildCard)(segment), colors[segment.cluster]));
  byId("swatches").replaceChildren(...(isPhoto ? items : []));
  byId("segments").replaceChildren(...(isPhoto ? [] : items));
  const notes = isPhoto
    ? []
    : answer
      ? [NOTES.means, answer.stability && NOTES.stability, NOTES.typical]
      : [NOTES.centres];
  if (shown.length < segments.length)
    notes.push(`The first ${shown.length} of ${counted(segments.length, "cluster")} are shown.`);
  say("segments-note", notes.filter(Boolean).join(" "));
}

export function paint(target, color) {
  target.style.setProperty("--color", color);
  return target;
}

export const buildNumber = (cluster) => element("span", { className: "number" }, cluster);

function buildSwatch({ name, share }) {
  return element(
    "li",
    { className: "swatch" },
    element("i"),
    element("code", {}, name),
    element("small", {}, percent(share)),
  );
}

const buildNote = (text) => element("p", { className: "muted" }, text);

/** A model that was opened from a file has only the name, share, traits and perhaps size. */
function buildCard(segment) {
  const { size, share, stability, traits, words, common_values: values = [], typical_rows: rows } = segment;
  const facts = [
    size !== undefined && counted(size, "row"),
    percent(share),
    stability !== undefined && `stability ${stability.toFixed(2)}`,
  ];
  const parts = [
    element("h3", {}, buildNumber(segment.cluster), " ", segment.name),
    buildNote(facts.filter(Boolean).join(" · ")),
    ...traits.slice(0, 4).map(buildTraitRow),
    ...values.slice(0, Math.max(2, 4 - traits.length)).map(buildValueRow),
    words && element("p", {}, `Distinctive words: ${words.join(", ")}`),
    rows?.length && buildNote(describeTypicalRows(segment)),
  ];
  return element("article", { className: "card segment", title: segment.summary ?? "" }, ...parts.filter(Boolean));
}

function describeTypicalRows({ typical_rows: rows, examples, example_column: column }) {
  const numbers = `Typical row numbers: ${rows.join(", ")}`;
  return examples.length
    ? `${numbers}\nTheir ${column.replace(/^#(?=\d+$)/, "column #")}: ${examples.join(" · ")}`
    : numbers;
}

function buildFactRow(name, value, aside, ...rest) {
  const figures = element("span", {}, element("b", {}, value), " ", element("span", { className: "muted" }, aside));
  return element("div", { className: "trait" }, element("span", {}, name), figures, ...rest);
}

function buildTraitRow({ column, mean, overall_mean: overall, deviations, dates }) {
  const spread = Math.abs((mean - overall) / deviations);
  const reach = Math.min(Math.abs(deviations) / FULL_BAR, 1) * 50;
  const fill = element("i");
  Object.assign(fill.style, { width: `${reach}%`, left: `${deviations > 0 ? 50 : 50 - reach}%` });
  const bar = element("div", { className: "bar" }, fill);
  const [own, others] = dates ?? [rounded(mean, spread), rounded(overall, spread)];
  return buildFactRow(column, own, `vs ${others}`, bar);
}

function buildValueRow({ column, value, share, overall_share: overall }) {
  return buildFactRow(`${column}: ${value}`, percent(share), `vs ${percent(overall)}`);
}
