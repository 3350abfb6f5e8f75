// Drives the gateway's /v1 with the official JavaScript client.
// Usage: node openai_client.mjs BASE_URL KEY MODEL...
import assert from "node:assert/strict";
import OpenAI from "openai";

const [baseURL, apiKey, ...models] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const completions = client.chat.completions;
const ask = (model, content) => ({ model, messages: [{ role: "user", content }] });

const add = {
  type: "function",
  function: {
    name: "math.add",
    parameters: { type: "object", properties: { a: { type: "number" }, b: { type: "number" } } },
    parse: JSON.parse,
    function: ({ a, b }) => a + b,
  },
};

const listed = [];
for await (const model of client.models.list()) listed.push(model.id);
assert.deepEqual(listed.sort(), models.toSorted());

for (const model of models) {
  for (const options of [{}, { stream: true, stream_options: { include_usage: true } }]) {
    const runner = completions.runTools({ ...ask(model, "add"), tools: [add], ...options });
    assert.equal(await runner.finalContent(), "3 and 7, with my reasoning");
    assert.deepEqual(await runner.totalUsage(), { prompt_tokens: 2000, completion_tokens: 600, total_tokens: 2600 });
    const last = await runner.finalChatCompletion();
    assert.deepEqual([last.model, last.choices[0].finish_reason], [model, "stop"]);
    assert.ok(last.gateway.estimated_cost_usd > 0);
  }

  // The provider holds the rest back for good, so this ends only if a token is passed on by itself.
  for await (const chunk of await completions.create({ ...ask(model, "hold"), stream: true })) {
    assert.equal(chunk.choices[0].delta.content, "First");
    break;
  }

  const broken = completions.stream(ask(model, "break off"));
  await assert.rejects(broken.finalContent(), /broke off/);
  await assert.rejects(completions.create(ask(model, "refuse")), { status: 502, message: /no access for \[redacted\]/ });
}

await assert.rejects(completions.create(ask("gpt-17", "Hi.")), (error) => error instanceof OpenAI.BadRequestError && /Known models/.test(error.message));
await assert.rejects(client.withOptions({ apiKey: "wrong-secret" }).models.list(), OpenAI.AuthenticationError);
console.log("passed");
