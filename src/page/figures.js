// The totals at the top, and the advice below them.
import { byId, count, duration, html, plural, redraw, setWidth, size } from "./dom.js";

function show(id, figure, note) {
  redraw(byId(id).querySelector("strong"), [figure], (text) => text);
  redraw(byId(id).querySelector("small"), [note], (text) => text);
}

export function showTotals(totals) {
  const tokens = totals.reused_n + totals.computed_n;
  const share = tokens > 0 ? Math.floor((100 * totals.reused_n) / tokens) : 0;
  show("saved", duration(totals.saved_ms), "at the measured prefill speed");
  show("reused", `${share}%`, `${count(totals.reused_n)} of ${count(tokens)}`);
  show("lost", duration(totals.lost_ms), `in ${count(totals.misses)} of ${plural(totals.requests, "request")}`);
  byId("lost").classList.toggle("any", totals.misses > 0);
}

export function showTier(id, { bytes, budget, evictions }) {
  const limit = budget >= 2 ** 60 ? "with no limit" : `of ${size(budget)}`;
  show(id, size(bytes), budget === 0 ? "turned off" : `${limit}, ${plural(evictions, "eviction")}`);
  setWidth(byId(id).querySelector("i"), bytes, budget);
}

export function showAdvice(advice) {
  const item = ({ text, misses, lost_ms }) =>
    html(
      "li",
      {},
      html("strong", {}, "Advice"),
      html("p", {}, text),
      html("small", {}, `${duration(lost_ms)} lost in ${plural(misses, "miss", "misses")}`),
    );
  redraw(byId("advice"), advice, (all) => all.map(item));
}
