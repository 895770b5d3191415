// Numbers as people read them. One that is not known is NaN, and reads as a dash.

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const known = (format) => (number) => (Number.isFinite(number) ? format(number) : "–");

const threeDigits = formatter({ maximumSignificantDigits: 3 });
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const tenths = formatter({ maximumFractionDigits: 1 });
const hundredths = formatter({ maximumFractionDigits: 2 });

const whole = known(formatter({ maximumFractionDigits: 0 }));
const amount = known((number) => (number >= 1e5 ? compact : number >= 100 ? whole : tenths)(number));
const percent = known((share) =>
  share > 0 && share < 0.0001 ? "<0.01%" : `${(share < 0.01 ? hundredths : tenths)(share * 100)}%`,
);
const duration = known((seconds) =>
  seconds < 0.9995 ? `${amount(seconds * 1000)} ms` : `${threeDigits(seconds)} s`,
);
const bytes = known((size) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${amount(size / 1024 ** power)} ${units[power]}`;
});

const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function age(seconds) {
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  return `${whole(Math.max(seconds, 0) / size)} ${unit} ago`;
}
