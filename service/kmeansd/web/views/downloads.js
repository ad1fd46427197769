// The card that downloads the result, saves its model, and shows the curl command.

import { downloadResult, saveModel } from "../actions.js";
import { FORMATS, buildCurl, listOutputs } from "../downloads.js";
import { state } from "../state.js";
import { byId, whenChanged } from "./dom.js";

const output = byId("output");

export function drawDownloads({ result }) {
  byId("downloads").hidden = !result?.answer;
  if (!result?.answer) return;
  // The sample customers are in no file that a command could name.
  for (const id of ["copy", "curl-note", "curl"]) byId(id).hidden = Boolean(result.data.source.isSample);
  drawFormats(listOutputs(result).join());
  drawCurl(result, output.value, result.data.dataset.id);
}

const drawFormats = whenChanged((names) => {
  const [offered, chosen] = [names.split(","), output.value];
  const isSameKind = offered[0] === output.options[0]?.value;
  output.replaceChildren(...offered.map((name) => new Option(FORMATS[name].label, name)));
  if (isSameKind && offered.includes(chosen)) output.value = chosen;
});

const drawCurl = whenChanged((result, chosen) => {
  const notes = ["This command clusters the data again, with the result's settings."];
  if (result.settings.time_limit) notes.push("Under a time limit, its answer may differ.");
  if (!result.data.source.file) notes.push("It works while the sample is on this page.");
  byId("curl-note").textContent = notes.join(" ");
  byId("curl").textContent = buildCurl(result, chosen);
  byId("copy").textContent = "Copy as curl";
});

async function copyCurl() {
  getSelection().selectAllChildren(byId("curl"));
  if (navigator.clipboard) await navigator.clipboard.writeText(byId("curl").textContent);
  else document.execCommand("copy"); // A page that is served over plain HTTP has no clipboard object.
  byId("copy").textContent = "Copied";
}

output.onchange = () => drawDownloads(state);
byId("download").onclick = () => downloadResult(output.value);
byId("save-model").onclick = saveModel;
byId("copy").onclick = copyCurl;
