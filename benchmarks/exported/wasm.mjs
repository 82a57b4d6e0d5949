// Times one row as exported wasm and on TensorFlow.js's wasm backend, on one thread each.
// Both keep their tensors in their own memory, so neither is charged for copies.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [loader, packages, description] = process.argv.slice(2);
const row = JSON.parse(description);
const require = createRequire(`${packages}/`);
const tf = require("@tensorflow/tfjs-core");
require("@tensorflow/tfjs-backend-wasm").setThreadsCount(1);
await tf.setBackend("wasm");

// TensorFlow.js's own gradient rules, written out, and without the cost of its tape.
const convolution = { strides: row.stride, pad: "same", dilations: row.dilation };
const inputGradient = (x, filter, dy) =>
  tf.engine().runKernel(
    tf.DepthwiseConv2dNativeBackpropInput,
    { dy, filter },
    { ...convolution, inputShape: x.shape },
  );
const SPELLINGS = {
  Softmax(x, dy) {
    const y = tf.softmax(x);
    const product = tf.mul(dy, y);
    return [y, tf.sub(product, tf.mul(tf.sum(product, -1, true), y))];
  },
  Abs: (x, dy) => [tf.abs(x), tf.mul(dy, tf.step(x, -1))],
  DepthwiseInputGradient: (x, filter, dy) => [inputGradient(x, filter, dy)],
  Depthwise: (x, filter, dy) => [
    tf.depthwiseConv2d(x, filter, row.stride, "same", "NHWC", row.dilation),
    inputGradient(x, filter, dy),
    tf.engine().runKernel(
      tf.DepthwiseConv2dNativeBackpropFilter,
      { x, dy },
      { ...convolution, filterShape: filter.shape },
    ),
  ],
};

function bestMilliseconds(call) {
  let best = Infinity;
  const deadline = performance.now() + 700;
  for (let runs = 0; runs < 5 || performance.now() < deadline; runs++) {
    const start = performance.now();
    call();
    best = Math.min(best, performance.now() - start);
  }
  return best;
}

function requireAgreement(ours, theirs) {
  let [error, size] = [0, 0];
  ours.forEach((value, i) => {
    error += (value - theirs[i]) ** 2;
    size += value ** 2;
  });
  if (!(error <= 1e-8 * size)) throw new Error("the results differ");
}

const { default: load } = await import(pathToFileURL(loader));
const [exported] = (await load()).shapes;
const tensors = Object.values(exported.inputs).map((view, k) => {
  view.set(view.map(() => 4 * Math.random() - 2 || 1));
  return tf.tensor(view.slice(), row.shapes[k]);
});
const times = { ours: bestMilliseconds(exported.run) };
const theirs = () => SPELLINGS[row.kind](...tensors);
try {
  const results = tf.tidy(theirs);
  Object.values(exported.outputs).forEach((y, k) => requireAgreement(y, results[k].dataSync()));
  times.tfjs = bestMilliseconds(() => tf.dispose(tf.tidy(theirs)));
} catch (error) {
  if (!/not registered for backend/.test(error.message)) throw error;
  times.refusal = "it has no kernel";
}
console.log(JSON.stringify(times));
