// The server's endpoints.

import { reword } from "./wording.js";

const KEY_ITEM = "kmeansd-api-key";
const NO_ANSWER = "The server did not answer.";
const POLL_SECONDS = 0.4;

/** How long the server keeps what the page stores. A tab in the background may get to renew it only once a minute. */
export const LIFETIME_SECONDS = 150;

export class Refusal extends Error {
  constructor(message, status) {
    super(reword(message));
    this.status = status;
  }
}

/** Makes a handler for `catch`, which gives null for a refusal with one of these statuses. */
export const nullIf = (...statuses) => (error) => (statuses.includes(error.status) ? null : Promise.reject(error));

export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key.trim());

export const hasKey = () => Boolean(sessionStorage.getItem(KEY_ITEM));

const buildHeaders = () => ({
  "Kmeansd-Lifetime": LIFETIME_SECONDS,
  ...(hasKey() && { Authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}` }),
});

const refuse = (status, problem) => new Refusal(problem?.detail ?? `The server answered ${status}.`, status);

async function send(method, path, { json, ...init } = {}) {
  const request = { method, headers: buildHeaders(), body: JSON.stringify(json), ...init };
  const response = await fetch(path, request).catch(() => Promise.reject(new Refusal(NO_ANSWER)));
  if (!response.ok) throw refuse(response.status, await response.json().catch(() => null));
  return response;
}

const readJson = async (...request) => (await send(...request)).json();

const readBlob = async (...request) => (await send(...request)).blob();

/** A result comes as a blob, whatever its format. */
export const parse = async (blob) => JSON.parse(await blob.text());

/** Uses XMLHttpRequest, since fetch cannot tell how much of a file has gone. */
function upload(path, file, signal, onProgress) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", path);
    request.responseType = "json";
    for (const header of Object.entries(buildHeaders())) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded / total);
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else reject(refuse(request.status, request.response));
    };
    request.onerror = () => reject(new Refusal("The server did not answer, or the file has changed and must be chosen again."));
    request.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

/** An id opens with its kind, as in "dataset_…". */
const pathOf = (id) => `v1/${id.split("_")[0]}s/${id}`;

export const describe = (id, signal) => readJson("GET", pathOf(id), { signal });

/** The request outlasts the page, so it can be sent as the tab closes. */
export const setLifetime = (ids, seconds) => send("PUT", "v1/lifetimes", { json: { ids, seconds }, keepalive: true });

export const checkAccess = (signal) => send("GET", "v1/info", { signal });

export async function fetchOptionSchemas() {
  const { parameters } = (await readJson("GET", "openapi.json")).paths["/v1/cluster"].post;
  return Object.fromEntries(parameters.map(({ name, schema }) => [name, schema]));
}

export const uploadDataset = (file, reading, signal, onProgress) =>
  upload(`v1/datasets?${new URLSearchParams(reading)}`, file, signal, onProgress);

export const generateDataset = (blobs, signal) => readJson("POST", "v1/datasets/generate", { json: blobs, signal });

export const cluster = (dataset, options, signal) =>
  readBlob("POST", "v1/cluster", { json: { dataset, ...options }, signal });

/** It takes no signal, since a job whose id never arrived would run on until it expired. */
export const submitJob = (dataset, options) => readJson("POST", "v1/jobs", { json: { dataset, ...options } });

export const pollJob = (id, signal) => readJson("GET", `${pathOf(id)}?wait=${POLL_SECONDS}`, { signal });

export const fetchResult = (job, output, signal) =>
  readBlob("GET", `${pathOf(job)}/result?output=${output}`, { signal });

export const predict = (model, dataset, options, signal) =>
  readBlob("POST", `${pathOf(model)}/predict`, { json: { dataset, ...options }, signal });

export const fetchModelFile = (id, signal) => readBlob("GET", `${pathOf(id)}/file`, { signal });

export const uploadModel = (file, signal) => upload("v1/models", file, signal);
