// The arena: a plot of its buffers over the calls, and the same buffers as a list.

function addBox(parent, properties, dataset, label, fractions) {
  const box = add(parent, "div", properties, dataset);
  for (const [side, fraction] of Object.entries(fractions)) box.style[side] = `${100 * fraction}%`;
  add(box, "span", { textContent: label });
}

function drawArena({ bytes: total, ticks, buffers }, calls) {
  byId("buffers-panel").hidden = !buffers.length;
  if (!buffers.length) return;
  const plot = byId("arena"), list = byId("buffers"), step = 1 / calls.length;
  for (const [bytes, label] of ticks) {
    addBox(plot, { className: "tick" }, {}, label, { bottom: bytes / total });
  }
  calls.forEach(({ kernel, results }, call) => {
    const title = `kernel ${kernel}: ${results}`;
    addBox(plot, { className: "step", title }, { call }, kernel, { left: call * step, width: step });
  });
  addRow(list.tHead, "th", ["size", "buffer", "type"]);
  buffers.forEach(({ name, type, size, bytes, offset, first, last, role }, buffer) => {
    const life = `from kernel ${calls[first].kernel} to kernel ${calls[last].kernel}`;
    const properties = { className: `buffer ${role}`, title: `${name}: ${type}, ${size} at ${offset}, ${life}` };
    addBox(plot, properties, { buffer }, name, {
      left: first * step, width: (last - first + 1) * step, bottom: offset / total, height: bytes / total,
    });
    addRow(list.tBodies[0], "td", [size, name, type], properties, { buffer });
  });
  enterAt(list.querySelector(ITEM));
}

function markBuffer(buffer) {
  select(".buffer", "chosen", ({ dataset }) => Number(dataset.buffer) === buffer);
  reveal(byId("buffers").querySelector(".chosen"));
}
