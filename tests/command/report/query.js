// node query.js DIR TRACE SQL...
// Loads TRACE into the trace processor that .ci/fetch-trace-processor put in DIR, and prints a line
// for each statement, which must yield one cell of text.
'use strict';
const fs = require('fs');
const path = require('path');
const vm = require('vm');
const [directory, trace, ...statements] = process.argv.slice(2);

// The messages are those of Perfetto's trace_processor.proto.
const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const number = (field, n) => Buffer.from([...varint(field * 8), ...varint(n)]);
const nested = (field, ...parts) => {
  const body = Buffer.concat(parts);
  return Buffer.concat([Buffer.from([...varint(field * 8 + 2), ...varint(body.length)]), body]);
};

// The values of a message's length-delimited field. Its other fields are varints.
function values(message, wanted) {
  let at = 0;
  const read = () => {
    const byte = message[at++];
    return byte < 128 ? byte : byte - 128 + 128 * read();
  };
  const found = [];
  while (at < message.length) {
    const [tag, size] = [read(), read()];
    if (tag % 8 !== 2) continue;
    if (tag >> 3 === wanted) found.push(message.subarray(at, at + size));
    at += size;
  }
  return found;
}
const below = (message, ...fields) =>
  fields.reduce((messages, field) => messages.flatMap((one) => values(one, field)), [message]);

const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
const calls = [
  [number(2, APPEND), nested(101, fs.readFileSync(trace))],
  [number(2, FINALIZE)],
  ...statements.map((sql) => [number(2, QUERY), nested(103, nested(1, Buffer.from(sql)))]),
];
const request = Buffer.concat(calls.map((call, index) => nested(1, number(1, index), ...call)));

// The engine expects to be a browser's worker.
class XMLHttpRequest {
  open(_, url) {
    this.response = Uint8Array.from(fs.readFileSync(path.join(directory, path.basename(url)))).buffer;
  }
  send() {}
}
const worker = vm.createContext({
  XMLHttpRequest, TextDecoder, TextEncoder, URL, performance, setTimeout, clearTimeout,
  crypto: require('crypto').webcrypto,
  console: { log() {}, warn: console.error, error: console.error },
  location: { href: 'file:///engine_bundle.js' },
  WorkerGlobalScope: class {},
  importScripts() {},
});
worker.self = worker;
vm.runInContext(fs.readFileSync(path.join(directory, 'engine_bundle.js'), 'utf8'), worker);
const chunks = [];
const port = { postMessage: (bytes) => chunks.push(Buffer.from(bytes)) };
worker.onmessage({ data: port });

setImmediate(() => {
  port.onmessage({ data: vm.runInContext('Uint8Array', worker).from(request) });
  const reply = Buffer.concat(chunks);
  const errors = [[5], [201, 2], [212, 1], [203, 2]].flatMap((fields) => below(reply, 1, ...fields)).join('');
  if (errors) throw new Error(errors);
  for (const cell of below(reply, 1, 203, 3, 5)) console.log(cell.toString().replace(/\0$/, ''));
});
