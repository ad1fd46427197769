// The form is built from the server's OpenAPI document, so it has every option that the server has.

import { byId, element } from "./dom.js";

const MAIN = ["k", "algorithm"];
const SET_BY_THE_PAGE = ["include", "output", "save"];
const MAX_COLUMNS = 500;

export function buildOptions(parameters) {
  for (const parameter of parameters.filter(({ name }) => !SET_BY_THE_PAGE.includes(name))) {
    const label = element("label", { title: parameter.description }, parameter.name, control(parameter));
    byId(MAIN.includes(parameter.name) ? "main-options" : "more-options").append(label);
  }
}

function control({ name, schema }) {
  const forms = schema.anyOf ?? [schema];
  const choices = forms.flatMap((form) => form.enum ?? (form.type === "boolean" ? ["true", "false"] : []));
  const unset = MAIN.includes(name) ? "auto" : "default";
  if (!choices.length) return element("input", { name, placeholder: unset, autocomplete: "off" });
  const options = choices.filter((choice) => choice !== unset).map((choice) => new Option(choice));
  return element("select", { name }, new Option(unset, ""), ...options);
}

export const chosenOptions = () => Object.fromEntries([...new FormData(byId("options"))].filter(([, value]) => value));

const columnsField = () => byId("options").elements.columns;

/** Ticking a box fills in the `columns` option, after which the list keeps the reasons of the server's own choice. */
export function showColumns(columns = []) {
  if (columnsField().value && byId("columns").childElementCount) return;
  const isListed = columns.length > 0 && columns.length <= MAX_COLUMNS;
  byId("columns-card").hidden = !isListed;
  byId("columns").replaceChildren(...(isListed ? columns.map(columnChoice) : []));
}

function columnChoice({ name, used, reason }) {
  const box = element("input", { type: "checkbox", value: name, checked: used, onchange: pickColumns });
  return element("label", { title: name }, box, element("span", {}, name), element("small", {}, reason ?? ""));
}

function pickColumns() {
  columnsField().value = JSON.stringify([...byId("columns").querySelectorAll(":checked")].map((box) => box.value));
}

export function resetColumns() {
  columnsField().value = "";
  showColumns();
}
