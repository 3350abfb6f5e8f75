import { request } from "../lib/api.js";
import { ask } from "../lib/dialogs.js";
import { acceptDrops, byTouch, fill, followEnd, h, keyed, perFrame, setText } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { hrefOf, sessionHref } from "../lib/route.js";
import { button, empty, iconButton, loading } from "../lib/widgets.js";
import { composerView } from "./composer.js";
import { Conversation } from "./conversation.js";
import { inspectorView } from "./inspector.js";
import { conversationList } from "./list.js";
import { turnView } from "./turn.js";

/** @import {Turn} from "./conversation.js" */

const inspectorStorage = "toolserver.inspector";
const clockEveryMs = 250;
const suggestions = ["Plot a damped sine wave, and mark its peaks", "How many primes are there below a million?", "Which languages and tools does the sandbox have?"];

const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @returns {import("../lib/route.js").View} */
export function chatView() {
  /** @type {Conversation} */
  let conversation;
  /** Whether the conversation has no address yet, since nothing is stored. */
  let fresh = false;
  /** The turn in the inspector, or 0 for the latest. */
  let inspected = 0;
  let clock = 0;
  const hasRoom = matchMedia("(min-width: 1200px)");
  const redraw = perFrame(draw);

  const list = conversationList(({ session_id, tenant }) => session_id === conversation.id && tenant === (conversation.tenant || conversation.info?.tenant));
  const inspector = inspectorView(() => {
    setInspecting(false);
    toggle.focus();
  });
  const composer = composerView(() => {
    inspected = 0;
    toEnd();
  });
  const log = h("div", { class: "log", role: "log", "aria-label": "Messages" });
  const scroller = h("div", { class: "scroll" }, log);
  const toEnd = followEnd(scroller, log);
  const title = h("h2", { dir: "auto" });
  const sandbox = h("a", { class: "button quiet", "aria-label": "Sandbox", title: "Open this conversation's files and terminal" }, icon("sandbox"), h("span", { class: "wide" }, "Sandbox"));
  const remove = iconButton("trash", "Delete the conversation", confirmDelete);
  const toggle = iconButton("inspector", "Inspector", () => setInspecting(inspector.element.hidden));
  const menu = iconButton("menu", "Conversations", () => (element.dataset.pane = "side"), "quiet narrow");
  const pane = h("section", { class: "pane" }, h("header", { class: "bar" }, menu, title, sandbox, remove, toggle), scroller, composer.element);
  const element = h("div", { class: "view chat" }, list.element, pane, inspector.element);
  acceptDrops(pane, composer.attach);
  // The link to the open conversation changes no address, and still has to leave the list.
  list.element.addEventListener("click", ({ target }) => target instanceof Element && target.closest("a") && (element.dataset.pane = "main"));

  const welcome = empty(
    "chat",
    "What shall we work on?",
    "The model has a sandbox of its own, with a shell, a Python notebook, files and the web. Drop in a CSV and ask for a chart, or try one of these.",
    ...suggestions.map((text) => button(text, () => composer.suggest(text))),
  );
  const waiting = loading("Loading the conversation…");
  const earlier = button("Show earlier turns", () => conversation.loadEarlier(), "quiet");
  const turns = keyed(
    (/** @type {Turn} */ turn) => `${conversation.id} ${turn.turn} ${Date.parse(turn.started_at)}`,
    (turn) => turnView(conversation, turn, { resend: composer.say, inspect }),
  );

  /** @param {number} number */
  function inspect(number) {
    inspected = number;
    setInspecting(true);
    inspector.element.focus();
  }

  /** @param {boolean} on */
  function setInspecting(on) {
    inspector.element.hidden = !on;
    toggle.ariaPressed = String(on);
    if (hasRoom.matches) localStorage.setItem(inspectorStorage, String(on));
    redraw();
  }

  function confirmDelete() {
    const doomed = conversation;
    return ask({
      title: "Delete this conversation?",
      body: [h("p", {}, "Its messages and its sandbox, with all the files in it, will be gone for good.")],
      verb: "Delete",
      danger: true,
      async submit() {
        await request("DELETE", doomed.path());
        location.replace(hrefOf("chat"));
      },
    });
  }

  /** @param {Turn[]} all */
  function placeholder(all) {
    if (conversation.state === "refused") return empty("alert", "This conversation cannot be opened", conversation.refusal);
    if (all.length > 0) return all[0].turn > 1 && earlier;
    return fresh || conversation.state === "ready" ? welcome : waiting;
  }

  function draw() {
    const all = conversation.turns;
    const { info } = conversation;
    setText(title, info?.title || "New chat");
    fill(log, placeholder(all), turns(all));
    remove.hidden = !info;
    sandbox.hidden = !info?.node_id;
    if (info?.node_id) sandbox.href = sessionHref(info.node_id);
    composer.update(conversation);
    list.draw();
    if (!inspector.element.hidden) inspector.update(all.find(({ turn }) => turn === inspected) ?? all.at(-1));
    clearTimeout(clock);
    if (conversation.busy) clock = setTimeout(redraw, clockEveryMs);
  }

  /**
   * @param {string} id
   * @param {string} tenant
   */
  function open(id, tenant) {
    conversation?.leave();
    fresh = !id;
    inspected = 0;
    const opened = new Conversation(id || newId(), tenant, {
      changed: redraw,
      stored() {
        list.refresh();
        if (opened !== conversation || !fresh || element.hidden) return;
        fresh = false;
        history.replaceState(null, "", hrefOf("chat", opened.id));
      },
    });
    conversation = opened;
    draw();
    toEnd();
  }

  const fitInspector = () => setInspecting(hasRoom.matches && localStorage.getItem(inspectorStorage) !== "false");
  hasRoom.addEventListener("change", fitInspector);
  fitInspector();

  return {
    element,
    show([id = "", tenant = ""]) {
      const same = id ? id === conversation?.id && tenant === conversation.tenant : fresh && !conversation.info;
      if (!same) open(id, tenant);
      element.dataset.pane = "main";
      list.refresh();
      if (!byTouch()) composer.focus();
    },
  };
}
