/**
 * How a cell looks. Cells share one, so it never changes. Colours are CSS.
 * @typedef {Readonly<{colour?: string, background?: string} & Partial<Record<(typeof effects)[number], boolean>>>} Style
 */

export const effects = /** @type {const} */ (["bold", "dim", "italic", "underline", "inverse", "hidden", "strike"]);

/** @type {Style} */
export const plain = {};

/** @type {Record<number, Style>} */
const switches = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  7: { inverse: true },
  8: { hidden: true },
  9: { strike: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  28: { hidden: false },
  29: { strike: false },
  39: { colour: undefined },
  49: { background: undefined },
};

/** @param {number} index One of xterm's 256. */
function indexed(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index > 231) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

/**
 * Applies the parameters of CSI m.
 * @param {Style} style
 * @param {number[][]} parameters
 * @returns {Style}
 */
export function restyle(style, parameters) {
  const queue = [...parameters];
  for (let next = queue.shift(); next; next = queue.shift()) {
    const [code, ...parts] = next;
    if (code === 0) style = plain;
    else if (code === 4) style = { ...style, underline: parts[0] !== 0 };
    else if (code in switches) style = { ...style, ...switches[code] };
    else if (code === 38 || code === 48 || code === 58) {
      const [kind, ...values] = parts.length > 0 ? parts : queue.splice(0, queue[0]?.[0] === 5 ? 2 : 4).flat();
      const colour = kind === 5 ? indexed(values[0] ?? 0) : `rgb(${values.slice(-3)})`;
      // 58 colours the underline.
      if (code !== 58) style = { ...style, [code === 38 ? "colour" : "background"]: colour };
    } else if (code % 10 < 8) {
      const colour = indexed((code % 10) + (code >= 90 ? 8 : 0));
      const tens = Math.floor(code / 10);
      if (tens === 3 || tens === 9) style = { ...style, colour };
      if (tens === 4 || tens === 10) style = { ...style, background: colour };
    }
  }
  return style;
}
