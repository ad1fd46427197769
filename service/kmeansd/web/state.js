// All that the page knows. `actions.js` changes it through `update`, and `views/` draws it.
//
// A source is where rows come from: { name, file } or { name, blobs }.
// Data is a source as the server has read it: { source, reading, dataset }. It has no dataset if it was refused.
// The id of a dataset or a model changes in place if the server deletes it and the page sends it again.
// Settings map an option's name to its text. `columns` is a list instead, and is absent while the server chooses.

export const state = {
  /** The options that the server has: a JSON schema for each name. */
  schemas: {},
  /** The data that the Cluster button applies to. */
  data: null,
  /** The settings as they are in the form. */
  settings: {},
  /** The settings that were last sent, whether or not they gave a result. */
  sent: {},
  /** The server's report on each column, from the last time that it chose them for this data. */
  guesses: null,
  /**
   * What is on screen, which is replaced rather than changed. It always has a `model`: see `models.js`.
   * Unless that was opened from a file, it also has the `data`, `settings`, `options` and `guesses` that made it, any `job`
   * that stores it, the server's `json` and that parsed as `answer`, and for a photo the reduced `picture`.
   */
  result: null,
  /** A further file, which the result's model may label: { data, labels }. The labels come once they are asked for. */
  next: null,
  /** Batch beside sampled: see `comparison.js`. */
  comparison: null,
  /** The work in flight, by its kind: see `work.js`. */
  work: {},
  /** Why the last work failed. */
  problem: null,
  /** Set while the server wants its key: { wasRefused, resume }. */
  keyRequest: null,
};

const listeners = [];

export const subscribe = (listener) => listeners.push(listener);

export function update(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener(state);
}

/** Lists the columns that a fit would use now. */
export function listTicked({ settings, guesses }) {
  const chosen = settings.columns ?? (guesses ?? []).filter(({ used }) => used).map(({ name }) => name);
  return chosen.filter((name) => name !== settings.weights);
}

/** Lists the names of the settings that differ. */
export function listChanges(before, after) {
  const names = Object.keys({ ...before, ...after });
  return names.filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
}

export const filterSettings = (settings, keeps) =>
  Object.fromEntries(Object.entries(settings).filter(([name, value]) => keeps(name, value)));
