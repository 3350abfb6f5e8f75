import { fill, h, keyed, setText, walkWithArrows } from "../lib/dom.js";
import { messageOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { hrefOf, sessionHref, shortId } from "../lib/route.js";
import { button, empty, loading, markCurrent, problem } from "../lib/widgets.js";
import { sessionDetail, summaryOf } from "./detail.js";
import { askForSession, overview } from "./overview.js";
import { listSessions, nameOf } from "./roster.js";

/** @import {Listed} from "./roster.js" */

const refreshEveryMs = 5000;
const overviewName = "origins";

/** @returns {import("../lib/route.js").View} */
export function sessionsView() {
  /** @type {Listed[]} */
  let sessions = [];
  /** @type {Map<string, ReturnType<typeof sessionDetail>>} They outlive a visit, and so do their terminals. */
  const details = new Map();
  let route = { id: "", tab: "" };
  /** Whether the session of the address is still to be shown, because no list has had it yet. */
  let awaited = false;
  let [asked, answered, timer] = [0, 0, 0];

  const search = h("input", { type: "search", placeholder: "Search sessions", "aria-label": "Search sessions", oninput: drawList });
  const list = h("div", { class: "rows" });
  const status = h("div", {}, loading("Loading the sessions…"));
  const origins = overview();
  const originsLink = h("a", { class: "row entry", href: hrefOf("sessions", overviewName) }, icon("snapshot"), h("span", { class: "name" }, "Profiles and snapshots"));
  const side = h(
    "nav",
    { class: "side", "aria-label": "Sessions", onkeydown: walkWithArrows },
    h("header", {}, button([icon("plus"), "New session"], askForSession), search),
    h("div", { class: "scroll" }, list, status),
    h("footer", {}, originsLink),
  );
  const missing = h("section", { class: "pane" });
  const element = h("div", { class: "view" }, side);

  const rows = keyed(
    (/** @type {Listed} */ session) => session.node_id,
    ({ node_id }) => {
      const [dot, name, note] = [h("span", { class: "dot" }), h("span", { class: "name", dir: "auto" }), h("span")];
      const link = h("a", { class: "row", href: sessionHref(node_id) }, name, h("small", {}, dot, note));
      return {
        element: link,
        update(session) {
          dot.dataset.state = session.state;
          setText(name, nameOf(session));
          setText(note, summaryOf(session));
          markCurrent(link, shortId(node_id) === route.id);
        },
      };
    },
  );

  function drawList() {
    const wanted = search.value.trim().toLowerCase();
    const matches = sessions.filter((session) =>
      [nameOf(session), session.node_id, session.state, session.profile, session.tenant, ...Object.values(session.labels ?? {})].join(" ").toLowerCase().includes(wanted),
    );
    fill(list, rows(matches), sessions.length > 0 && matches.length === 0 && h("p", { class: "hint" }, "No session has these words."));
    markCurrent(originsLink, route.id === overviewName);
  }

  /** @param {HTMLElement} pane */
  function showPane(pane) {
    const panes = [origins.element, missing, ...[...details.values()].map((detail) => detail.element)];
    fill(element, side, panes);
    for (const other of panes) other.hidden = other !== pane;
  }

  /** @param {boolean} upToDate Whether a session that is not listed can be taken to be gone. */
  function showSession(upToDate) {
    const session = sessions.find(({ node_id }) => shortId(node_id) === route.id);
    awaited = !session;
    if (!session) {
      const back = h("a", { class: "button", href: hrefOf("sessions") }, "All sessions");
      fill(missing, upToDate ? empty("sandbox", "No such session", "It was released, or it belongs to another key.", back) : loading("Loading the session…"));
      return showPane(missing);
    }
    const detail = details.get(session.node_id) ?? sessionDetail(session.node_id, refresh);
    details.set(session.node_id, detail);
    detail.update(session);
    showPane(detail.element);
    // The list may be long, and Tab should go on from here.
    if (side.contains(document.activeElement)) detail.element.focus();
    detail.show(route.tab);
  }

  async function refresh() {
    clearTimeout(timer);
    timer = setTimeout(tick, refreshEveryMs);
    const mine = ++asked;
    try {
      const latest = await listSessions(true);
      if (mine < answered) return;
      [answered, sessions] = [mine, latest];
    } catch (error) {
      if (awaited) fill(missing, problem(messageOf(error), refresh));
      return fill(status, problem(messageOf(error), refresh));
    }
    fill(status, sessions.length === 0 && h("p", { class: "hint" }, "No sessions yet. Start one here, or run a tool."));
    drawList();
    for (const [nodeId, detail] of details) {
      const session = sessions.find(({ node_id }) => node_id === nodeId);
      if (session) {
        detail.update(session);
      } else {
        awaited ||= shortId(nodeId) === route.id;
        detail.close();
        detail.element.remove();
        details.delete(nodeId);
      }
    }
    if (awaited) showSession(mine === asked);
  }

  function tick() {
    if (document.hidden || element.hidden) timer = setTimeout(tick, refreshEveryMs);
    else refresh();
  }

  return {
    element,
    show([id = "", tab = ""]) {
      route = { id, tab };
      awaited = false;
      element.dataset.pane = id ? "main" : "side";
      if (id && id !== overviewName) {
        showSession(false);
      } else {
        showPane(origins.element);
        origins.show();
      }
      drawList();
      refresh();
    },
  };
}
