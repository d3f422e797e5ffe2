// Shows the view that the URL names, and keeps it up with a live job.

/**
 * @typedef {{stage: "running" | "done" | "failed", text: string}} Progress
 * @typedef {{is_live: boolean, text: string, version: number,
 *   actions: Record<string, Progress>}} State
 */

const POLL_MS = 700;
const main = element(document, "main", HTMLElement);
/** The actions that this tab has asked for, and has yet to show the end of. */
const awaited = new Set();
let [shownMarkup, shownVersion, turn] = ["", 0, 0];

/** An update keeps the focus and the flame graph, and a move to another URL does not. */
async function show(isUpdate = false) {
  const own = ++turn;
  const route = location.hash.slice(1) || "overview";
  const [view, attempt = "0", ...words] = route.split("/");
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = String(tab.getAttribute("href")?.startsWith(`#${view}`));
  }
  main.ariaBusy = String(!isUpdate);
  const markup = await loadMarkup(view === "timeline" ? `${view}/${attempt}` : route);
  if (own !== turn) return;
  if (!isUpdate || markup !== shownMarkup) replaceView(markup, isUpdate);
  const timeline = main.querySelector("#timeline");
  if (timeline instanceof HTMLElement) {
    await showTimeline(timeline, words).catch((error) => timeline.append(notice(error)));
  }
  if (own === turn) main.ariaBusy = "false";
}

/**
 * @param {string} markup
 * @param {boolean} isUpdate
 */
function replaceView(markup, isUpdate) {
  const controls = () => [...main.querySelectorAll("a, button, input")];
  const focused = controls().indexOf(document.activeElement ?? main);
  // The old plots stand until the new ones are there, so that nothing jumps.
  const kept = main.querySelectorAll(isUpdate ? "#plots, #flame" : "#plots");
  const isSameView = kept.length > 0 || isUpdate;
  main.innerHTML = shownMarkup = markup;
  for (const it of kept) main.querySelector(`#${it.id}`)?.replaceWith(it);
  for (const link of main.querySelectorAll("a[data-part]")) {
    link.setAttribute("href", urlOf(link.getAttribute("data-part") ?? ""));
  }
  const next = isSameView ? controls()[focused] : main;
  if (focused >= 0 && next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/** @param {State} state */
function showState({ is_live, text, actions }) {
  element(document, "#state", HTMLElement).textContent = text;
  element(document, "#actions", HTMLElement).hidden = !is_live;
  for (const button of element(document, "#actions", HTMLElement).querySelectorAll("button")) {
    button.ariaDisabled = String(actions[button.dataset.ask ?? ""]?.stage === "running");
  }
  const notices = [];
  for (const [action, { stage, text }] of Object.entries(actions)) {
    if (stage === "done" && awaited.delete(action)) location.hash = text;
    else if (awaited.has(action)) notices.push(`${action}: ${text}`);
  }
  tell(notices);
}

/** @param {unknown[]} all */
function tell(all) {
  const [place, notices] = [element(document, "#notices", HTMLElement), all.map(notice)];
  // A screen reader would say it again.
  const isNew = notices.map((it) => it.textContent).join("") !== place.textContent;
  if (isNew) place.replaceChildren(...notices);
}

async function poll() {
  try {
    const known = new Set(awaited);
    const state = /** @type {State} */ (await load("state"));
    // An answer from before a click has the result of the action before it.
    if ([...awaited].every((it) => known.has(it))) showState(state);
    const isInUse = main.querySelector("#band, input:focus, [aria-sort]") !== null;
    if (state.version !== shownVersion && !isInUse && main.ariaBusy !== "true") {
      shownVersion = state.version;
      await show(true);
    }
  } catch (error) {
    tell([error]);
  }
  setTimeout(poll, document.hidden ? 10 * POLL_MS : POLL_MS);
}

/** @param {string} action */
async function ask(action) {
  awaited.delete(action);
  await load(`ask/${action}`, "POST");
  awaited.add(action);
  tell([`${action}: asking the ranks`]);
}

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element && event.target.closest("a, th, button");
  if (!(target instanceof HTMLElement)) return;
  const [heading, link] = [target.closest("th"), target.getAttribute("href")];
  if (heading) sortBy(heading);
  else if (target.matches(".flame button")) zoomFlame(target);
  else if (target.dataset.ask) ask(target.dataset.ask).catch((error) => tell([error]));
  else if (link?.startsWith("#") && window !== window.top) {
    // In a notebook's frame, the link would lead to the notebook's own URL.
    event.preventDefault();
    location.hash = link;
  }
});
addEventListener("hashchange", () => show());
document.documentElement.classList.toggle("saved", saved !== null);
show();
if (!saved) poll();
