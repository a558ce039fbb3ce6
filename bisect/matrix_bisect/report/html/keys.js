// The keyboard.

const isShown = (element) => !element.closest("[hidden], details:not([open]) > :not(summary)");

// Returns the nearest of some controls on the next line, which is below for a `step` of 1 and above for -1.
function onNextLine(controls, from, step) {
  const here = from.getBoundingClientRect();
  const places = controls.map((control) => {
    const there = control.getBoundingClientRect();
    return { control, down: Math.round(step * (there.top - here.top)), across: Math.abs(there.left - here.left) };
  });
  const beyond = places.filter((place) => place.down > here.height / 2);
  return beyond.sort((one, other) => one.down - other.down || one.across - other.across)[0]?.control;
}

// A group of many like controls is one stop for Tab, and the arrow keys move inside it.
for (const group of all("[data-arrows]")) {
  const controls = all("a, button", group);
  const makeStop = (stop) => controls.forEach((control) => (control.tabIndex = control === stop ? 0 : -1));
  makeStop(controls[0]);
  group.classList.add("arrows");
  group.addEventListener("focusin", (event) => controls.includes(event.target) && makeStop(event.target));
  // A fold that closes must not take the stop with it.
  group.addEventListener("toggle", (event) => event.target.open || makeStop(controls[0]), true);
  group.addEventListener("keydown", (event) => {
    const shown = controls.filter(isShown);
    const at = shown.indexOf(event.target);
    const moves = {
      ArrowLeft: () => shown[at - 1],
      ArrowRight: () => shown[at + 1],
      ArrowUp: () => onNextLine(shown, event.target, -1),
      ArrowDown: () => onNextLine(shown, event.target, 1),
      Home: () => shown[0],
      End: () => shown.at(-1),
    };
    if (at < 0 || !moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key]()?.focus();
  });
}

// Moves to the next finding, cell or test for a `step` of 1, and to the one before for -1.
function moveAmongEntries(step) {
  const entries = all("[data-status] > summary, [data-status] > details > summary").filter(isShown);
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const here = document.activeElement;
  const onThatSide = entries.filter((entry) => here.compareDocumentPosition(entry) & side);
  const next = onThatSide.at(step > 0 ? 0 : -1);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView();
}

const SHORTCUTS = { "/": () => box.focus(), j: () => moveAmongEntries(1), k: () => moveAmongEntries(-1) };

if (box) {
  for (const hint of all(".keys")) hint.hidden = false;
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") clearFilter();
    if (event.key === "Enter" && event.target === box) {
      event.preventDefault();
      moveAmongEntries(1);
    }
    if (SHORTCUTS[event.key] && event.target !== box && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      SHORTCUTS[event.key]();
    }
  });
}
