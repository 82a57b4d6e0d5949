// A place is a source line, as "source:line". A block is the code of one stage, and has places.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const kernels = data.kernels.map((kernel) => {
  const blocks = kernel.blocks.map((places) => places.map((place) => place.join(":")));
  return { ...kernel, blocks, places: new Set(blocks.flat()) };
});
const ranking = data.table.slice(1).map(([number]) => Number(number)); // slowest first
const state = { kernel: null, details: null, showsWhole: !data.isLarge, zoom: 1 };

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addShape(parent, tag, attributes = {}) {
  const shape = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return shape;
}

function onActivate(element, action) {
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (event) => event.key === "Enter" && action();
}

// Scrolls one pane, where scrollIntoView would move the notebook around the page too.
function reveal(element) {
  if (!element) return;
  const pane = element.closest(".pane");
  const inner = element.getBoundingClientRect(), outer = pane.getBoundingClientRect();
  if (inner.top < outer.top + 24 || inner.bottom > outer.top + 0.8 * outer.height) {
    pane.scrollTop += inner.top - outer.top - 48;
  }
  if (element instanceof SVGElement) {
    pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}

function mark(selector, name, test) {
  for (const element of document.querySelectorAll(selector)) {
    element.classList.toggle(name, test(element));
  }
}

// Rows, nodes and steps name their kernel with a class such as "k3".
function kernelOf(element) {
  const name = [...element.classList].find((name) => /^k\d+$/.test(name));
  return name ? Number(name.slice(1)) : null;
}

function markChosen() {
  mark("tbody tr, .node, .cluster, .step", "chosen", (part) => kernelOf(part) === state.kernel);
}

function drawTable() {
  const [columns, ...rows] = data.table, table = byId("kernels");
  const head = add(table.tHead, "tr");
  for (const column of columns) add(head, "th", { textContent: column });
  for (const cells of rows) {
    const number = Number(cells[0]);
    const row = add(table.tBodies[0], "tr", { className: `k${number}`, title: kernels[number].title });
    for (const cell of cells) add(row, "td", { textContent: cell });
    onActivate(row, () => choose(number));
  }
}

// Takes fractions of the arena's picture. The label is left out where it would not fit.
function addBox(className, title, label, [x, y, width, height]) {
  const percent = (fraction) => `${100 * fraction}%`;
  const box = addShape(byId("arena"), "svg", {
    class: className, x: percent(x), y: percent(y), width: percent(width), height: percent(height),
  });
  addShape(box, "title").textContent = title;
  addShape(box, "rect", { width: "100%", height: "100%" });
  if (width > 0.04 && height > 0.1) addShape(box, "text", { x: 4, y: 12 }).textContent = label;
  return box;
}

function drawArena() {
  const { bytes: total, steps, buffers } = data.arena, step = 1 / steps.length, PLOT = 0.84;
  if (!buffers.length) return;
  steps.forEach((number, k) => {
    const box = addBox(`step k${number}`, kernels[number].title, number, [k * step, 0, step, 1]);
    box.onclick = () => choose(number);
  });
  for (const { title, first, last, offset, bytes, role } of buffers) {
    const top = 1 - (PLOT * (offset + bytes)) / total, height = (PLOT * bytes) / total;
    const box = addBox(`buffer ${role}`, title, title, [first * step, top, (last - first + 1) * step, height]);
    box.onclick = () => choose(steps[first]);
  }
}

function drawSources() {
  const linked = new Set(kernels.flatMap((kernel) => [...kernel.places]));
  const usersFirst = [...data.sources.entries()].sort(([, a], [, b]) => a.inLibrary - b.inLibrary);
  for (const [number, source] of usersFirst) {
    const file = add(byId("source"), "article");
    add(file, "h3", { textContent: source.name });
    source.lines.forEach((innerHTML, index) => {
      const place = `${number}:${index + 1}`;
      if (source.inLibrary && !linked.has(place)) return;
      const line = add(file, "div", { innerHTML });
      Object.assign(line.dataset, { place, line: index + 1 });
      if (linked.has(place)) {
        line.className = "linked";
        onActivate(line, () => follow(place));
      }
    });
  }
}

function drawGraph() {
  const pane = byId("graph");
  pane.innerHTML = state.showsWhole ? wholePicture : state.details.picture;
  pane.classList.toggle("overview", state.showsWhole && data.isLarge);
  for (const title of pane.querySelectorAll("title")) title.remove(); // Graphviz's own names
  byId("whole").ariaPressed = state.showsWhole;
  byId("part").ariaPressed = !state.showsWhole;
  // As much as fits the pane while the text is legible.
  const { width, height } = pane.firstElementChild.viewBox.baseVal;
  const fit = Math.min((pane.clientWidth - 8) / width, (pane.clientHeight - 8) / height);
  zoom(Math.min(Math.max(fit, 0.8), 1.3));
  markChosen();
}

function zoom(scale) {
  const pane = byId("graph"), svg = pane.firstElementChild, { width, height } = svg.viewBox.baseVal;
  state.zoom = scale;
  Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
}

function revealInGraph() {
  reveal(byId("graph").querySelector(".chosen"));
}

function drawCode() {
  for (const [stage, lines] of Object.entries(state.details.code)) {
    const markup = lines.map(([text, block]) =>
      block === null ? `<div>${text}</div>` : `<div class=linked data-block=${block}>${text}</div>`);
    byId(stage).innerHTML = markup.join("");
    byId(stage).scrollTo(0, 0);
  }
}

async function choose(number) {
  const kernel = kernels[number];
  state.kernel = number;
  const details = await unpack(kernel.details);
  if (state.kernel !== number) return; // a later click has overtaken this one
  state.details = details;
  byId("chosen").textContent = kernel.title;
  drawCode();
  if (!state.showsWhole) drawGraph();
  markChosen();
  light([], []);
  mark("#source .linked", "here", (line) => kernel.places.has(line.dataset.place));
  reveal(document.querySelector("tr.chosen"));
  reveal(document.querySelector("#source .here"));
  revealInGraph();
}

// Lights source lines and blocks, and shows the first of them in every pane but `origin`.
function light(places, blocks, origin) {
  mark("#source .linked", "lit", (line) => places.includes(line.dataset.place));
  mark("[data-block]", "lit", (line) => blocks.includes(Number(line.dataset.block)));
  mark("tbody tr", "lit", (row) => places.some((place) => kernels[kernelOf(row)].places.has(place)));
  for (const pane of document.querySelectorAll(".code")) {
    if (pane !== origin) reveal(pane.querySelector(".lit"));
  }
}

async function follow(place) {
  const has = (number) => kernels[number].places.has(place);
  if (!has(state.kernel)) await choose(ranking.find(has));
  const { blocks } = kernels[state.kernel];
  light([place], [...blocks.keys()].filter((block) => blocks[block].includes(place)));
}

function listen() {
  byId("code").onclick = ({ target }) => {
    const line = target.closest("[data-block]");
    if (!line) return;
    const block = Number(line.dataset.block);
    light(kernels[state.kernel].blocks[block], [block], line.parentElement);
  };
  byId("graph").onclick = ({ target }) => {
    const number = kernelOf(target.closest(".node, .cluster") ?? target);
    if (number !== null) choose(number);
  };
  for (const [id, showsWhole] of [["whole", true], ["part", false]]) {
    byId(id).onclick = () => {
      state.showsWhole = showsWhole;
      drawGraph();
      revealInGraph();
    };
  }
  for (const [id, factor] of [["shrink", 0.7], ["grow", 1 / 0.7]]) {
    byId(id).onclick = () => {
      zoom(state.zoom * factor);
      revealInGraph();
    };
  }
}

const wholePicture = await unpack(data.picture);
if (kernels.length) {
  drawTable();
  drawArena();
  drawSources();
  if (state.showsWhole) drawGraph();
  await choose(ranking[0]);
  listen();
}
document.body.dataset.ready = true;
