// The Copy buttons.

// Browsers offer `navigator.clipboard` only on secure pages. The older way also works over plain http.
function copyBySelecting(text, button) {
  const field = Object.assign(document.createElement("textarea"), { value: text, className: "unseen", readOnly: true });
  button.after(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  button.focus();
  return copied;
}

async function copyText(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelecting(text, button);
  }
}

for (const button of all("button.copy")) {
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    const text = button.closest(".command").querySelector("pre").textContent;
    button.textContent = (await copyText(text, button)) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = label), 1500);
  });
}
