// The Data panel: choosing or dropping a file, opening a model, and the samples.

import { openFile, openModelFile, openSource } from "../actions.js";
import { makeBlobs, makeCustomers } from "../samples.js";
import { update } from "../state.js";
import { byId, onSubmit } from "./dom.js";
import { counted } from "./format.js";

const FORMATS = byId("source-note").textContent;

export function drawSource({ data }) {
  byId("source-name").textContent = data?.source.name ?? "Drop a file, or choose one";
  byId("source-note").textContent = data?.dataset ? `${describeSize(data.dataset)} · drop or choose another` : FORMATS;
  byId("sample-customers").textContent = data?.source.isSample ? "Next month's" : "Sample customers";
}

const describeSize = ({ kind, rows }) => counted(rows, kind === "image" ? "pixel" : "row");

function onChoose(id, open) {
  byId(id).onchange = ({ target }) => {
    if (target.files.length) open(target.files[0]);
    target.value = ""; // The same file can then be chosen again once it is edited.
  };
}

function openDropped(files) {
  if (files.length > 1) update({ problem: "Drop one file at a time." });
  else if (files.length) openFile(files[0]);
}

onChoose("file", openFile);
onChoose("model-file", openModelFile);
byId("open-model").onclick = () => byId("model-file").click();
byId("sample-customers").onclick = () => openSource(makeCustomers());
onSubmit("sample", () => {
  const fields = [...new FormData(byId("sample"))].map(([name, value]) => [name, Number(value)]);
  openSource(makeBlobs(Object.fromEntries(fields)));
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") openDropped(event.dataTransfer.files);
  });
}
