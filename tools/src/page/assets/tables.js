// A click on a heading sorts by that column, and another reverses the order.

const byName = new Intl.Collator(undefined, { numeric: true }).compare;

/** @param {HTMLTableCellElement} heading */
function sortBy(heading) {
  const body = heading.closest("table")?.tBodies[0];
  if (!body) return;
  const column = heading.cellIndex;
  const isRising = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
  for (const other of heading.parentElement?.children ?? []) other.ariaSort = null;
  heading.ariaSort = isRising ? "ascending" : "descending";

  /** @type {(a: HTMLElement, b: HTMLElement) => number} */
  const compare = (a, b) =>
    a.dataset.value
      ? Number(a.dataset.value) - Number(b.dataset.value)
      : byName(a.textContent ?? "", b.textContent ?? "");
  const rows = [...body.rows];
  rows.sort((a, b) => (isRising ? 1 : -1) * compare(a.cells[column], b.cells[column]));
  body.append(...rows);
}
