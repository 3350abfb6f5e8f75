import { labelled } from "../lib/calls.js";
import { codeBlock } from "../lib/code.js";
import { fill, h, keyed, setText } from "../lib/dom.js";
import { cost, count, duration, plural, visible } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { empty, facts, iconButton, problem } from "../lib/widgets.js";
import { callsOf, lengthOf, totalsOf } from "./conversation.js";
import { callDetails } from "./turn.js";

/** @import {ModelStep, ToolStep} from "../lib/types.js" */
/** @import {RunningCall, RunningRound, Turn} from "./conversation.js" */
/** @typedef {ModelStep | ToolStep | RunningCall | RunningRound} Span */

/** @param {ModelStep} step */
function roundDetails(step) {
  const calls = step.tool_calls.map(({ name, arguments: values }) => `${name} ${JSON.stringify(values)}`).join("\n");
  return [
    facts({
      Model: `${step.model} (${step.provider_model})`,
      "Stood in for": step.fallback_from,
      "Finish reason": step.finish_reason,
      "Input tokens": count(step.usage.input_tokens),
      "of which cached": !!step.usage.cached_tokens && count(step.usage.cached_tokens),
      "Output tokens": count(step.usage.output_tokens),
      "of which reasoning": !!step.usage.reasoning_tokens && count(step.usage.reasoning_tokens),
      Cost: cost(step.cost_usd),
      "Gateway's cache": step.cached ? "hit" : "no hit",
    }),
    step.content && labelled("text", codeBlock(step.content)),
    calls && labelled("tool calls", codeBlock(calls, "json")),
  ];
}

/** @param {Span} span */
function noteOn(span) {
  if (span.type === "tool") return span.is_error ? "failed" : span.figures ? plural(span.figures.length, "figure") : "";
  if (span.type !== "llm") return "running";
  return `${count(span.usage.input_tokens)} in · ${count(span.usage.output_tokens)} out · ${cost(span.cost_usd)}${span.cached ? " · cache hit" : ""}`;
}

/** @param {{span: Span}} first */
function spanRow({ span: first }) {
  const isModel = "round" in first;
  const [time, note, bar] = [h("span", { class: "time" }), h("span", { class: "note" }), h("span", { class: "bar" })];
  const name = h("span", { class: "name" }, isModel ? `${first.model} · round ${first.round}` : visible(first.name));
  const body = h("div", { class: "call-body" });
  const summary = h("summary", {}, icon(isModel ? "model" : "tool"), name, time, h("span", { class: "track" }, bar), note);
  const element = h("details", { class: isModel ? "span model" : "span tool" }, summary, body);
  let shown = first;
  const unfold = () => fill(body, element.open && shown.type !== "asking" && (shown.type === "llm" ? roundDetails(shown) : callDetails(shown)));
  element.addEventListener("toggle", unfold);

  /** @param {{span: Span, total: number}} item */
  function update({ span, total }) {
    const ms = span.type === "llm" || span.type === "tool" ? lengthOf(span) : Math.max(0, total - span.start_ms);
    setText(time, duration(ms));
    setText(note, noteOn(span));
    bar.style.left = `min(${(100 * span.start_ms) / total}%, 100% - 4px)`;
    bar.style.width = `${(100 * ms) / total}%`;
    element.classList.toggle("failed", span.type === "tool" && span.is_error);
    const changed = span.type !== shown.type;
    shown = span;
    if (changed) unfold();
  }
  return { element, update };
}

/**
 * Shows a turn's calls on a timeline.
 * @param {() => void} close
 */
export function inspectorView(close) {
  const title = h("h2");
  const body = h("div", { class: "scroll" });
  const timeline = h("div", { class: "timeline" });
  const element = h("aside", { class: "inspector", "aria-label": "Inspector", tabindex: -1 });
  fill(element, h("header", { class: "bar" }, title, iconButton("close", "Close the inspector", close)), body);
  element.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  const rows = keyed((/** @type {{key: string, span: Span, total: number}} */ item) => item.key, spanRow);
  const nothing = empty("inspector", "Nothing to inspect yet", "Send a message. Each model call and tool call will show here, with its time, tokens and cost.");

  /** @param {Turn | undefined} turn */
  function update(turn) {
    setText(title, turn ? `Inspector · turn ${turn.turn}` : "Inspector");
    if (!turn) return fill(body, nothing);
    const totals = totalsOf(turn);
    /** @type {Span[]} */
    const spans = [...turn.trace.flatMap((step) => (step.type === "llm" ? [step, ...callsOf(turn, step)] : [])), ...(turn.asking ? [turn.asking] : [])];
    const items = spans.map((span) => ({ key: `${turn.started_at} ${"round" in span ? span.round : `call ${span.id}`}`, span, total: totals.ms || 1 }));
    fill(timeline, rows(items));
    const summary = {
      Time: duration(totals.ms),
      Cost: cost(totals.cost),
      "Tokens in": count(totals.input),
      "Tokens out": count(totals.output),
      "Cache hits": `${totals.cacheHits} of ${totals.modelCalls}`,
      "Cached tokens": count(totals.cachedTokens),
    };
    const heading = h("h3", { class: "group" }, `${plural(totals.modelCalls, "model call")} · ${plural(totals.toolCalls, "tool call")}`);
    fill(body, facts(summary, "totals"), heading, timeline, turn.error && problem(turn.error.message));
  }
  return { element, update };
}
