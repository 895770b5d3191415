// The settings with which scripts/lint checks the status page's JavaScript, in src/admin/page/.

/** The browser's globals that the page uses. Any other undeclared name is reported as a mistake. */
const BROWSER_GLOBALS = [
  "AbortSignal",
  "Text",
  "URLSearchParams",
  "clearTimeout",
  "document",
  "fetch",
  "location",
  "reportError",
  "setTimeout",
];

export default [
  {
    languageOptions: {
      sourceType: "script",
      globals: Object.fromEntries(BROWSER_GLOBALS.map((name) => [name, "readonly"])),
    },
    rules: {
      "no-const-assign": "error",
      "no-redeclare": "error",
      "no-undef": "error",
      "no-unreachable": "error",
      "no-unused-vars": "error",
    },
  },
];
