// The status page's cards about the instance's processes, and about the certificates that it presents.
//
// `state` is the page's state, which main.js defines.

/** A role's share of its limit on open files is shown in amber from this ratio on. */
const FILES_WARNING = 0.8;
/** A certificate is shown in amber once it has no more than this long left. */
const CERTIFICATE_WARNING_SECONDS = 14 * 86_400;

const PROCESS_COLUMNS = [
  { title: "Role", sortKey: (row) => row.role },
  { title: "CPU", sortKey: (row) => row.cpuRatio },
  { title: "Memory", sortKey: (row) => row.private_memory_bytes },
  { title: "Files", sortKey: (row) => row.open_fds },
  { title: "Up for", sortKey: (row) => -row.started_ms },
];

const CERTIFICATE_COLUMNS = [
  { title: "Certificate", sortKey: (row) => row.subject },
  { title: "Expires", className: "date optional", sortKey: (row) => row.expires_ms },
  { title: "Left", sortKey: (row) => row.expires_ms },
];

/** Works out how much CPU time each role has used lately. */
class CpuTracker {
  /** The `{time, processes}` of the overviews of the last `RATE_WINDOW_MS`, oldest first. */
  #samples = [];

  /** Takes in a response of /api/v1/overview. */
  add({ time_ms: time, processes }) {
    this.#samples = this.#samples.filter((sample) => sample.time < time && sample.time >= time - RATE_WINDOW_MS);
    this.#samples.push({ time, processes });
  }

  /** Returns the share of one core that the role's processes use together, or NaN if that is not known yet. */
  ratio(role) {
    const cpuSeconds = (sample) => sample.processes.find((process) => process.role === role)?.cpu_seconds;
    const first = this.#samples[0];
    const last = this.#samples.at(-1);
    const ratio = (cpuSeconds(last) - cpuSeconds(first)) / ((last.time - first.time) / 1000);
    return ratio >= 0 ? ratio : NaN;
  }
}

function renderProcesses(state) {
  const { processes, time_ms: now } = state.overview;
  byId("processes-card").hidden = processes.length === 0;
  if (processes.length === 0) return;

  const renderItem = (row) => html("tr", {},
    rowHeader(row.role, row.count > 1 && [" ", mutedText(`×${formatInteger(row.count)}`)]),
    tableCell(formatPercent(row.cpuRatio)),
    tableCell(formatBytes(row.private_memory_bytes)),
    tableCell(formatInteger(row.open_fds), row.fd_usage >= FILES_WARNING && "amber"),
    tableCell(formatSpan((now - row.started_ms) / 1000), "muted"),
  );
  const items = processes.map((process) => ({ ...process, cpuRatio: state.cpu.ratio(process.role) }));
  setContent("processes", dataTable({ id: "processes", views: state.tableViews, columns: PROCESS_COLUMNS, items, renderItem }));
}

function renderCertificates(state) {
  const { certificates, time_ms: now } = state.overview;
  byId("certificates-card").hidden = certificates.length === 0;
  if (certificates.length === 0) return;

  const secondsLeft = (certificate) => (certificate.expires_ms - now) / 1000;
  setContent("certificates", dataTable({
    id: "certificates",
    views: state.tableViews,
    columns: CERTIFICATE_COLUMNS,
    items: certificates,
    staysInView: (certificate) => secondsLeft(certificate) <= CERTIFICATE_WARNING_SECONDS,
    renderItem: (certificate) => certificateRow(certificate, secondsLeft(certificate)),
  }));
}

function certificateRow({ subject, file, expires_ms: expiresMs }, secondsLeft) {
  const date = new Date(expiresMs).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: "numeric" });
  return html("tr", {},
    rowHeader(subject, " ", mutedText(file)),
    tableCell(date, "muted optional"),
    secondsLeft > 0
      ? tableCell(formatSpan(secondsLeft), secondsLeft <= CERTIFICATE_WARNING_SECONDS && "amber")
      : tableCell("expired", "red"),
  );
}
