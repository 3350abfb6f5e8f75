// How a tool's arguments, output and result look, in the chat and on the Tools page.

import { explain } from "./api.js";
import { codeBlock } from "./code.js";
import { followEnd, h, setText } from "./dom.js";
import { asText, parseJSON } from "./format.js";

/**
 * @param {string} label
 * @param {HTMLElement} content
 */
export const labelled = (label, content) => h("div", { class: "labelled" }, h("span", {}, label), content);

/** @param {Record<string, unknown>} values */
export function showArguments(values) {
  return Object.entries(values).map(([name, value]) => {
    if (name === "_invalid_json") return labelled("arguments, which are not a JSON object", codeBlock(asText(value)));
    const language = typeof value !== "string" ? "json" : name === "code" ? "python" : name === "command" ? "sh" : "";
    return labelled(name, codeBlock(asText(value), language));
  });
}

/**
 * One line that tells a call from the others of its tool.
 * @param {Record<string, unknown>} values
 */
export function gistOf(values) {
  const all = Object.values(values);
  const text = [values.filepath, values.url, values.search_query, ...all].find((value) => typeof value === "string") ?? all.map((value) => JSON.stringify(value)).join(", ");
  const lines = text.slice(0, 2000).split("\n").map((line) => line.trim());
  return (lines.find((line) => line && !/^(import |from \S+ import |#)/.test(line)) ?? lines[0]).slice(0, 200);
}

/**
 * Shows a value of a result. A shell's result holds its output as a JSON string, which is unfolded.
 * @param {any} value
 */
export function showValue(value) {
  if (typeof value?.display !== "string") return [codeBlock(explain(value) || "(empty)", typeof value === "string" ? "" : "json")];
  const { display, ...rest } = value;
  const notes = Object.entries(rest).map(([name, note]) => `${name === "ReturnCode" ? "exit code" : name}: ${asText(note)}`);
  const output = display.replace(display.includes("\nstderr:\n") ? /^\n/ : /^\nstdout:\n/, "").trimEnd();
  return [codeBlock(output || "(no output)"), h("p", { class: "hint" }, notes.join(" · "))];
}

/**
 * Shows the text that a model was given as a result.
 * @param {string} text
 */
export function showResult(text) {
  try {
    return showValue(/^[{[]/.test(text) ? parseJSON(text) : text);
  } catch {
    return showValue(text);
  }
}

export function liveOutput() {
  const text = h("div");
  const pre = h("pre", {}, text);
  followEnd(pre, text);
  return {
    element: h("div", { class: "code live" }, pre),
    /** @param {string} output */
    update: (output) => setText(text, output.replaceAll("\r", "")),
  };
}
