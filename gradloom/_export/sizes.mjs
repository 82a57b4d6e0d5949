// Sizes that vary. A formula is a number, the name of a size, or [operation, formula, formula].

const divisor = (size) => Math.max(size, 1);
const OPERATIONS = {
  "+": (a, b) => a + b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / divisor(b)),
  "%": (a, b) => a - Math.floor(a / divisor(b)) * divisor(b),
  min: Math.min,
};

const sizesText = (sizes) => [...sizes].map(([name, size]) => `${name} = ${size}`).join(", ");
const evaluate = (formula, sizes) => interval(formula, sizes)[0];

function text(formula) {
  if (!Array.isArray(formula)) return String(formula);
  const [operation, left, right] = [formula[0], ...formula.slice(1).map(text)];
  return operation === "min" ? `min(${left}, ${right})` : `(${left} ${operation} ${right})`;
}

function namesIn(formula) {
  if (Array.isArray(formula)) return formula.slice(1).flatMap(namesIn);
  return typeof formula === "string" ? [formula] : [];
}

/** The least and the most that it can be, if the size that is not known lies in `range`. */
function interval(formula, sizes, range) {
  if (typeof formula === "number") return [formula, formula];
  if (typeof formula === "string") return sizes.has(formula) ? interval(sizes.get(formula)) : range;
  const [a, b] = [interval(formula[1], sizes, range), interval(formula[2], sizes, range)];
  if (formula[0] === "%" && (a[0] < a[1] || b[0] < b[1])) return [0, divisor(b[1]) - 1];
  const apply = OPERATIONS[formula[0]];
  const corners = [apply(a[0], b[0]), apply(a[0], b[1]), apply(a[1], b[0]), apply(a[1], b[1])];
  return [Math.min(...corners), Math.max(...corners)];
}

/** The values of the size that is not known at which the equation holds, by bisection. */
function* solutions(equation, sizes, low, high) {
  const [least, most] = interval(equation.formula, sizes, [low, high]);
  if (equation.value < least || equation.value > most) return;
  if (low === high) return yield low;
  const middle = Math.floor((low + high) / 2);
  yield* solutions(equation, sizes, low, middle);
  yield* solutions(equation, sizes, middle + 1, high);
}

function equationsOf({ input, data, shape }) {
  if (!varies(input)) return [];
  const axes = (shape ?? []).map((value, axis) => ({
    subject: `axis ${axis} of ${input.name} has the size ${value}`,
    formula: input.shape[axis],
    value,
  }));
  const subject = `${input.name} has ${data.length} elements`;
  const formula = input.shape.reduce((product, size) => ["*", product, size]);
  return [...axes, { subject, formula, value: data.length }];
}

/** From those that are `given` by name, and from the lengths and any shapes of the tensors. */
function findSizes(signature, tensors, given) {
  const sizes = new Map();
  function accept({ name, min, max }, value, reason = "") {
    if (value < min || value > max) {
      const problem = `${name} is ${value}, but it must be from ${min} to ${max}`;
      throw failure("SIZE_OUT_OF_RANGE", `${NAME}: ${reason}${problem}`);
    }
    sizes.set(name, value);
  }
  const unknownIn = (formula) =>
    signature.sizes.filter(({ name }) => !sizes.has(name) && namesIn(formula).includes(name));

  /** Returns whether it found a size. */
  function solve(equation) {
    const [size, ...others] = unknownIn(equation.formula);
    if (!size || others.length > 0) return false;
    let [value, another] = solutions(equation, sizes, size.min, size.max);
    if (another !== undefined) return false;
    value ??= solutions(equation, sizes, 0, size.max + equation.value).next().value;
    if (value === undefined) {
      const form = `${text(equation.formula)} for any ${size.name} from ${size.min} to ${size.max}`;
      throw new TypeError(`${NAME}: ${equation.subject}, which is not ${form}`);
    }
    accept(size, value, `${equation.subject}, so `);
    return true;
  }

  for (const [name, value] of Object.entries(given)) {
    const size = signature.sizes.find((size) => size.name === name);
    if (!size) throw new TypeError(`${NAME} has no size ${name}`);
    if (!Number.isInteger(value)) throw new TypeError(`${NAME}: ${name} must be a whole number`);
    accept(size, value);
  }
  const equations = tensors.flatMap(equationsOf);
  while (equations.some(solve));
  const unknown = signature.sizes.map(({ name }) => name).filter((name) => !sizes.has(name));
  if (unknown.length > 0) {
    const hint = "Give the sizes by name, or an input as {data, shape}.";
    throw new TypeError(`${NAME}: nothing tells the size of ${unknown.join(" or ")}. ${hint}`);
  }
  for (const { subject, formula, value } of equations) {
    const wanted = evaluate(formula, sizes);
    if (wanted === value) continue;
    const problem = `${subject}, but ${text(formula)} is ${wanted}`;
    throw new TypeError(`${NAME}: ${problem}, where ${sizesText(sizes)}`);
  }
  return sizes;
}
