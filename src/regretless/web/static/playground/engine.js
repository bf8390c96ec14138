// Asking the engine, and saying why an answer is slow in coming.

import { byId, say } from "../dom.js";

const PATIENCE = 250; // Milliseconds.
const COMPILING = "Compiling a kernel for this machine. Each needs that only once…";

export async function ask(topic, question) {
  let open = true;
  async function explain() {
    const { compiling } = await fetch("api/status").then(
      (reply) => reply.json(),
      () => ({}),
    );
    if (!open) return;
    say(byId("waiting"), compiling ? COMPILING : "Working…");
    timer = setTimeout(explain, PATIENCE);
  }
  let timer = setTimeout(explain, PATIENCE);
  try {
    return await (await fetch(`api/${topic}`, { method: "POST", body: JSON.stringify(question) })).json();
  } catch {
    return { refusal: "The playground has stopped. Run regretless play again, and reload this page." };
  } finally {
    open = false;
    clearTimeout(timer);
    say(byId("waiting"), "");
  }
}
