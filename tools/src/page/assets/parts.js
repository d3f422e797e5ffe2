// Where the page's parts come from: the server, or the file itself.

/** @type {Record<string, unknown> | null} */
const saved = JSON.parse(element(document, "#parts", HTMLElement).textContent ?? "null");

/**
 * The first match, which the server's markup always has.
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 */
function element(parent, selector, type) {
  const found = parent.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`The page has no ${selector}.`);
}

/**
 * It is relative, and has the token.
 * @param {string} route
 */
function urlOf(route) {
  const query = new URLSearchParams(location.search);
  query.set("part", route);
  return `?${query}`;
}

/**
 * @param {string} route
 * @returns {Promise<unknown>}
 */
async function load(route, method = "GET") {
  if (saved) {
    if (route in saved) return saved[route];
    throw new Error("This file does not hold that. Run dyn-prof view on the job's directory.");
  }
  const response = await fetch(urlOf(route), { method }).catch(() => {
    throw new Error("dyn-prof view has stopped. Start it again, and open the URL that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} what An error, or text. */
function notice(what) {
  const paragraph = document.createElement("p");
  paragraph.className = "notice";
  paragraph.textContent = what instanceof Error ? what.message : String(what);
  return paragraph;
}

/**
 * A part's markup, or that of why there is none.
 * @param {string} route
 */
function loadMarkup(route) {
  return load(route).then(String, (error) => notice(error).outerHTML);
}
