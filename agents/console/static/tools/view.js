import { get, post, sessionPath } from "../lib/api.js";
import { byTouch, fill, h, keyed, setText, walkWithArrows } from "../lib/dom.js";
import { messageOf, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { hrefOf, sessionHref, shortId } from "../lib/route.js";
import { button, empty, loading, loadInto, markCurrent, problem } from "../lib/widgets.js";
import { listSessions, nameOf, startSession } from "../sessions/roster.js";
import { toolPanel } from "./run.js";

/** @import {Schema, Tool} from "../lib/types.js" */

const sessionStorageName = "toolserver.tools-session";
const retrieved = "best matches";
/** These come first, and other categories follow by name. */
const mainCategories = [retrieved, "shell", "notebook", "files", "web", "registered"];

/**
 * @param {{name: string, description: string, parameters: Schema}} schema
 * @returns {Tool}
 */
const fromSchema = ({ name, description, parameters }) => ({ name, description, category: retrieved, inputSchema: parameters });

/**
 * The choice of the session that tools run in. It starts one when it is first needed.
 * @param {() => void} onChange
 */
function sessionPicker(onChange) {
  const select = h("select", { "aria-label": "Session to run in" }, h("option", { value: "" }, "A new session"));
  const open = h("a", { class: "button quiet square", title: "Open this session's files and terminal", "aria-label": "Open the session", hidden: true }, icon("sandbox"));
  /** @type {import("../sessions/roster.js").Listed[]} */
  let sessions = [];
  /** @type {Promise<string> | undefined} */
  let starting;
  const chosen = () => sessions.find(({ node_id }) => shortId(node_id) === localStorage.getItem(sessionStorageName));
  select.addEventListener("change", () => {
    localStorage.setItem(sessionStorageName, select.value);
    onChange();
  });
  const options = keyed(
    (/** @type {(typeof sessions)[number]} */ session) => session.node_id,
    ({ node_id }) => {
      const element = h("option", { value: shortId(node_id) });
      return { element, update: (session) => setText(element, nameOf(session) + (session.state === "live" ? "" : " (closed)")) };
    },
  );

  async function refresh() {
    sessions = await listSessions(false);
    const session = chosen();
    fill(select, select.options[0], options(sessions));
    select.value = session ? shortId(session.node_id) : "";
    open.hidden = !session;
    if (session) open.href = sessionHref(session.node_id);
    return session;
  }

  async function start() {
    const nodeId = await startSession({ labels: { name: "Tools page" } });
    localStorage.setItem(sessionStorageName, shortId(nodeId));
    await refresh();
    return nodeId;
  }

  /** Gives a live session. */
  async function nodeId() {
    const session = chosen();
    if (!session) return (starting ??= start().finally(() => (starting = undefined)));
    if (session.state !== "live") await post(sessionPath(session.node_id, "/reconnect_session"));
    return session.node_id;
  }
  return { elements: [h("label", { class: "check" }, h("span", { class: "wide" }, "Run in"), select), open], refresh, chosen, nodeId };
}

/** @returns {import("../lib/route.js").View} */
export function toolsView() {
  /** @type {Tool[]} */
  let listed = [];
  /** @type {Tool[]} */
  let found = [];
  let current = "";
  let loaded = Promise.resolve();
  /** @type {Map<string, HTMLElement>} The panels outlive a visit, and so do their calls. */
  const panels = new Map();

  const picker = sessionPicker(refresh);
  const search = h("input", { type: "search", placeholder: "Search tools", "aria-label": "Search tools" });
  const list = h("div", { class: "rows" });
  const status = h("div", {}, loading("Loading the tools…"));
  const deeper = button("Search the whole catalogue", retrieve);
  const side = h("nav", { class: "side", "aria-label": "Tools", onkeydown: walkWithArrows }, h("header", {}, search), h("div", { class: "scroll" }, list, status));
  const title = h("h2");
  const body = h("div", { class: "scroll" });
  const back = h("a", { class: "button quiet square narrow", href: hrefOf("tools"), "aria-label": "All tools" }, icon("back"));
  const element = h("div", { class: "view" }, side, h("section", { class: "pane" }, h("header", { class: "bar" }, back, title, picker.elements), body));
  const nothing = empty("tool", "Pick a tool", "Every tool runs from here, in a real sandbox. It needs no model and no provider key.");

  search.addEventListener("input", () => {
    found = [];
    draw();
  });
  search.addEventListener("keydown", ({ key }) => key === "Enter" && search.value.trim() && deeper.click());

  const rows = keyed(
    (/** @type {Tool | string} */ item) => (typeof item === "string" ? item : `${item.category} ${item.name} ${item.description}`),
    (item) => {
      if (typeof item === "string") return { element: h("h3", { class: "group" }, item), update() {} };
      const link = h("a", { class: "row", href: hrefOf("tools", item.name), title: item.name });
      fill(link, h("span", { class: "name" }, visible(item.name)), h("small", {}, item.description));
      return { element: /** @type {HTMLElement} */ (link), update: () => markCurrent(link, item.name === current) };
    },
  );

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = listed.filter((tool) => words.every((word) => `${tool.name} ${tool.category} ${tool.description}`.toLowerCase().includes(word)));
    const tools = found.length > 0 ? found : matches;
    const categories = new Set([...mainCategories, ...tools.map((tool) => tool.category).sort()]);
    const items = [...categories].flatMap((category) => {
      const members = tools.filter((tool) => tool.category === category);
      return members.length > 0 ? [category, ...members] : [];
    });
    fill(list, rows(items));
    if (listed.length === 0) return;
    fill(status, tools.length === 0 && h("p", { class: "hint" }, "No listed tool has these words."), words.length > 0 && found.length === 0 && deeper);
  }

  /** Searches by meaning, and also among the tools that are not listed. */
  async function retrieve() {
    const question = search.value;
    const answer = await post(sessionPath(await picker.nodeId(), "/retrieving_tools"), { question, top_k: 30 });
    if (question !== search.value) return;
    found = answer.tools_json.map(fromSchema);
    draw();
    if (found.length === 0) fill(status, h("p", { class: "hint" }, "Nothing in the catalogue fits. Try other words."));
  }

  function refresh() {
    return (loaded = load().catch((error) => fill(status, problem(messageOf(error), refresh))));
  }

  async function load() {
    const session = await picker.refresh();
    // A session knows of the tools that were registered in it, but asking would wake a closed one.
    listed = (await get(session?.state === "live" ? sessionPath(session.node_id, "/tools") : "/tools")).tools;
    draw();
  }

  /** @param {string} name */
  async function panelFor(name) {
    await loaded;
    let tool = [...listed, ...found].find((candidate) => candidate.name === name);
    if (listed.length === 0) {
      refresh();
      throw new Error("The tools could not be listed. Check that the manager is running.");
    }
    const session = picker.chosen();
    if (!tool && session?.state === "live") {
      const { tools_json } = await post(sessionPath(session.node_id, "/get_json_schema_for_tools"), [name]);
      tool = tools_json.map(fromSchema)[0];
    }
    if (!tool) return empty("alert", "No such tool", "Pick another from the list, or choose a live session that has it.");
    const key = JSON.stringify([tool.name, tool.description, tool.inputSchema]);
    if (!panels.has(key)) panels.set(key, toolPanel(tool, { nodeId: picker.nodeId, ran: refresh }));
    return panels.get(key);
  }

  let visited = false;
  return {
    element,
    show([name = ""]) {
      // Going from one tool to another reads nothing again.
      if (!visited || !name || name === current) refresh();
      visited = true;
      current = name;
      element.dataset.pane = name ? "main" : "side";
      setText(title, visible(name) || "Tools");
      draw();
      if (!name) return fill(body, nothing);
      loadInto(body, "Loading the tool…", () => panelFor(name)).then(() => {
        const first = body.querySelector("form")?.elements[0];
        if (first instanceof HTMLElement && !byTouch() && document.activeElement !== search) first.focus();
      });
    },
  };
}
