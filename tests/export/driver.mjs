// Runs each loader that is named, from tensors on stdin to tensors on stdout.
import { buffer } from "node:stream/consumers";

const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

let data = await buffer(process.stdin);
for (const url of process.argv.slice(2)) {
  const model = await (await import(url)).default();
  const inputs = {};
  for (const [name, view] of Object.entries(model.shapes[0].inputs)) {
    inputs[name] = view.slice();
    bytesOf(inputs[name]).set(data.subarray(0, view.byteLength));
    data = data.subarray(view.byteLength);
  }
  for (const output of Object.values(model.run(inputs))) process.stdout.write(bytesOf(output));
}
