import { request } from "../lib/api.js";
import { gistOf, labelled, liveOutput, showArguments, showResult } from "../lib/calls.js";
import { fill, h, keyed, setText } from "../lib/dom.js";
import { picture } from "../lib/files.js";
import { bytes, cost, duration, plural, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { button, copyButton, loading, loadInto, problem, spinner } from "../lib/widgets.js";
import { callsOf, totalsOf } from "./conversation.js";
import { fileButton, prose } from "./prose.js";

/** @import {Attachment, ToolStep} from "../lib/types.js" */
/** @import {Conversation, RunningCall, Turn} from "./conversation.js" */
/** @typedef {{key: string, text: string, html?: string} | {key: string, call: ToolStep | RunningCall}} Part */

/**
 * Lists what the reply shows. A round's text keeps its key as it streams, is stored, and becomes the answer.
 * @param {Turn} turn
 */
function partsOf(turn) {
  /** @type {Map<string, Part>} */
  const parts = new Map();
  let round = 1;
  /** @param {{content?: string, html?: string}} text */
  const say = ({ content, html }) => content && parts.set(`text ${round}`, { key: `text ${round}`, text: content, html });
  for (const step of turn.trace) {
    if (step.type === "answer") say(step);
    if (step.type !== "llm") continue;
    say(step);
    const calls = callsOf(turn, step);
    for (const call of calls) parts.set(`call ${call.id}`, { key: `call ${call.id}`, call });
    if (calls.length > 0) round++;
  }
  say({ content: turn.asking?.text });
  return [...parts.values()];
}

/**
 * Shows a call's arguments, and its result once it has one.
 * @param {ToolStep | RunningCall} call
 */
export function callDetails(call) {
  return [...showArguments(call.arguments), call.type === "tool" && labelled(call.is_error ? "error" : "result", h("div", {}, showResult(call.result)))];
}

/**
 * @param {Conversation} conversation
 * @param {ToolStep} call
 */
function figuresOf(conversation, call) {
  return (call.figures ?? []).map(({ id }) => {
    const place = h("figure");
    loadInto(place, "Loading the figure…", async () => picture(await (await request("GET", conversation.path(`/figures/${id}`))).blob(), `A figure from ${call.name}`));
    return place;
  });
}

/** @param {Conversation} conversation */
function callCard(conversation) {
  const summary = h("summary");
  const body = h("div", { class: "call-body" });
  const details = h("details", {}, summary, body);
  const card = h("div", { class: "call" }, details);
  const element = h("div", { class: "part" }, card);
  const output = liveOutput();
  /** @type {ToolStep | RunningCall | undefined} */
  let shown;
  const unfold = () => fill(body, details.open && shown && callDetails(shown));
  details.addEventListener("toggle", unfold);

  /** @param {{call: ToolStep | RunningCall}} part */
  function update({ call }) {
    fill(card, details, call.type === "running" && call.output && output.element);
    if (call.type === "running") output.update(call.output);
    if (shown?.type === call.type) return;
    shown = call;
    const state = call.type === "running" ? "running" : call.is_error ? "failed" : "done";
    card.dataset.state = state;
    fill(
      summary,
      h("span", { class: "mark", role: "img", "aria-label": state }, state === "running" ? spinner() : icon(state === "done" ? "check" : "alert")),
      h("span", { class: "name" }, visible(call.name)),
      h("span", { class: "gist" }, gistOf(call.arguments)),
      call.type === "tool" && h("span", { class: "time" }, duration(call.duration_ms)),
    );
    unfold();
    fill(element, card, call.type === "tool" && figuresOf(conversation, call));
  }
  return { element, update };
}

/**
 * @param {Conversation} conversation
 * @param {Attachment} attachment
 */
export function attachmentChip(conversation, { name, size }) {
  return fileButton(conversation, name, [h("span", { class: "name" }, visible(name)), h("small", {}, bytes(size))], "chip");
}

/**
 * @param {Conversation} conversation
 * @param {Turn} first
 * @param {{inspect: (number: number) => void, resend: (message: string) => unknown}} actions
 */
export function turnView(conversation, first, actions) {
  const chips = first.attachments?.map((attachment) => attachmentChip(conversation, attachment));
  const question = h("div", { class: "question" }, chips && h("div", { class: "chips" }, chips), h("p", { dir: "auto" }, first.message));
  const element = h("article", { class: "turn", "aria-label": `Turn ${first.turn}` });
  const parts = keyed(
    (/** @type {Part} */ part) => part.key,
    (part) => /** @type {{element: HTMLElement, update: (part: any) => void}} */ ("call" in part ? callCard(conversation) : prose(conversation)),
  );
  const thinking = loading("Thinking…");
  const figures = h("span");
  const inspect = button([icon("inspector"), figures], () => actions.inspect(first.turn), "quiet");
  inspect.title = "Show this turn in the inspector";
  /** @type {Turn | undefined} */
  let ended;

  /** @param {Turn} turn */
  function update(turn) {
    if (turn === ended) return;
    const running = turn.state === "running";
    ended = running ? undefined : turn;
    const totals = totalsOf(turn);
    const answer = turn.trace.find((step) => step.type === "answer")?.content;
    const spent = totals.modelCalls > 0 && [plural(totals.input + totals.output, "token"), cost(totals.cost)];
    setText(figures, [totals.model, duration(totals.ms), spent].flat().filter(Boolean).join(" · "));
    element.dataset.state = turn.state;
    element.ariaBusy = String(running);
    fill(
      element,
      question,
      parts(partsOf(turn)),
      running && !answer && !turn.asking?.text && !turn.running?.size && thinking,
      turn.error && problem(turn.error.message, () => actions.resend(turn.message)),
      !running && h("footer", {}, answer && copyButton("Copy the answer", () => answer), inspect),
    );
  }
  return { element, update };
}
