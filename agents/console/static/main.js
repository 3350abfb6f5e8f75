import { chatView } from "./chat/view.js";
import { get } from "./lib/api.js";
import { fill, h, setText } from "./lib/dom.js";
import { messageOf } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { forgetKey } from "./lib/key.js";
import { currentRoute, hrefOf } from "./lib/route.js";
import { iconButton, loadInto, markCurrent } from "./lib/widgets.js";
import { sessionsView } from "./sessions/view.js";
import { toolsView } from "./tools/view.js";

const healthEveryMs = 10_000;
const troubleEveryMs = 2000;
const themeStorage = "toolserver.theme";

const pages = /** @type {const} */ ([
  ["chat", "Chat", "chat", chatView],
  ["tools", "Tools", "tool", toolsView],
  ["sessions", "Sessions", "sandbox", sessionsView],
]).map(([name, title, symbol, make]) => ({
  name,
  title,
  make,
  link: h("a", { href: hrefOf(name) }, icon(symbol), title),
  view: /** @type {import("./lib/route.js").View | undefined} */ (undefined),
}));

const main = h("main");
const banner = h("div", { class: "banner", role: "alert", hidden: true });
const signOut = iconButton("key", "Forget the API key", () => {
  forgetKey();
  location.reload();
});

function showRoute() {
  const [name, ...parts] = currentRoute();
  const current = pages.find((page) => page.name === name) ?? pages[0];
  current.view ??= current.make();
  fill(main, pages.map((page) => page.view?.element));
  for (const page of pages) {
    markCurrent(page.link, page === current);
    if (page.view) page.view.element.hidden = page !== current;
  }
  document.title = `${current.title} · ToolServer`;
  current.view.show(parts);
}

/**
 * Points a page's link at where it was left.
 * @param {HashChangeEvent} event
 */
function rememberPlace({ oldURL }) {
  const { hash } = new URL(oldURL);
  for (const { name, link } of pages) {
    if (name === currentRoute()[0]) link.href = hrefOf(name);
    else if (name === hash.split("/")[1]) link.href = hash;
  }
}

async function checkHealth() {
  let trouble;
  try {
    /** @type {import("./lib/types.js").Health} */
    const health = await get("/health");
    signOut.hidden = !health.key_required;
    trouble = Object.entries(health.dependencies).flatMap(([name, state]) => (state === "ok" ? [] : [`The ${name} is down: ${state}`])).join("\n");
  } catch (error) {
    trouble = messageOf(error);
  }
  setText(banner, trouble);
  banner.hidden = !trouble;
}

async function watchHealth() {
  if (!document.hidden) await checkHealth();
  setTimeout(watchHealth, banner.hidden ? healthEveryMs : troubleEveryMs);
}

/** Goes to the other theme. Coming back to the system's follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (localStorage.getItem(themeStorage) ?? system) === "dark" ? "light" : "dark";
  if (wanted === system) localStorage.removeItem(themeStorage);
  else localStorage.setItem(themeStorage, wanted);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(themeStorage) ?? "";
}

applyTheme();
signOut.hidden = true;
const brand = h("h1", {}, h("img", { src: "console/icon.svg", alt: "" }), h("span", {}, "ToolServer"));
const nav = h("nav", { "aria-label": "Views" }, pages.map((page) => page.link));
fill(document.body, h("header", { class: "top" }, brand, nav, signOut, iconButton("theme", "Switch between light and dark", switchTheme)), banner, main);

// A file that misses its drop zone would otherwise replace the page.
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}

watchHealth();
loadInto(main, "Connecting…", async () => {
  // This asks for the key if one is needed. A socket cannot tell why it was refused.
  await get("/sessions?limit=1").catch((error) => {
    if (error.status === 0) throw error;
  });
  addEventListener("hashchange", (event) => {
    rememberPlace(event);
    showRoute();
  });
  showRoute();
  return [];
});
