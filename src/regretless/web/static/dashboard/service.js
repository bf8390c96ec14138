// Calling the service. A token lives in this tab only, and travels only in a header.

export const addressOf = (path) => new URL(`../${path}`, location.href).href;
export const pathOf = (name) => `v1/bandits/${encodeURIComponent(name)}`;

/** The service's refusal, or its silence, in words for the page. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function send(method, path, body, headers = {}) {
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const reply = await fetch(addressOf(path), { method, headers, body: body && JSON.stringify(body) }).catch(
    () => {
      throw new Refusal("The service does not answer, so what you see may be out of date.");
    },
  );
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({ error: `The service answered ${reply.status}.` }));
  throw new Refusal(error, reply.status);
}

export const call = async (...request) => (await send(...request)).json();

/** Whether calls need a token, which the API's description says without asking for one. */
export const needsToken = async () =>
  (await call("GET", "openapi.json")).paths["/v1/bandits"].get.security.length > 0;
