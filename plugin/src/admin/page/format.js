// Formats numbers, sizes and times for the status page.
//
// A value that is not known is NaN, such as the error ratio of a route that had no requests. The functions
// that format measurements show it as a dash.

const UNKNOWN_VALUE = "–";
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const NO_DECIMALS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ONE_DECIMAL = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const TWO_DECIMALS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** Writes 1234567 as "1.23M". */
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Formats a whole number in full: "1,234,567". */
function formatInteger(number) {
  return Number.isFinite(number) ? NO_DECIMALS.format(number) : UNKNOWN_VALUE;
}

/** Formats a number of any size in a few characters: "12.3", "1,234" or "1.23M". */
function formatNumber(number) {
  if (!Number.isFinite(number)) return UNKNOWN_VALUE;
  if (number >= 100_000) return COMPACT.format(number);
  if (number >= 100) return NO_DECIMALS.format(number);
  return ONE_DECIMAL.format(number);
}

/** Formats a ratio from 0 to 1 as a percentage. A ratio above zero is never rounded to "0%". */
function formatPercent(ratio) {
  if (!Number.isFinite(ratio)) return UNKNOWN_VALUE;
  if (ratio > 0 && ratio < 0.0001) return "<0.01%";
  const precision = ratio < 0.01 ? TWO_DECIMALS : ONE_DECIMAL;
  return `${precision.format(ratio * 100)}%`;
}

/** Formats a duration as "0.123 ms", "12.3 ms" or "1.23 s". */
function formatDuration(seconds) {
  if (!Number.isFinite(seconds)) return UNKNOWN_VALUE;
  // From 0.9995 s on, the milliseconds would round to "1,000 ms".
  if (seconds < 0.9995) return `${THREE_DIGITS.format(seconds * 1000)} ms`;
  return `${THREE_DIGITS.format(seconds)} s`;
}

/**
 * Formats a quantile from `histogramQuantile`. A histogram gives only a bound or an estimate, so the text is
 * "≤5 ms", "≈12 ms" or ">10 s".
 */
function formatQuantile({ seconds, relation }) {
  if (!Number.isFinite(seconds)) return UNKNOWN_VALUE;
  // A third digit would claim more than an estimate knows.
  return relation + formatDuration(relation === "≈" ? Number(seconds.toPrecision(2)) : seconds);
}

/** Formats a size in the largest binary unit that fits: "1.5 MiB". */
function formatBytes(bytes) {
  if (!Number.isFinite(bytes)) return UNKNOWN_VALUE;
  const powerOf1024 = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  const unitIndex = Math.min(powerOf1024, BYTE_UNITS.length - 1);
  return `${formatNumber(bytes / 1024 ** unitIndex)} ${BYTE_UNITS[unitIndex]}`;
}

/** Formats a time in Unix milliseconds as the local time of day: "14:05:09". */
function formatTimeOfDay(timeMs) {
  return new Date(timeMs).toLocaleTimeString("en-GB");
}

/** Like `formatTimeOfDay`, with the date if that is not today's: "30 Dec 14:05:09". */
function formatTime(timeMs) {
  const date = new Date(timeMs);
  if (date.toDateString() === new Date().toDateString()) return formatTimeOfDay(timeMs);
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${formatTimeOfDay(timeMs)}`;
}

/** Formats a count with its noun: "1 tenant" or "2 tenants". */
function formatCount(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${formatInteger(count)} ${noun}${suffix}`;
}

/** Formats a length of time roughly: "90 s", "5 min", "3 h" or "12 days". */
function formatSpan(seconds) {
  if (seconds < 120) return `${formatInteger(Math.max(seconds, 0))} s`;
  if (seconds < 7200) return `${formatInteger(seconds / 60)} min`;
  if (seconds < 172_800) return `${formatInteger(seconds / 3600)} h`;
  return `${formatInteger(seconds / 86_400)} days`;
}

/** Formats how long ago something happened: "90 s ago". */
function formatAge(seconds) {
  return `${formatSpan(seconds)} ago`;
}
