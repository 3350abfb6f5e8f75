import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";

const storageName = "toolserver.key";

export const storedKey = () => sessionStorage.getItem(storageName) ?? localStorage.getItem(storageName) ?? "";

export function forgetKey() {
  sessionStorage.removeItem(storageName);
  localStorage.removeItem(storageName);
}

/** @type {Promise<unknown> | undefined} */
let asking;

/**
 * Asks until it has a key that works. All requests that were refused wait on one prompt.
 * @param {(key: string) => Promise<boolean>} works
 */
export function askForKey(works) {
  return (asking ??= prompt(works).finally(() => (asking = undefined)));
}

/** @param {(key: string) => Promise<boolean>} works */
function prompt(works) {
  const input = h("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox", name: "remember" });
  return ask({
    title: "Enter your API key",
    body: [
      h("p", {}, storedKey() ? "The server no longer accepts the saved key." : "This server needs a key.", " It takes those listed in ", h("code", {}, "TOOLSERVER_API_KEYS"), "."),
      field("API key", input),
      h("label", { class: "check" }, remember, "Remember it on this device"),
    ],
    verb: "Continue",
    required: true,
    async submit() {
      const key = input.value.trim();
      if (!(await works(key))) throw new Error("The server does not know this key. Check it, and try again.");
      forgetKey();
      (remember.checked ? localStorage : sessionStorage).setItem(storageName, key);
    },
  });
}
