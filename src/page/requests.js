// The list of requests. Rows are updated in place, so that the keyboard's focus stays where it is.
import { showDetail } from "./detail.js";
import { byId, count, duration, html, setWidth } from "./dom.js";

const CAUSES = {
  new_text: "new text only",
  client_changed: "client changed",
  template_rewrote: "template rewrote",
  retokenized: "retokenized",
  evicted: "evicted",
  other_setting: "other setting",
  no_snapshot: "no snapshot",
};
const SEGMENTS = ["memory", "disk", "again", "fresh", "pending"];

const list = byId("requests");
const rows = new Map();
let requests = [];
let chosen = null; // until the user chooses, it is the latest miss

const isMiss = (request) => request.why !== undefined && request.why.cause !== "new_text";

function segmentsOf({ prompt_n, memory_n, disk_n, computed_n, why }) {
  const computed = Math.min(computed_n, prompt_n - memory_n - disk_n);
  const again = Math.min(why?.lost_n ?? 0, computed);
  return [memory_n, disk_n, again, computed - again, prompt_n - memory_n - disk_n - computed];
}

function statusOf(request) {
  const done = request.prompt_n - segmentsOf(request).at(-1);
  if (request.state === "prefilling") return [`prefill ${Math.floor((100 * done) / request.prompt_n)}%`, "running"];
  if (request.state === "waiting" || request.state === "answering") return [request.state, "running"];
  if (isMiss(request)) return [CAUSES[request.why.cause], "miss"];
  return [request.state === "stopped" ? "stopped" : CAUSES.new_text, ""];
}

function newRow(id) {
  const bar = html("span", { class: "bar", role: "img" }, ...SEGMENTS.map((name) => html("i", { class: name })));
  const numbers = [html("span", { class: "number" }), html("span", { class: "number" })];
  const button = html("button", {}, html("span", {}, `#${id}`), html("span", {}, bar), ...numbers, html("span"));
  button.addEventListener("click", () => {
    chosen = id;
    showChosen();
  });
  return html("li", {}, button);
}

function update(row, request, longest) {
  const [, track, tokens, time, cause] = row.firstChild.children;
  const bar = track.firstChild;
  setWidth(bar, Math.max(request.prompt_n, longest / 100), longest);
  segmentsOf(request).forEach((part, index) => setWidth(bar.children[index], part, request.prompt_n));
  bar.ariaLabel = `${count(request.memory_n + request.disk_n)} reused and ${count(request.computed_n)} computed of`;
  tokens.textContent = count(request.prompt_n);
  time.textContent = request.why ? duration(request.waiting_ms + request.computing_ms) : "";
  const [text, style] = statusOf(request);
  cause.textContent = text;
  cause.className = `cause ${style}`;
}

function showChosen() {
  const request = requests.find(({ id }) => id === chosen) ?? requests.find(isMiss) ?? requests[0];
  for (const [id, row] of rows) {
    row.firstChild.ariaCurrent = id === request.id;
    row.firstChild.tabIndex = id === request.id ? 0 : -1;
  }
  showDetail(request ?? null);
}

export function showRequests(latest) {
  requests = latest;
  const longest = Math.max(...requests.map(({ prompt_n }) => prompt_n));
  for (const [id, row] of rows) {
    if (requests.some((request) => request.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  requests.forEach((request, place) => {
    const next = list.children[place] ?? null;
    if (!rows.has(request.id)) rows.set(request.id, list.insertBefore(newRow(request.id), next));
    update(rows.get(request.id), request, longest);
  });
  showChosen();
}

list.addEventListener("keydown", (event) => {
  const row = event.target.closest("li");
  const moves = {
    ArrowDown: row?.nextSibling,
    ArrowUp: row?.previousSibling,
    Home: list.firstChild,
    End: list.lastChild,
  };
  const button = moves[event.key]?.firstChild;
  if (!button) return;
  event.preventDefault();
  button.focus();
  button.click();
});
