// Deletes the datasets, jobs and models that the page has stored on the server, once it has no use for them.
//
// A browser that crashes cannot do so. Each id is therefore also noted in localStorage, for a later visit to delete.

import * as api from "./api.js";

const NOTE_PREFIX = "kmeansd-stored:";
const ABANDONED_MILLISECONDS = 12 * 3600 * 1000; // A younger note may belong to a tab that is still open.

const known = new Set();
const own = new Set(); // those that are not yet deleted

export function track(id) {
  known.add(id);
  own.add(id);
  localStorage.setItem(NOTE_PREFIX + id, Date.now());
}

export const listIds = ({ data, job, model }) => [data?.dataset?.id, job, model?.id];

export function deleteUnused({ data, result, next, work }) {
  const inFlight = Object.values(work).flatMap(({ held }) => held);
  const used = new Set([...[{ data }, result ?? {}, next ?? {}].flatMap(listIds), ...inFlight]);
  for (const id of [...own].filter((each) => !used.has(each))) {
    own.delete(id);
    discard(id);
  }
}

/** A closing tab can wait for no answer, so the notes stay. */
export function deleteAll() {
  for (const id of own) api.remove(id).catch(() => {});
}

export function deleteAbandoned() {
  for (const [note, time] of Object.entries(localStorage)) {
    const isAbandoned = note.startsWith(NOTE_PREFIX) && Date.now() - time > ABANDONED_MILLISECONDS;
    if (isAbandoned) discard(note.slice(NOTE_PREFIX.length));
  }
}

async function discard(id) {
  try {
    if (api.kindOf(id) === "job") {
      // A job that was stopped too late has stored a model that the page has not heard of.
      const { model } = await api.cancelJob(id);
      if (model && !known.has(model)) await api.remove(model).catch(() => {});
    }
    await api.remove(id);
  } catch (error) {
    if (error.status !== 404) return; // The note stays for a later visit.
  }
  localStorage.removeItem(NOTE_PREFIX + id);
}
