// Times one model as exported wasm and on TensorFlow.js's wasm backend, and writes their results.
// Both keep their tensors in their own memory, so neither is charged for copies.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const ROUNDS = 30;

const [folder, packages, description] = process.argv.slice(2);
const task = JSON.parse(description);
const require = createRequire(`${packages}/`);
const tf = require("@tensorflow/tfjs");
require("@tensorflow/tfjs-backend-wasm").setThreadsCount(1);
tf.enableProdMode();
if (!(await tf.setBackend("wasm"))) throw new Error("the wasm backend did not start");

const bufferOf = (...files) => Uint8Array.from(Buffer.concat(files.map((f) => readFileSync(f)))).buffer;

async function loadModel(file) {
  const json = JSON.parse(readFileSync(file));
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async (groups) => [
    groups.flatMap((group) => group.weights),
    bufferOf(...groups.flatMap((group) => group.paths.map((path) => join(dirname(file), path)))),
  ]);
  const load = json.modelTopology.node ? tf.loadGraphModel : tf.loadLayersModel;
  return load(tf.io.fromMemory(artifacts));
}

// In turns, so that a busy spell of the machine falls on all of them.
function bestMilliseconds(...calls) {
  const best = calls.map(() => Infinity);
  for (let round = 0; round < ROUNDS; round++) {
    calls.forEach((call, k) => {
      const start = performance.now();
      call();
      best[k] = Math.min(best[k], performance.now() - start);
    });
  }
  return best;
}

const { default: load } = await import(pathToFileURL(join(folder, "model.mjs")));
const [exported] = (await load()).shapes;
const [input] = Object.values(exported.inputs);
input.set(new input.constructor(bufferOf(join(folder, "image"))));
const [model, image] = [await loadModel(task.file), tf.tensor(input.slice(), task.shape, task.dtype)];

const [wasm, tfjs] = bestMilliseconds(exported.run, () => tf.dispose(model.predict(image)));
Object.values(exported.outputs).forEach((y, k) => writeFileSync(join(folder, `wasm${k}`), y));
[model.predict(image)].flat().forEach((y, k) => writeFileSync(join(folder, `tfjs${k}`), y.dataSync()));
console.log(JSON.stringify({ wasm, tfjs }));
