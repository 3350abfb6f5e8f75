// The sessions that the caller can see, shared by the Sessions and Tools pages.

import { get, post } from "../lib/api.js";
import { shortId } from "../lib/route.js";

/** @import {ConversationInfo, Session} from "../lib/types.js" */
/** @typedef {Session & {conversation?: ConversationInfo}} Listed */

/**
 * Lists sessions, the newest first, each with the conversation that uses it. This wakes none.
 * @param {boolean} withMemory Whether to ask each live one what it uses.
 * @returns {Promise<Listed[]>}
 */
export async function listSessions(withMemory) {
  /** @type {[{sessions: Session[]}, {sessions: ConversationInfo[]}]} */
  const [{ sessions }, conversations] = await Promise.all([get(`/manager/sessions?memory=${withMemory}`), get("/sessions?limit=1000")]);
  const users = new Map(conversations.sessions.map((conversation) => [conversation.node_id, conversation]));
  return sessions.map((session) => ({ ...session, conversation: users.get(session.node_id) })).reverse();
}

/** @param {Listed} session */
export const nameOf = (session) => session.name || session.conversation?.title || session.labels?.name || `Session ${shortId(session.node_id)}`;

/**
 * @param {{profile?: string, snapshot?: string, labels?: Record<string, string>}} request
 * @returns {Promise<string>} The new node_id.
 */
export const startSession = async (request) => (await post("/manager/get_cookie", request)).node_id;
