import { get } from "../lib/api.js";
import { byTouch, filePicker, fill, fitHeight, h, keyed } from "../lib/dom.js";
import { messageOf, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { hrefOf } from "../lib/route.js";
import { iconButton, loading, problem } from "../lib/widgets.js";
import { attachmentChip } from "./turn.js";

/** @import {Attachment, Model} from "../lib/types.js" */
/** @import {Conversation} from "./conversation.js" */

const modelStorage = "toolserver.model";

/** A choice of model, and a notice for when none can be chosen. */
function modelPicker() {
  const select = h("select", { class: "quiet", "aria-label": "Model" }, h("option", { value: "" }, "Default model"));
  select.addEventListener("change", () => localStorage.setItem(modelStorage, select.value));
  const notice = h("div");

  async function load() {
    /** @type {Model[]} */
    const models = (await get("/models")).models;
    const usual = models.find((model) => model.default && model.available);
    const chosen = models.find((model) => model.available && model.name === localStorage.getItem(modelStorage));
    const options = models.map(({ name, available, provider_model, reason }) =>
      h("option", { value: name, disabled: !available }, available ? `${name} · ${provider_model}` : `${name} · ${reason}`),
    );
    fill(select, h("option", { value: "" }, usual ? `Default · ${usual.provider_model}` : "No default model"), options);
    select.value = chosen?.name ?? "";
    if (models.some((model) => model.available)) return fill(notice);
    const advice = h(
      "div",
      {},
      h("strong", {}, "No model has credentials. "),
      "Set one of these in ",
      h("code", {}, ".env"),
      " and restart. You can ",
      h("a", { href: hrefOf("tools") }, "run every tool"),
      " without one.",
      h("ul", {}, models.map(({ name, reason }) => h("li", {}, `${name}: ${reason}`))),
    );
    fill(notice, h("div", { class: "notice" }, icon("key"), advice));
  }
  /** @returns {Promise<void>} */
  const refresh = () => load().catch((error) => fill(notice, problem(`The models could not be listed: ${messageOf(error)}`, refresh)));
  return { select, notice, refresh };
}

/**
 * Where a message is written. Each conversation keeps its own draft.
 * @param {() => void} onSend
 */
export function composerView(onSend) {
  /** @type {Conversation} */
  let conversation;
  /** @type {Map<string, string>} */
  const drafts = new Map();
  /** @type {Set<{to: Conversation, element: HTMLElement}>} */
  const uploads = new Set();
  let wasReady = false;

  const models = modelPicker();
  const input = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Ask anything, or drop a file here", dir: "auto" });
  const cache = h("input", { type: "checkbox" });
  const picker = filePicker(attach);
  const chips = h("div", { class: "chips" });
  const failure = h("div");
  const connection = h("div");
  const reconnecting = loading("The connection dropped. Reconnecting…");
  const send = iconButton("send", "Send", submit, "primary");
  const stop = iconButton("stop", "Stop", () => conversation.stop().then(() => input.focus()), "primary");
  const controls = h(
    "div",
    { class: "controls" },
    iconButton("attach", "Attach files", () => picker.click()),
    models.select,
    h("label", { class: "check", title: "Let the gateway answer a repeated request from its cache" }, cache, "Cache"),
    send,
    stop,
  );
  const element = h("div", { class: "composer" }, models.notice, connection, failure, h("div", { class: "box" }, chips, input, controls, picker));
  const attached = keyed(
    (/** @type {Attachment} */ attachment) => attachment,
    (attachment) => ({ element: attachmentChip(conversation, attachment), update() {} }),
  );

  input.addEventListener("input", () => setDraft(input.value));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape" && conversation.busy) stop.click();
    // A phone's keyboard has no Shift+Enter, so there Enter breaks the line.
    if (event.key !== "Enter" || event.shiftKey || byTouch()) return;
    event.preventDefault();
    submit();
  });
  input.addEventListener("paste", (event) => {
    // A spreadsheet puts both text and a picture of it on the clipboard.
    if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/html")) return;
    event.preventDefault();
    attach([...event.clipboardData.files]);
  });

  /** @param {string} text */
  function setDraft(text) {
    if (input.value !== text) input.value = text;
    drafts.set(conversation.id, text);
    fitHeight(input);
  }

  /** @param {string} content */
  async function say(content) {
    if (!content.trim()) throw new Error("The message is empty. Say what you want done.");
    if (conversation.busy) throw new Error("A turn is still running. Wait for it, or stop it.");
    if ([...uploads].some(({ to }) => to === conversation)) throw new Error("A file is still on its way. Send the message when it has arrived.");
    fill(failure);
    onSend();
    await conversation.send({ content, model: models.select.value, use_cache: cache.checked });
  }

  async function submit() {
    const [content, to] = [input.value, conversation];
    setDraft("");
    input.focus();
    try {
      await say(content);
    } catch (error) {
      drafts.set(to.id, content + (drafts.get(to.id) ?? ""));
      setDraft(drafts.get(conversation.id) ?? "");
      fill(failure, problem(messageOf(error)));
    }
  }

  /** @param {File[]} files */
  function attach(files) {
    fill(failure);
    input.focus();
    for (const file of files) {
      const progress = h("progress", { "aria-label": "Uploaded" });
      const upload = { to: conversation, element: h("span", { class: "button chip" }, h("span", { class: "name" }, visible(file.name)), progress) };
      uploads.add(upload);
      conversation
        .attach(file, (fraction) => (progress.value = fraction))
        .catch((error) => failure.append(problem(`${visible(file.name)} was not attached: ${messageOf(error)}`)))
        .finally(() => {
          uploads.delete(upload);
          update(conversation);
        });
    }
    update(conversation);
  }

  /** @param {Conversation} current */
  function update(current) {
    if (current !== conversation) {
      conversation = current;
      setDraft(drafts.get(current.id) ?? "");
      fill(failure);
    }
    // A server that comes back may have been given a key.
    if (current.state === "ready" && !wasReady) models.refresh();
    wasReady = current.state === "ready";
    fill(chips, attached(current.attachments), [...uploads].map(({ to, element }) => to === current && element));
    fill(connection, current.state === "offline" && reconnecting);
    [send.hidden, stop.hidden] = [current.busy, !current.busy];
  }

  /** @param {string} text */
  function suggest(text) {
    setDraft(text);
    input.focus();
  }
  return { element, update, attach, say, suggest, focus: () => input.focus() };
}
