"use strict";
const tip = document.getElementById("tip");
const CLEARANCE = 14;

function showTip(target, x, y) {
  const owner = target.closest("[data-tip]");
  tip.hidden = !owner;
  if (!owner) return;
  // Names come from the model, so they must never be parsed as HTML.
  tip.textContent = owner.dataset.tip;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = y + CLEARANCE + tip.offsetHeight <= clientHeight;
  const top = fitsBelow ? y + CLEARANCE : y - CLEARANCE - tip.offsetHeight;
  tip.style.left = `${Math.max(0, Math.min(x + CLEARANCE, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(0, top)}px`;
}

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => showTip(event.target, event.clientX, event.clientY));
}
document.addEventListener("keyup", () => {
  const { left, bottom } = document.activeElement.getBoundingClientRect();
  showTip(document.activeElement, left, bottom);
});
document.addEventListener("scroll", () => (tip.hidden = true), true);

// A drawing that is wider than its panel starts with its first box in view.
for (const canvas of document.querySelectorAll(".canvas")) {
  const first = canvas.querySelector(".box")?.getBoundingClientRect();
  const panel = canvas.getBoundingClientRect();
  if (first) canvas.scrollLeft = (first.left + first.right - panel.left - panel.right) / 2;
}
