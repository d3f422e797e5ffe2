// Draws an attempt's figures over some of its steps.

/**
 * @typedef {(number | null)[]} Values
 * @typedef {{values: Values, not_finite: number[]}} Numbers
 * @typedef {{start: number, end: number}} Steps The end is not among them.
 * @typedef {{steps: Steps, usual_ms: Values, longest_ms: Values, host_bytes: Values,
 *   device_bytes: Values, numbers: Record<string, Numbers>, rows: string[],
 *   late: [number, number, number][]}} Plot
 * @typedef {{plot: Plot, shown: Steps, width: number}} Frame
 * @typedef {{name: string, values: Values}} Line
 * @typedef {(value: number) => string} Unit
 */

/** The room for the labels of the vertical axis, as in the style sheet. */
const MARGIN = 72;
const LINE_HEIGHT = 96;
/** From these shares of a step on, lateness gets each shade. */
const SHADES = [0, 0.5, 1.5];

/** @type {Unit} */
const plain = (value) => String(Number(value.toPrecision(3)));
/** @type {Unit} */
const millis = (ms) => (ms >= 1000 ? `${plain(ms / 1000)} s` : `${plain(ms)} ms`);
/** @type {Unit} */
const bytes = (it) => (it >= 2 ** 30 ? `${plain(it / 2 ** 30)} GiB` : `${plain(it / 2 ** 20)} MiB`);

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @type {(frame: Frame, step: number) => number} */
const xOf = ({ shown, width }, step) =>
  MARGIN + ((width - MARGIN) * (step - shown.start)) / (shown.end - shown.start);

/** @type {(frame: Frame, x: number) => number} */
const stepAt = ({ shown, width }, x) => {
  const step = shown.start + ((x - MARGIN) / (width - MARGIN)) * (shown.end - shown.start);
  return Math.max(shown.start, Math.min(shown.end - 1, Math.floor(step)));
};

/** @type {(plot: Plot) => number} */
const stepsPerColumn = ({ steps, usual_ms }) => (steps.end - steps.start) / usual_ms.length;

/** @type {(frame: Frame, column: number) => number} */
const xOfColumn = (frame, column) =>
  xOf(frame, frame.plot.steps.start + column * stepsPerColumn(frame.plot));

/** @type {(frame: Frame, column: number) => boolean} */
const isShown = (frame, column) =>
  xOfColumn(frame, column + 1) > MARGIN + 0.01 && xOfColumn(frame, column) < frame.width - 0.01;

/**
 * @param {Frame} frame
 * @param {string} title
 * @param {number} height
 * @param {Node[]} shapes
 */
function figure(frame, title, height, shapes) {
  const [made, caption] = [document.createElement("figure"), document.createElement("figcaption")];
  caption.append(title, document.createElement("output"));
  const size = { width: frame.width, height, role: "img", "aria-label": title };
  made.append(caption, shape("svg", size, ...shapes));
  return made;
}

/**
 * The outline of a part of a column, which is never too narrow to see.
 * @type {(frame: Frame, column: number, top: number, height: number) => string}
 */
const box = (frame, column, top, height) => {
  const left = Math.max(MARGIN, xOfColumn(frame, column));
  const width = Math.max(3, Math.min(frame.width, xOfColumn(frame, column + 1)) - left);
  return `M${left} ${top}h${width}v${height}h${-width}z`;
};

/** @type {(y: number, text: string) => SVGElement} */
const axisLabel = (y, text) => shape("text", { class: "y", x: MARGIN - 8, y }, text);

/**
 * Nothing, if no line has a value there.
 * @param {Frame} frame
 * @param {string} title
 * @param {Unit} unit
 * @param {Line[]} all
 * @param {number[]} notFinite The columns that are marked for a NaN or an infinity.
 */
function lineChart(frame, title, unit, all, notFinite = []) {
  const marked = notFinite.filter((at) => isShown(frame, at));
  const seen = (/** @type {Line} */ line) =>
    line.values.flatMap((value, at) => (value !== null && isShown(frame, at) ? [[at, value]] : []));
  const lines = all.filter((it) => seen(it).length > 0);
  const values = lines.flatMap(seen).map(([, value]) => value);
  if (values.length + marked.length === 0) return [];
  const [low, high] = [unit === plain ? Math.min(...values) : 0, Math.max(...values)];
  const yOf = (/** @type {number} */ value) =>
    LINE_HEIGHT - 7 - ((LINE_HEIGHT - 14) * (value - low)) / (high - low || 1);

  const grid = [...new Set(values.length > 0 ? [low, (low + high) / 2, high] : [])].flatMap(
    (value) => [
      shape("path", { class: "grid", d: `M${MARGIN} ${yOf(value)}H${frame.width}` }),
      axisLabel(yOf(value), value === 0 ? "0" : unit(value)),
    ],
  );
  const paths = lines.map((line) => {
    const points = seen(line).map(([at, value]) => {
      const [left, right] = [xOfColumn(frame, at), xOfColumn(frame, at + 1)];
      return `${Math.max(MARGIN, left)} ${yOf(value)}H${Math.min(frame.width, right)}`;
    });
    return shape("path", { class: `line n${all.indexOf(line)}`, d: `M${points.join("L")}` });
  });
  const d = marked.map((at) => box(frame, at, 0, LINE_HEIGHT)).join("");
  const shapes = [shape("path", { class: "late s0", d }), ...grid, ...paths.reverse()];
  const caption = marked.length > 0 ? `${title} (NaN or infinite where shaded)` : title;
  const made = figure(frame, caption, LINE_HEIGHT, shapes);
  const readout = element(made, "output", HTMLElement);
  /** @type {(step: number | null) => void} */
  const tell = (step) => {
    const at = Math.floor(((step ?? 0) - frame.plot.steps.start) / stepsPerColumn(frame.plot));
    const keys = lines.map((line) => {
      const [key, value] = [document.createElement("span"), step === null ? null : line.values[at]];
      key.className = `n${all.indexOf(line)}`;
      key.textContent = typeof value === "number" ? `${line.name} ${unit(value)}` : line.name;
      return key;
    });
    readout.replaceChildren(...keys, step === null ? "" : `in step ${step.toLocaleString("en")}`);
  };
  made.onpointermove = (it) => tell(stepAt(frame, it.clientX - made.getBoundingClientRect().left));
  made.onpointerleave = () => tell(null);
  tell(null);
  return [made];
}

/**
 * Nothing, for a single rank.
 * @param {Frame} frame
 */
function heatMap(frame) {
  const { rows, late } = frame.plot;
  if (rows.length < 2) return [];
  const height = Math.max(3, Math.min(18, Math.floor(192 / rows.length)));
  const cells = SHADES.map(() => "");
  for (const [row, column, share] of late.filter(([, at]) => isShown(frame, at))) {
    const shade = SHADES.findLastIndex((least) => share >= least);
    cells[shade] += box(frame, column, row * height, height);
  }
  const every = Math.ceil(16 / height);
  const size = { x: MARGIN, width: frame.width - MARGIN, height: rows.length * height };
  const made = figure(frame, "Who was late", size.height, [
    shape("rect", { class: "ranks", ...size }),
    ...cells.map((d, shade) => shape("path", { class: `late s${shade}`, d })),
    ...rows.flatMap((name, row) => (row % every ? [] : [axisLabel((row + 0.5) * height, name)])),
  ]);
  const readout = element(made, "output", HTMLElement);
  readout.append("a row for each rank; the stronger the shade, the longer the wait");
  return [made];
}

/** @param {Frame} frame */
function stepAxis(frame) {
  const { start, end } = frame.shown;
  const least = Math.max(1, ((end - start) * 90) / frame.width);
  const unit = 10 ** Math.floor(Math.log10(least));
  const gap = [1, 2, 5].map((it) => it * unit).find((it) => it >= least) ?? 10 * unit;
  const axis = shape("svg", { width: frame.width, height: 20, "aria-hidden": "true" });
  for (let step = Math.ceil(start / gap) * gap; step < end; step += gap) {
    const place = { class: "x", x: xOf(frame, step + 0.5), y: 15 };
    axis.append(shape("text", place, step.toLocaleString("en")));
  }
  return axis;
}

/** @param {Frame} frame */
function allPlots(frame) {
  const { plot } = frame;
  return [
    ...lineChart(frame, "Step time", millis, [
      { name: "usual", values: plot.usual_ms },
      { name: "longest", values: plot.longest_ms },
    ]),
    ...heatMap(frame),
    ...lineChart(frame, "Memory of the fullest rank", bytes, [
      { name: "host", values: plot.host_bytes },
      { name: "device", values: plot.device_bytes },
    ]),
    ...Object.entries(plot.numbers).flatMap(([title, { values, not_finite }]) =>
      lineChart(frame, title, plain, [{ name: "logged", values }], not_finite),
    ),
    stepAxis(frame),
  ];
}
