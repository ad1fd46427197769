// Batch beside sampled, an iteration at a time. The slider holds the step that is shown.

import { startComparison } from "../actions.js";
import { ALGORITHMS } from "../comparison.js";
import { labelOf } from "../options.js";
import { listChanges, state } from "../state.js";
import { boundsOf, drawClusters } from "./chart.js";
import { byId, say, whenChanged } from "./dom.js";
import { counted, listed, percent, rounded, unitOf } from "./format.js";

const STEP_MILLISECONDS = 220;
const NOTABLE_GAIN = 0.01;
const slider = byId("iteration");

let bounds;
let player;

export function drawComparison({ comparison, result, data, settings }) {
  byId("comparison").hidden = !data || data.source !== result?.data?.source;
  const isCurrent = comparison && !listChanges(comparison.settings, settings).length;
  byId("compare").textContent = isCurrent ? "Try another start" : "Compare";
  say(
    "comparison-stale",
    comparison && !isCurrent && "Out of date: you have changed the settings since this comparison.",
  );
  byId("chosen-sample").hidden = !data?.source.isChosen;
  drawRuns(comparison);
}

const drawRuns = whenChanged((comparison) => {
  pause();
  byId("runs").hidden = byId("stepper").hidden = !comparison;
  say("verdict", comparison && describeOutcome(comparison));
  if (!comparison) return;
  const projections = comparison.runs.map(({ projection }) => projection);
  bounds = boundsOf(
    projections.flatMap(({ points, frames }) => points.concat(frames.flatMap(({ centers }) => centers))),
  );
  slider.max = comparison.iterations.length - 1;
  goTo(0);
  byId("runs").scrollIntoView({ block: "nearest" });
  byId("stepper").scrollIntoView({ block: "nearest" });
});

function describeOutcome({ runs: [batch, sampled], options, leftOut }) {
  const gain = 1 - Math.min(batch.error, sampled.error) / Math.max(batch.error, sampled.error);
  const winner = sampled.error < batch.error ? "sampled" : "batch";
  const outcome =
    gain > NOTABLE_GAIN ? `${winner} ends with rows ${percent(gain)} nearer their centres` : "both end about as well";
  const omitted = leftOut.length ? ` Not used here: ${listed(leftOut.map((name) => `“${labelOf(name)}”`))}.` : "";
  return `With ${counted(Number(options.k), "cluster")} from this start, ${outcome}.${omitted}`;
}

function goTo(step) {
  const { runs, iterations, options } = state.comparison;
  slider.value = step;
  const iteration = iterations[slider.valueAsNumber];
  slider.ariaValueText = `Iteration ${iteration}`;
  runs.forEach(({ projection, stopped }, side) => {
    const soFar = projection.frames.filter((frame) => frame.iteration <= iteration);
    const now = soFar.at(-1);
    const ending = stopped === "time_limit" ? "out of time after" : "done after";
    const when = `${now === projection.frames.at(-1) ? ending : "iteration"} ${now.iteration}`;
    const algorithm = ALGORITHMS[side];
    const distance = rounded(now.error, now.error / 20) + unitOf(options.metric);
    byId(`${algorithm}-note`).textContent = `${algorithm} · ${when} · mean distance ${distance}`;
    drawClusters(byId(algorithm), projection, bounds, soFar);
  });
}

function pause() {
  player = clearInterval(player);
  byId("play").textContent = "Play";
}

function play() {
  if (slider.value === slider.max) goTo(0);
  byId("play").textContent = "Pause";
  const advance = () => (slider.value === slider.max ? pause() : goTo(slider.valueAsNumber + 1));
  player = setInterval(advance, STEP_MILLISECONDS);
}

function stepBy(count) {
  pause();
  goTo(slider.valueAsNumber + count);
}

byId("compare").onclick = startComparison;
byId("play").onclick = () => (player ? pause() : play());
byId("back").onclick = () => stepBy(-1);
byId("forward").onclick = () => stepBy(1);
slider.oninput = () => stepBy(0);
