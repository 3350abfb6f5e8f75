import { ApiError, eventsOf, post, request, sessionPath } from "../lib/api.js";
import { liveOutput, showValue } from "../lib/calls.js";
import { fill, h } from "../lib/dom.js";
import { isImageType, picture, save } from "../lib/files.js";
import { appendOutput, bytes, duration, messageOf, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { button, loading, problem } from "../lib/widgets.js";
import { argumentsForm } from "./form.js";

/** @import {Tool} from "../lib/types.js" */

const maxCompositeDepth = 8;

/**
 * Shows a result of /execute_tool.
 * @param {any} value
 * @returns {Promise<HTMLElement[]>}
 */
async function showWrapped(value, depth = 0) {
  if (value?.type === "simple") return showValue(value.data);
  if (value?.type === "composite" && Array.isArray(value.data) && depth < maxCompositeDepth) {
    return (await Promise.all(value.data.map((/** @type {unknown} */ part) => showWrapped(part, depth + 1)))).flat();
  }
  if (value?.type !== "binary") return showValue(value);
  const data = Uint8Array.from(atob(value.data), (byte) => byte.charCodeAt(0));
  const name = value.name ?? "result";
  if (isImageType(value.media_type)) return [await picture(new Blob([data], { type: value.media_type }), visible(name))];
  return [button([icon("download"), `${visible(name)} · ${bytes(data.length)}`], () => save(new Blob([data]), name), "chip")];
}

/**
 * A tool's form, and its latest call.
 * @param {Tool} tool
 * @param {{nodeId: () => Promise<string>, ran: () => void}} target
 */
export function toolPanel(tool, target) {
  const fields = argumentsForm(tool.inputSchema);
  const run = h("button", { class: "button primary" }, icon("play"), "Run");
  const actions = h("div", { class: "actions" }, run, fields.toggle, h("small", { class: "wide" }, "Ctrl+Enter runs it"));
  const form = h("form", { novalidate: true }, fields.element, actions);
  const outcome = h("section", { class: "outcome", "aria-label": "Result", "aria-live": "polite" });

  /**
   * @param {string} name
   * @param {unknown} values
   */
  async function call(name, values) {
    if (run.ariaBusy) return;
    run.ariaBusy = "true";
    const output = liveOutput();
    let [callId, text] = ["", ""];
    outcome.dataset.state = "running";
    fill(outcome, loading("Starting…"));
    try {
      const path = sessionPath(await target.nodeId(), "/execute_tool");
      const began = performance.now();
      const cancel = button([icon("stop"), "Cancel"], () => post(path, { tool_name: "cancel_call", arguments: { call_id: callId } }));
      const running = h("header", {}, loading("Running…"), cancel);
      for await (const event of eventsOf(await request("POST", path, { json: { tool_name: name, arguments: values }, accept: "text/event-stream" }))) {
        if (event.name === "result") return await finish(event.data, performance.now() - began);
        if (event.name === "call") callId = event.data.call_id;
        if (event.name === "output") output.update((text = appendOutput(text, event.data.text)));
        fill(outcome, running, text && output.element);
      }
      throw new ApiError(0, "The connection broke off.");
    } catch (error) {
      outcome.dataset.state = "failed";
      const rejoin = callId ? () => call("wait_for_call", { call_id: callId }) : undefined;
      fill(outcome, problem(messageOf(error) + (rejoin ? " The call may still be running: trying again waits for it, and does not run it twice." : ""), rejoin), text && output.element);
    } finally {
      run.ariaBusy = null;
      target.ran();
    }
  }

  /**
   * @param {{status: number, body: any}} result
   * @param {number} ms
   */
  async function finish({ status, body }, ms) {
    const ok = status === 200;
    const parts = ok ? await showWrapped(body) : showValue(body.detail);
    outcome.dataset.state = ok ? "done" : "failed";
    const header = h("header", {}, h("span", { class: "mark" }, icon(ok ? "check" : "alert")), h("h3", {}, ok ? "Done" : "Failed"), h("small", {}, duration(ms)));
    fill(outcome, header, parts);
    header.scrollIntoView({ block: "nearest" });
  }

  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    try {
      call(tool.name, fields.read());
    } catch (error) {
      if (!run.ariaBusy) fill(outcome, problem(messageOf(error)));
    }
  });
  return h("div", { class: "sheet" }, h("p", { class: "description" }, tool.description), form, outcome);
}
