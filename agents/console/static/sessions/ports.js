import { post, sessionPath } from "../lib/api.js";
import { field } from "../lib/dialogs.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { copyButton, loadInto } from "../lib/widgets.js";

/**
 * Gives links to the servers that run in a session.
 * @param {string} nodeId
 */
export function portsView(nodeId) {
  /** @type {Map<number, HTMLElement>} */
  const known = new Map();
  const port = h("input", { type: "number", name: "port", min: 1, max: 65535, required: true, placeholder: "3000" });
  const status = h("div");
  const links = h("div", { class: "rows" });
  const form = h("form", { class: "actions" }, field("Port", port), h("button", { class: "button primary" }, "Get a link"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    loadInto(status, "Trying the port…", async () => {
      /** @type {{port: number, url: string}} */
      const preview = await post(sessionPath(nodeId, "/previews"), { port: port.valueAsNumber });
      const link = h("a", { class: "button", href: preview.url, target: "_blank", rel: "noopener noreferrer" }, icon("link"), `Open port ${preview.port}`);
      known.set(preview.port, h("div", { class: "port" }, link, h("code", { class: "name" }, preview.url), copyButton("Copy the link", () => preview.url)));
      fill(links, [...known.values()]);
      return [];
    });
  });
  const advice = h(
    "p",
    { class: "description" },
    "Open a server that runs in the sandbox, such as ",
    h("code", {}, "python3 -m http.server 3000"),
    ". It gets an address of its own, from which it cannot reach this page. Whoever has the link can open it.",
  );
  return { element: h("div", { class: "scroll" }, h("div", { class: "sheet" }, advice, form, status, links)), show() {} };
}
