import { fill, fitHeight, h } from "../lib/dom.js";
import { asText, messageOf, parseJSON } from "../lib/format.js";

/** @import {Schema} from "../lib/types.js" */

/**
 * A control for one argument. Read gives undefined when it is left out, and throws when it is wrong.
 * @typedef {{control: HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement, read: () => unknown, write: (value: unknown) => void}} Field
 */

/** The names of strings that often have several lines. A schema does not say so. */
const longText = /(^|_)(code|command|script|content|text|body|string)$/;

/** @param {Schema} schema */
const typeOf = (schema) => [schema.type ?? "any"].flat().filter((type) => type !== "null").join(" or ");

/** @param {number} rows */
function textArea(rows) {
  const area = h("textarea", { rows, class: "mono", spellcheck: "false", autocapitalize: "off" });
  area.addEventListener("input", () => fitHeight(area));
  return area;
}

/** @param {string} text */
function readJSON(text) {
  try {
    return parseJSON(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${messageOf(error)}`, { cause: error });
  }
}

/**
 * @param {unknown[]} choices
 * @param {boolean} required
 * @returns {Field}
 */
function choiceField(choices, required) {
  const options = choices.map((choice) => h("option", { value: JSON.stringify(choice) }, asText(choice)));
  const control = h("select", {}, !required && h("option", { value: "" }, "default"), options);
  return {
    control,
    read: () => (control.value ? parseJSON(control.value) : undefined),
    write: (value) => (control.value = JSON.stringify(value) ?? ""),
  };
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} required
 * @returns {Field}
 */
function fieldFor(name, schema, required) {
  const type = typeOf(schema);
  if (schema.enum || type === "boolean") return choiceField(schema.enum ?? [true, false], required);
  const isNumber = type === "integer" || type === "number";
  const oneLine = isNumber || (type === "string" && !longText.test(name));
  const control = oneLine ? h("input", { class: "mono", spellcheck: "false", autocapitalize: "off", autocomplete: "off" }) : textArea(3);
  control.placeholder = schema.default === undefined ? "" : asText(schema.default);
  if (type === "string") {
    return { control, read: () => (control.value || required ? control.value : undefined), write: (value) => (control.value = asText(value ?? "")) };
  }
  function read() {
    const text = control.value.trim();
    if (!text && required) throw new Error("This argument is required.");
    if (!text || !isNumber) return text ? readJSON(text) : undefined;
    if (/^-?[1-9]\d*$/.test(text)) return parseJSON(text);
    if (!(type === "integer" ? Number.isInteger : Number.isFinite)(Number(text))) {
      throw new Error(type === "integer" ? "Enter a whole number." : "Enter a number, such as 2.5.");
    }
    return Number(text);
  }
  return { control, read, write: (value) => (control.value = JSON.stringify(value) ?? "") };
}

/**
 * Reads a control, and points at it when it is wrong.
 * @param {Pick<Field, "control" | "read">} field
 */
function checked({ control, read }) {
  try {
    return read();
  } catch (error) {
    control.setCustomValidity(messageOf(error));
    control.addEventListener("input", () => control.setCustomValidity(""), { once: true });
    control.reportValidity();
    throw error;
  }
}

/**
 * Makes the controls for a tool's arguments, which can also be written as JSON.
 * @param {Schema} schema
 */
export function argumentsForm(schema) {
  const entries = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    const field = fieldFor(name, property, required);
    field.control.name = name;
    const heading = h("span", {}, h("code", {}, name), h("small", {}, `${typeOf(property)}${required ? " · required" : ""}`));
    const label = h("label", { class: "field" }, heading, field.control, property.description && h("small", {}, property.description));
    label.classList.toggle("long", field.control instanceof HTMLTextAreaElement);
    return { name, required, field, label };
  });
  entries.sort((a, b) => Number(b.required) - Number(a.required));
  const labels = entries.length > 0 ? entries.map(({ label }) => label) : [h("p", { class: "hint" }, "This tool takes no arguments.")];
  const element = h("div", { class: "fields" }, labels);

  const json = textArea(6);
  const jsonLabel = h("label", { class: "field long" }, h("span", {}, "Arguments"), json);
  const asJSON = h("input", { type: "checkbox", name: "as-json" });
  asJSON.addEventListener("change", () => {
    // Whatever is half written stays in the view that is left, and is there again on return.
    try {
      if (asJSON.checked) {
        json.value = asText(Object.fromEntries(entries.map(({ name, field }) => [name, field.control.value ? field.read() : undefined])));
      } else {
        const values = parseJSON(json.value);
        for (const { name, field } of entries) field.write(values[name]);
      }
    } catch {
      json.value ||= "{}";
    }
    fill(element, asJSON.checked ? jsonLabel : labels);
    fitHeight(json);
  });

  return {
    element,
    toggle: h("label", { class: "check" }, asJSON, "Edit as JSON"),
    read: () =>
      asJSON.checked
        ? checked({ control: json, read: () => readJSON(json.value) })
        : Object.fromEntries(entries.map(({ name, field }) => [name, checked(field)])),
  };
}
