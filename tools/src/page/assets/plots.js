// Fits the plots to the steps that are shown, and reads their values out under the pointer.

/** @typedef {{start: number, end: number}} Steps The end is not among them. */

/** The room for the labels of the vertical axis, as in the style sheet. */
const MARGIN = 72;
const MAX_STEP_LABELS = 10;

/** @type {(steps: Steps, step: number) => number} */
const shareOf = ({ start, end }, step) => (step - start) / (end - start);

/** @type {(plots: HTMLElement, shown: Steps, event: PointerEvent) => number} */
const stepAt = (plots, { start, end }, { clientX }) => {
  const { left, width } = plots.getBoundingClientRect();
  const step = start + ((clientX - left - MARGIN) / (width - MARGIN)) * (end - start);
  return Math.max(start, Math.min(end - 1, Math.floor(step)));
};

/**
 * @param {HTMLElement} plots
 * @param {string} markup It may have more steps than are shown.
 * @param {Steps} shown
 */
function showPlots(plots, markup, shown) {
  plots.innerHTML = markup;
  const figures = element(plots, "[data-start]", HTMLElement);
  const drawn = { start: Number(figures.dataset.start), end: Number(figures.dataset.end) };
  for (const figure of figures.querySelectorAll("figure")) {
    const view = element(figure, ":scope > svg", SVGSVGElement).viewBox.baseVal;
    view.x = view.width * shareOf(drawn, shown.start);
    view.width = view.width * shareOf(drawn, shown.end) - view.x;
    figure.onpointermove = (event) => readOut(figure, drawn, stepAt(plots, shown, event));
    figure.onpointerleave = () => readOut(figure, drawn, null);
  }
  plots.append(stepAxis(shown));
}

/**
 * @param {HTMLElement} figure
 * @param {Steps} drawn
 * @param {number | null} step
 */
function readOut(figure, drawn, step) {
  for (const key of figure.querySelectorAll("span")) {
    const readings = key.dataset.readings?.split(";").slice(0, -1) ?? [];
    const column = step === null ? -1 : Math.floor(shareOf(drawn, step + 0.5) * readings.length);
    element(key, "b", HTMLElement).textContent = readings[column] ?? "";
  }
  const place = step === null ? "" : `in step ${step.toLocaleString("en")}`;
  figure.querySelector("i")?.replaceChildren(place);
}

/** @param {Steps} shown */
function stepAxis(shown) {
  const least = Math.max(1, (shown.end - shown.start) / MAX_STEP_LABELS);
  const unit = 10 ** Math.floor(Math.log10(least));
  const gap = [1, 2, 5].map((it) => it * unit).find((it) => it >= least) ?? 10 * unit;
  const axis = Object.assign(document.createElement("div"), { id: "steps", ariaHidden: "true" });
  for (let step = Math.ceil(shown.start / gap) * gap; step < shown.end; step += gap) {
    const label = axis.appendChild(document.createElement("span"));
    label.textContent = step.toLocaleString("en");
    label.style.left = `${100 * shareOf(shown, step + 0.5)}%`;
  }
  return axis;
}
