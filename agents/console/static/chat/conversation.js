import { ApiError, get, openSocket, post, upload } from "../lib/api.js";
import { appendOutput, bytes, messageOf, parseJSON } from "../lib/format.js";

/** @import {Attachment, ConversationInfo, ModelStep, StoredTurn, ToolStep} from "../lib/types.js" */

/**
 * @typedef {{type: "running", id: string, name: string, arguments: Record<string, unknown>, start_ms: number, output: string}} RunningCall
 * @typedef {{type: "asking", round: number, model: string, start_ms: number, text: string}} RunningRound
 * @typedef {StoredTurn & {asking?: RunningRound, running?: Map<string, RunningCall>}} Turn
 */

const maxRetryMs = 10_000;

/** A conversation, kept up to date through a socket that rejoins when it drops. */
export class Conversation {
  /** @type {Map<number, Turn>} */
  #turns = new Map();
  /** The turns that this socket has followed from their start, which a stored copy must not replace. */
  #followed = new Set();
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {PromiseWithResolvers<void> | undefined} */
  #sending;
  #outbox = "";
  #retryMs = 0;
  #left = false;
  #maxMessageBytes = Infinity;

  /** @type {"loading" | "ready" | "offline" | "refused"} */
  state = "loading";
  refusal = "";
  /** @type {ConversationInfo | undefined} */
  info;
  /** @type {Attachment[]} The files that wait for the next message. */
  attachments = [];

  /**
   * @param {string} id
   * @param {string} tenant Empty for the caller's own.
   * @param {{changed: () => void, stored: () => void}} listener Stored is called when the list of conversations may have changed.
   */
  constructor(id, tenant, listener) {
    this.id = id;
    this.tenant = tenant;
    this.listener = listener;
    this.#connect();
  }

  get turns() {
    return [...this.#turns.values()].sort((a, b) => a.turn - b.turn);
  }

  get busy() {
    return this.#sending !== undefined || this.turns.at(-1)?.state === "running";
  }

  /**
   * @param {string} [route]
   * @param {Record<string, string>} [query]
   */
  path(route = "", query = {}) {
    return `/sessions/${encodeURIComponent(this.id)}${route}?${new URLSearchParams({ ...query, tenant: this.tenant })}`;
  }

  leave() {
    this.#left = true;
    this.#socket?.close();
  }

  /**
   * Starts a turn. It settles when the server has taken or refused the message.
   * @param {{content: string, model: string, use_cache: boolean}} message
   */
  async send(message) {
    if (new Blob([message.content]).size > this.#maxMessageBytes) {
      throw new Error(`The message is past the limit of ${bytes(this.#maxMessageBytes)}. Attach long text as a file.`);
    }
    if (this.state === "offline" || this.state === "refused") throw new Error("There is no connection to the server, so the message was not sent.");
    const sending = (this.#sending = Promise.withResolvers());
    this.#outbox = JSON.stringify({ type: "message", ...message });
    this.#flush();
    this.listener.changed();
    await sending.promise.finally(() => {
      this.#sending = undefined;
      this.#outbox = "";
      this.listener.changed();
    });
  }

  stop() {
    return post(this.path("/stop"));
  }

  /**
   * @param {File} file
   * @param {(fraction: number) => void} onProgress
   */
  async attach(file, onProgress) {
    /** @type {Attachment} */
    const attached = await upload(this.path("/files", { name: file.name }), file, onProgress);
    this.attachments = [...this.attachments.filter(({ name }) => name !== attached.name), attached];
    this.#stored();
  }

  /** Reads the sandbox's id afresh, since a released one is replaced. */
  async nodeId() {
    this.info = await get(this.path("", { limit: "1" }));
    this.listener.changed();
    return this.info?.node_id;
  }

  async loadEarlier() {
    const { turns } = await get(this.path("", { before: String(this.turns[0].turn) }));
    for (const turn of turns) this.#turns.set(turn.turn, turn);
    this.listener.changed();
  }

  #stored() {
    this.listener.stored();
    // The banner tells of a server that is down.
    this.nodeId().catch(() => {});
  }

  #flush() {
    if (!this.#outbox || this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#socket.send(this.#outbox);
    this.#outbox = "";
  }

  #connect() {
    if (this.#left) return;
    this.#followed.clear();
    const socket = (this.#socket = openSocket(`/ws?${new URLSearchParams({ session_id: this.id, tenant: this.tenant, stream: "true" })}`));
    socket.onopen = () => this.#flush();
    socket.onmessage = ({ data }) => {
      this.#handle(parseJSON(data));
      this.listener.changed();
    };
    socket.onclose = () => this.#left || this.#rejoin();
  }

  async #rejoin() {
    this.#sending?.reject(new Error("The connection dropped before the server took the message. Send it again."));
    this.state = "offline";
    try {
      // A request says what a socket cannot: that the key or the id is refused.
      await get(this.path("", { limit: "1" }));
    } catch (error) {
      if (error instanceof ApiError && [400, 403, 409, 422].includes(error.status)) [this.state, this.refusal] = ["refused", messageOf(error)];
    }
    this.listener.changed();
    this.#retryMs = Math.min(maxRetryMs, this.#retryMs * 2 || 250);
    if (this.state !== "refused") setTimeout(() => this.#connect(), this.#retryMs);
  }

  /** Reads the turns that ended before this socket joined. */
  async #load() {
    const socket = this.#socket;
    const page = await get(this.path()).catch((error) => (error.status === 404 ? { turns: [], attachments: [] } : socket?.close()));
    if (!page || socket?.readyState !== WebSocket.OPEN) return;
    const earlier = this.#turns;
    this.#turns = new Map(page.turns.map((/** @type {Turn} */ turn) => [turn.turn, turn]));
    for (const [number, turn] of earlier) if (this.#followed.has(number)) this.#turns.set(number, turn);
    if (page.session_id) [this.info, this.attachments] = [page, this.#followed.size > 0 ? this.attachments : page.attachments];
    this.state = "ready";
    this.#retryMs = 0;
    this.listener.changed();
  }

  /** @param {any} event */
  #handle(event) {
    const turn = this.#turns.get(event.turn);
    if (event.type === "connected") {
      this.#maxMessageBytes = event.max_message_bytes;
      this.#load();
    } else if (event.type === "start") {
      this.#followed.add(event.turn);
      this.#turns.set(event.turn, { ...event, state: "running", trace: [], running: new Map() });
      this.attachments = [];
      this.#sending?.resolve();
      this.#stored();
    } else if (event.type === "error" && !event.turn) {
      this.#sending?.reject(new Error(event.message));
    } else if (turn) {
      advance(turn, event);
      if (turn.state !== "running") this.#stored();
    }
  }
}

/**
 * Applies one of a running turn's events.
 * @param {Turn} turn
 * @param {any} event
 */
function advance(turn, event) {
  const call = turn.running?.get(event.id);
  switch (event.type) {
    case "llm_start":
      turn.asking = { type: "asking", round: event.round, model: event.model, start_ms: lastEnd(turn), text: "" };
      break;
    case "text":
      if (turn.asking) turn.asking.text += event.text;
      break;
    case "tool_start":
      turn.running?.set(event.id, { ...event, type: "running", output: "" });
      break;
    case "tool_output":
      if (call) call.output = appendOutput(call.output, event.text);
      break;
    case "llm":
    case "answer":
      turn.asking = undefined;
      turn.trace.push(event);
      break;
    case "tool":
      turn.running?.delete(event.id);
      turn.trace.push(event);
      break;
    case "done":
    case "error":
      turn.state = event.state ?? "failed";
      turn.usage = event.usage ?? { latency_ms: Date.now() - Date.parse(turn.started_at) };
      turn.error = event.type === "error" ? event : undefined;
      turn.asking = turn.running = undefined;
  }
}

/** @param {ModelStep | ToolStep} step */
export const lengthOf = (step) => (step.type === "llm" ? step.latency_ms : step.duration_ms);

/** @param {Turn} turn */
function lastEnd({ trace }) {
  return trace.reduce((end, step) => Math.max(end, step.start_ms + (step.type === "answer" ? 0 : lengthOf(step))), 0);
}

/**
 * Sums up a turn from its steps, so that a running one has figures too.
 * @param {Turn} turn
 */
export function totalsOf(turn) {
  const rounds = turn.trace.filter((step) => step.type === "llm");
  /** @param {(step: ModelStep) => number} part */
  const sum = (part) => rounds.reduce((total, step) => total + part(step), 0);
  return {
    ms: Math.max(lastEnd(turn), turn.state === "running" ? Date.now() - Date.parse(turn.started_at) : (turn.usage?.latency_ms ?? 0)),
    model: rounds.at(-1)?.provider_model || turn.model,
    modelCalls: rounds.length,
    toolCalls: turn.trace.filter((step) => step.type === "tool").length,
    input: sum((step) => step.usage.input_tokens),
    output: sum((step) => step.usage.output_tokens),
    cachedTokens: sum((step) => step.usage.cached_tokens ?? 0),
    cacheHits: sum((step) => Number(step.cached)),
    cost: rounds.some((step) => step.cost_usd === null) ? null : sum((step) => step.cost_usd ?? 0),
  };
}

/**
 * Lists the calls of a round that have started, in the order in which the model made them.
 * @param {Turn} turn
 * @param {ModelStep} round
 * @returns {(ToolStep | RunningCall)[]}
 */
export function callsOf(turn, round) {
  const ended = new Map(turn.trace.flatMap((step) => (step.type === "tool" ? [[step.id, step]] : [])));
  return round.tool_calls.flatMap(({ id }) => ended.get(id) ?? turn.running?.get(id) ?? []);
}
