// Puts a source on the server as a dataset, so that it is sent and read once however often it is clustered.

import * as api from "./api.js";
import { pickReading } from "./options.js";
import { listChanges } from "./state.js";

export async function store(source, reading, work) {
  const dataset = source.file
    ? await send(source, reading, work)
    : await api.generateDataset(source.blobs, work.signal);
  work.own(dataset.id);
  return { source, reading, dataset };
}

async function send({ name, file }, reading, work) {
  await api.checkAccess(work.signal); // A missing key is better found before a long upload.
  const report = (share) => (share < 1 ? work.report(`Sending ${name}`, share) : work.report(`Reading ${name}`));
  return api.uploadDataset(file, reading, work.signal, report);
}

/** Stores the data again only if the settings read it differently, or the server has since deleted it. */
export async function refresh(data, settings, work) {
  const reading = pickReading(settings);
  if (data.dataset && !listChanges(data.reading, reading).length) {
    work.hold(data.dataset.id);
    try {
      await api.describe(data.dataset.id, work.signal);
      return data;
    } catch (error) {
      if (error.status !== 404) throw error;
    }
  }
  return store(data.source, reading, work);
}

export const haveSameColumns = (one, other) =>
  JSON.stringify(one?.dataset?.column_names) === JSON.stringify(other?.dataset?.column_names);
