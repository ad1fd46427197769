// A further file: the offer to label it with the segments on screen, and then how their shares moved.

import { adopt, closeNext, clusterAfresh, downloadLabels, labelNext } from "../actions.js";
import { FORMATS, listLabelOutputs } from "../downloads.js";
import { listMissing, sum } from "../models.js";
import { state } from "../state.js";
import { byId, element, listWarnings, reveal, say, whenChanged } from "./dom.js";
import { counted, listed, percent } from "./format.js";
import { MAX_SEGMENTS, buildNumber, paint } from "./segments.js";

const MAX_NAMED = 5;

export function drawNext({ next, result }) {
  byId("next").hidden = !next;
  if (next) drawCard(next, result.model);
}

const drawCard = whenChanged(({ data, labels }, model) => {
  const [title, note] = describe(data, labels, model);
  byId("next-title").textContent = title;
  say("next-note", note);
  const hasColumns = data.dataset && !listMissing(model, data).length;
  byId("label").hidden = !hasColumns || Boolean(labels);
  byId("afresh").hidden = !data.dataset;
  byId("afresh").classList.toggle("primary", !hasColumns);
  byId("read-otherwise").hidden = Boolean(data.dataset);
  byId("shares").hidden = byId("labels-output").hidden = byId("download-labels").hidden = !labels;
  listWarnings("next-warnings", labels?.warnings ?? []);
  if (labels) {
    drawShares(model, data.source.name, labels.sizes);
    byId("labels-output").replaceChildren(
      ...listLabelOutputs(data).map((each) => new Option(FORMATS[each].label, each)),
    );
  }
  reveal("next");
  byId("next-title").focus({ preventScroll: true });
});

function describe({ source, dataset }, labels, model) {
  if (!dataset) return [`${source.name} could not be read`, "Your result is still below."];
  if (labels)
    return [`${source.name}: ${counted(dataset.rows, "row")} in the same segments`, describeUnusual(labels, dataset)];
  const missing = listMissing(model, { dataset }).map((name) => `“${name}”`);
  if (missing.length) {
    const named = missing.length > MAX_NAMED ? [...missing.slice(0, MAX_NAMED), "others"] : missing;
    return [`${source.name} has other columns`, `The segments below need ${listed(named)}. Your result is still there.`];
  }
  return [
    `Label ${source.name} with the same segments?`,
    `Each number then means what it does in ${model.name}, and you see how the shares moved.`,
  ];
}

function describeUnusual({ unusual }, { rows }) {
  if (unusual === undefined) return null;
  const share = `${counted(unusual, "row")} (${percent(unusual / rows)})`;
  return `Far from every segment: ${share}, where about 1% is normal. Their anomaly score in the download is above 1.`;
}

/** With too many segments to list, those that moved most are shown. */
function drawShares(model, name, sizes) {
  const [totalBefore, total] = [sum(model.sizes), sum(sizes)];
  const moves = sizes.map((size, cluster) => ({
    cluster,
    size,
    before: model.sizes[cluster] / totalBefore,
    after: size / total,
  }));
  const isCut = moves.length > MAX_SEGMENTS;
  if (isCut) moves.sort((one, other) => Math.abs(other.after - other.before) - Math.abs(one.after - one.before));
  const headings = [isCut ? `The ${MAX_SEGMENTS} segments that moved most` : "Segment", model.name, name, "Change"];
  const largest = moves.reduce((most, { before, after }) => Math.max(most, before, after), 0);
  byId("shares").replaceChildren(
    element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, ...moves.slice(0, MAX_SEGMENTS).map((move) => buildRow(move, model, largest))),
  );
}

/** Rounds as shown, so that a change is the difference of the two figures beside it. */
const toPercent = (share) => Math.round(1000 * share) / 10;

function buildRow({ cluster, size, before, after }, { segments, colors }, largest) {
  const buildShare = (share, ...rest) => {
    const bar = element("i");
    bar.style.width = `${(100 * share) / largest}%`;
    return element("td", {}, `${toPercent(share).toFixed(1)}%`, ...rest, bar);
  };
  const points = (toPercent(after) - toPercent(before)).toLocaleString("en", {
    signDisplay: "exceptZero",
    minimumFractionDigits: 1,
    maximumFractionDigits: 1,
  });
  const cells = [
    element("th", { scope: "row" }, buildNumber(cluster), " ", segments[cluster].name),
    buildShare(before),
    buildShare(after, " ", element("small", {}, counted(size, "row"))),
    element("td", {}, element("b", {}, points.replace("-", "−")), " ", element("small", {}, "points")),
  ];
  return paint(element("tr", {}, ...cells), colors[cluster]);
}

byId("label").onclick = labelNext;
byId("afresh").onclick = () => clusterAfresh(state.next.data);
byId("close-next").onclick = closeNext;
byId("download-labels").onclick = () => downloadLabels(byId("labels-output").value);
byId("read-otherwise").onclick = () => {
  adopt(state.next.data);
  byId("more").open = true;
  byId("option-header").focus();
};
