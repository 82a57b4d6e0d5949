// The graph pane. Graphviz gives an element its call and its stage as classes, as in "call3 stage0".

let scale = 1;

function numberIn(element, kind) {
  const found = element.getAttribute("class").match(`\\b${kind}(\\d+)`);
  return found && Number(found[1]);
}

function drawGraph(picture, isOverview) {
  const pane = byId("graph");
  pane.innerHTML = picture;
  pane.classList.toggle("overview", isOverview);
  for (const title of pane.querySelectorAll("title")) title.remove(); // Graphviz's own names
  for (const part of pane.querySelectorAll(".edge, .cluster")) part.ariaHidden = true;
  for (const part of pane.querySelectorAll(".node, .cluster")) {
    for (const kind of ["call", "stage"]) {
      if (numberIn(part, kind) !== null) part.dataset[kind] = numberIn(part, kind);
    }
  }
  // The arrow keys take the nodes in the document's order, so make that the order of reading.
  const nodes = [...pane.querySelectorAll(".node")].map((node) => ({ node, box: node.getBBox() }));
  const middle = ({ box }) => Math.round(box.y + box.height / 2);
  for (const { node } of nodes.sort((a, b) => middle(a) - middle(b) || a.box.x - b.box.x)) {
    node.role = "option";
    node.parentNode.append(node);
  }
  const svg = Object.assign(pane.firstElementChild, { role: "listbox", ariaLabel: "Graph" });
  svg.ariaMultiSelectable = true;
  // As much as fits the pane while the text is legible.
  const { width, height } = svg.viewBox.baseVal;
  const fit = Math.min((pane.clientWidth - 8) / width, (pane.clientHeight - 8) / height);
  scale = Math.min(Math.max(fit, 0.8), 1.3);
  zoom(1);
}

function zoom(factor) {
  const svg = byId("graph").firstElementChild, { width, height } = svg.viewBox.baseVal;
  scale *= factor;
  Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
}

function revealInGraph() {
  if (!byId("graph").contains(document.activeElement)) {
    reveal(byId("graph").querySelector(".node.chosen"));
  }
}
