// Filters and conveniences. Everything on the page can be read without this.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const box = document.querySelector("#filter");
const chips = all("button[data-filter]");
const items = all("[data-status]");
const pressed = (chip) => chip.getAttribute("aria-pressed") === "true";
const texts = new Map();

function textOf(item) {
  if (!texts.has(item)) texts.set(item, item.textContent.toLowerCase());
  return texts.get(item);
}

function filter() {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = chips.filter(pressed).map((chip) => chip.dataset.filter);
  for (const item of items) {
    const statuses = item.dataset.status.split(" ");
    const fits = !wanted.length || wanted.some((status) => statuses.includes(status));
    item.hidden = !(fits && words.every((word) => textOf(item).includes(word)));
  }
  // Tiles fade and stay, so that the grid keeps its shape.
  for (const tile of all("a.tile")) {
    tile.classList.toggle("faded", document.getElementById(tile.hash.slice(1)).hidden);
  }
  for (const note of all(".no-match")) {
    note.hidden = Boolean(note.closest("section").querySelector("[data-status]:not([hidden])"));
  }
  const shown = items.filter((item) => !item.hidden).length;
  document.querySelector("#shown").textContent = words.length || wanted.length ? `${shown} of ${items.length}` : "";
}

function clear() {
  box.value = "";
  for (const chip of chips) chip.setAttribute("aria-pressed", "false");
  filter();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) clear();
  const details = target.closest("details") ?? target.querySelector(":scope > details");
  if (details) details.open = true;
  // A log names its error at the end.
  if (target.matches("pre")) target.scrollTop = target.scrollHeight;
}

if (box) {
  box.closest("[hidden]").hidden = false;
  box.addEventListener("input", filter);
  for (const chip of chips) {
    chip.disabled = false;
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", String(!pressed(chip)));
      filter();
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") clear();
    if (event.key === "/" && event.target !== box && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      box.focus();
    }
  });
}

// Browsers offer the clipboard only on file:// and https:// pages.
for (const button of navigator.clipboard ? all("button.copy") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const copying = navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = await copying.then(() => "Copied", () => "Not copied");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link) reveal(link.hash);
});
window.addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
