import { get, post, sessionPath } from "../lib/api.js";
import { codeBlock } from "../lib/code.js";
import { showLarge } from "../lib/dialogs.js";
import { fill, h } from "../lib/dom.js";
import { filePreview, isImage, workspaceImage } from "../lib/files.js";
import { icon } from "../lib/icons.js";
import { button } from "../lib/widgets.js";

/** @import {Conversation} from "./conversation.js" */

const redrawEveryMs = 120;
const maxInlineImages = 8;

// The page's only way from a string to markup. It takes nothing but the agents' rendering of Markdown.
const trusted = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("markdown", { createHTML: String }) ?? { createHTML: String };

/**
 * Makes a button that shows a file of the conversation's workspace.
 * @param {Conversation} conversation
 * @param {string} path
 * @param {import("../lib/dom.js").Child[]} label
 * @param {string} look
 */
export function fileButton(conversation, path, label, look) {
  const open = async () => {
    const nodeId = await conversation.nodeId();
    if (!nodeId) throw new Error("This conversation has no sandbox yet, and so no files.");
    showLarge(path, filePreview(nodeId, path));
  };
  return button([icon("file"), ...label], open, look);
}

/**
 * Puts the workspace's images in the place of their buttons. Reading a conversation wakes no sandbox.
 * @param {Conversation} conversation
 * @param {{path: string, link: HTMLElement}[]} images
 */
async function showImages(conversation, images) {
  const nodeId = images.length > 0 && (await conversation.nodeId());
  if (!nodeId || (await get(sessionPath(nodeId))).state !== "live") return;
  await Promise.all(images.map(async ({ path, link }) => link.replaceWith(await workspaceImage(nodeId, path))));
}

/**
 * A model's text, which is rendered again as it grows until its final HTML comes.
 * @param {Conversation} conversation
 */
export function prose(conversation) {
  const element = h("div", { class: "prose" });
  let [latest, drawn, final, drawing] = ["", "", "", false];

  /** @param {string} html */
  function draw(html) {
    element.innerHTML = trusted.createHTML(html);
    for (const pre of element.querySelectorAll("pre")) {
      pre.replaceWith(codeBlock(pre.textContent.replace(/\n$/, ""), pre.querySelector("code")?.className.replace("language-", "")));
    }
    for (const table of element.querySelectorAll("table")) {
      const frame = h("div", { class: "table" });
      table.replaceWith(frame);
      frame.append(table);
    }
    return [...element.querySelectorAll("[data-file]")].map((span) => {
      const path = span.getAttribute("data-file") ?? "";
      const link = fileButton(conversation, path, [...span.childNodes], "file-link");
      span.replaceWith(link);
      return { path, link };
    });
  }

  async function catchUp() {
    for (drawing = true; !final && drawn !== latest; await new Promise((resolve) => setTimeout(resolve, redrawEveryMs))) {
      drawn = latest;
      const rendered = await post("/markdown", { text: drawn }).catch(() => undefined);
      if (final) break;
      if (rendered) draw(rendered.html);
      else fill(element, h("p", { class: "plain" }, drawn));
    }
    drawing = false;
  }

  return {
    element,
    /** @param {{text: string, html?: string}} content */
    update({ text, html }) {
      latest = text;
      if (html && html !== final) {
        const images = draw((final = html)).filter(({ path }) => isImage(path));
        // A button that stays says what is wrong when it is pressed.
        showImages(conversation, images.slice(0, maxInlineImages)).catch(() => {});
      } else if (!drawing) {
        catchUp();
      }
    },
  };
}
