/**
 * A view of the page. It keeps its state while another one is shown.
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(parts: string[]) => void} show Takes the parts of the address after the view's name.
 */

/** @param {...string} parts */
export const hrefOf = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

export function currentRoute() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/**
 * Enough of a node_id to tell sessions apart. The whole is a credential, and stays out of the browser's history.
 * @param {string} nodeId
 */
export const shortId = (nodeId) => nodeId.slice(0, 10);

/**
 * @param {string} nodeId
 * @param {...string} tab
 */
export const sessionHref = (nodeId, ...tab) => hrefOf("sessions", shortId(nodeId), ...tab);

/** @param {import("./types.js").ConversationInfo} conversation */
export function conversationHref({ session_id, tenant }) {
  return tenant === "default" ? hrefOf("chat", session_id) : hrefOf("chat", session_id, tenant);
}
