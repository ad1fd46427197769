// The Columns panel. Its ticks are the only way to choose columns, so they always show what a fit would use.

import { setSetting, tickColumns } from "../actions.js";
import { listTicked, state } from "../state.js";
import { byId, element, say, whenChanged } from "./dom.js";
import { counted } from "./format.js";

const MAX_LISTED = 300;
const MAX_WITHOUT_SEARCH = 12;
const search = byId("column-search");

export function drawColumns({ data, settings, guesses, result, work }) {
  const names = data?.dataset?.column_names;
  byId("columns-card").hidden = !names;
  if (!names) return;
  clearSearch(names);
  drawList(names, search.value);
  drawTicks(names, search.value, settings, guesses, result?.data === data ? result.answer : null, "cluster" in work);
}

const clearSearch = whenChanged((names) =>
  Object.assign(search, { value: "", hidden: names.length <= MAX_WITHOUT_SEARCH }),
);

const findMatches = (names, text) => names.filter((name) => name.toLowerCase().includes(text.toLowerCase()));

const drawList = whenChanged((names, text) => {
  const matches = findMatches(names, text);
  const rows = matches.slice(0, MAX_LISTED).map((name) => {
    const onchange = ({ target }) => tickColumns([name], target.checked);
    const box = element("input", { type: "checkbox", value: name, onchange });
    return element("label", { title: name }, box, element("span", {}, name), element("small"));
  });
  byId("columns").replaceChildren(...rows);
  const more = matches.length - MAX_LISTED;
  say("columns-more", more > 0 && `Search to see the other ${counted(more, "column")}.`);
});

const drawTicks = whenChanged((names, _, settings, guesses, answer, isFitting) => {
  const ticked = new Set(listTicked({ settings, guesses }));
  const reasons = new Map(guesses?.map(({ name, reason }) => [name, reason])).set(settings.weights, "weights");
  const treatments = describeTreatments(answer?.scaling ?? {});
  const isUndecided = !guesses && !settings.columns; // The first fit is under way, or was stopped or refused.
  const isChoosing = isFitting && isUndecided;
  for (const [box, , note] of [...byId("columns").children].map((row) => row.children)) {
    Object.assign(box, { checked: ticked.has(box.value), disabled: isChoosing || box.value === settings.weights });
    box.indeterminate = isUndecided;
    note.textContent = (box.checked ? treatments : reasons).get(box.value) ?? "";
  }
  const [used, leftOut] = [ticked.size, names.length - ticked.size].map((each) => each.toLocaleString("en"));
  const count = `${used} used, ${leftOut} left out${ticked.size ? "" : ". Tick at least one."}`;
  const undecided = isChoosing ? "Choosing the columns…" : "None chosen yet. Tick some, or Cluster chooses for you.";
  byId("columns-count").textContent = isUndecided ? undecided : count;
  byId("reset-columns").hidden = !settings.columns;
});

function describeTreatments({ caps = [], logs = [] }) {
  const treatments = new Map(caps.map(({ feature }) => [feature, "capped"]));
  for (const { feature } of logs) treatments.set(feature, treatments.has(feature) ? "capped, log scale" : "log scale");
  return treatments;
}

const tickMatches = (isTicked) => tickColumns(findMatches(state.data.dataset.column_names, search.value), isTicked);

search.oninput = () => drawColumns(state);
byId("tick-all").onclick = () => tickMatches(true);
byId("tick-none").onclick = () => tickMatches(false);
byId("reset-columns").onclick = () => setSetting("columns", null);
