// Runs a fit, and fetches it in any format without running it again.
//
// A fit is a job, which tells its progress and stores its result. If no worker is free, it is a plain request instead.

import * as api from "./api.js";
import { describeFitted } from "./models.js";
import { SIZE_LIMITS, omitReading } from "./options.js";

const MAX_K_FOR_STABILITY = 30; // More clusters take long to resample.
const MAX_QUEUED_MILLISECONDS = 1500;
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
  const options = {
    ...omitReading(settings),
    include: ["profile", "projection", ...(hasStability ? ["stability"] : [])],
  };
  const job = await runJob(data.dataset.id, options, work);
  work.report(job ? "Fetching the result" : "Clustering");
  const json = await (job
    ? api.fetchResult(job, "json", work.signal)
    : api.cluster(data.dataset.id, { ...options, save: true }, work.signal));
  const { labels: _, ...answer } = await api.parse(json);
  work.own(answer.model);
  const result = { data, settings, job, json, answer, model: describeFitted(answer, data) };
  return { ...result, picture: answer.palette && (await fetchOutput(result, "image", work.signal)) };
}

/** Without a job, the model labels the rows again, which gives each the same nearest centre. */
export async function fetchOutput({ job, json, model, data }, output, signal) {
  if (output === "json") return json;
  return job ? api.fetchResult(job, output, signal) : api.predict(model.id, data.dataset.id, { output }, signal);
}

/** Returns the job's id, or null if it gave up waiting. Only a job can repeat labels under size limits. */
async function runJob(dataset, options, work) {
  const hasLimits = SIZE_LIMITS.some((name) => name in options);
  work.report("Clustering");
  let job = await api.submitJob(dataset, options);
  work.own(job.id);
  const deadline = hasLimits ? Infinity : Date.now() + MAX_QUEUED_MILLISECONDS;
  while (["queued", "running"].includes(job.status)) {
    if (job.status === "queued" && Date.now() > deadline) {
      work.release(job.id);
      return null;
    }
    job = await api.pollJob(job.id, work.signal);
    if (job.status === "queued") work.report("Waiting for the server's other jobs");
    if (job.status === "running") reportProgress(job.progress ?? {}, work);
  }
  if (!job.model) throw new api.Refusal(job.problem?.detail ?? "The fit was cancelled on the server.");
  work.own(job.model);
  return job.id;
}

function reportProgress({ stage, done, limit }, work) {
  work.report(STAGES[stage] ?? "Clustering", done ? done / limit : null);
}
