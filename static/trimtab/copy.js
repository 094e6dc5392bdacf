// The button beside a command.
"use strict";

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".copy")) return;
  // Unlike navigator.clipboard, this also works on a console that is served over plain HTTP.
  getSelection().selectAllChildren(target.previousElementSibling);
  const copied = document.execCommand("copy");
  if (copied) getSelection().removeAllRanges();
  target.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
