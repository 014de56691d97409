// Drives a server with the official JavaScript client, and prints what it saw as JSON.
import { Message, Task, TaskState, verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const url = process.argv[2];
const fetchImpl = (address, options = {}) => {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${process.env.TOKEN}`);
  return fetch(address, { ...options, headers });
};
const message = (skill, part, more = {}) =>
  Message.fromJSON({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [part], metadata: { skill }, ...more });
const resultOf = (task) => Task.toJSON(task).artifacts[0].parts[0].data;
const stateOf = (holder) => TaskState[holder.status.state];

async function exercise(client) {
  const streamed = [];
  const request = { message: message("predict", { data: { temperature: "450 K", steps: 2 } }) };
  for await (const { payload } of client.sendMessageStream(request)) streamed.push(payload);

  const asking = await client.sendMessage({ message: message("clarify", { text: "go" }) });
  await client.sendMessage({ message: message("clarify", { data: 520 }, { taskId: asking.id }) });
  const answered = await client.sendMessage({ message: message("clarify", { text: "PBE" }, { taskId: asking.id }) });

  const doomed = await client.sendMessage({ message: message("clarify", { text: "go" }) });
  const followed = [];
  for await (const { payload } of client.resubscribeTask({ id: doomed.id })) {
    followed.push(stateOf(payload.value));
    if (followed.length === 1) await client.cancelTask({ id: doomed.id });
  }
  return {
    streamed: streamed.map((payload) => payload.$case),
    predicted: resultOf(await client.getTask({ id: streamed[0].value.id })),
    answered: resultOf(answered),
    followed,
    listed: (await client.listTasks({ contextId: doomed.contextId, status: 0 })).tasks.map(stateOf),
    missing: await client.getTask({ id: "nothing" }).catch((error) => error.name),
  };
}

console.debug = () => {};
const card = await new DefaultAgentCardResolver().resolve(url);
const verify = verifyAgentCardSignature(async (kid, jku) => (await (await fetch(jku)).json()).keys[0]);
const holds = (candidate) => verify(candidate).then(() => true, () => false);
const seen = { signed: await holds(card), altered: await holds({ ...card, version: "other" }) };
for (const transport of [new JsonRpcTransportFactory({ fetchImpl }), new RestTransportFactory({ fetchImpl })]) {
  const client = await new ClientFactory({ transports: [transport] }).createFromAgentCard(card);
  seen[transport.protocolName] = await exercise(client);
}
console.log(JSON.stringify(seen));
