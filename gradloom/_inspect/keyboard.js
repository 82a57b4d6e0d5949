// Each pane is one stop for Tab, however long it is, and the arrow keys move that stop.

const ITEM = '[role="option"], tbody tr';

const stopOf = (pane) => pane.querySelector('[tabindex="0"]');
const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey;

function moveStop(item, takesFocus = false) {
  const old = stopOf(item.closest(".pane"));
  item.tabIndex = 0;
  if (takesFocus) item.focus({ preventScroll: true });
  if (old !== item) old?.removeAttribute("tabindex");
}

// Where Tab enters a pane. One that has the focus keeps its place.
function enterAt(item) {
  if (item && !item.closest(".pane").contains(document.activeElement)) moveStop(item);
}

// Calls `draw`, which replaces the pane's items and returns the one to enter at, if it has a wish.
function redraw(pane, draw) {
  const hadFocus = pane.contains(document.activeElement);
  const item = draw() ?? pane.querySelector(ITEM);
  if (item) moveStop(item, hadFocus);
}

function destination(pane, item, key) {
  const items = [...pane.querySelectorAll(ITEM)];
  const page = Math.max(1, Math.floor(pane.clientHeight / item.getBoundingClientRect().height) - 2);
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
  if (!(key in moves)) return null;
  return items[Math.max(0, Math.min(items.indexOf(item) + moves[key], items.length - 1))];
}

// A click, Enter or Space activates an item. Every key that has no meaning here is the browser's.
function operate(pane, activate) {
  pane.addEventListener("click", ({ target }) => {
    const item = target.closest(ITEM), selection = getSelection();
    const isSelectingText = !selection.isCollapsed && pane.contains(selection.anchorNode);
    if (!item || isSelectingText) return;
    moveStop(item, true);
    activate(item);
  });
  pane.addEventListener("keydown", (event) => {
    const item = event.target.closest(ITEM);
    if (!item || isShortcut(event) || event.shiftKey) return;
    const next = destination(pane, item, event.key);
    if (next) {
      moveStop(next, true);
      next.scrollIntoView({ block: "nearest", inline: "nearest" });
    } else if (event.key === "Enter" || event.key === " ") {
      activate(item);
    } else {
      return;
    }
    event.preventDefault();
  });
}

// A pane's heading shows the digit that goes there.
document.addEventListener("keydown", (event) => {
  if (isShortcut(event) || event.target.matches("select")) return;
  const panes = [...document.querySelectorAll(".pane[aria-keyshortcuts]")];
  const pane = panes.find((pane) => pane.getAttribute("aria-keyshortcuts") === event.key);
  if (!pane || !stopOf(pane)) return;
  event.preventDefault();
  pane.closest("section").scrollIntoView({ block: "nearest" });
  stopOf(pane).focus();
});
