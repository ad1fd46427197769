// The Options form. It is built from the server's schemas, so it has every option that the server has.

import { cluster, resetOptions, setSetting } from "../actions.js";
import { GROUPS, MAIN, SET_ELSEWHERE, WORDS, YES_OR_NO, chooseDefaultK } from "../options.js";
import { byId, element, onSubmit, say, whenChanged } from "./dom.js";

const TYPED = ["k", "missing"]; // These have named values, but take numbers too.

export function drawSettings({ schemas, settings, data }) {
  buildForm(schemas);
  suggestWeights(data?.dataset?.column_names);
  for (const control of byId("options").querySelectorAll("[name]")) {
    const value = settings[control.name] ?? "";
    if (control.value.trim() !== value) control.value = value;
    if (control.name === "k") control.placeholder = chooseDefaultK(settings, data?.dataset) ?? "auto";
    control.classList.toggle("set", Boolean(value));
  }
  const set = Object.keys(settings).filter((name) => name !== "columns");
  const further = set.filter((name) => !(name in MAIN));
  say("options-count", further.length && `${further.length} set`);
  byId("reset-options").hidden = !set.length;
  byId("run").disabled = !data;
}

const buildForm = whenChanged((schemas) => {
  const buildFields = (names) => names.filter((name) => name in schemas).map((name) => buildField(name, schemas[name]));
  const others = Object.keys(schemas).filter((name) => !(name in WORDS) && !SET_ELSEWHERE.includes(name));
  const groups = [...Object.entries(GROUPS).map(([title, words]) => [title, Object.keys(words)]), ["Other", others]];
  const fieldsets = groups
    .filter(([, names]) => names.length)
    .map(([title, names]) => element("fieldset", {}, element("legend", {}, title), ...buildFields(names)));
  byId("main-options").replaceChildren(...buildFields(Object.keys(MAIN)));
  byId("more-options").replaceChildren(...fieldsets);
});

/** The server's own name is shown too, since the docs and the curl command use that. */
function buildField(name, schema) {
  const [label, byDefault, help] = WORDS[name] ?? [name, "unset", schema.description];
  const control = buildControl(name, schema, byDefault);
  Object.assign(control, { name, id: `option-${name}`, oninput: () => setSetting(name, control.value.trim()) });
  if (name === "weights") control.setAttribute("list", "column-names");
  const caption = element("label", { htmlFor: control.id }, label, " ", element("code", {}, name));
  if (!help) return element("div", { className: "field" }, caption, control);
  control.setAttribute("aria-describedby", `help-${name}`);
  const note = element("small", { id: `help-${name}` }, `${help} Default: ${byDefault}.`);
  return element("div", { className: "field" }, caption, control, note);
}

function buildControl(name, schema, byDefault) {
  const forms = schema.anyOf ?? [schema];
  const values = forms.flatMap((form) => form.enum ?? (form.type === "boolean" ? Object.keys(YES_OR_NO) : []));
  if (!values.length || TYPED.includes(name)) return element("input", { placeholder: byDefault, autocomplete: "off" });
  const choices = values.map((value) => new Option(YES_OR_NO[value] ?? value, value));
  return element("select", {}, new Option(byDefault, ""), ...choices.filter(({ text }) => text !== byDefault));
}

const suggestWeights = whenChanged((names) => {
  byId("column-names").replaceChildren(...(names ?? []).slice(0, 1000).map((name) => new Option(name)));
});

onSubmit("options", cluster);
byId("reset-options").onclick = resetOptions;
