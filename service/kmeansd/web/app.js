// What each control does.

import { showAnswer } from "./answer.js";
import * as api from "./api.js";
import { compare, setShown as showComparison } from "./compare.js";
import { byId, counted, element } from "./dom.js";
import { buildOptions, chosenOptions, resetColumns, showColumns } from "./options.js";

const SUFFIXES = { plot: "png", image: "png", steps: "gif" };
const MAX_K_FOR_STABILITY = 30; // More clusters take long to resample.

let source; // the data that is loaded
let shown; // the request behind the answer on the page: { source, options, k }
let running; // aborts the request in flight, which also stops its fit on the server
let afterKey; // what a missing key interrupted
let samples = 0;
let comparisons = 0;

async function attempt(doing, work) {
  running?.abort();
  const { signal } = (running = new AbortController());
  say("status", doing);
  say("problem", "");
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) askForKey(() => attempt(doing, work));
    say("problem", error.status === 401 ? "Enter the server's API key to go on." : error.message);
  }
  if (!signal.aborted) say("status", "");
}

function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

function askForKey(retry) {
  afterKey = retry;
  byId("key-form").hidden = false;
  byId("key").select();
}

async function load(chosen, name, signal) {
  await optionsReady;
  source = chosen;
  byId("source-name").textContent = name;
  byId("run").disabled = false;
  byId("answer").hidden = true;
  resetColumns();
  return fit(signal);
}

async function fit(signal) {
  const options = chosenOptions();
  document.body.classList.add("stale");
  const skipsStability = Number(options.k) > MAX_K_FOR_STABILITY || source.file?.type.startsWith("image/");
  const include = skipsStability ? "profile,projection" : "profile,projection,stability";
  const result = await (await api.cluster(source, { ...options, include }, signal)).json();
  shown = { source, options, k: result.k };
  document.body.classList.remove("stale");
  byId("welcome").hidden = true;
  byId("answer").hidden = false;
  comparisons = 0;
  showComparison(false);
  showColumns(result.columns);
  showAnswer(result);
  byId("plot").scrollIntoView({ block: "nearest" });
  offerOutputs(Boolean(result.palette));
  await showQuantised(Boolean(result.palette), signal);
}

async function showQuantised(isImage, signal) {
  const image = Object.assign(byId("quantised"), { hidden: true });
  URL.revokeObjectURL(image.src);
  if (!isImage) return;
  const response = await api.cluster(source, { ...shown.options, output: "image" }, signal);
  Object.assign(image, { src: URL.createObjectURL(await response.blob()), hidden: false });
}

function offerOutputs(isImage) {
  const image = byId("output").querySelector("[value=image]");
  if (image.disabled === isImage || image.selected) byId("output").value = isImage ? "image" : "csv";
  image.disabled = !isImage;
  showCurl();
}

function chosenDownload() {
  const output = byId("output").value;
  const stem = shown.source.file?.name.replace(/(\.\w+)+$/, "") ?? "blobs";
  const options = { ...shown.options, output, ...(output === "json" && { include: "profile" }) };
  return { options, name: `clustered-${stem}.${SUFFIXES[output] ?? output}` };
}

function showCurl() {
  const { options, name } = chosenDownload();
  byId("curl").textContent = api.asCurl(shown.source, options, name);
  byId("copy").textContent = "Copy as curl";
}

async function download(signal) {
  const { options, name } = chosenDownload();
  const href = URL.createObjectURL(await (await api.cluster(shown.source, options, signal)).blob());
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function copyCurl() {
  getSelection().selectAllChildren(byId("curl"));
  if (navigator.clipboard) await navigator.clipboard.writeText(byId("curl").textContent);
  else document.execCommand("copy"); // a page served over plain HTTP has no clipboard object
  byId("copy").textContent = "Copied";
}

async function loadSample(signal) {
  const blobs = Object.fromEntries([...new FormData(byId("sample"))].map(([name, value]) => [name, Number(value)]));
  const generated = await api.generate({ ...blobs, seed: samples++ }, signal);
  await load(generated, counted(blobs.centers, "sample blob"), signal);
}

function loadFile([file]) {
  if (file) attempt("Clustering…", (signal) => load({ file }, file.name, signal));
  byId("file").value = ""; // so that the same file can be chosen again once it is edited
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("options", () => attempt("Clustering…", fit));
onSubmit("sample", () => attempt("Clustering…", loadSample));
onSubmit("key-form", () => {
  api.setKey(byId("key").value);
  byId("key-form").hidden = true;
  afterKey();
});
byId("file").onchange = (event) => loadFile(event.target.files);
byId("output").onchange = showCurl;
byId("copy").onclick = copyCurl;
byId("download").onclick = () => attempt("Preparing the download…", download);
byId("compare").onclick = () => attempt("Running both…", (signal) => compare(shown, comparisons++, signal));
byId("reset-columns").onclick = () => {
  resetColumns();
  attempt("Clustering…", fit);
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") loadFile(event.dataTransfer.files);
  });
}

const optionsReady = api.describeOptions().then(buildOptions);
attempt("", (signal) => Promise.all([optionsReady, api.checkKey(signal)]));
