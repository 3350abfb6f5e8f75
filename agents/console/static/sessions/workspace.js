import { post, request, sessionPath, upload } from "../lib/api.js";
import { ask } from "../lib/dialogs.js";
import { acceptDrops, filePicker, fill, h, walkWithArrows } from "../lib/dom.js";
import { filePreview, save } from "../lib/files.js";
import { bytes, count, messageOf, plural, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { button, empty, iconButton, loading, markCurrent, problem, toast } from "../lib/widgets.js";

/** @import {FileTree} from "../lib/types.js" */

const pageSize = 500;

/** @param {FileTree} entry */
const isFolder = (entry) => entry.type === "directory";

/**
 * Browses a session's files.
 * @param {string} nodeId
 */
export function workspaceView(nodeId) {
  /** @type {FileTree | undefined} */
  let tree;
  /** @type {string[]} */
  let folder = [];
  let selected = "";
  let limit = pageSize;

  const picker = filePicker(send);
  const crumbs = h("nav", { class: "crumbs", "aria-label": "Folder" });
  const list = h("div", { class: "rows", onkeydown: walkWithArrows }, loading("Reading the workspace…"));
  const notes = h("div", { class: "notes" });
  const preview = h("div", { class: "shown" });
  const toolbar = h(
    "header",
    { class: "bar" },
    crumbs,
    iconButton("refresh", "Refresh", () => refresh().then(() => selected && select(selected))),
    iconButton("download", "Download this folder as a zip", downloadFolder),
    button([icon("upload"), "Upload"], () => picker.click()),
    picker,
  );
  const element = h("div", { class: "workspace" }, toolbar, notes, h("div", { class: "browser" }, h("div", { class: "scroll" }, list), preview));
  acceptDrops(element, send);

  /** @param {string} name */
  const pathOf = (name) => [...folder, name].join("/");

  /** Finds the open folder, or the nearest one above it that still exists. */
  function here() {
    let entry = tree;
    for (const [depth, name] of folder.entries()) {
      const child = entry?.children?.find((candidate) => candidate.name === name && isFolder(candidate));
      if (!child) {
        folder = folder.slice(0, depth);
        break;
      }
      entry = child;
    }
    return entry;
  }

  /** @param {string[]} path */
  function enter(path) {
    [folder, limit] = [path, pageSize];
    select("");
    draw();
    (list.querySelector("button") ?? crumbs.querySelector("button"))?.focus();
  }

  /** @param {string} path */
  function select(path) {
    selected = path;
    element.classList.toggle("previewing", path !== "");
    const back = iconButton("back", "Back to the files", () => select(""), "quiet narrow");
    const shown = path ? filePreview(nodeId, path) : empty("file", "No file is open", "Pick one to see it. Drop files here to upload them.");
    shown.querySelector("header")?.prepend(back);
    fill(preview, shown);
    for (const row of list.querySelectorAll("button")) markCurrent(row, row.value === path && path !== "");
  }

  /** @param {FileTree} entry */
  function rowFor(entry) {
    const path = pathOf(entry.name);
    const row = h("button", { type: "button", class: "row entry", value: path, title: visible(entry.name) });
    row.addEventListener("click", () => (isFolder(entry) ? enter([...folder, entry.name]) : select(path)));
    const note = isFolder(entry) ? (entry.truncated ? "" : plural(entry.children?.length ?? 0, "item")) : bytes(entry.size ?? 0);
    fill(row, icon(isFolder(entry) ? "folder" : "file"), h("span", { class: "name" }, visible(entry.name)), h("small", {}, note));
    markCurrent(row, path === selected);
    return row;
  }

  function draw() {
    const open = here();
    const entries = (open?.children ?? []).toSorted((a, b) => Number(isFolder(b)) - Number(isFolder(a)));
    fill(crumbs, ["workspace", ...folder].map((name, depth) => button(visible(name), () => enter(folder.slice(0, depth)), "quiet")));
    fill(
      list,
      entries.slice(0, limit).map(rowFor),
      entries.length > limit && button(`Show more of the ${count(entries.length)}`, () => ((limit += pageSize), draw()), "quiet"),
      open?.truncated && h("p", { class: "hint" }, "This folder holds more than can be listed. Use the terminal for the rest."),
      entries.length === 0 && !open?.truncated && h("p", { class: "hint" }, "This folder is empty. Upload a file, or drop one here."),
    );
  }

  async function refresh() {
    try {
      tree = await post(sessionPath(nodeId, "/get_workspace_structure"));
      draw();
    } catch (error) {
      fill(list, problem(messageOf(error), refresh));
    }
  }

  async function downloadFolder() {
    const response = await request("POST", sessionPath(nodeId, `/download_workspace?${new URLSearchParams({ path: folder.join("/") })}`));
    save(await response.blob(), `${folder.at(-1) ?? "workspace"}.zip`);
  }

  /** @param {File[]} files */
  async function send(files) {
    const paths = files.map((file) => pathOf(file.name));
    await refresh();
    const taken = files.filter((file) => here()?.children?.some(({ name }) => name === file.name));
    const names = taken.map((file) => visible(file.name)).join(", ");
    const question = { title: `Replace ${plural(taken.length, "file")}?`, body: [h("p", {}, `This folder already has ${names}.`)], verb: "Replace", danger: true };
    if (taken.length > 0 && !(await ask({ ...question, submit: async () => {} }))) return;
    for (const [index, file] of files.entries()) {
      const progress = h("progress", { "aria-label": "Uploaded" });
      const note = notes.appendChild(h("p", { class: "loading" }, `Uploading ${visible(file.name)}`, progress));
      await upload(sessionPath(nodeId, `/upload_file?${new URLSearchParams({ path: paths[index] })}`), file, (fraction) => (progress.value = fraction)).catch(
        (error) => toast(`${visible(file.name)} was not uploaded: ${messageOf(error)}`, "failed"),
      );
      note.remove();
    }
    await refresh();
    if (paths.includes(selected)) select(selected);
  }

  select("");
  return { element, show: refresh };
}
