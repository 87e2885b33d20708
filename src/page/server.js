// Talks to the server that served the page. The key and the salt last only as long as the tab.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const access = {
  key: sessionStorage.getItem("key") ?? "",
  salt: sessionStorage.getItem("salt") ?? "",
  set(key, salt) {
    Object.assign(this, { key, salt });
    sessionStorage.setItem("key", key);
    sessionStorage.setItem("salt", salt);
  },
};

const salted = () => (access.salt ? { cache_salt: access.salt } : {});

async function send(path, options = {}) {
  // A header is made of bytes.
  const key = String.fromCharCode(...new TextEncoder().encode(access.key));
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const reply = await fetch(path, { ...options, headers });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.error?.message ?? reply.statusText);
}

export const report = async (name) => (await send(`cache/${name}?${new URLSearchParams(salted())}`)).json();

// Yields the chunks of a chat completion.
export async function* answer(messages, signal) {
  const body = JSON.stringify({ messages, stream: true, ...salted() });
  const reply = await send("v1/chat/completions", { method: "POST", body, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(chunk.error.code, chunk.error.message);
      yield chunk;
    }
  }
}
