// Drives a stdio server with a TypeScript SDK: node client.mjs 2025|2026 COMMAND...
// Each line of stdin is {name, arguments, timeout}, and each line of stdout is the answer.
import { createInterface } from "node:readline";

const [generation, command, ...args] = process.argv.slice(2);
const modern = generation === "2026";
const { Client } = await import(modern ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = await import(
  modern ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js"
);

const options = modern ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(new StdioClientTransport({ command, args, env: process.env }), { timeout: 200000 });
const { tools } = await client.listTools();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), version: client.getNegotiatedProtocolVersion?.() }));

for await (const line of createInterface({ input: process.stdin })) {
  const { timeout = 200000, ...call } = JSON.parse(line);
  const answer = modern ? client.callTool(call, { timeout }) : client.callTool(call, undefined, { timeout });
  console.log(JSON.stringify(await answer.catch((error) => ({ thrown: error.message }))));
}
await client.close();
