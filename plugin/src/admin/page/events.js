// The status page's "What happened" card, which lists the chosen range's reloads, restarts, faults and incidents.
//
// An "incident" is a stretch of time in which one route gave 5xx responses. `state` is the page's state, which
// main.js defines.

/** The list shows this many of the latest entries until it is expanded. */
const COLLAPSED_EVENTS = 4;
/** This many of the largest incidents stay in view, however many entries are newer. */
const PINNED_INCIDENTS = 3;
/** Each of these kinds of fault only repeats an event that is listed anyway. */
const FAULTS_THAT_REPEAT_EVENTS = ["worker_restarted", "reload_failed"];

function renderEvents(state) {
  const { timeline } = state;
  const entries = timeline ? listEntries(timeline, state.overview) : [];
  byId("events-card").hidden = entries.length === 0;
  if (entries.length === 0) return;

  const { shownItems, footer } = collapse({
    id: "events",
    views: state.tableViews,
    items: entries,
    collapsedCount: COLLAPSED_EVENTS,
    staysInView: (entry) => entry.isPinned,
  });
  setContent("events-note", `in the last ${timeline.range.label}`);
  setContent("events", html("ol", {}, shownItems.map(eventItem)), footer);
}

/** Returns the entries of the list, the latest first: `{from, to, color, text, isPinned}`. */
function listEntries(timeline, overview) {
  const showHost = hasSeveralHosts([...timeline.incidents, ...(overview.traffic?.routes ?? [])]);
  const atLeast = timeline.namesEveryFailure ? "" : "At least ";
  const largestFirst = timeline.incidents.toSorted((a, b) => b.count - a.count);
  const incidents = largestFirst.map((incident, rank) => ({
    ...incident,
    color: "red",
    text: [`${atLeast}${formatCount(incident.count, "request")} failed on `, html("b", {}, routeName(incident, showHost))],
    isPinned: rank < PINNED_INCIDENTS,
  }));
  const events = timeline.events.filter((event) => !FAULTS_THAT_REPEAT_EVENTS.includes(event.kind));
  return [...incidents, ...events].sort((a, b) => b.from - a.from);
}

function eventItem({ from, to, color, text }) {
  const when = to - from < 1000 ? formatTime(from) : `${formatTime(from)}, for ${formatSpan((to - from) / 1000)}`;
  return html("li", {}, html("time", {}, when), html("span", { class: "name" }, coloredDot(color), text));
}
