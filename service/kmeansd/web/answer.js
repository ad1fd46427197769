// A result on the page: its headline, plots and segments.

import { boundsOf, drawClusters, drawScores } from "./chart.js";
import { byId, counted, element, percent, rounded } from "./dom.js";

const MAX_SEGMENTS = 60;
const FULL_BAR = 2.5; // standard deviations

export function showAnswer(result) {
  const noun = result.palette ? "pixel" : "row";
  const { projection, profile } = result;
  const described = profile.reduce((total, each) => total + each.size, 0);
  const blank = result.labels.length - described;
  const apart = blank ? `, and ${counted(blank, noun)} with nothing but blanks` : "";
  byId("headline").textContent = `${counted(described, noun)} in ${counted(result.k, "cluster")}${apart}`;
  byId("facts").textContent = [
    `algorithm ${result.algorithm} on ${result.device}`,
    counted(result.iterations, "iteration"),
    `error ${rounded(result.error)}`,
    `${rounded(result.seconds)} s`,
  ].join(" · ");
  byId("warnings").replaceChildren(...result.warnings.map((warning) => element("li", {}, warning)));
  showPlot(projection, result.labels.length, noun);
  showScores(result.k_scores ?? [], result.k);
  const cards = profile.slice(0, MAX_SEGMENTS).map((each) => segmentCard(each, projection.colors[each.cluster], noun));
  if (result.k > MAX_SEGMENTS) cards.push(element("p", {}, `The JSON download describes all ${result.k} clusters.`));
  byId("segments").replaceChildren(...cards);
  byId("segments-note").hidden = noun !== "row";
}

function showPlot(projection, rows, noun) {
  const notes = ["Discs are the centres."];
  if (projection.true_centers) notes.push("Crosses are the true centres.");
  if (projection.points.length < rows) notes.push(`A sample of ${counted(projection.points.length, noun)} is shown.`);
  byId("plot-note").textContent = notes.join(" ");
  drawClusters(byId("plot"), projection, boundsOf([...projection.points, ...projection.centers]));
}

function showScores(scores, chosen) {
  byId("scores-figure").hidden = scores.length < 2;
  for (const name of scores.length < 2 ? [] : ["inertia", "silhouette"]) {
    const curve = scores.filter((each) => each[name] !== null).map((each) => [each.k, each[name]]);
    drawScores(byId(name), name, curve, chosen);
  }
}

function segmentCard(segment, color, noun) {
  const typical = segment.examples.length ? segment.examples : segment.typical_rows;
  const facts = [counted(segment.size, noun), percent(segment.share)];
  if ("stability" in segment) facts.push(`stability ${segment.stability.toFixed(2)}`);
  const card = element(
    "article",
    { className: "card segment", title: segment.summary },
    element("h3", {}, element("span", { className: "number" }, segment.cluster), " ", segment.name),
    element("p", { className: "muted" }, facts.join(" · ")),
  );
  if (noun === "row") {
    card.append(...segment.traits.slice(0, 4).map(traitRow), ...segment.common_values.slice(0, 2).map(valueRow));
    if (segment.words) card.append(element("p", {}, `Distinctive words: ${segment.words.join(", ")}`));
    card.append(element("p", { className: "muted" }, `Typical rows: ${typical.join(segment.examples.length ? " · " : ", ") || "none"}`));
  }
  card.style.setProperty("--color", color);
  return card;
}

function factRow(name, value, aside, ...rest) {
  const figures = element("span", {}, element("b", {}, value), " ", element("span", { className: "muted" }, aside));
  return element("div", { className: "trait" }, element("span", {}, name), figures, ...rest);
}

function traitRow({ column, mean, overall_mean: overall, deviations, dates }) {
  const spread = Math.abs((mean - overall) / deviations);
  const reach = Math.min(Math.abs(deviations) / FULL_BAR, 1) * 50;
  const fill = element("i");
  Object.assign(fill.style, { width: `${reach}%`, left: `${deviations > 0 ? 50 : 50 - reach}%` });
  const bar = element("div", { className: "bar" }, fill);
  const [own, others] = dates ?? [rounded(mean, spread), rounded(overall, spread)];
  return factRow(column, own, `vs ${others}`, bar);
}

function valueRow({ column, value, share, overall_share: overall }) {
  return factRow(`${column}: ${value}`, percent(share), `vs ${percent(overall)}`);
}
