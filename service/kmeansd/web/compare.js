// Batch and sampled from one start, an iteration at a time.

import { cluster } from "./api.js";
import { boundsOf, drawClusters } from "./chart.js";
import { byId, rounded } from "./dom.js";

const ALGORITHMS = ["batch", "sampled"];
const STEP_MILLISECONDS = 220;
const slider = byId("iteration");

let projections = [];
let bounds;
let player;

/** `tries` moves the seed on. Plain rows are the default start, since k-means++ leaves little to watch. */
export async function compare({ source, options, k }, tries, signal) {
  const { k_min, k_max, n_init, sample_rate, metric, ...kept } = options;
  const shared = { ...(!kept.start_from && { init: "rows" }), ...kept, ...(metric === "cosine" && { metric }) };
  Object.assign(shared, { k, seed: Number(kept.seed ?? 0) + tries, include: "history,projection" });
  const fit = async (algorithm) => {
    const own = { algorithm, ...(algorithm === "sampled" && sample_rate && { sample_rate }) };
    return (await (await cluster(source, { ...shared, ...own }, signal)).json()).projection;
  };
  projections = await Promise.all(ALGORITHMS.map(fit));
  bounds = boundsOf(projections.flatMap(({ points, frames }) => points.concat(frames.flatMap((each) => each.centers))));
  slider.max = Math.max(...projections.map(({ frames }) => frames.at(-1).iteration));
  setShown(true);
  goTo(0);
}

export function setShown(isShown) {
  pause();
  byId("runs").hidden = byId("stepper").hidden = !isShown;
  byId("compare").textContent = isShown ? "Try another start" : "Compare";
}

function goTo(iteration) {
  slider.value = iteration;
  ALGORITHMS.forEach((algorithm, place) => {
    const { frames } = projections[place];
    const soFar = frames.filter((frame) => frame.iteration <= slider.valueAsNumber);
    const now = soFar.at(-1);
    const when = now === frames.at(-1) ? `done after ${now.iteration}` : `iteration ${now.iteration}`;
    byId(`${algorithm}-note`).textContent = `${algorithm} · ${when} · error ${rounded(now.error, now.error / 20)}`;
    drawClusters(byId(algorithm), projections[place], bounds, soFar);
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

byId("play").onclick = () => (player ? pause() : play());
byId("back").onclick = () => stepBy(-1);
byId("forward").onclick = () => stepBy(1);
slider.oninput = () => stepBy(0);
