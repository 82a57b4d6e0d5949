// Ties the panes together: which call is chosen, and which lines are lit.
// A place is a source line, as "source:line". Each stage of a call has places, and lines of code.

const data = JSON.parse(byId("data").textContent);
const calls = data.calls.map((call) => ({ ...call, places: new Set(call.stages.flat()) }));
const kernels = data.kernels.map((kernel) => ({ ...kernel, calls: [] }));
calls.forEach(({ kernel }, call) => kernels[kernel].calls.push(call));
const state = { wanted: null, call: null, picture: null, place: null, showsWhole: !data.isLarge };

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const stagesOf = (line) => line.dataset.stages.split(",").map(Number);
const isChosen = ({ dataset }) => Number(dataset.call) === state.call;

function drawTable() {
  const [columns, ...rows] = data.table, table = byId("kernels");
  addRow(table.tHead, "th", columns);
  for (const cells of rows) {
    addRow(table.tBodies[0], "td", cells, { title: kernels[cells[0]].title }, { kernel: cells[0] });
  }
}

function drawSources() {
  const linked = new Set(calls.flatMap((call) => [...call.places]));
  for (const { name, lines } of data.sources) {
    const file = add(byId("source"), "div", { role: "group", ariaLabel: name });
    add(file, "h3", { textContent: name, ariaHidden: true });
    for (const [place, innerHTML] of lines) {
      const className = linked.has(place) ? "line linked" : "line";
      add(file, "div", { role: "option", className, innerHTML }, { place, line: place.split(":")[1] });
    }
  }
  enterAt(byId("source").querySelector(ITEM));
}

function drawCode(pane, lines) {
  const markup = lines.map(([text, stages]) => stages.length
    ? `<div role=option class="line linked" data-stages=${stages}>${text}</div>`
    : `<div role=option class=line>${text}</div>`);
  redraw(pane, () => {
    pane.innerHTML = markup.join("");
  });
  pane.scrollTo(0, 0);
}

function drawChoice() {
  const kernel = kernels[calls[state.call].kernel], menu = byId("call");
  byId("chosen").textContent = kernel.title;
  menu.hidden = kernel.calls.length === 1;
  menu.replaceChildren(...kernel.calls.map((call, k) =>
    new Option(`call ${k + 1} of ${kernel.calls.length}: ${calls[call].results}`, call)));
  menu.value = state.call;
  for (const note of document.querySelectorAll(".shared")) note.hidden = state.call === kernel.calls[0];
}

function showGraph() {
  byId("whole").ariaPressed = state.showsWhole;
  byId("part").ariaPressed = !state.showsWhole;
  const chosenNode = () => byId("graph").querySelector(".node.chosen");
  redraw(byId("graph"), () => {
    drawGraph(state.showsWhole ? wholePicture : state.picture, state.showsWhole && data.isLarge);
    select(".node, .cluster", "chosen", isChosen);
    return chosenNode();
  });
  reveal(chosenNode());
}

// Returns whether the call is shown, which it is not if a later choice has overtaken this one.
async function choose(call) {
  state.wanted = call;
  if (call === state.call) return true;
  const { kernel, details, places } = calls[call];
  const [own, shared] = await Promise.all([details, kernels[kernel].details].map(unpack));
  if (state.wanted !== call) return false;
  const isFirst = state.call === null;
  Object.assign(state, { call, picture: own.picture });
  drawChoice();
  for (const [form, lines] of Object.entries({ loops: own.loops, ...shared })) drawCode(byId(form), lines);
  if (isFirst || !state.showsWhole) showGraph();
  select(".node, .cluster, .step", "chosen", isChosen);
  select("#kernels tbody tr", "chosen", ({ dataset }) => Number(dataset.kernel) === kernel);
  mark("#source .linked", "here", ({ dataset }) => places.has(dataset.place));
  markBuffer(null);
  light([], []);
  reveal(document.querySelector("#kernels .chosen"));
  if (!byId("source").contains(document.activeElement)) reveal(document.querySelector("#source .here"));
  revealInGraph();
  remember(call);
  return true;
}

// Lights source lines and stages, and shows the first of them in every pane but `origin`.
function light(places, stages, origin) {
  state.place = null;
  const isLit = (stage) => stages.includes(stage);
  const hasAny = (call) => places.some((place) => calls[call].places.has(place));
  select("#source .linked", "lit", ({ dataset }) => places.includes(dataset.place));
  select("[data-stages]", "lit", (line) => stagesOf(line).some(isLit));
  mark(".node", "lit", (node) => isChosen(node) && isLit(Number(node.dataset.stage)));
  mark("#kernels tbody tr", "lit", ({ dataset }) => kernels[dataset.kernel].calls.some(hasAny));
  for (const pane of document.querySelectorAll(".code, #graph")) {
    if (pane !== origin) reveal(pane.querySelector(".lit"));
  }
}

function lightStages(stages, origin) {
  light(stages.flatMap((stage) => calls[state.call].stages[stage]), stages, origin);
}

// Shows the code of a source line. If that is lit already, it goes on to the next call that has any.
async function follow(place) {
  const found = [...calls.keys()].filter((call) => calls[call].places.has(place));
  const at = found.indexOf(state.call);
  const next = at < 0 ? 0 : (at + (place === state.place)) % found.length;
  if (!(await choose(found[next]))) return;
  const { stages } = calls[state.call];
  light([place], [...stages.keys()].filter((stage) => stages[stage].includes(place)), byId("source"));
  state.place = place;
}

async function chooseInGraph({ dataset: { call, stage } }) {
  if (call && (await choose(Number(call))) && stage) lightStages([Number(stage)], byId("graph"));
}

async function chooseBuffer({ dataset }) {
  const buffer = Number(dataset.buffer);
  if (await choose(data.arena.buffers[buffer].first)) markBuffer(buffer);
}

// The address names the choice, so that a reload keeps it. A notebook's frame has no address.
function remember(call) {
  const { kernel } = calls[call], fragment = `#kernel=${kernel}&call=${kernels[kernel].calls.indexOf(call) + 1}`;
  if (location.protocol !== "about:") history.replaceState(null, "", fragment);
}

function remembered() {
  const [, kernel, call = 1] = location.hash.match(/^#kernel=(\d+)(?:&call=(\d+))?$/) ?? [];
  const slowest = kernels[data.table[1][0]];
  return kernels[kernel]?.calls[call - 1] ?? slowest.calls[0];
}

function listen() {
  operate(byId("graph"), chooseInGraph);
  operate(byId("kernels").parentNode, ({ dataset }) => choose(kernels[dataset.kernel].calls[0]));
  operate(byId("buffers").parentNode, chooseBuffer);
  operate(byId("source"), (line) => line.matches(".linked") && follow(line.dataset.place));
  for (const pane of ["loops", "llvm", "asm"].map(byId)) {
    operate(pane, (line) => line.matches(".linked") && lightStages(stagesOf(line), pane));
  }
  for (const [id, selector, action] of [
    ["graph", ".cluster", chooseInGraph],
    ["arena", ".buffer", chooseBuffer],
    ["arena", ".step", ({ dataset }) => choose(Number(dataset.call))],
  ]) {
    byId(id).addEventListener("click", ({ target }) => target.closest(selector) && action(target.closest(selector)));
  }
  for (const [id, showsWhole] of [["whole", true], ["part", false]]) {
    byId(id).addEventListener("click", () => {
      state.showsWhole = showsWhole;
      showGraph();
    });
  }
  for (const [id, factor] of [["shrink", 0.7], ["grow", 1 / 0.7]]) {
    byId(id).addEventListener("click", () => {
      zoom(factor);
      revealInGraph();
    });
  }
  byId("call").addEventListener("change", ({ target }) => choose(Number(target.value)));
  addEventListener("hashchange", () => choose(remembered()));
}

const wholePicture = await unpack(data.picture);
if (calls.length) {
  drawTable();
  drawArena(data.arena, calls);
  drawSources();
  await choose(remembered());
  listen();
}
document.body.dataset.ready = true;
