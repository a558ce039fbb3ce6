// The filter. Everything on the page can be read without it, and without the scripts that follow.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const box = document.querySelector("#filter");
const chips = all("button[data-filter]");
const items = all("[data-status]");
const pressed = (chip) => chip.getAttribute("aria-pressed") === "true";

// A chip asks for a value of one facet: a cell's or a test's "status", or a finding's "state".
const FACETS = ["status", "state"];
const wantedOf = (facet) => chips.filter((chip) => chip.dataset.facet === facet && pressed(chip)).map((chip) => chip.dataset.filter);

const texts = new Map();

function textOf(element) {
  if (!texts.has(element)) {
    const copy = element.cloneNode(true);
    for (const part of all(".unfiltered", copy)) part.remove();
    texts.set(element, copy.textContent.toLowerCase());
  }
  return texts.get(element);
}

// Returns a test for whether an item has a word, in its own text or in a test that the lookup gives it.
function hasWord(word) {
  const groups = all("#lookup > *").filter((group) => textOf(group).includes(word));
  const anchors = new Set(groups.flatMap((group) => group.dataset.in.split(" ")));
  return (item) => anchors.has(item.id) || textOf(item).includes(word);
}

function hasValue(facet) {
  const wanted = wantedOf(facet);
  return (item) => !wanted.length || wanted.some((value) => item.dataset[facet]?.split(" ").includes(value));
}

function applyFilter() {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  const conditions = [...FACETS.map(hasValue), ...words.map(hasWord)];
  for (const item of items) item.hidden = !conditions.every((holds) => holds(item));
  // Tiles fade and stay, so that the grid keeps its shape.
  for (const tile of all(".tile[data-cell]")) {
    tile.classList.toggle("faded", document.getElementById(tile.dataset.cell).hidden);
  }
  const counts = all("section[data-counted]").map(countIn);
  document.querySelector("#shown").textContent = words.length || chips.some(pressed) ? counts.join(", ") : "";
}

// Each list has its own count, such as "2 of 8 tests".
function countIn(section) {
  const shown = all("[data-status]:not([hidden])", section).length;
  section.querySelector(".no-match").hidden = shown > 0;
  return `${shown.toLocaleString("en")} of ${section.dataset.counted}`;
}

// The address holds the filter, so that it survives a reload and can be sent to somebody.
function saveFilter() {
  const address = new URL(location);
  for (const name of ["q", ...FACETS]) address.searchParams.delete(name);
  if (box.value) address.searchParams.set("q", box.value);
  for (const facet of FACETS) {
    for (const value of wantedOf(facet)) address.searchParams.append(facet, value);
  }
  // A reload would clear the filter, to show a hidden target.
  if (document.getElementById(address.hash.slice(1))?.closest("[hidden]")) address.hash = "";
  try {
    history.replaceState(null, "", address);
  } catch {
    // Some CI services show artifacts in a sandbox that forbids this. The filter works all the same.
  }
}

function loadFilter() {
  const saved = new URLSearchParams(location.search);
  box.value = saved.get("q") ?? "";
  for (const chip of chips) {
    chip.setAttribute("aria-pressed", String(saved.getAll(chip.dataset.facet).includes(chip.dataset.filter)));
  }
  applyFilter();
}

function changeFilter() {
  applyFilter();
  saveFilter();
}

function clearFilter() {
  box.value = "";
  for (const chip of chips) chip.setAttribute("aria-pressed", "false");
  changeFilter();
}

if (box) {
  box.closest("[hidden]").hidden = false;
  box.addEventListener("input", changeFilter);
  for (const chip of chips) {
    chip.disabled = false;
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", String(!pressed(chip)));
      changeFilter();
    });
  }
  for (const button of all(".no-match button")) button.addEventListener("click", clearFilter);
  window.addEventListener("popstate", loadFilter);
  loadFilter();
}
