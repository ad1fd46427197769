// The page's words for the server's options. Each has a label, its default, and help.

import { filterSettings } from "./state.js";

const PHOTO_COLORS = "16";

export const MAIN = {
  k: ["Clusters", "auto"],
  algorithm: ["Method", "auto"],
};

const READING = {
  sheet: ["Sheet", "first with data", "A workbook's sheet, by name or by number from 1."],
  header: ["Header row", "detected", "Whether a row names the columns."],
  delimiter: ["Delimiter", "detected", "What separates cells: one character, or tab, space, comma, semicolon or pipe."],
  decimal: ["Decimal mark", "detected", "Whether a half is written 0.5 or 0,5."],
  encoding: ["Text encoding", "detected", "Set it if accents look wrong, for example to cp1252."],
};

export const GROUPS = {
  "Number and size of clusters": {
    k_min: ["Fewest clusters", "1", "The least to try while the number is chosen for you."],
    k_max: ["Most clusters", "20, or more if promising", "The most to try while the number is chosen for you."],
    size_min: ["Smallest cluster", "no limit", "Every cluster gets at least this many rows, or this much weight."],
    size_max: [
      "Largest cluster",
      "no limit",
      "No cluster gets more rows, or weight. Alone, it also sets their number.",
    ],
    balanced: ["Equal sizes", "no", "The clusters' sizes differ by one row at most."],
  },
  "Preparing the columns": {
    scale: [
      "Scaling",
      "auto",
      "Puts columns on one footing. Robust, the usual choice for tables, also tames long tails and wild values.",
    ],
    categories: [
      "Text columns",
      "auto",
      "Whether text of few values counts. Auto uses it where it outnumbers the numbers. Your own ticks override this.",
    ],
    missing: [
      "Codes for a blank",
      "auto",
      "Numbers that stand for no value, such as -999, with commas between; or none.",
    ],
    weights: ["Weight column", "none", "A column that says how much each row counts."],
    metric: [
      "Distance",
      "auto",
      "Euclidean is the usual one. Cosine suits texts and embeddings, manhattan resists outliers, " +
        "and haversine is km between latitudes and longitudes.",
    ],
  },
  "Reading the file": READING,
  "The search": {
    time_limit: ["Time limit", "none", "Seconds, after which you get the best result so far."],
    seed: ["Random seed", "0", "The same seed gives the same clusters."],
    n_init: ["Restarts", "1", "How many times to start, keeping the best."],
    max_iter: ["Most iterations", "300", "When to give up refining. Sampled stops at 50."],
    tol: [
      "Tolerance",
      "0.00001",
      "Stops when the centres move less than this. 0 goes on until no row changes cluster.",
    ],
    init: ["First centres", "k-means++", "How they are picked."],
    init_range: [
      "Range of first centres",
      "each column's",
      "Low and high, with a comma between, for uniform first centres.",
    ],
    start_from: [
      "Start from a model",
      "none",
      "The id or alias of a model on the server, whose cluster numbers are kept.",
    ],
    sample_rate: [
      "Sample rate",
      "0.1",
      "The share of rows that the sampled method draws at each step. Unset, it is more on small data.",
    ],
    empty: ["Empty clusters", "reseed", "What becomes of a cluster that loses all its rows."],
    device: ["Device", "auto", "Where the server computes."],
  },
};

export const YES_OR_NO = { true: "yes", false: "no" };

export const SIZE_LIMITS = ["size_min", "size_max", "balanced"];

/** The Columns panel and the buttons set these. */
export const SET_ELSEWHERE = ["columns", "exclude", "include", "output", "save"];

export const WORDS = Object.assign({ columns: ["Columns"] }, MAIN, ...Object.values(GROUPS));

export const labelOf = (name) => WORDS[name]?.[0] ?? name;

/** These go with the upload, and all others with the fit. */
export const pickReading = (settings) => filterSettings(settings, (name) => name in READING);

export const omitReading = (settings) => filterSettings(settings, (name) => !(name in READING));

/** Left to itself, the server finds about three colours in a photo, which is too few to show it. */
export function chooseDefaultK(settings, dataset) {
  const isLeftOpen = ![...SIZE_LIMITS, "k_min", "k_max", "start_from"].some((name) => name in settings);
  return dataset?.kind === "image" && isLeftOpen ? PHOTO_COLORS : null;
}

export function buildOptions(settings, dataset) {
  const k = chooseDefaultK(settings, dataset);
  return { ...(k && { k }), ...omitReading(settings) };
}
