// New data waits while the user drags something, holds a button down or has a menu open.

const GESTURE_POLL_MILLISECONDS = 100;
let isPressed = false;

function followGestures() {
  const note = (event) => {
    // The list of a menu takes the release of the button that opened it.
    isPressed = event.buttons === 1 && event.type !== "pointercancel" && !event.target.closest?.("select");
  };
  for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) addEventListener(type, note, { capture: true });
}

async function endOfGesture() {
  // Within `:is`, a browser that does not know `:open` matches nothing, rather than fail.
  while (isPressed || document.querySelector(":is(select:open)")) {
    await new Promise((resolve) => setTimeout(resolve, GESTURE_POLL_MILLISECONDS));
  }
}
