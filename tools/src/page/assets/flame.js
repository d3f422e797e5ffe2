// The call that is chosen gets a flame graph's whole width, until it is chosen again.

/** @param {HTMLElement} call */
function zoomFlame(call) {
  const flame = call.parentElement;
  if (!flame) return;
  const isUndone = call.ariaPressed === "true";
  for (const other of flame.children) other.ariaPressed = null;
  call.ariaPressed = isUndone ? null : "true";
  flame.style.setProperty("--from", isUndone ? "0" : call.style.getPropertyValue("--left"));
  flame.style.setProperty("--shown", isUndone ? "1" : call.style.getPropertyValue("--width"));
}
