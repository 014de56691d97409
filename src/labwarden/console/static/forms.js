// A form with `data-api` posts its fields to the API as JSON.
//
// A field's name is its place in the body, as `a.b` or as a JSON list. fields.js reads it.
// The form, or the button that was pressed, may have `data-api`, `data-confirm` (words to agree to first),
// `data-done` (words to show after), `data-then` (where to go; `{run}` comes from the reply) and
// `data-into` (the id of the element that shows a reply in HTML).

import { go, refresh } from "./live.js";
import { Problem, bodyOf, isChanged, pathOf } from "./fields.js";

function note(kind, text) {
  const made = Object.assign(document.createElement("p"), { className: kind, textContent: text });
  made.setAttribute("role", kind === "toast" ? "status" : "alert");
  return made;
}

function toast(text, kind = "toast") {
  const shown = note(kind, text);
  document.getElementById("toasts").replaceChildren(shown);
  setTimeout(() => shown.remove(), kind === "toast" ? 5000 : 15000);
}

function clearProblems(form) {
  for (const place of form.querySelectorAll("[data-problem]")) place.replaceChildren();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

function showProblem(form, problem) {
  const unplaced = Object.entries(problem.fields ?? {}).filter(([name, message]) => {
    const fits = (one) => [0, 1].some((from) => `${name}.`.startsWith(`${pathOf(one).slice(from).join(".")}.`));
    const field = [...form.elements].find((one) => one.name && fits(one));
    const place = field?.closest(".field")?.querySelector("[data-problem]");
    place?.append(note("problem", message));
    if (place) field.setAttribute("aria-invalid", "true");
    return !place;
  });
  const marked = form.querySelector("[aria-invalid]");
  const text = marked && !unplaced.length ? "Nothing was done. Correct what is marked above." : problem.message;
  const place = form.querySelector(":scope > [data-problem]");
  if (place) place.append(note("problem", text));
  else toast(text, "toast problem");
  marked?.focus();
}

function agree(words, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = words;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((done) => dialog.addEventListener("close", () => done(dialog.returnValue === "yes"), { once: true }));
}

async function post(address, body) {
  const token = document.querySelector("meta[name=csrf]")?.content ?? "";
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": token };
  const response = await fetch(address, { method: "POST", headers, body }).catch(() => {
    throw new Problem("The console did not answer, so this may not have been done. Look again once it is back.");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({ error: response.statusText }));
  throw new Problem(said.error, said.fields);
}

// By request, the form in which an edit was typed. It is kept when the person looks at another request.
const edits = new Map();
document.addEventListener("input", ({ target }) => {
  const request = target.closest("[data-changes]")?.closest("[data-request]")?.dataset.request;
  if (request) edits.set(request, target.form);
});

function unusedEdits(form, api, body) {
  if (!["/api/approve", "/api/grants"].includes(api)) return "";
  const typed = (JSON.parse(body).requests ?? [])
    .map(({ id }) => edits.get(id))
    .filter((edit) => edit && edit !== form && (edit.isConnected || !form.querySelector("[data-changes]")))
    .flatMap((edit) => [...edit.querySelectorAll("[data-changes] [name]")].filter(isChanged))
    .map((field) => `${pathOf(field).at(-1)} = ${field.value}`);
  return typed.length ? `You typed an edit (${typed.join("; ")}), and this would approve without it. Go on without your edit?` : "";
}

async function submit(form, submitter) {
  const { api, confirm, done, then, into } = { ...form.dataset, ...submitter?.dataset };
  const body = bodyOf(form, submitter);
  for (const words of [unusedEdits(form, api, body), confirm].filter(Boolean)) {
    if (!(await agree(words, submitter.textContent.trim()))) return;
  }
  const response = await post(api, body);
  if (into) {
    const place = document.getElementById(into);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (bodyOf(form, submitter) !== body) return;
    place.replaceChildren(...page.body.childNodes);
    return place.scrollIntoView({ block: "nearest" });
  }
  const reply = await response.json();
  const onward = then?.replace("{run}", encodeURIComponent(reply.run));
  if (onward && !("soft" in form.dataset)) return location.assign(onward);
  if (done) toast(done);
  form.reset();
  form.closest("details:not([data-stays])")?.removeAttribute("open");
  await (onward ? go(onward) : refresh());
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("role") === "search") {
    event.preventDefault();
    const given = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    return go(`${form.getAttribute("action")}?${given}`);
  }
  if (!form.dataset.api) return;
  event.preventDefault();
  if (!event.submitter || form.hasAttribute("aria-busy")) return;
  clearProblems(form);
  form.setAttribute("aria-busy", "true");
  try {
    await submit(form, event.submitter);
  } catch (problem) {
    showProblem(form, problem);
  } finally {
    form.removeAttribute("aria-busy");
  }
});

// The second click of a double click could land on whatever button the first has brought there.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

// Enter in a field, or Ctrl+Enter, presses a form's button only if it has no other. A key that is held acts once.
document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key !== "Enter" || !target.form) return;
  if (event.repeat && !target.matches("textarea")) return event.preventDefault();
  const sends = event.ctrlKey || event.metaKey || target.matches("input, select");
  if (!sends || !target.form.dataset.api || target.matches("button") || event.isComposing) return;
  event.preventDefault();
  const buttons = [...target.form.elements].filter((one) => one.matches("button"));
  if (buttons.length > 1) toast("Nothing was sent. Choose one of the buttons.");
  else buttons[0]?.click();
});

// While an edit or a denial is being written, the plain approval beside it would throw that away.
function guardApproval() {
  for (const button of document.querySelectorAll("[data-shown] .choices > form > button")) {
    button.disabled = Boolean(button.closest(".choices").querySelector(":scope > details[open]"));
  }
}
document.addEventListener("toggle", guardApproval, true);
document.addEventListener("refreshed", guardApproval);

// A preview is of the values that it was made from. A form with `data-eager` asks for one when typing pauses.
const pauses = new WeakMap();
function previewSoon(form) {
  const ask = () => (form.hasAttribute("aria-busy") ? previewSoon(form) : form.requestSubmit(form.querySelector("button")));
  clearTimeout(pauses.get(form));
  pauses.set(form, setTimeout(ask, 600));
}
document.addEventListener("input", ({ target: { form } }) => {
  if (form?.dataset.into) document.getElementById(form.dataset.into).replaceChildren();
  if (form && "eager" in form.dataset) previewSoon(form);
});

function describeBatch() {
  const bar = document.getElementById("batch");
  if (!bar) return;
  const ticked = [...document.querySelectorAll("[name=requests][form=batch]:checked")];
  const cost = new Map();
  for (const [unit, amount] of ticked.flatMap((box) => Object.entries(JSON.parse(box.dataset.cost ?? "{}")))) {
    cost.set(unit, (cost.get(unit) ?? 0) + amount);
  }
  const final = ticked.filter((box) => box.dataset.effect === "irreversible").length;
  const parts = [...cost].map(([unit, amount]) => `${+amount.toPrecision(6)} ${unit.replaceAll("_", " ")}`);
  const unpriced = ticked.filter((box) => "unpriced" in box.dataset).length;
  if (unpriced) parts.push(`${unpriced} edited, at a cost not known`);
  for (const warning of ["out of date", "with a changed tool or file"]) {
    const count = ticked.filter((box) => box.dataset.warning === warning).length;
    if (count) parts.push(`${count} ${warning}`);
  }
  const words = [`${ticked.length} selected`, ...parts, ...(final ? [`${final} cannot be undone`] : [])].join(" · ");
  bar.hidden = !ticked.length;
  bar.querySelector("output").textContent = words;
  bar.querySelector(".primary").dataset.confirm = `${words}. Approve them all?`;
  bar.querySelector("[data-denies]").dataset.confirm = `${ticked.length} selected. Deny them all? Their agents get your reason.`;
  for (const all of document.querySelectorAll("[data-all]")) {
    all.checked = !all.closest("section").querySelector("[name=requests]:not(:checked)");
  }
}

document.addEventListener("change", ({ target }) => {
  if ("all" in target.dataset) {
    for (const box of target.closest("section").querySelectorAll("[name=requests]")) box.checked = target.checked;
  }
  if (target instanceof HTMLSelectElement && target.form?.getAttribute("role") === "search") target.form.requestSubmit();
  describeBatch();
});
document.addEventListener("refreshed", describeBatch);
