// An official TypeScript client that starts the bridge, or goes to a URL by the environment's proxy. Prints JSON.
// Usage: node typescript_ways_in.mjs NODE_MODULES_PARENT v1|v2 URL [CALLGATE]
import { createRequire } from "node:module";

const [folder, generation, url, command] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const isFirst = generation === "v1";
const load = (first, second) => require(`@modelcontextprotocol/${isFirst ? `sdk/client/${first}.js` : `client${second}`}`);

const options = isFirst ? {} : { versionNegotiation: { mode: "auto" } };
const client = new (load("index", "").Client)({ name: "test", version: "1" }, options);
const bridge = { command, args: ["connect", url], env: { CALLGATE_KEY: process.env.CALLGATE_KEY } };
await client.connect(
  command
    ? new (load("stdio", "/stdio").StdioClientTransport)(bridge)
    : new (load("streamableHttp", "").StreamableHTTPClientTransport)(new URL(url)),
);

const call = (name, args, options) =>
  client.callTool({ name, arguments: args }, ...(isFirst ? [undefined, options] : [options]));
const steps = [];
// The second call lets the upstream finish the first, so the progress must have come ahead of the answer.
const onprogress = ({ progress }) => steps.push(progress) && call("release", {});
const report = {
  version: isFirst ? null : client.getNegotiatedProtocolVersion(),
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  slow: await call("slow", {}, { onprogress }),
  routed: await call("routed", { region: "서울" }),
  refused: await call("closed", {}),
  steps,
};
console.log(JSON.stringify(report));
await client.close();
