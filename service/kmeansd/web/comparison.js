// Runs batch and sampled from one start, and lines up their clusters and their iterations.

import * as api from "./api.js";
import { SIZE_LIMITS, omitReading } from "./options.js";
import { filterSettings, listChanges } from "./state.js";

export const ALGORITHMS = ["batch", "sampled"];
// These make several runs, or need an algorithm of their own.
const INAPPLICABLE = ["k_min", "k_max", "n_init", ...SIZE_LIMITS];

/**
 * Returns the `settings` and how many `tries` came before, the `options` that both used and the settings `leftOut`,
 * the two `runs`, and the `iterations` to step through.
 */
export async function compare(data, settings, result, tries, work) {
  const { answer } = result;
  const hasSameFeatures = !listChanges(result.settings, settings).some((name) => ["columns", "scale"].includes(name));
  const applies = (name, value) => !INAPPLICABLE.includes(name) && value !== "manhattan";
  const { algorithm: _, sample_rate, ...kept } = filterSettings(omitReading(settings), applies);
  const options = {
    ...(!kept.start_from && { init: "rows" }), // k-means++ would leave little to watch.
    ...(hasSameFeatures && { metric: answer.metric }), // The server finds places by itself only if `init` is unset.
    ...kept,
    k: kept.k && kept.k !== "auto" ? kept.k : answer.k,
    seed: tries ? Number(kept.seed ?? 0) + tries : (kept.seed ?? 0),
  };
  const run = async (algorithm) => {
    const own = { algorithm, include: "history,projection", ...(algorithm === "sampled" && { sample_rate }) };
    const json = await api.cluster(data.dataset.id, { ...options, ...own }, work.signal);
    const { projection, stopped, error } = await api.parse(json);
    return { projection, stopped, error };
  };
  const [batch, sampled] = await Promise.all(ALGORITHMS.map(run));
  const runs = [batch, { ...sampled, projection: renumberLike(sampled.projection, batch.projection) }];
  const leftOut = Object.keys(settings).filter((name) => !applies(name, settings[name]));
  return { settings, tries, options, leftOut, runs, iterations: listSharedIterations(runs) };
}

/** Each fit numbers its clusters by their final size, so they are matched by the centres that they began at. */
function renumberLike(projection, reference) {
  const [starts, targets] = [projection, reference].map(({ frames }) => frames[0].centers);
  const free = new Set(targets.keys());
  const numbers = starts.map(([x, y], cluster) => {
    const distance = (target) => Math.hypot(targets[target][0] - x, targets[target][1] - y);
    const nearest = [...free].reduce((best, each) => (distance(each) < distance(best) ? each : best), [...free][0]);
    free.delete(nearest);
    return nearest ?? cluster;
  });
  const order = [...numbers.keys()].sort((one, other) => numbers[one] - numbers[other]);
  const renumber = (frame) => {
    if (frame.centers.length !== targets.length || starts.length !== targets.length) return frame; // Some were dropped.
    const labels = frame.labels.map((cluster) => numbers[cluster]);
    return { ...frame, labels, centers: order.map((cluster) => frame.centers[cluster]) };
  };
  return { ...projection, colors: reference.colors, frames: projection.frames.map(renumber) };
}

/** A long or hurried run leaves out frames. A step needs a frame from each side that has not yet ended. */
function listSharedIterations(runs) {
  const recorded = runs.map(({ projection }) => projection.frames.map(({ iteration }) => iteration));
  const isShared = (iteration) => recorded.every((each) => each.includes(iteration) || iteration > each.at(-1));
  return [...new Set(recorded.flat())].filter(isShared).sort((one, other) => one - other);
}
