import { post, sessionPath } from "../lib/api.js";
import { ask, field } from "../lib/dialogs.js";
import { fill, h, setText } from "../lib/dom.js";
import { ago, bytes } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { conversationHref, hrefOf, sessionHref, shortId } from "../lib/route.js";
import { button, copyButton, empty, markCurrent, toast } from "../lib/widgets.js";
import { terminalView } from "../terminal/view.js";
import { portsView } from "./ports.js";
import { nameOf } from "./roster.js";
import { workspaceView } from "./workspace.js";

/** @import {Listed} from "./roster.js" */
/** @typedef {{element: HTMLElement, show: () => unknown, close?: () => void}} Tab */

const notCarried = "Files and installed packages are kept. Running processes and notebook variables are not.";

/** @param {Listed} session */
export function summaryOf(session) {
  const tenant = session.tenant !== "default" && session.tenant;
  return [session.state, ago(session.created_at), session.memory_bytes && bytes(session.memory_bytes), tenant].filter(Boolean).join(" · ");
}

/** @param {string} nodeId */
function askForSnapshot(nodeId) {
  const name = h("input", { name: "name", required: true, autocomplete: "off", placeholder: "with-dependencies" });
  return ask({
    title: "Take a snapshot",
    body: [h("p", {}, `New sessions can start from it. ${notCarried}`), field("Name", name)],
    verb: "Save",
    async submit() {
      const snapshot = await post(sessionPath(nodeId, "/snapshots"), { name: name.value.trim() });
      toast(`Saved the snapshot ${snapshot.name}.`);
    },
  });
}

/**
 * One session: what it is, what can be done to it, and its files, terminal and ports.
 * @param {string} nodeId
 * @param {() => Promise<void>} refresh Reads all sessions again, which leads to update.
 */
export function sessionDetail(nodeId, refresh) {
  /** @type {Listed} */
  let session;
  /** @param {string} route */
  const change = (route) => post(sessionPath(nodeId, route)).finally(refresh);
  const tabs = /** @type {[string, string, (nodeId: string) => Tab][]} */ ([
    ["files", "Files", workspaceView],
    ["terminal", "Terminal", terminalView],
    ["ports", "Ports", portsView],
  ]).map(([name, label, make]) => ({ name, make, link: h("a", { href: sessionHref(nodeId, name) }, label), view: /** @type {Tab | undefined} */ (undefined) }));
  let current = tabs[0];

  const close = button([icon("pause"), "Close"], () => change("/close_session").then(() => element.focus()));
  close.title = `Stop the sandbox. ${notCarried}`;
  const reconnect = button([icon("play"), "Reconnect"], () => change("/reconnect_session").then(() => current.name === "terminal" || element.focus()), "primary");
  const fork = button([icon("fork"), "Fork"], async () => {
    const copy = await change("/fork_session");
    location.hash = sessionHref(copy.node_id);
    toast(`This is a fork of ${nameOf(session)}.`);
  });
  fork.title = `Start a copy. ${notCarried}`;
  const release = button([icon("trash"), "Release"], confirmRelease, "danger");
  const actions = h("div", { class: "actions" }, close, reconnect, fork, button([icon("snapshot"), "Snapshot"], () => askForSnapshot(nodeId)), release);

  const [title, state, about] = [h("h2", { dir: "auto" }), h("span", { class: "dot" }), h("span")];
  const chat = h("a", {}, "Open its conversation");
  const back = h("a", { class: "button quiet square narrow", href: hrefOf("sessions"), "aria-label": "All sessions" }, icon("back"));
  const body = h("div", { class: "tab" });
  /** @type {HTMLElement} */
  const element = h(
    "section",
    { class: "pane session", tabindex: -1 },
    h("header", { class: "bar" }, back, title, actions),
    h("div", { class: "about" }, state, about, h("span", {}, h("code", {}, `${shortId(nodeId)}…`), copyButton("Copy the node_id", () => nodeId)), chat),
    h("nav", { class: "tabs", "aria-label": "Parts of the session" }, tabs.map((tab) => tab.link)),
    body,
  );

  function confirmRelease() {
    return ask({
      title: "Release this session?",
      body: [h("p", {}, `The sandbox of “${nameOf(session)}” and all its files will be gone for good. To keep the files, close it instead.`)],
      verb: "Release",
      danger: true,
      async submit() {
        await post(sessionPath(nodeId, "/release_session"));
        location.replace(hrefOf("sessions"));
      },
    });
  }

  function drawTab() {
    for (const tab of tabs) markCurrent(tab.link, tab === current);
    if (session.state !== "live") {
      const next = session.resumes ? "Its next call starts it again, and so does Reconnect." : "Reconnect to use it again, or release it.";
      const reason = session.reason?.replace(/^./, (first) => first.toUpperCase());
      return fill(body, empty("pause", "This session is not running", `${reason}. ${next}`));
    }
    const view = (current.view ??= current.make(nodeId));
    fill(body, tabs.map((tab) => tab.view?.element));
    for (const tab of tabs) if (tab.view) tab.view.element.hidden = tab !== current;
    view.show();
  }

  return {
    element,
    /** @param {Listed} latest */
    update(latest) {
      const changed = session && session.state !== latest.state;
      session = latest;
      const labels = Object.entries(session.labels ?? {}).flatMap(([name, value]) => (name === "name" ? [] : [`${name}=${value}`]));
      setText(title, nameOf(session));
      setText(about, [summaryOf(session), `profile ${session.profile}`, ...labels].join(" · "));
      element.dataset.state = state.dataset.state = session.state;
      [close.hidden, reconnect.hidden, chat.hidden] = [session.state !== "live", session.state === "live", !session.conversation];
      if (session.conversation) chat.href = conversationHref(session.conversation);
      if (changed && element.checkVisibility()) drawTab();
    },
    /** @param {string} name */
    show(name) {
      current = tabs.find((tab) => tab.name === name) ?? current;
      drawTab();
    },
    close: () => tabs.forEach((tab) => tab.view?.close?.()),
  };
}
