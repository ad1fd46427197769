// A model as the page knows it, whether it was just fitted or opened from a file, and the labels that it gives.
//
// It has an `id`, its own `file`, the `name` of what was opened, the `kind` of data, the `columns` and `width` that it
// needs, and for each cluster `sizes`, `colors` and `segments`. A segment is as in a result's profile.

import * as api from "./api.js";
import { keepStored } from "./data.js";

// These are the server's first colours, so that a model looks as it did when it was fitted.
const COLORS = [
  "#3b7dd8",
  "#f08c2e",
  "#2fa66a",
  "#dc4b55",
  "#9467d0",
  "#22b3c4",
  "#e377c2",
  "#a1764f",
  "#b5b522",
  "#7d8896",
];

const MAX_TRAITS = 4;
const MIN_DEVIATIONS = 0.1; // A shorter bar could hardly be seen.

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export function describeFitted(answer, { source, dataset }, file) {
  return {
    id: answer.model,
    file,
    name: source.name,
    kind: dataset.kind,
    columns: answer.columns?.filter(({ used }) => used).map(({ name }) => name),
    width: answer.centroids[0].length,
    isSparse: Boolean(dataset.nonzeros),
    sizes: answer.sizes,
    colors: answer.projection.colors,
    segments: answer.profile,
  };
}

export async function openModel(file, work) {
  const { id } = await api.uploadModel(file, work.signal);
  work.hold(id);
  const detail = await api.describe(id, work.signal);
  const { kind, columns: width, counts, sizes = counts, centroids } = detail;
  const colors = centroids.map((centroid, cluster) =>
    kind === "image" ? toHex(centroid) : COLORS[cluster % COLORS.length],
  );
  const [traits, total] = [findTraits(detail), sum(sizes)];
  const names = kind === "image" ? colors : (detail.names ?? sizes.map((_, cluster) => `Segment ${cluster}`));
  const segments = names.map((name, cluster) => ({
    cluster,
    name,
    size: detail.sizes?.[cluster],
    share: sizes[cluster] / total,
    traits: traits[cluster],
  }));
  return { id, file, name: file.name, kind, width, sizes, colors, segments };
}

const toHex = (channels) => `#${channels.map((each) => Math.round(each).toString(16).padStart(2, "0")).join("")}`;

/** A model file has no profile, so each centre is set against the centres' mean, in the units that were clustered. */
function findTraits({ centroids, counts, features, scaling }) {
  const total = sum(counts);
  const average = (values) => sum(values.map((value, cluster) => value * counts[cluster])) / total;
  const divisors = new Map(scaling?.logs?.map(({ feature, divisor }) => [feature, divisor]));
  const columns = centroids[0].map((_, feature) => {
    const divisor = divisors.get(features?.[feature] ?? `#${feature}`);
    const values = centroids.map((each) => (divisor ? Math.asinh(each[feature] / divisor) : each[feature]));
    const mean = average(values);
    const offsets = values.map((value) => (value - mean) / (scaling?.scale[feature] ?? 1));
    return { offsets, overall: divisor ? Math.sinh(mean) * divisor : mean };
  });
  // Unscaled columns share their unit, so the widest of them sets the length of every bar.
  const findSpread = ({ offsets }) => Math.sqrt(average(offsets.map((each) => each ** 2)));
  const unit = scaling ? 1 : columns.reduce((widest, each) => Math.max(widest, findSpread(each)), 0);
  return centroids.map((centroid, cluster) =>
    columns
      .map(({ offsets, overall }, feature) => ({
        column: features?.[feature] ?? `column #${feature}`,
        mean: centroid[feature],
        overall_mean: overall,
        deviations: offsets[cluster] / unit,
      }))
      .filter(({ deviations }) => Math.abs(deviations) >= MIN_DEVIATIONS)
      .sort((one, other) => Math.abs(other.deviations) - Math.abs(one.deviations))
      .slice(0, MAX_TRAITS),
  );
}

/** Lists the columns that the model needs and the data lacks. The server too overlooks case, spaces and underscores. */
export function listMissing(model, { dataset }) {
  const simplify = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_]/g, "");
  const present = new Set(dataset.column_names?.map(simplify));
  return (model.columns ?? []).filter((name) => !present.has(simplify(name)));
}

/** One shared column is enough, so that a file with renamed ones gets an explanation rather than a silent refit. */
export function mayLabel(model, data) {
  const { dataset } = data;
  if (model.kind === "image" || model.kind !== dataset.kind) return false;
  if (model.isSparse && dataset.nonzeros) return true; // A LIBSVM file is only as wide as its last used column.
  return model.columns ? listMissing(model, data).length < model.columns.length : model.width === dataset.columns;
}

/** Sends the model and the rows again first, if the server has deleted them. */
export async function predict(model, data, options, work) {
  const dataset = await keepStored(data, work);
  const isStored = await api.describe(model.id, work.signal).catch(api.nullIf(404));
  if (!isStored) model.id = (await api.uploadModel(model.file, work.signal)).id;
  work.hold(model.id);
  return api.predict(model.id, dataset, options, work.signal);
}

/**
 * Returns the `sizes` of the clusters in the data, how many rows are `unusual` if that is known, the server's
 * `warnings`, and the `options` that repeat it.
 */
export async function label(model, data, work) {
  const count = async (options) => {
    const answer = await api.parse(await predict(model, data, options, work));
    const sizes = model.sizes.map(() => 0);
    for (const cluster of answer.labels) sizes[cluster]++;
    const unusual = answer.anomaly_scores?.filter((score) => score > 1).length;
    return { sizes, unusual, warnings: answer.warnings, options };
  };
  if (model.kind === "image") return count({});
  // A model from 0.1.0 refuses to score anomalies. Any other refusal just comes again.
  return (await count({ include: "anomalies" }).catch(api.nullIf(422))) ?? count({});
}
