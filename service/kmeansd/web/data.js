// Puts a source on the server as a dataset, so that it is sent and read once however often it is clustered.

import * as api from "./api.js";
import { pickReading } from "./options.js";
import { listChanges } from "./state.js";

export async function store(source, reading, work) {
  const dataset = source.file
    ? await send(source, reading, work)
    : await api.generateDataset(source.blobs, work.signal);
  work.hold(dataset.id);
  return { source, reading, dataset };
}

async function send({ name, file }, reading, work) {
  await api.checkAccess(work.signal); // A missing key is better found before a long upload.
  const report = (share) => (share < 1 ? work.report(`Sending ${name}`, share) : work.report(`Reading ${name}`));
  return api.uploadDataset(file, reading, work.signal, report);
}

/** Returns the dataset's id, after sending the rows again if the server has deleted them. */
export async function keepStored({ source, reading, dataset }, work) {
  const isStored = await api.describe(dataset.id, work.signal).catch(api.nullIf(404));
  if (!isStored) dataset.id = (await store(source, reading, work)).dataset.id;
  work.hold(dataset.id);
  return dataset.id;
}

/** Returns the data as these settings read it. */
export async function refresh(data, settings, work) {
  const reading = pickReading(settings);
  if (!data.dataset || listChanges(data.reading, reading).length) return store(data.source, reading, work);
  await keepStored(data, work);
  return data;
}

export const haveSameColumns = (one, other) =>
  JSON.stringify(one?.dataset?.column_names) === JSON.stringify(other?.dataset?.column_names);
