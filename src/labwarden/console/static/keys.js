// Keys. An element names its own with `data-key`. No single key decides anything: it leads to the button.

let leader = "";

const seen = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());

function step(by) {
  const rows = seen("[data-row]");
  const row = rows[rows.findIndex((one) => one.hasAttribute("aria-current")) + by];
  row?.click();
  row?.focus();
}

function use(element) {
  if (element.matches("summary")) {
    element.parentElement.open = true;
    element.parentElement.querySelector("input:not([type=hidden]), textarea, select")?.focus();
  } else if (element.matches("a, [type=checkbox]")) element.click();
  else element.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  const typing = event.target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
  if (typing || event.metaKey || event.ctrlKey || event.altKey || document.querySelector("dialog[open]")) return;
  const key = leader + event.key;
  leader = key === "g" ? "g " : "";
  const [target] = seen(`[data-key="${CSS.escape(key)}"]`);
  if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (key === "?") document.getElementById("keys")?.showModal();
  else if (target) use(target);
  else return;
  event.preventDefault();
});
