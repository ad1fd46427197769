// Runs a fit, and fetches its result in any format.
//
// A fit is a job, which tells its progress and stores its result. If no worker is free, it is a plain request instead.

import * as api from "./api.js";
import { keepStored } from "./data.js";
import { describeFitted, predict } from "./models.js";
import { SIZE_LIMITS, buildOptions } from "./options.js";

const MAX_K_FOR_STABILITY = 30; // More clusters take long to resample.
const MAX_QUEUED_MILLISECONDS = 1500;
const QUEUE_FULL = 429;
const PREDICTED_OUTPUTS = ["csv", "parquet", "image"];
const UNREPEATABLE =
  "The server does not hold this result, and a fit with a time limit cannot be repeated exactly. Cluster again.";
const CANCELLED =
  "The server cancelled this fit, as it does if the page is asleep or offline for minutes. Cluster again.";
const STAGES = {
  "choosing k": "Choosing the number of clusters",
  seeding: "Placing the first centres",
  searching: "Searching for good centres",
  iterating: "Refining the clusters",
  balancing: "Fitting the sizes to their limits",
  resampling: "Checking how steady the clusters are",
};

/** Returns a `result`, as `state.js` describes it. */
export async function fit(data, settings, work) {
  const likelyK = Number(settings.k) || data.dataset.rows / settings.size_max; // NaN if neither is set
  const hasStability = data.dataset.kind !== "image" && !(likelyK > MAX_K_FOR_STABILITY);
  const options = buildOptions(settings, data.dataset);
  const request = { ...options, include: ["profile", "projection", ...(hasStability ? ["stability"] : [])] };
  const job = await runJob(data.dataset.id, request, work);
  work.report(job ? "Fetching the result" : "Clustering");
  const json = await (job
    ? api.fetchResult(job, "json", work.signal)
    : api.cluster(data.dataset.id, { ...request, save: true }, work.signal));
  const { labels: _, ...answer } = await api.parse(json);
  work.hold(answer.model);
  const model = describeFitted(answer, data, await api.fetchModelFile(answer.model, work.signal));
  const result = { data, settings, options, job, json, answer, model };
  return { ...result, picture: answer.palette && (await fetchOutput(result, "image", work)) };
}

export async function fetchOutput(result, output, work) {
  const { job, json, picture } = result;
  if (output === "json") return json;
  if (output === "image" && picture) return picture;
  const stored = job && (await api.fetchResult(job, output, work.signal).catch(api.nullIf(404, 409)));
  return stored || remakeOutput(result, output, work);
}

/** Under size limits, equal rows may be in different clusters, which no model can repeat. */
const hasLimits = (options) => SIZE_LIMITS.some((name) => name in options);

/** The model gives each row its cluster again. For other outputs, the same seed gives the same fit. */
async function remakeOutput({ data, options, answer, model }, output, work) {
  if (PREDICTED_OUTPUTS.includes(output) && !hasLimits(options)) return predict(model, data, { output }, work);
  if (options.time_limit) throw new api.Refusal(UNREPEATABLE);
  return api.cluster(await keepStored(data, work), { ...options, algorithm: answer.algorithm, output }, work.signal);
}

/** Returns the job's id, or null if it gave up waiting. It waits on only where nothing else could give the labels. */
async function runJob(dataset, options, work) {
  const needsJob = hasLimits(options) && options.time_limit;
  work.report("Clustering");
  let job = await api.submitJob(dataset, options).catch(needsJob ? null : api.nullIf(QUEUE_FULL));
  if (!job) return null;
  work.hold(job.id);
  const deadline = needsJob ? Infinity : Date.now() + MAX_QUEUED_MILLISECONDS;
  while (["queued", "running"].includes(job.status)) {
    if (job.status === "queued" && Date.now() > deadline) {
      work.release(job.id);
      return null;
    }
    job = await api.pollJob(job.id, work.signal).catch(api.nullIf(404));
    if (!job) throw new api.Refusal(CANCELLED);
    if (job.status === "queued") work.report("Waiting for the server's other jobs");
    if (job.status === "running") reportProgress(job.progress ?? {}, work);
  }
  if (!job.model) throw new api.Refusal(job.problem?.detail ?? CANCELLED);
  work.hold(job.model);
  return job.id;
}

function reportProgress({ stage, done, limit }, work) {
  work.report(STAGES[stage] ?? "Clustering", done ? done / limit : null);
}
