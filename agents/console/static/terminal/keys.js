/** @type {Record<string, string | undefined>} */
const cursorKeys = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F", F1: "P", F2: "Q", F3: "R", F4: "S" };
/** @type {Record<string, number | undefined>} */
const numberedKeys = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21 };
/** @type {Record<string, string | undefined>} */
const controlKeys = { Enter: "\r", Tab: "\t", Escape: "\x1b", Backspace: "\x7f" };

/**
 * Gives what xterm sends for a key, or undefined for one that the browser should have or that types plain text.
 * @param {{key: string, shiftKey?: boolean, altKey?: boolean, ctrlKey?: boolean, metaKey?: boolean}} event
 * @param {boolean} applicationKeys
 */
export function encodeKey({ key, shiftKey = false, altKey = false, ctrlKey = false, metaKey = false }, applicationKeys) {
  // Shift+Tab is the way out by keyboard, and Shift+Insert pastes.
  if (metaKey || (shiftKey && (key === "Tab" || key === "Insert"))) return undefined;
  const modifiers = 1 + Number(shiftKey) + 2 * Number(altKey) + 4 * Number(ctrlKey);
  const [letter, number, control] = [cursorKeys[key], numberedKeys[key], controlKeys[key]];
  if (letter && modifiers > 1) return `\x1b[1;${modifiers}${letter}`;
  if (letter) return `\x1b${applicationKeys || key.startsWith("F") ? "O" : "["}${letter}`;
  if (number) return modifiers > 1 ? `\x1b[${number};${modifiers}~` : `\x1b[${number}~`;
  if (control) return (altKey ? "\x1b" : "") + (ctrlKey && key === "Backspace" ? "\x17" : control);
  // Ctrl with Alt is AltGr on Windows, and a Mac's Option types signs such as | and @.
  if (altKey) return !ctrlKey && /^[a-z.]$/i.test(key) ? `\x1b${key}` : undefined;
  if (!ctrlKey || key.toLowerCase() === "v" || (shiftKey && /^[a-z]$/i.test(key))) return undefined;
  return /^[ @-_a-z]$/.test(key) ? String.fromCharCode(key.charCodeAt(0) & 31) : undefined;
}

/**
 * Gives what to send for pasted text. Its control characters go, since they could end the paste and run a command.
 * @param {string} text
 * @param {boolean} bracketed
 */
export function encodePaste(text, bracketed) {
  const clean = text.replace(/\r?\n/g, "\r").replace(/(?![\r\t])\p{Cc}/gu, "");
  return bracketed ? `\x1b[200~${clean}\x1b[201~` : clean;
}
