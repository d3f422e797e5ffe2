// A click on a heading sorts by that column, and another reverses the order.
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const column = heading.cellIndex;
    const isRising = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = isRising ? "ascending" : "descending";

    const compare = (a, b) =>
      column === 0 ? byName(a.textContent, b.textContent) : a.dataset.value - b.dataset.value;
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows];
    rows.sort((a, b) => (isRising ? 1 : -1) * compare(a.cells[column], b.cells[column]));
    body.append(...rows);
  });
}
