import { get, request } from "../lib/api.js";
import { ask, field } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { ago, bytes } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { hrefOf, sessionHref } from "../lib/route.js";
import { button, iconButton, loadInto, table } from "../lib/widgets.js";
import { startSession } from "./roster.js";

/** @import {Profile, Snapshot} from "../lib/types.js" */

/** @returns {Promise<{profiles: Profile[], snapshots: Snapshot[]}>} */
const readOrigins = async () => Object.assign({}, ...(await Promise.all([get("/manager/profiles"), get("/manager/snapshots")])));

/** @param {Snapshot} snapshot */
const fullName = ({ tenant, name }) => `${tenant}/${name}`;

/** @param {Snapshot} snapshot */
const labelOf = (snapshot) => (snapshot.tenant === "default" ? snapshot.name : fullName(snapshot));

/** @param {Parameters<typeof startSession>[0]} origin */
async function startAndOpen(origin) {
  location.hash = sessionHref(await startSession(origin));
}

export async function askForSession() {
  const { profiles, snapshots } = await readOrigins();
  /**
   * @param {string} label
   * @param {object} origin
   */
  const option = (label, origin) => h("option", { value: JSON.stringify(origin), selected: label === "default" }, label);
  const origin = h(
    "select",
    { name: "origin" },
    h("optgroup", { label: "Profiles" }, profiles.map(({ name }) => option(name, { profile: name }))),
    snapshots.length > 0 && h("optgroup", { label: "Snapshots" }, snapshots.map((snapshot) => option(`snapshot ${labelOf(snapshot)}`, { snapshot: fullName(snapshot) }))),
  );
  const name = h("input", { name: "name", autocomplete: "off" });
  await ask({
    title: "New session",
    body: [field("Name (optional)", name), field("Start from", origin)],
    verb: "Start",
    submit: () => startAndOpen({ ...JSON.parse(origin.value), labels: name.value.trim() ? { name: name.value.trim() } : undefined }),
  });
}

/** What a session can start from: the profiles and the snapshots. */
export function overview() {
  const body = h("div", { class: "sheet" });
  const back = h("a", { class: "button quiet square narrow", href: hrefOf("sessions"), "aria-label": "All sessions" }, icon("back"));
  const element = h("section", { class: "pane" }, h("header", { class: "bar" }, back, h("h2", {}, "Profiles and snapshots")), h("div", { class: "scroll" }, body));

  /** @param {Snapshot} snapshot */
  function confirmDelete(snapshot) {
    return ask({
      title: `Delete the snapshot ${labelOf(snapshot)}?`,
      body: [h("p", {}, "No new session can start from it then. Those that did are not affected.")],
      verb: "Delete",
      danger: true,
      submit: () => request("DELETE", `/manager/snapshots/${fullName(snapshot)}`).then(show),
    });
  }

  /** @param {Profile} profile */
  const profileRow = ({ name, image, memory_bytes, cpus, pooled, pool_size }) => [
    name,
    h("code", {}, image),
    memory_bytes ? bytes(memory_bytes) : "no limit",
    String(cpus || "no limit"),
    pool_size ? `${pooled} of ${pool_size}` : "off",
    h("div", { class: "actions" }, button("Start", () => startAndOpen({ profile: name }))),
  ];

  /** @param {Snapshot} snapshot */
  const snapshotRow = (snapshot) => [
    labelOf(snapshot),
    snapshot.profile,
    ago(snapshot.created_at),
    h(
      "div",
      { class: "actions" },
      iconButton("trash", `Delete ${labelOf(snapshot)}`, () => confirmDelete(snapshot)),
      button("Start", () => startAndOpen({ snapshot: fullName(snapshot) })),
    ),
  ];

  /** @returns {Promise<void>} */
  function show() {
    return loadInto(body, "Loading…", async () => {
      const { profiles, snapshots } = await readOrigins();
      return [
        h("h3", {}, "Profiles"),
        h("p", { class: "description" }, "The kinds of sandbox on offer. The operator sets them in ", h("code", {}, "manager.yml"), "."),
        table(["Name", "Image", "Memory", "CPUs", "Warm pool", ""], profiles.map(profileRow)),
        h("h3", {}, "Snapshots"),
        h("p", { class: "description" }, "A session's files and installed packages, saved under a name.", snapshots.length === 0 && " There are none yet: open a session, and press Snapshot."),
        snapshots.length > 0 && table(["Name", "Profile", "Taken", ""], snapshots.map(snapshotRow)),
      ];
    });
  }
  return { element, show };
}
