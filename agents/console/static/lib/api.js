import { asText, parseJSON } from "./format.js";
import { askForKey, storedKey } from "./key.js";

/** A refusal by the server, or with status 0 no answer. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const unreachable = () => new ApiError(0, "The server does not answer. Check that it is running, and try again.");

/** @param {string} path */
const urlOf = (path) => new URL(`.${path}`, document.baseURI);

/**
 * Puts an error's detail in words.
 * @param {any} detail
 */
export function explain(detail) {
  if (!Array.isArray(detail) || !detail.every((problem) => Array.isArray(problem?.loc))) return asText(detail);
  return detail.map((problem) => `${problem.loc.at(-1)}: ${problem.msg}`).join("\n");
}

/**
 * @param {number} status
 * @param {string} body
 */
function refusal(status, body) {
  try {
    return new ApiError(status, explain(parseJSON(body).detail ?? body));
  } catch {
    return new ApiError(status, `The server answered ${status}: ${body.slice(0, 200)}`);
  }
}

/**
 * Sends a request, and sends it again with another key for as long as the key is refused.
 * @param {string} method
 * @param {string} path
 * @param {{json?: unknown, accept?: string, signal?: AbortSignal}} [options]
 */
export async function request(method, path, { json, accept = "application/json", signal } = {}) {
  for (;;) {
    const key = storedKey();
    const headers = { Accept: accept, "Content-Type": "application/json", ...authorization(key) };
    const response = await fetch(urlOf(path), { method, headers, body: JSON.stringify(json), signal }).catch(() => {
      throw unreachable();
    });
    if (response.ok) return response;
    const error = refusal(response.status, await response.text());
    // The manager and the gateway answer 401 too, if their keys differ from the agents'.
    if (error.status !== 401 || (await agentsAccept(key))) throw error;
    if (key === storedKey()) await askForKey(agentsAccept);
  }
}

/**
 * A header holds bytes, and the server reads them as UTF-8.
 * @param {string} text
 */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/**
 * @param {string} key
 * @returns {Record<string, string>}
 */
const authorization = (key) => (key ? { Authorization: `Bearer ${asBytes(key)}` } : {});

/** @param {string} key */
async function agentsAccept(key) {
  const response = await fetch(urlOf("/sessions?limit=1"), { headers: authorization(key) }).catch(() => {
    throw unreachable();
  });
  return response.status !== 401;
}

/** @param {string} path */
export const get = async (path) => parseJSON(await (await request("GET", path)).text());

/**
 * @param {string} path
 * @param {unknown} [json]
 */
export const post = async (path, json) => parseJSON(await (await request("POST", path, { json })).text());

/**
 * Posts a file as the body. It uses XMLHttpRequest, since fetch tells no progress.
 * @param {string} path
 * @param {File} file
 * @param {(fraction: number) => void} onProgress
 * @returns {Promise<any>}
 */
export function upload(path, file, onProgress) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", urlOf(path));
    for (const [name, value] of Object.entries({ "Content-Type": "application/octet-stream", ...authorization(storedKey()) })) {
      xhr.setRequestHeader(name, value);
    }
    xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    xhr.onload = () => (xhr.status === 200 ? resolve(parseJSON(xhr.responseText)) : reject(refusal(xhr.status, xhr.responseText)));
    xhr.onerror = () => reject(new ApiError(0, "The upload broke off. Check that the server is running, and that this is a file and not a folder."));
    xhr.send(file);
  });
}

/** @param {string} path */
export function openSocket(path) {
  const url = urlOf(path);
  url.protocol = url.protocol.replace("http", "ws");
  const key = btoa(asBytes(storedKey())).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return new WebSocket(url, key ? ["toolserver", `key.${key}`] : []);
}

/**
 * Yields a body's bytes as they come.
 * @param {Response} response
 */
export async function* chunksOf(response) {
  const reader = response.body?.getReader();
  if (!reader) return;
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } catch {
    throw new ApiError(0, "The connection broke off.");
  } finally {
    // This ends the transfer when the caller has read enough.
    reader.cancel().catch(() => {});
  }
}

/**
 * Yields server-sent events whose data is one line of JSON.
 * @param {Response} response
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* eventsOf(response) {
  const decoder = new TextDecoder();
  let name = "";
  let rest = "";
  for await (const chunk of chunksOf(response)) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      else if (line.startsWith("data: ")) yield { name, data: parseJSON(line.slice("data: ".length)) };
    }
  }
}

/**
 * The path of one of a session's routes at the manager.
 * @param {string} nodeId
 * @param {string} [route]
 */
export const sessionPath = (nodeId, route = "") => `/manager/sessions/${encodeURIComponent(nodeId)}${route}`;
