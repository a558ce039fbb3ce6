// Links within the page open what they lead to, and a traceback opens at its failure.

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) clearFilter();
  const details = target.closest("details") ?? target.querySelector(":scope > details");
  if (details && !target.matches("section")) details.open = true;
  target.scrollIntoView();
}

function scrollToFailure(pre) {
  const mark = pre.querySelector("mark");
  pre.scrollTop = mark ? mark.offsetTop - pre.clientHeight / 2 : 0;
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  // A link to another place is followed first. Then going back returns to the filter as it was.
  if (link?.hash === location.hash) reveal(link.hash);
});
document.addEventListener("toggle", (event) => all("pre.traceback", event.target).forEach(scrollToFailure), true);
window.addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
