// Runs a fit as a job. A job tells its progress and stores its result, so that every download is of that one result.

import * as api from "./api.js";
import { describeFitted } from "./models.js";
import { omitReading } from "./options.js";

const MAX_K_FOR_STABILITY = 30; // More clusters take long to resample.
const STAGES = {
  "choosing k": "Choosing the number of clusters",
  seeding: "Placing the first centres",
  searching: "Searching for good centres",
  iterating: "Refining the clusters",
  resampling: "Checking how steady the clusters are",
};

/** Returns a `result`, as `state.js` describes it. */
export async function fit(data, settings, work) {
  const hasStability = data.dataset.kind !== "image" && !(Number(settings.k) > MAX_K_FOR_STABILITY);
  const include = ["profile", "projection", ...(hasStability ? ["stability"] : [])];
  const job = await runJob(data.dataset.id, { ...omitReading(settings), include }, work);
  work.report("Fetching the result");
  const { labels, ...answer } = JSON.parse(await (await api.fetchResult(job.id, "json", work.signal)).text());
  const picture = answer.palette && (await api.fetchResult(job.id, "image", work.signal));
  return { data, settings, job: job.id, answer, picture, model: describeFitted(answer, data) };
}

async function runJob(dataset, options, work) {
  work.report("Clustering");
  let job = await api.submitJob(dataset, options);
  work.own(job.id);
  while (["queued", "running"].includes(job.status)) {
    job = await api.pollJob(job.id, work.signal);
    if (job.status === "queued") work.report("Waiting for the server to have a free worker");
    if (job.status === "running") reportProgress(job.progress ?? {}, work);
  }
  if (!job.model) throw new api.Refusal(job.problem?.detail ?? "The fit was cancelled on the server.");
  work.own(job.model);
  return job;
}

function reportProgress({ stage, done, limit }, work) {
  work.report(STAGES[stage] ?? "Clustering", done ? done / limit : null);
}
