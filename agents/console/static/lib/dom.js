/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Makes an element. A string child is always text, so what is built here holds no foreign markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} [attributes] A function is a listener.
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * Sets an element's children. One that stays is not moved, and so keeps its focus and scroll position.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const nodes = children.flat().flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const wanted = new Set(nodes);
  for (const old of [...parent.childNodes]) if (!wanted.has(old)) old.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Sets text, and leaves a selection in it alone when nothing changed.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Gives a function that turns items into elements, and keeps each key's element from one call to the next.
 * @template Item
 * @param {(item: Item) => unknown} keyOf
 * @param {(item: Item) => {element: HTMLElement, update: (item: Item) => void}} make
 * @returns {(items: Item[]) => HTMLElement[]}
 */
export function keyed(keyOf, make) {
  /** @type {Map<unknown, ReturnType<typeof make>>} */
  let known = new Map();
  return (items) => {
    const earlier = known;
    known = new Map();
    return items.map((item) => {
      const row = earlier.get(keyOf(item)) ?? make(item);
      known.set(keyOf(item), row);
      row.update(item);
      return row.element;
    });
  };
}

/**
 * Gives a function that asks for draw to run, at most once a frame.
 * @param {() => void} draw
 */
export function perFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/**
 * Keeps a scroller at its end while its content grows, until the reader scrolls up or unfolds something.
 * @param {HTMLElement} scroller
 * @param {HTMLElement} content
 * @returns {() => void} Goes back to the end.
 */
export function followEnd(scroller, content) {
  let following = true;
  let top = 0;
  const toEnd = () => {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
    top = scroller.scrollTop;
  };
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  scroller.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary")) following = false;
  });
  const observer = new ResizeObserver(() => following && toEnd());
  observer.observe(content);
  observer.observe(scroller);
  return toEnd;
}

/**
 * Lets files be dropped on an element.
 * @param {HTMLElement} zone
 * @param {(files: File[]) => void} take
 */
export function acceptDrops(zone, take) {
  zone.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.add("dropping");
  });
  zone.addEventListener("dragleave", () => zone.classList.remove("dropping"));
  zone.addEventListener("drop", (event) => {
    zone.classList.remove("dropping");
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
}

/**
 * Makes a hidden input, whose click() asks for files.
 * @param {(files: File[]) => void} take
 */
export function filePicker(take) {
  const input = h("input", { type: "file", multiple: true, hidden: true });
  input.addEventListener("change", () => {
    take([...(input.files ?? [])]);
    input.value = "";
  });
  return input;
}

/**
 * Makes a textarea as tall as its text.
 * @param {HTMLTextAreaElement} area
 */
export function fitHeight(area) {
  area.style.height = "auto";
  if (area.scrollHeight > 0) area.style.height = `${area.scrollHeight + area.offsetHeight - area.clientHeight}px`;
}

/**
 * Lets the up and down arrows move among the links and fields of a list.
 * @param {KeyboardEvent & {currentTarget: HTMLElement}} event
 */
export function walkWithArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const stops = [...event.currentTarget.querySelectorAll("input[type=search], .row")];
  const next = stops[stops.findIndex((stop) => stop === event.target) + step];
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

/** Whether the keyboard is likely to be on the screen, where focusing a field would cover half the page. */
export const byTouch = () => matchMedia("(pointer: coarse)").matches;
