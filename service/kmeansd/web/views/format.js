// Numbers and lists as text.

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

/** To three digits, or to as many as show a tenth of the spread. */
export function rounded(value, spread = Math.abs(value)) {
  const size = Math.abs(value);
  if (size <= spread / 1000) return "0";
  const needed = Math.ceil(Math.log10(size / spread)) + 2;
  const notation = size < 1e-4 || size >= 1e15 ? "scientific" : "standard";
  const whole = notation === "standard" ? Math.ceil(Math.log10(size)) : 0;
  const mayBeYear = spread < 75 && value >= 1500 && value < 2200;
  const maximumSignificantDigits = Math.min(Math.max(3, needed, whole), 15);
  return value.toLocaleString("en", { notation, maximumSignificantDigits, useGrouping: !mayBeYear });
}

export const unitOf = (metric) => (metric === "haversine" ? "\u00a0km" : "");

export const listed = (words) => new Intl.ListFormat("en-GB").format(words);
