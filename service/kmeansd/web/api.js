// A source is { file } or { dataset }. Options are strings, as in a query.

const KEY_ITEM = "kmeansd-api-key";

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key.trim());

async function send(path, init = {}) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
  const response = await fetch(path, { ...init, headers }).catch((error) => {
    const cause = "The server did not answer, or the file has changed since it was chosen.";
    throw error instanceof TypeError ? new Refusal(cause) : error;
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(problem.detail ?? `The server answered ${response.status}.`, response.status);
}

const clusterUrl = (options) => new URL(`v1/cluster?${new URLSearchParams(options)}`, document.baseURI).href;

export function cluster(source, options, signal) {
  return send(clusterUrl(options), { method: "POST", body: source.file ?? JSON.stringify(source), signal });
}

export async function generate(blobs, signal) {
  const response = await send("v1/datasets/generate", { method: "POST", body: JSON.stringify(blobs), signal });
  return { dataset: (await response.json()).id };
}

export async function describeOptions() {
  const description = await (await send("openapi.json")).json();
  return description.paths["/v1/cluster"].post.parameters;
}

export const checkKey = (signal) => send("v1/info", { signal });

const forShell = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** The key is named, not shown, so the command is safe to share. */
export function asCurl(source, options, saveAs) {
  const words = ["curl --fail-with-body", forShell(clusterUrl(options))];
  if (sessionStorage.getItem(KEY_ITEM)) words.push('-H "Authorization: Bearer $KMEANSD_API_KEY"');
  words.push("--data-binary", forShell(source.file ? `@./${source.file.name}` : JSON.stringify(source)));
  return [...words, "-o", forShell(saveAs)].join(" ");
}
