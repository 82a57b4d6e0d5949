const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int32: Int32Array,
  int64: BigInt64Array,
  bool: Uint8Array,
};
const ALIGNMENT = 64;
const PAGE_BYTES = 65536;

const elements = ({ shape }) => shape.reduce((count, size) => count * size, 1);
const bytes = (tensor) => elements(tensor) * ARRAYS[tensor.dtype].BYTES_PER_ELEMENT;
const describe = ({ name, dtype, shape }) => `${name}: ${dtype}[${shape.join(", ")}]`;

/**
 * Loads the code from `source`: a URL, the module's bytes, or by default the file beside this one.
 *
 * `run({name: typedArray, ...})` returns new typed arrays by name. A scalar may be a number.
 * `shapes[k]` avoids the copies: fill its `inputs`, call its `run()`, and read its `outputs`.
 * All shapes share one block of memory.
 */
export default async function load(source = new URL(`${NAME}.wasm`, import.meta.url)) {
  const { exports } = (await WebAssembly.instantiate(await read(source))).instance;
  if (!FUNCTIONS.every(({ stampedSymbol }) => stampedSymbol in exports)) {
    throw new WebAssembly.LinkError(`${NAME}.mjs and its module are from different builds`);
  }
  const layouts = FUNCTIONS.map(layOut);
  const pages = Math.ceil(Math.max(...layouts.map((layout) => layout.end)) / PAGE_BYTES);
  const base = exports.memory.grow(pages) * PAGE_BYTES;
  const shapes = FUNCTIONS.map((signature, k) => bind(signature, layouts[k], exports, base));

  function run(given = {}) {
    const k = FUNCTIONS.findIndex(({ inputs }) => inputs.every((x) => fits(x, given[x.name])));
    if (k < 0) {
      const forms = FUNCTIONS.map(({ inputs }) => `{${inputs.map(describe).join(", ")}}`);
      throw new TypeError(`${NAME} takes typed arrays by name: ${forms.join(" or ")}`);
    }
    for (const [name, view] of Object.entries(shapes[k].inputs)) {
      if (ArrayBuffer.isView(given[name])) view.set(given[name]);
      else view[0] = view instanceof BigInt64Array ? BigInt(given[name]) : given[name];
    }
    shapes[k].run();
    const outputs = Object.entries(shapes[k].outputs);
    return Object.fromEntries(outputs.map(([name, view]) => [name, view.slice()]));
  }
  return { run, shapes };
}

async function read(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  if (String(source).startsWith("file:") && globalThis.process?.versions?.node) {
    return (await import("node:fs/promises")).readFile(new URL(source));
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot fetch ${source}: status ${response.status}`);
  return response.arrayBuffer();
}

function fits(tensor, value) {
  if (value instanceof ARRAYS[tensor.dtype]) return value.length === elements(tensor);
  if (tensor.shape.length > 0) return false;
  if (tensor.dtype === "bool") return typeof value === "boolean";
  if (tensor.dtype === "int32") return typeof value === "number" && (value | 0) === value;
  if (tensor.dtype !== "int64") return typeof value === "number";
  return typeof value === "bigint" ? BigInt.asIntN(64, value) === value : Number.isSafeInteger(value);
}

function layOut({ inputs, outputs, workspaceBytes }) {
  let end = 0;
  function take(size) {
    const start = end;
    end += Math.ceil(size / ALIGNMENT) * ALIGNMENT;
    return start;
  }
  const tensors = [...inputs, ...outputs].map((tensor) => take(bytes(tensor)));
  return { tensors, table: take(4 * tensors.length), workspace: take(workspaceBytes), end };
}

function bind({ entry, inputs, outputs, checks }, layout, exports, base) {
  const { buffer } = exports.memory;
  const addresses = layout.tensors.map((offset) => base + offset);
  const table = new Uint32Array(buffer, base + layout.table, addresses.length);
  const workspace = base + layout.workspace;
  const views = [...inputs, ...outputs].map((tensor, k) => [
    tensor.name,
    new ARRAYS[tensor.dtype](buffer, addresses[k], elements(tensor)),
  ]);

  function run() {
    table.set(addresses); // another shape may have written over it
    const failed = exports[entry](table.byteOffset, workspace, 0);
    if (failed) {
      const [code, before, after] = checks[failed - 1];
      const [value] = new BigInt64Array(buffer, workspace, 1);
      throw Object.assign(new RangeError(before + value + after), { code });
    }
  }
  return {
    inputs: Object.fromEntries(views.slice(0, inputs.length)),
    outputs: Object.fromEntries(views.slice(inputs.length)),
    run,
  };
}
