// Uses an address as the official TypeScript clients do, and prints what came of it as JSON.
// Usage: node typescript_client.mjs NODE_MODULES_PARENT v1|v2 URL
import { createRequire } from "node:module";

const [folder, generation, url] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const isFirst = generation === "v1";
const { Client } = require(isFirst ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const { StreamableHTTPClientTransport } = require(
  isFirst ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client",
);

const client = new Client({ name: "test", version: "1" }, isFirst ? {} : { versionNegotiation: { mode: "auto" } });
const requestInit = { headers: { Authorization: `Bearer ${process.env.CALLGATE_KEY}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);

const call = (name, args, options) =>
  client.callTool({ name, arguments: args }, ...(isFirst ? [undefined, options] : [options]));
const steps = [];
const onprogress = ({ progress }) => steps.push(progress);
const { resources } = await client.listResources();
const report = {
  version: transport.protocolVersion,
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  sum: await call("get-sum", { a: 2, b: 3 }),
  structured: await call("get-structured-content", { location: "Chicago" }),
  slow: await call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress }),
  refused: await call("read_file", { path: ".env" }),
  resource: await client.readResource({ uri: resources[0].uri }),
  prompt: await client.getPrompt({ name: "simple-prompt" }),
  steps,
};
console.log(JSON.stringify(report));
await client.close();
