// The server's messages, with the form's labels in place of the options' names.

import { WORDS, YES_OR_NO, labelOf } from "./options.js";

// A quoted word is an option only after these words. Elsewhere it may be a column's name or a cell.
const LEAD_IN = /\b(?:[Ss]et|so|with|(?:it|model) in)(?= ')|\b(?:in|of)(?= 'columns')|\bOptions?/;
const NAMED_OPTIONS = new RegExp(`(?:${LEAD_IN.source}) '\\w+'(?:(?:,| and| or) '\\w+')*`);
const QUOTATION = /(?<!\w)'.*?'(?!\w)|(?<!\w)".*?"(?!\w)/; // It may be the user's own text, so it stays as it is.
const ASSIGNMENT = /(?<!\S)(\w+)=([\w+-]+)/;
const BARE_NAME = /(?<!\S)(?:No k|all k(?= clusters)|k|[a-z]+_[a-z]+)(?=[.,:;]?(?:\s|$))/;
const PARTS = new RegExp(
  `(${NAMED_OPTIONS.source})|${QUOTATION.source}|${ASSIGNMENT.source}|(${BARE_NAME.source})`,
  "g",
);
const PHRASES = { k: "the number of clusters", "No k": "No number of clusters", "all k": "all" };

const quoteLabel = (name) => Object.hasOwn(WORDS, name) && `“${labelOf(name)}”`;

function rewordPart(text, options, assigned, value, bare) {
  if (options) return text.replace(/'(\w+)'/g, (quoted, name) => quoteLabel(name) || quoted);
  if (quoteLabel(assigned)) return `${quoteLabel(assigned)} = ${YES_OR_NO[value] ?? value}`;
  return PHRASES[bare] ?? (quoteLabel(bare) || text);
}

export const reword = (message) =>
  message.replace(PARTS, rewordPart).replace(/(?<=^|\. )the(?= number of clusters)/g, "The");
