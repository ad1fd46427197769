// The formats that a result can be saved in, their file names, and the curl command that makes the same file.

import { hasKey } from "./api.js";
import { pickReading } from "./options.js";

const MAX_VALUES_WITH_STEPS = 1_000_000; // A larger job does not keep its iterations.

export const FORMATS = {
  image: { label: "Reduced photo (PNG)", prefix: "reduced", suffix: "png" },
  csv: { label: "Labelled rows (CSV)", prefix: "clustered", suffix: "csv" },
  parquet: { label: "Labelled rows (Parquet)", prefix: "clustered", suffix: "parquet" },
  json: { label: "Everything, with the profiles (JSON)", prefix: "clustered", suffix: "json" },
  npz: { label: "Labels and centres (NPZ)", prefix: "clustered", suffix: "npz" },
  plot: { label: "Plot (PNG)", prefix: "plot", suffix: "png" },
  steps: { label: "Iterations (GIF)", prefix: "steps", suffix: "gif" },
};

export function listOutputs({ data: { dataset }, job, options, answer, model }) {
  const isAvailable = Boolean(job) || !options.time_limit; // These come from a job, or from repeating the fit.
  const isOffered = {
    image: dataset.kind === "image",
    npz: isAvailable,
    plot: isAvailable,
    steps: isAvailable && answer.iterations > 1 && dataset.rows * model.width <= MAX_VALUES_WITH_STEPS,
  };
  return Object.keys(FORMATS).filter((output) => isOffered[output] ?? true);
}

export const listLabelOutputs = ({ dataset }) => [...(dataset.kind === "image" ? ["image"] : []), "csv", "parquet"];

/** Takes off the format and any compression, and keeps other dots, as in sales.2026.01.csv.gz. */
export const stemOf = (name) => name.replace(/\.(gz|zip)$/i, "").replace(/(?<=.)\.[a-z]\w*$/i, "");

export function nameDownload({ source }, output, prefix = FORMATS[output].prefix) {
  return `${prefix}-${stemOf(source.name)}.${FORMATS[output].suffix}`;
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const quoteForShell = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** The key is named, not shown, so the command is safe to share. */
export function buildCurl({ data, settings, options, answer }, output) {
  const { file } = data.source;
  const query = new URLSearchParams({ ...options, ...(file && pickReading(settings)), output });
  if (settings.columns) query.set("columns", JSON.stringify(settings.columns));
  if (output === "json") query.set("include", "profile");
  if (output === "steps") query.set("algorithm", answer.algorithm);
  return [
    "curl --fail-with-body",
    quoteForShell(new URL(`v1/cluster?${query}`, document.baseURI).href),
    ...(hasKey() ? ['-H "Authorization: Bearer $KMEANSD_API_KEY"'] : []),
    "--data-binary",
    quoteForShell(file ? `@./${file.name}` : JSON.stringify({ dataset: data.dataset.id })),
    "-o",
    quoteForShell(nameDownload(data, output)),
  ].join(" ");
}
