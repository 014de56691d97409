// Reads a form's fields into a JSON body, each by its `data-kind`: text, number, either (of those two), lines or json.
//
// Only a JSON field is read as JSON, and it stays the text that was typed: parsing it here would turn 1.0 into 1,
// and round a large integer. A quantity or a range goes as text, since the lab has the one reader of those.

export class Problem extends Error {
  constructor(message, fields = {}) {
    super(message);
    this.fields = fields;
  }
}

export const pathOf = (field) => (field.name.startsWith("[") ? JSON.parse(field.name) : field.name.split("."));

const tickedBeside = (field, selector) => field.closest(".field")?.querySelector(`${selector}:checked`);
const refusal = (field, message, advice) => new Problem(message, { [pathOf(field).join(".")]: advice });

// JSON has no +5, .5, 5. or 007.
function asNumber(text) {
  const [, sign, whole, fraction, exponent = ""] = /^([+-]?)0*(\d*)(\.\d*)?(e[+-]?\d+)?$/i.exec(text) ?? [];
  if (!/^[+-]?\.?\d/.test(text) || whole === undefined) return null;
  return `${sign.replace("+", "")}${whole || 0}${fraction?.padEnd(2, "0") ?? ""}${exponent}`;
}

function jsonOf(field) {
  const kind = tickedBeside(field, "[data-as-json]") ? "json" : (field.dataset.kind ?? "text");
  const text = field.value.trim();
  const clear = tickedBeside(field, "[data-clear]");
  if (clear && text) throw refusal(field, "A field is both filled in and cleared.", "Fill it in or clear it, not both.");
  if (clear) return clear.dataset.clear;
  // It is a number only if nothing that was typed is lost, as it would be of 1.10 or 007.
  if (kind === "either" && /^-?(0|[1-9]\d*)(\.(0|\d*[1-9]))?$/.test(text)) return text;
  if (kind === "text" || kind === "either") return JSON.stringify(field.value);
  if (kind === "lines") return JSON.stringify(text.split("\n").map((line) => line.trim()).filter(Boolean));
  if (kind === "number") return text ? (asNumber(text) ?? JSON.stringify(text)) : "null";
  if (!text) return field.dataset.empty || "null";
  try {
    JSON.parse(text);
    return text;
  } catch {
    throw refusal(field, "That is not valid JSON.", "Check its quotes, commas and brackets.");
  }
}

export function isChanged(field) {
  if (field instanceof HTMLSelectElement) return !field.selectedOptions[0]?.defaultSelected;
  return field.value !== field.defaultValue;
}

// A blank field is left out, unless it was emptied: then it says that there is to be nothing.
function counts(field, submitter) {
  if (!field.name || field.matches(":disabled") || field instanceof HTMLFieldSetElement) return false;
  if (field instanceof HTMLButtonElement) return field === submitter;
  if (["checkbox", "radio"].includes(field.type)) return field.checked;
  if (field.closest("[data-changes]")) return isChanged(field) || Boolean(tickedBeside(field, "[data-as-json]"));
  const emptied = field.defaultValue && field.dataset.kind !== "number";
  return Boolean(field.value.trim() || emptied || tickedBeside(field, "[data-clear]"));
}

function write(value) {
  if (Array.isArray(value)) return `[${value.join(",")}]`;
  if (value instanceof Map) return `{${[...value].map(([key, item]) => `${JSON.stringify(key)}:${write(item)}`)}}`;
  return value;
}

export function bodyOf(form, submitter) {
  const body = new Map();
  for (const field of [...form.elements].filter((one) => counts(one, submitter))) {
    const path = pathOf(field);
    const name = path.pop();
    const owner = path.reduce((map, key) => map.get(key) ?? map.set(key, new Map()).get(key), body);
    owner.set(name, "many" in field.dataset ? [...(owner.get(name) ?? []), jsonOf(field)] : jsonOf(field));
  }
  return write(body);
}
