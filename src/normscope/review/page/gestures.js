// New data waits while the user drags something, holds a button down or has a menu open.

const GESTURE_POLL_MILLISECONDS = 100;
let pressed = null; // The element on which the pointer is held down.

function followGestures() {
  const note = (event) => {
    // The list of a menu takes the release of the button that opened it.
    const isHeld = event.buttons === 1 && event.type !== "pointercancel" && !event.target.closest?.("select");
    pressed = isHeld ? pressed ?? event.target : null;
  };
  for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) addEventListener(type, note, { capture: true });
}

// A slider may need data for its new value, so replies do not wait for it.
async function endOfGesture() {
  // Within `:is`, a browser that does not know `:open` matches nothing, rather than fail.
  while ((pressed && pressed.type !== "range") || document.querySelector(":is(select:open)")) {
    await new Promise((resolve) => setTimeout(resolve, GESTURE_POLL_MILLISECONDS));
  }
}
