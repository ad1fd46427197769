// The result on screen: its headline, whether it is out of date or cut short, and its plots or photo.

import { cluster, undoChanges } from "../actions.js";
import { sum } from "../models.js";
import { labelOf } from "../options.js";
import { listChanges } from "../state.js";
import { boundsOf, drawClusters, drawScores } from "./chart.js";
import { byId, listWarnings, reveal, say, whenChanged } from "./dom.js";
import { counted, listed, rounded, unitOf } from "./format.js";
import { drawSegments } from "./segments.js";

const SCORES = { inertia: "Spread left (inertia)", silhouette: "Separation (silhouette)" };

export function drawResult(state) {
  const { result } = state;
  byId("welcome").hidden = Boolean(result);
  byId("answer").hidden = !result;
  if (!result) return;
  const staleness = describeStaleness(state);
  say("stale", staleness);
  byId("stale-box").hidden = byId("download-stale").hidden = !staleness;
  byId("run-again").hidden = "cluster" in state.work;
  drawContent(result);
}

function describeStaleness({ result, data, settings }) {
  if (!data) return null;
  if (data.source !== result.data?.source)
    return `Out of date: this is from ${result.model.name}, not ${data.source.name}.`;
  const changed = listChanges(result.settings, settings).map((name) => `“${labelOf(name)}”`);
  return changed.length ? `Out of date: you have changed ${listed(changed)} since this result.` : null;
}

const drawContent = whenChanged((result) => {
  const { data, settings, answer, picture, model } = result;
  byId("headline").textContent = answer
    ? buildHeadline(result)
    : `${counted(model.sizes.length, "cluster")} in ${model.name}`;
  byId("facts").textContent = answer
    ? listFacts(result).join(" · ")
    : "Drop a file to label its rows with these segments.";
  say("cut-short", answer && describeEarlyStop(answer, settings));
  listWarnings("warnings", answer?.warnings ?? []);
  byId("photos").hidden = !picture;
  showImage("original", picture && data.source.file);
  showImage("quantised", picture);
  byId("plots").hidden = !answer;
  if (answer) drawPlots(answer, data.dataset);
  drawSegments(result);
  reveal("results");
});

function buildHeadline({ answer, data: { dataset } }) {
  if (answer.palette) return `${counted(dataset.rows, "pixel")} in ${counted(answer.k, "colour")}`;
  const described = sum(answer.profile.map(({ size }) => size));
  const blank = dataset.rows - described;
  const apart = blank ? `, and ${counted(blank, "row")} with nothing but blanks` : "";
  return `${counted(described, "row")} in ${counted(answer.k, "cluster")}${apart}`;
}

function listFacts({ data, settings: { columns, k, ...others }, answer }) {
  return [
    data.source.name,
    ...(answer.k_scores ? ["number of clusters chosen for you"] : []),
    ...Object.entries(others).map(([name, value]) => `${labelOf(name).toLowerCase()}: ${value}`),
    `mean distance to a centre ${rounded(answer.error)}${unitOf(answer.metric)}`,
    `${rounded(answer.seconds)}\u00a0s`,
  ];
}

function describeEarlyStop({ stopped, algorithm, iterations }, settings) {
  if (stopped === "time_limit")
    return `Cut short by the time limit of ${settings.time_limit} s. More time may give better clusters.`;
  const wasMoving = stopped === "max_iter" && !["sampled", "online"].includes(algorithm); // Those always end so.
  return wasMoving && `Cut short after ${counted(iterations, "iteration")}, while the clusters were still changing.`;
}

function showImage(id, blob) {
  const image = byId(id);
  URL.revokeObjectURL(image.src);
  image.parentElement.hidden = false;
  if (blob) image.src = URL.createObjectURL(blob);
  else image.removeAttribute("src");
}

function drawPlots({ projection, k_scores: scores = [], k, palette }, { rows }) {
  const notes = ["Discs are the centres."];
  if (projection.true_centers) notes.push("Crosses are the true centres.");
  if (projection.points.length < rows)
    notes.push(`A sample of ${counted(projection.points.length, palette ? "pixel" : "row")} is shown.`);
  byId("plot-note").textContent = notes.join(" ");
  byId("scores-figure").hidden = scores.length < 2;
  drawClusters(byId("plot"), projection, boundsOf([...projection.points, ...projection.centers]));
  for (const [name, title] of scores.length < 2 ? [] : Object.entries(SCORES)) {
    const curve = scores.filter((each) => each[name] !== null).map((each) => [each.k, each[name]]);
    drawScores(byId(name), title, curve, k);
  }
}

// A browser cannot show a zipped photo.
byId("original").onerror = ({ target }) => (target.parentElement.hidden = true);
byId("run-again").onclick = cluster;
byId("undo").onclick = undoChanges;
