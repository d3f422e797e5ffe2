const boxes = new Map();
for (const box of document.querySelectorAll("svg svg")) {
  boxes.set(box, ["x", "width"].map((name) => parseFloat(box.getAttribute(name))));
}

// The box that is clicked gets the whole width. A click elsewhere shows all again.
document.addEventListener("click", ({ target }) => {
  const [from, shown] = boxes.get(target.closest("svg")) ?? [0, 100];
  for (const [box, [x, width]] of boxes) {
    const left = Math.max(0, (x - from) / shown);
    const right = Math.min(1, (x + width - from) / shown);
    box.setAttribute("x", `${100 * left}%`);
    box.setAttribute("width", `${100 * Math.max(0, right - left)}%`);
  }
});
