import { openSocket, sessionPath } from "../lib/api.js";
import { fill, followEnd, h, perFrame } from "../lib/dom.js";
import { button, loading } from "../lib/widgets.js";
import { terminalDisplay } from "./display.js";
import { Emulator } from "./emulator.js";
import { encodeKey, encodePaste } from "./keys.js";

const maxFrameBytes = 64 << 10;
const probeLength = 100;

/** The keys that a phone's keyboard lacks. */
const extraKeys = {
  Esc: { key: "Escape" },
  Tab: { key: "Tab" },
  "^C": { key: "c", ctrlKey: true },
  "^D": { key: "d", ctrlKey: true },
  "←": { key: "ArrowLeft" },
  "↓": { key: "ArrowDown" },
  "↑": { key: "ArrowUp" },
  "→": { key: "ArrowRight" },
};

/**
 * A shell in a session, which follows the size of its place on the page.
 * @param {string} nodeId
 */
export function terminalView(nodeId) {
  /** @type {WebSocket | undefined} */
  let socket;
  const emulator = new Emulator(80, 24, send);
  const display = terminalDisplay();
  const redraw = perFrame(() => display.draw(emulator));
  const input = h("textarea", { "aria-label": "Terminal. Shift+Tab leaves it.", autocapitalize: "off", autocomplete: "off", autocorrect: "off", spellcheck: "false" });
  const probe = h("div", { class: "line probe", "aria-hidden": "true" }, "0".repeat(probeLength));
  const scroller = h("div", { class: "lines", tabindex: -1 }, display.element);
  const toEnd = followEnd(scroller, display.element);
  const status = h("footer", { role: "status" });
  const keys = Object.entries(extraKeys).map(([label, key]) => button(label, () => press(key) && input.focus()));
  const element = h("div", { class: "terminal" }, h("div", { class: "glass" }, scroller, probe, input), h("div", { class: "keys" }, keys), status);

  /** @param {string} text */
  function send(text) {
    const data = new TextEncoder().encode(text);
    for (let at = 0; at < data.length && socket?.readyState === WebSocket.OPEN; at += maxFrameBytes) socket.send(data.subarray(at, at + maxFrameBytes));
  }

  /** @param {string} text */
  function type(text) {
    send(text);
    toEnd();
  }

  /** @param {Parameters<typeof encodeKey>[0]} key */
  function press(key) {
    const text = encodeKey(key, emulator.modes.applicationKeys);
    if (text) type(text);
    return Boolean(text);
  }

  function takeInput() {
    type(input.value.replaceAll("\n", "\r"));
    input.value = "";
  }

  input.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || takeInput());
  input.addEventListener("compositionend", takeInput);
  input.addEventListener("keydown", (event) => !event.isComposing && press(event) && event.preventDefault());
  element.addEventListener("paste", (event) => {
    event.preventDefault();
    type(encodePaste(event.clipboardData?.getData("text/plain") ?? "", emulator.modes.bracketedPaste));
    input.focus();
  });
  // While text is selected the keys are the browser's, so that Ctrl+C copies.
  scroller.addEventListener("click", () => getSelection()?.isCollapsed && input.focus());
  scroller.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.key === "Shift") return;
    input.focus();
    if (press(event)) event.preventDefault();
  });
  scroller.addEventListener(
    "wheel",
    ({ deltaY }) => deltaY !== 0 && emulator.screen !== emulator.main && press({ key: deltaY < 0 ? "ArrowUp" : "ArrowDown" }),
    { passive: true },
  );

  function fit() {
    const cell = probe.getBoundingClientRect();
    if (cell.width === 0) return;
    const cols = Math.max(2, Math.floor((scroller.clientWidth * probeLength) / cell.width));
    const rows = Math.max(2, Math.floor(scroller.clientHeight / cell.height));
    if (cols === emulator.screen.cols && rows === emulator.screen.rows) return;
    emulator.resize(cols, rows);
    redraw();
    tellSize();
  }
  new ResizeObserver(fit).observe(scroller);

  function tellSize() {
    if (socket?.readyState !== WebSocket.OPEN) return;
    const { cols, rows } = emulator.screen;
    socket.send(JSON.stringify({ type: "resize", cols, rows }));
    fill(status, h("span", {}, `${cols} × ${rows}`), h("span", { class: "wide" }, "Shift+Tab leaves the terminal. Leaving the console ends the shell."));
  }

  function connect() {
    fill(status, loading("Connecting…"));
    fit();
    const decoder = new TextDecoder();
    let ending = "The connection is lost. Check that the session is live.";
    socket = openSocket(sessionPath(nodeId, `/terminal?cols=${emulator.screen.cols}&rows=${emulator.screen.rows}`));
    socket.binaryType = "arraybuffer";
    socket.onopen = tellSize;
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") {
        const last = JSON.parse(data);
        ending = last.type === "exit" ? `The shell ended with code ${last.code}.` : last.message;
      } else {
        emulator.write(decoder.decode(data, { stream: true }));
        redraw();
      }
    };
    socket.onclose = () => {
      // Undo what a program that was cut off has left set.
      emulator.write("\x18\x1b[?1049l\x1b[!p\r\n");
      redraw();
      const again = button("Start a new shell", connect, "primary");
      fill(status, h("span", {}, ending), again);
      if (document.activeElement === input) again.focus();
    };
    input.focus();
  }

  return {
    element,
    show: () => (socket && socket.readyState !== WebSocket.CLOSED ? input.focus() : connect()),
    close: () => socket?.close(),
  };
}
