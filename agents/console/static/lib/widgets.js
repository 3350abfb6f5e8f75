import { fill, h } from "./dom.js";
import { messageOf } from "./format.js";
import { icon } from "./icons.js";

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */

const toasts = h("div", { class: "toasts", role: "status", popover: "manual" });

/**
 * Tells of an outcome that has no place on the page. A failure stays until it is dismissed.
 * @param {string} text
 * @param {"done" | "failed"} [kind]
 */
export function toast(text, kind = "done") {
  const note = h("div", { class: `toast ${kind}` }, icon(kind === "done" ? "check" : "alert"), h("span", {}, text));
  note.append(iconButton("close", "Dismiss", () => note.remove()));
  // Shown afresh, it stands above any open dialog.
  document.body.append(toasts);
  fill(toasts, [...toasts.children].slice(-3), note);
  toasts.showPopover();
  if (kind === "done") setTimeout(() => note.remove(), 4000);
}

/**
 * Makes a button that takes no second press while its action runs, and reports the action's failure.
 * @param {Child | Child[]} label
 * @param {() => unknown} action
 * @param {string} [look]
 */
export function button(label, action, look = "") {
  const element = h("button", { type: "button", class: `button ${look}` }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(messageOf(error), "failed");
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [look]
 */
export function iconButton(name, label, action, look = "quiet") {
  const element = button(icon(name), action, `square ${look}`);
  element.title = element.ariaLabel = label;
  return element;
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  return iconButton("copy", label, async () => {
    if (!isSecureContext) throw new Error("The browser lets a page copy only over HTTPS or on localhost. Select the text instead.");
    await navigator.clipboard.writeText(text());
    toast("Copied.");
  });
}

export const spinner = () => h("span", { class: "spinner", "aria-hidden": "true" });

/** @param {string} text */
export const loading = (text) => h("p", { class: "loading", role: "status" }, spinner(), text);

/**
 * @param {string} message
 * @param {() => unknown} [retry]
 */
export function problem(message, retry) {
  return h("div", { class: "notice failed", role: "alert" }, icon("alert"), h("span", {}, message), retry && button("Try again", retry));
}

/**
 * Stands where there is nothing to show yet, and says what to do.
 * @param {IconName} name
 * @param {string} title
 * @param {string} advice
 * @param {...Child} actions
 */
export function empty(name, title, advice, ...actions) {
  return h("div", { class: "empty" }, icon(name), h("h2", {}, title), h("p", {}, advice), actions);
}

/**
 * Lists named values, and leaves out those that are false.
 * @param {Record<string, Child>} values
 * @param {string} [look]
 */
export function facts(values, look = "facts") {
  return h("dl", { class: look }, Object.entries(values).map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/**
 * @param {Child[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))));
  return h("div", { class: "table" }, h("table", {}, head, body));
}

/**
 * Shows that something loads, then what load gives, or its error and a way to try again.
 * @param {HTMLElement} place
 * @param {string} waiting
 * @param {() => Promise<Child | Child[]>} load
 */
export async function loadInto(place, waiting, load) {
  const mark = loading(waiting);
  fill(place, mark);
  const content = await load().catch((error) => problem(messageOf(error), () => loadInto(place, waiting, load)));
  // A later load may have taken the place.
  if (mark.parentNode === place) fill(place, content);
}

/**
 * Marks the link to what is being shown.
 * @param {Element} link
 * @param {boolean} current
 */
export function markCurrent(link, current) {
  link.ariaCurrent = current ? "page" : null;
}
