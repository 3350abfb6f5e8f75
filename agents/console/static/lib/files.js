// Shows and saves what comes out of a sandbox. A blob: URL has this page's
// origin, so none is ever given a type that a browser would run.

import { chunksOf, request, sessionPath } from "./api.js";
import { codeBlock } from "./code.js";
import { parseCSV } from "./csv.js";
import { showLarge } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count, visible } from "./format.js";
import { icon } from "./icons.js";
import { button, empty, loadInto, problem, table } from "./widgets.js";

const maxImageBytes = 20 << 20;
const maxTextBytes = 256 << 10;
const maxRows = 200;
const maxColumns = 100;

const imageTypes = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
  ["svg", "image/svg+xml"],
]);

/** @param {string} path */
const extensionOf = (path) => /\.(\w+)$/.exec(path)?.[1].toLowerCase() ?? "";

/** @param {string} path */
export const isImage = (path) => imageTypes.has(extensionOf(path));

/** @param {string} mediaType */
export const isImageType = (mediaType) => [...imageTypes.values()].includes(mediaType);

/**
 * @param {Blob} content
 * @param {string} name
 */
export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Shows an image, which a press enlarges. As a data: URL it has no origin, even when it is opened in a tab.
 * @param {Blob} content
 * @param {string} label
 */
export async function picture(content, label) {
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(content);
  });
  const image = () => h("img", { src: String(reader.result), alt: label });
  const enlarge = () => showLarge(label, h("div", { class: "enlarged" }, image()));
  const small = image();
  const element = h("button", { type: "button", class: "picture", title: "Enlarge", onclick: enlarge }, small);
  small.addEventListener("error", () => element.replaceWith(problem(`${label} is not an image that the browser can show.`)));
  return element;
}

/**
 * @param {string} nodeId
 * @param {string} path
 */
const fetchFile = (nodeId, path) => request("POST", sessionPath(nodeId, "/download_file"), { json: { file_path: path } });

/**
 * Reads no more of a file than limit.
 * @param {string} nodeId
 * @param {string} path
 * @param {number} limit
 */
async function readStart(nodeId, path, limit) {
  const chunks = [];
  let size = 0;
  for await (const chunk of chunksOf(await fetchFile(nodeId, path))) {
    chunks.push(chunk);
    if ((size += chunk.length) > limit) break;
  }
  return { content: new Blob(chunks).slice(0, limit, imageTypes.get(extensionOf(path))), whole: size <= limit };
}

/**
 * @param {string} nodeId
 * @param {string} path
 */
export async function workspaceImage(nodeId, path) {
  const { content, whole } = await readStart(nodeId, path, maxImageBytes);
  return whole ? picture(content, visible(path)) : empty("file", "Too large to show", `The image is past ${bytes(maxImageBytes)}. Download it to see it.`);
}

/**
 * @param {string} nodeId
 * @param {string} path
 */
async function contentOf(nodeId, path) {
  if (isImage(path)) return workspaceImage(nodeId, path);
  const { content, whole } = await readStart(nodeId, path, maxTextBytes);
  const data = new Uint8Array(await content.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[data.subarray(0, 2).join()];
  const text = new TextDecoder(encoding).decode(data, { stream: !whole });
  if (text.includes("\0")) return empty("file", "Not a text file", "Download it to open it.");
  if (!text) return empty("file", "Empty file", "It has no content yet.");
  const [headings, ...rows] = /^[ct]sv$/.test(extensionOf(path)) ? parseCSV(text, maxRows + 2) : [];
  /** @param {string} part */
  const cutNote = (part) => h("p", { class: "hint" }, `This is ${part}. Download the file for the rest.`);
  if (!headings || [headings, ...rows].some((row) => row.length > maxColumns)) {
    return [codeBlock(text, extensionOf(path)), !whole && cutNote(`the first ${bytes(maxTextBytes)}`)];
  }
  const shown = rows.slice(0, whole ? maxRows : Math.min(maxRows, rows.length - 1));
  return [table(headings, shown), (!whole || shown.length < rows.length) && cutNote(`the first ${count(shown.length)} rows`)];
}

/**
 * @param {string} nodeId
 * @param {string} path
 */
export function filePreview(nodeId, path) {
  const body = h("div", { class: "preview-body" });
  loadInto(body, "Reading the file…", () => contentOf(nodeId, path));
  const download = async () => save(await (await fetchFile(nodeId, path)).blob(), path.slice(path.lastIndexOf("/") + 1));
  return h("section", { class: "preview" }, h("header", {}, h("h3", {}, visible(path)), button([icon("download"), "Download"], download)), body);
}
