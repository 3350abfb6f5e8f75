import { fill, h } from "./dom.js";
import { messageOf } from "./format.js";
import { button, iconButton, problem } from "./widgets.js";

/** @import {Child} from "./dom.js" */

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {HTMLDialogElement} dialog */
function open(dialog) {
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Shows a form. It stays open, with the error, for as long as submit fails.
 * @param {object} form
 * @param {string} form.title
 * @param {Child[]} form.body
 * @param {string} form.verb
 * @param {() => Promise<unknown>} form.submit
 * @param {boolean} [form.danger]
 * @param {boolean} [form.required] It cannot be dismissed.
 * @returns {Promise<boolean>} Whether it was submitted.
 */
export function ask({ title, body, verb, submit, danger, required }) {
  const failure = h("div");
  const confirm = h("button", { class: danger ? "button destroy" : "button primary" }, verb);
  const dialog = h("dialog", { "aria-label": title });
  const cancel = !required && button("Cancel", () => dialog.close());
  const form = dialog.appendChild(h("form", {}, h("h2", {}, title), body, failure, h("footer", {}, cancel, confirm)));
  const { promise, resolve } = Promise.withResolvers();
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    fill(failure);
    try {
      await submit();
      dialog.close("submitted");
      resolve(true);
    } catch (error) {
      fill(failure, problem(messageOf(error)));
      if (!dialog.open) open(dialog);
    }
    confirm.ariaBusy = null;
  });
  dialog.addEventListener("close", () => {
    if (required && !dialog.returnValue) return dialog.showModal();
    dialog.remove();
    // Work that has begun goes on, and its outcome still counts.
    if (!confirm.ariaBusy) resolve(false);
  });
  open(dialog);
  return promise;
}

/**
 * Shows something large, until it is dismissed.
 * @param {string} title
 * @param {HTMLElement} content
 */
export function showLarge(title, content) {
  const close = iconButton("close", "Close", () => dialog.close());
  const dialog = h("dialog", { class: "large", "aria-label": title }, close, content);
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  open(dialog);
}
