// The work in flight and the last problem, which stay in view, and the request for a key.

import { enterKey } from "../actions.js";
import { update } from "../state.js";
import { stop } from "../work.js";
import { byId, element, onSubmit, say, whenChanged } from "./dom.js";

const rows = new Map(); // by the kind of work

export function drawMessages({ work, problem, keyRequest }) {
  drawWork(work);
  say("problem", problem);
  byId("problem-box").hidden = !problem;
  drawKeyRequest(keyRequest);
}

/** A row lasts as long as its work, so that its Stop button keeps the focus. */
function drawWork(work) {
  for (const [kind, row] of rows) {
    if (kind in work) continue;
    row.remove();
    rows.delete(kind);
  }
  for (const [kind, { label, share }] of Object.entries(work)) {
    if (!rows.has(kind)) rows.set(kind, byId("status").appendChild(buildRow(kind)));
    const [text, bar] = rows.get(kind).children;
    if (text.textContent !== `${label}…`) text.textContent = `${label}…`;
    bar.ariaLabel = label;
    if (share === null) bar.removeAttribute("value");
    else bar.value = share;
  }
}

function buildRow(kind) {
  const button = element("button", { onclick: () => stop(kind), hidden: kind === "connect" }, "Stop");
  return element("div", { className: "work" }, element("span"), element("progress"), button);
}

const drawKeyRequest = whenChanged((request) => {
  byId("key-form").hidden = !request;
  say("key-problem", request?.wasRefused && "The server did not accept that key. Check it, and try again.");
  if (!request) return;
  byId("key-form").scrollIntoView({ block: "nearest" });
  byId("key").focus();
  byId("key").select();
});

onSubmit("key-form", () => enterKey(byId("key").value));
byId("dismiss").onclick = () => update({ problem: null });
