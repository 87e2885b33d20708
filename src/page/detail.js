// One request: its cause, and the old and new text side by side.
import { byId, count, duration, html, redraw } from "./dom.js";

const NOTES = {
  new_text: "Nothing that it computed had been computed before, or only a few tokens.",
  client_changed: "All that follows a change must be computed again.",
  template_rewrote: "The client sent the same messages, and the chat template rendered them differently.",
  retokenized: "The model wrote this text in other tokens than the tokenizer gives it.",
  evicted: "These tokens were computed before, but the cache no longer had them.",
  other_setting: "These tokens were computed before, but their state is of no use to this request.",
  no_snapshot: "This model cannot be rewound, so it resumed from the last snapshot before that point.",
};

const CONTEXT = 110; // characters on each side of a change

const lastWords = (text) => (text.length > CONTEXT ? text.slice(-CONTEXT).replace(/^\S{0,20}\s?/, "…") : text);
const firstWords = (text) => (text.length > CONTEXT ? text.slice(0, CONTEXT).replace(/\s?\S{0,20}$/, "…") : text);

function side(title, tag, before, { changed, after }) {
  // A change of white space alone would not show.
  const visible = changed.trim() ? changed : changed.replaceAll(" ", "·").replaceAll("\n", "↵\n");
  return html("div", {}, html("h3", {}, title), html("pre", {}, before, html(tag, {}, visible), firstWords(after)));
}

function comparison({ id, earlier, excerpt, why }) {
  if (!excerpt) return html("p", {}, why ? NOTES[why.cause] : "");
  const before = lastWords(excerpt.before);
  return html(
    "div",
    { class: "sides", title: NOTES[why.cause] },
    side(`Before, in #${earlier}`, "del", before, excerpt.was),
    side(`Now, in #${id}`, "ins", before, excerpt.now),
  );
}

function facts(request) {
  const { why, state } = request;
  const hasAnswered = request.generated_n > 0 || state === "done";
  const all = [
    ["Reused", count(request.memory_n + request.disk_n)],
    ["Computed", count(request.computed_n)],
    why?.lost_n > 0 && ["Of those, again", count(Math.min(why.lost_n, request.computed_n))],
    why?.lost_n > 0 && ["Time lost", duration(why.lost_ms)],
    hasAnswered && ["First token", duration(request.waiting_ms + request.computing_ms)],
    ["Generated", count(request.generated_n)],
  ];
  const fact = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", {}, ...all.filter(Boolean).map(fact));
}

function draw(request) {
  if (!request) return [html("p", {}, "When a prompt misses the cache, the text that changed is shown here.")];
  const unstarted = request.state === "waiting" ? "waiting for a slot" : "stopped before it started";
  const verdict = request.why?.text ?? unstarted;
  const origin = `${request.route} at ${new Date(request.time * 1000).toLocaleTimeString()}`;
  return [
    html("div", { class: "title" }, html("h2", {}, `Request #${request.id}`), html("small", {}, origin)),
    html("p", { class: "verdict" }, verdict[0].toUpperCase() + verdict.slice(1)),
    facts(request),
    comparison(request),
  ];
}

export const showDetail = (request) => redraw(byId("detail"), request, draw);
