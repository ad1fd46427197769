// What the user can do. Each action changes the state, at once or through work in flight.

import * as api from "./api.js";
import { compare } from "./comparison.js";
import { haveSameColumns, refresh, store } from "./data.js";
import { nameDownload, save, stemOf } from "./downloads.js";
import { fetchOutput, fit } from "./fit.js";
import { label, mayLabel, openModel, predict } from "./models.js";
import { MAIN, pickReading } from "./options.js";
import { filterSettings, listChanges, listTicked, state, update } from "./state.js";
import { listIds } from "./stored.js";
import { perform, stop } from "./work.js";

const UNREADABLE = 422; // Other settings for reading might mend such a file, unlike a PDF or one that is too large.

export function connect() {
  perform("connect", "Waiting for the server", async (work) => {
    work.commit({ schemas: await api.fetchOptionSchemas() });
    await api.checkAccess(work.signal);
  });
}

export function enterKey(key) {
  const { resume } = state.keyRequest;
  api.setKey(key);
  perform("connect", "Checking the key", async (work) => {
    try {
      await api.checkAccess(work.signal);
    } catch (error) {
      if (error.status !== 401) throw error;
      return work.commit({ keyRequest: { resume, wasRefused: true } });
    }
    work.commit({ keyRequest: null });
    resume();
  });
}

// Settings

/** An empty value unsets it. */
export function setSetting(name, value) {
  update({ settings: filterSettings({ ...state.settings, [name]: value }, (_, each) => each) });
}

export function tickColumns(names, isTicked) {
  const ticked = new Set(listTicked(state));
  for (const name of names) ticked[isTicked ? "add" : "delete"](name);
  setSetting(
    "columns",
    state.data.dataset.column_names.filter((name) => ticked.has(name)),
  );
}

export function resetOptions() {
  update({ settings: filterSettings(state.settings, (name) => name === "columns") });
}

export function undoChanges() {
  const { data = null, settings = {}, guesses = null } = state.result;
  stop("cluster", "compare");
  update({ data, settings, sent: settings, guesses, problem: null });
}

/** Keeps what is in view, and what was typed since the last fit. A value set for another file must not act unseen. */
function carrySettings(data) {
  return filterSettings(state.settings, (name, value) =>
    name === "columns" ? haveSameColumns(data, state.data) : name in MAIN || value !== state.sent[name],
  );
}

// Opening files

export function openFile(file) {
  if (/\.model$/i.test(file.name)) openModelFile(file);
  else openSource({ name: file.name, file });
}

/** What is on screen stays until the server has read the new source. */
export function openSource(source) {
  perform("open", `Opening ${source.name}`, async (work) => {
    const data = await storeNew(source, work);
    const { result } = state;
    work.signal.throwIfAborted();
    if (!result || source.blobs || (result.data && !mayLabel(result.model, data))) return clusterAfresh(data);
    stop("label");
    update({ next: { data } });
    if (!result.data) labelNext(); // A model is opened for no other purpose.
  });
}

/** Next month's file needs reading as this month's was, so that is tried first. */
async function storeNew(source, work) {
  const { result } = state;
  const reading = pickReading(carrySettings(null));
  if (Object.keys(result?.data?.reading ?? {}).length) {
    const alike = await store(source, { ...result.data.reading, ...reading }, work).catch(() => null);
    if (alike && mayLabel(result.model, alike)) return alike;
  }
  try {
    return await store(source, reading, work);
  } catch (error) {
    if (error.status === UNREADABLE && source.file) {
      work.signal.throwIfAborted();
      if (state.result) update({ next: { data: { source, reading } } });
      else adopt({ source, reading });
    }
    if (error.status) error.message = `${source.name} was not opened. ${error.message}`;
    throw error;
  }
}

/** Makes this the data that the settings apply to. */
export function adopt(data) {
  stop("cluster", "label", "compare");
  const settings = { ...data?.reading, ...carrySettings(data) };
  update({ data, settings, sent: {}, guesses: null, next: null, comparison: null });
}

export function openModelFile(file) {
  perform("open", `Opening ${file.name}`, async (work) => {
    const model = await openModel(file, work);
    const data = state.next?.data ?? state.data;
    work.signal.throwIfAborted();
    work.hold(data?.dataset?.id);
    adopt(null);
    update({ result: { model }, next: data?.dataset ? { data } : null });
  });
}

// Clustering and labelling

export function clusterAfresh(data) {
  adopt(data);
  cluster();
}

export function cluster() {
  startOnData("cluster", "Clustering", async (data, settings, work) => {
    work.commit({ sent: settings });
    const result = await fit(data, settings, work);
    work.signal.throwIfAborted();
    stop("label");
    const next = state.next && { data: state.next.data }; // Any labels were the old model's.
    const guesses = settings.columns ? state.guesses : result.answer.columns;
    update({ result: { ...result, guesses }, guesses, next });
  });
}

export function startComparison() {
  const { result, comparison } = state;
  startOnData("compare", "Running batch and sampled", async (data, settings, work) => {
    const tries = comparison && !listChanges(comparison.settings, settings).length ? comparison.tries + 1 : 0;
    work.commit({ comparison: await compare(data, settings, result, tries, work) });
  });
}

/** Gives the task the data and the settings as they are now, after reading the file again if they ask for that. */
function startOnData(kind, doing, task) {
  let { data, settings } = state;
  if (settings.columns && !listTicked(state).length) return update({ problem: "Tick at least one column." });
  perform(kind, doing, async (work) => {
    const fresh = await refresh(data, settings, work);
    if (!haveSameColumns(fresh, data)) {
      const withoutTicks = (each) => filterSettings(each, (name) => name !== "columns");
      settings = withoutTicks(settings);
      work.commit({ settings: withoutTicks(state.settings), guesses: null });
    }
    work.commit({ data: fresh });
    await task(fresh, settings, work);
  });
}

export function labelNext() {
  const { result, next } = state;
  perform("label", `Labelling ${next.data.source.name}`, async (work) => {
    work.commit({ next: { data: next.data, labels: await label(result.model, next.data, work) } });
  });
}

export function closeNext() {
  stop("label");
  update({ next: null, problem: null });
}

// Downloads

export function downloadResult(output) {
  const { result } = state;
  download(nameDownload(result.data, output), (work) => fetchOutput(result, output, work));
}

export function downloadLabels(output) {
  const [{ model }, { data, labels }] = [state.result, state.next];
  const fetchFile = (work) => predict(model, data, { ...labels.options, output }, work);
  download(nameDownload(data, output, "labelled"), fetchFile);
}

export function saveModel() {
  const { model } = state.result;
  save(model.file, `${stemOf(model.name)}.model`);
}

/** Each file is work of its own kind, so that one download does not stop another. */
function download(name, fetchFile) {
  perform(`download ${name}`, `Preparing ${name}`, async (work) => {
    work.hold(...listIds(state.result), ...listIds(state.next ?? {}));
    save(await fetchFile(work), name);
  });
}
