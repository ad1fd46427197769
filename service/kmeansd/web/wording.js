// The server's messages, with the form's labels in place of the options' names.

import { WORDS, labelOf } from "./options.js";

const NAMED_OPTIONS = /Options? '\w+'(?:(?:,| and| or) '\w+')*/;
const QUOTATION = /(?<!\w)'.*?'(?!\w)|(?<!\w)".*?"(?!\w)/; // It may be the user's own text, so it stays as it is.
const BARE_NAME = /(?<!\S)(?:\w+=|(?:k|[a-z]+_[a-z]+)(?=[.,:;]?(?:\s|$)))/;
const PARTS = new RegExp(`(${NAMED_OPTIONS.source})|${QUOTATION.source}|(${BARE_NAME.source})`, "g");

function rewordName(text) {
  if (text === "k") return "the number of clusters";
  const name = text.replace(/=$/, "");
  return Object.hasOwn(WORDS, name) ? `“${labelOf(name)}”${name === text ? "" : " = "}` : text;
}

export function reword(message) {
  const reworded = message.replace(PARTS, (text, options, name) => {
    if (options) return text.replace(/'(\w+)'/g, (_, each) => `“${labelOf(each)}”`);
    return name ? rewordName(name) : text;
  });
  return reworded.replace(/(?<=^|\. )the(?= number of clusters)/g, "The");
}
