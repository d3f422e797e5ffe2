// The timeline's zoom, marks and flame graph. Its URL is #timeline/ATTEMPT/SHOWN/CHOSEN/RANKS.

/** A drag of fewer pixels is a click. */
const MIN_DRAG = 4;

/**
 * @param {HTMLElement} timeline
 * @param {string[]} words Those of the URL after the attempt.
 */
async function showTimeline(timeline, [zoom, chosen, ranks = ""]) {
  const { attempt, first, last } = timeline.dataset;
  const whole = { start: Number(first), end: Number(last) + 1 };
  const [from, to] = zoom?.split("-").map(Number) ?? [];
  const asked = { start: Math.max(whole.start, from), end: Math.min(whole.end, to + 1) };
  const shown = asked.start < asked.end ? asked : whole;
  const range = `${shown.start}-${shown.end - 1}`;

  /** @type {(a: number, b: number) => void} */
  const zoomTo = (a, b) => {
    location.hash = `timeline/${attempt}/${Math.max(0, Math.min(a, b))}-${Math.max(a, b)}`;
  };
  const form = element(timeline, "#zoom", HTMLFormElement);
  const inputs = [...form.querySelectorAll("input")];
  [inputs[0].valueAsNumber, inputs[1].valueAsNumber] = [shown.start, shown.end - 1];
  form.onsubmit = (event) => {
    event.preventDefault();
    zoomTo(inputs[0].valueAsNumber, inputs[1].valueAsNumber);
  };
  const length = shown.end - shown.start;
  element(form, "[name=out]", HTMLElement).onclick = () =>
    zoomTo(shown.start - length, shown.end + length);
  element(form, "[name=all]", HTMLElement).onclick = () => {
    location.hash = `timeline/${attempt}`;
  };

  if (zoom) showFlame(`flame/${attempt}/${chosen ?? range}/${ranks}`);
  const plots = element(timeline, "#plots", HTMLElement);
  const own = turn;
  // A file has the plots of its findings. For other steps it enlarges those of the whole run.
  const route = `plot/${attempt}/${shown === asked ? zoom : range}`;
  const markup = await load(!saved || route in saved ? route : `plot/${attempt}`);
  if (!markup || own !== turn) return;
  showPlots(plots, String(markup), shown);
  placeMarks(timeline, shown);
  followDrags(plots, shown, zoomTo);
}

/** @param {string} route */
async function showFlame(route) {
  const place = element(document, "#flame", HTMLElement);
  if (place.dataset.route === route) return;
  place.dataset.route = route;
  place.replaceChildren(notice("Reading the samples…"));
  const markup = await loadMarkup(route);
  if (place.dataset.route === route) place.innerHTML = markup;
}

/**
 * @param {HTMLElement} timeline
 * @param {Steps} shown
 */
function placeMarks(timeline, shown) {
  for (const mark of element(timeline, "#marks", HTMLElement).querySelectorAll("a")) {
    // A hang or a death is in the step after the last that ended.
    const step = Math.min(Number(mark.dataset.step), Number(timeline.dataset.last));
    mark.hidden = step < shown.start || step >= shown.end;
    mark.style.left = `${100 * shareOf(shown, step + 0.5)}%`;
  }
}

/**
 * @param {HTMLElement} plots
 * @param {Steps} shown
 * @param {(a: number, b: number) => void} zoomTo
 */
function followDrags(plots, shown, zoomTo) {
  const xIn = (/** @type {PointerEvent} */ it) => it.clientX - plots.getBoundingClientRect().left;
  plots.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const [start, band] = [xIn(down), plots.appendChild(document.createElement("div"))];
    band.id = "band";
    plots.setPointerCapture(down.pointerId);
    plots.onpointermove = (move) => {
      band.style.left = `${Math.min(start, xIn(move))}px`;
      band.style.width = `${Math.abs(xIn(move) - start)}px`;
    };
    plots.onpointerup = plots.onpointercancel = (up) => {
      plots.onpointermove = plots.onpointerup = plots.onpointercancel = null;
      band.remove();
      if (up.type === "pointerup" && Math.abs(xIn(up) - start) >= MIN_DRAG) {
        zoomTo(stepAt(plots, shown, down), stepAt(plots, shown, up));
      }
    };
  };
}
