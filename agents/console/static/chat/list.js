import { get } from "../lib/api.js";
import { fill, h, keyed, setText, walkWithArrows } from "../lib/dom.js";
import { ago, messageOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { conversationHref, hrefOf } from "../lib/route.js";
import { button, loading, markCurrent, problem } from "../lib/widgets.js";

/** @import {ConversationInfo} from "../lib/types.js" */

const pageSize = 100;

/**
 * The list of conversations.
 * @param {(conversation: ConversationInfo) => boolean} isOpen
 */
export function conversationList(isOpen) {
  /** @type {ConversationInfo[]} */
  let all = [];
  let pages = 1;
  let latest = 0;
  const search = h("input", { type: "search", placeholder: "Search titles", "aria-label": "Search conversations", oninput: draw });
  const list = h("div", { class: "rows" });
  const status = h("div", {}, loading("Loading…"));
  const noMatch = h("p", { class: "hint" }, "No title has these words.");
  const start = h("a", { class: "button", href: hrefOf("chat") }, icon("plus"), "New chat");
  const element = h("nav", { class: "side", "aria-label": "Conversations", onkeydown: walkWithArrows });
  fill(element, h("header", {}, start, search), h("div", { class: "scroll" }, list, status));

  const rows = keyed(conversationHref, (first) => {
    const [title, note] = [h("span", { class: "name", dir: "auto" }), h("small")];
    const link = h("a", { class: "row", href: conversationHref(first) }, title, note);
    return {
      element: link,
      update(conversation) {
        setText(title, conversation.title || "Untitled");
        setText(note, ago(conversation.updated_at) + (conversation.tenant === "default" ? "" : ` · ${conversation.tenant}`));
        markCurrent(link, isOpen(conversation));
      },
    };
  });

  function draw() {
    const matches = all.filter(({ title }) => title.toLowerCase().includes(search.value.trim().toLowerCase()));
    fill(list, rows(matches), all.length > 0 && matches.length === 0 && noMatch);
  }

  async function refresh() {
    const mine = ++latest;
    try {
      const answers = await Promise.all(Array.from({ length: pages }, (_, page) => get(`/sessions?limit=${pageSize}&offset=${page * pageSize}`)));
      if (mine !== latest) return;
      all = answers.flatMap((answer) => answer.sessions);
      const more = button("Show older", () => (pages++, refresh()), "quiet");
      fill(status, all.length < answers[0].total && more, all.length === 0 && h("p", { class: "hint" }, "No conversations yet. Your first message starts one."));
      draw();
    } catch (error) {
      fill(status, problem(messageOf(error), refresh));
    }
  }
  return { element, refresh, draw };
}
