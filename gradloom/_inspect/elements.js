// What every pane needs of the document.

const byId = (id) => document.getElementById(id);

function add(parent, tag, properties = {}, dataset = {}) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  return parent.appendChild(element);
}

function addRow(parent, tag, cells, properties, dataset) {
  const row = add(parent, "tr", properties, dataset);
  for (const textContent of cells) add(row, tag, { textContent });
  return row;
}

function mark(selector, name, test) {
  for (const element of document.querySelectorAll(selector)) {
    element.classList.toggle(name, test(element));
  }
}

// As `mark`, for a state that a screen reader should tell too.
function select(selector, name, test) {
  mark(selector, name, test);
  for (const element of document.querySelectorAll(selector)) {
    if (element.matches(ITEM)) element.ariaSelected = element.classList.contains(name);
  }
}

// Scrolls one pane, where scrollIntoView would move the page, or the notebook around it, too.
function reveal(element) {
  if (!element) return;
  const pane = element.closest(".pane");
  const inner = element.getBoundingClientRect(), outer = pane.getBoundingClientRect();
  if (inner.top < outer.top + 22 || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - 48;
  }
  if (element instanceof SVGElement && (inner.left < outer.left || inner.right > outer.right)) {
    pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
  enterAt(element);
}
