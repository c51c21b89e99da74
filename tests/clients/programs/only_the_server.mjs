// Importing this module makes the process refuse every address but 127.0.0.1 at the port in SERVER_PORT.
//
// fetch, HTTP and TLS all connect through net.Socket. A refusal is also written to stderr, where the test
// looks for it, because telemetry usually hides its own errors.

import dgram from "node:dgram";
import dns from "node:dns";
import { writeSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import net from "node:net";

const HOST = "127.0.0.1";
const PORT = Number(process.env.SERVER_PORT);

function refuse(target) {
  writeSync(2, `The guard refused ${target}\n`);
  throw new Error(`only ${HOST}:${PORT} may be reached`);
}

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [first, second] = given.flat(); // net.connect passes its arguments on as one array
  const { host, port, path } = typeof first === "object" ? first : { port: first, host: second };
  if (path || host !== HOST || Number(port) !== PORT) refuse(path || `${host}:${port}`);
  return connect.apply(this, given);
};

// The server is reached by its number and over TCP, so no datagram and no look-up of a name is needed.
dgram.Socket.prototype.send = dgram.Socket.prototype.connect = () => refuse("a datagram");
for (const owner of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
  for (const name of Object.getOwnPropertyNames(owner)) {
    if (/^(lookup|resolve|reverse)/.test(name)) owner[name] = (host) => refuse(`a look-up of ${host}`);
  }
}
syncBuiltinESMExports();
