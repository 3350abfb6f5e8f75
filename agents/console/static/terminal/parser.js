/**
 * What a parser finds in a terminal's output.
 * @typedef {object} Handler
 * @property {(char: string) => void} print
 * @property {(char: string) => void} control
 * @property {(command: string) => void} escape The intermediates and the final character, such as "(0".
 * @property {(command: string, parameters: number[][]) => void} sequence A CSI command, such as "?h". Each parameter has its colon's parts.
 */

const maxSequenceLength = 256;
const maxParameter = 65535;

/** Splits text into characters and escape sequences, which may straddle two writes. */
export class Parser {
  /** @type {"text" | "escape" | "sequence" | "string"} */
  #state = "text";
  #held = "";
  #handler;

  /** @param {Handler} handler */
  constructor(handler) {
    this.#handler = handler;
  }

  /** @param {string} text */
  write(text) {
    for (const char of text) {
      if (char === "\x1b") {
        this.#state = "escape";
        this.#held = "";
      } else if (char === "\x18" || char === "\x1a") {
        this.#state = "text";
      } else if (this.#state === "string") {
        // Titles, clipboard requests and the like are dropped: a sandbox has no say outside the screen.
        if (char === "\x07") this.#state = "text";
      } else if (char < " ") {
        this.#handler.control(char);
      } else if (char >= "\x7f" && char < "\xa0") {
        continue;
      } else if (this.#state === "text") {
        this.#handler.print(char);
      } else if (char < (this.#state === "escape" ? "0" : "@")) {
        if (this.#held.length < maxSequenceLength) this.#held += char;
      } else {
        this.#finish(char);
      }
    }
  }

  /** @param {string} final */
  #finish(final) {
    const [state, held] = [this.#state, this.#held];
    this.#state = "text";
    if (state === "sequence") {
      const parameters = held.replace(/[^\d;:]/g, "").split(";");
      this.#handler.sequence(
        held.replace(/[\d;:]/g, "") + final,
        parameters.map((parameter) => parameter.split(":").map((part) => Math.min(Number(part), maxParameter))),
      );
    } else if (!held && final === "[") {
      this.#state = "sequence";
    } else if (!held && "]PX^_".includes(final)) {
      this.#state = "string";
    } else {
      this.#handler.escape(held + final);
    }
  }
}
