// A plain chat, for a first try.
import { byId, count, duration, html } from "./dom.js";
import { answer } from "./server.js";

const log = byId("chat");
const question = byId("question");
let messages = [];
let running = null;

function add(style, ...content) {
  const node = log.appendChild(html("div", { class: style }, ...content));
  log.scrollTop = log.scrollHeight;
  return node;
}

function summary({ cache_n, prompt_n, prompt_ms, cache_why }) {
  return `${count(cache_n)} reused, ${count(prompt_n)} computed in ${duration(prompt_ms)}; ${cache_why.text}`;
}

async function ask(text, signal) {
  const conversation = messages;
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  conversation.push({ role: "user", content: text });
  add("user", text);
  const nodes = {};
  try {
    for await (const { choices, timings } of answer(conversation, signal)) {
      for (const [field, style] of [["reasoning_content", "thought"], ["content", "answer"]]) {
        const more = choices[0]?.delta[field];
        if (!more) continue;
        reply[field] += more;
        (nodes[field] ??= add(style)).append(more);
        log.scrollTop = log.scrollHeight;
      }
      if (timings) add("timings", html("small", {}, summary(timings)));
    }
  } catch (error) {
    if (!signal.aborted) add("failure", error.message);
  }
  // Templates want the roles to take turns.
  if (reply.content || reply.reasoning_content) conversation.push(reply);
  else conversation.pop();
}

export function clearChat() {
  running?.abort();
  messages = [];
  log.replaceChildren();
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  const text = question.value.trim();
  if (!text) return;
  question.value = "";
  running = new AbortController();
  byId("send").textContent = "Stop";
  await ask(text, running.signal);
  running = null;
  byId("send").textContent = "Send";
});

question.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("ask").requestSubmit();
});

byId("new-chat").addEventListener("click", clearChat);
