// The prefix tree: a line for each branch, along a scale of tokens.
import { byId, count, redraw, svg } from "./dom.js";

const ROW = 38;
const TOP = 44;
const RIGHT = 48; // room for a branch's length
const CHARACTER = 6.7;
const ROLES = {
  filler: "in mid-message",
  boundary: "before a message",
  end: "at the end of a prompt or an answer",
  turn: "where the next turn goes on",
  branch: "where prompts part",
};

function scale(longest, x, height) {
  const rough = Math.max(1, (longest * 90) / x(longest));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.floor(longest / step) + 1 }, (_, index) => index * step).flatMap((at) => [
    svg("line", { class: "grid", x1: x(at), x2: x(at), y1: 16, y2: height }),
    svg("text", { x: x(at), y: 10, "text-anchor": at > 0 ? "middle" : "start" }, at > 0 ? count(at) : "0 tokens"),
  ]);
}

function snapshot({ position, role, in_memory, on_disk }, x, y) {
  const tiers = [in_memory && "in memory", on_disk && "on disk"].filter(Boolean).join(" and ");
  const style = on_disk ? "saved" : role;
  const title = [`Snapshot at ${count(position)}`, ROLES[role], tiers].filter(Boolean).join(", ");
  const r = { saved: 5, filler: 2.25 }[style] ?? 3.5;
  return svg("circle", { class: style, cx: x(position), cy: y, r }, svg("title", {}, title));
}

// Of snapshots that would be drawn on top of each other, the one that matters most.
function withRoom(snapshots, x) {
  const weight = ({ on_disk, role }) => (on_disk ? 9 : Object.keys(ROLES).indexOf(role));
  const kept = [];
  for (const mark of snapshots.toReversed().sort((a, b) => weight(b) - weight(a))) {
    if (kept.every(({ position }) => Math.abs(x(position) - x(mark.position)) >= 9)) kept.push(mark);
  }
  return kept;
}

// The branch's first words, after what it shares of that line. Above it, or to its left where it starts near the edge.
function label(before, text, start, y, width) {
  const fitsAbove = width - start > 30 * CHARACTER;
  const room = Math.min(72, Math.floor((fitsAbove ? width - start - 8 : start - 20) / CHARACTER));
  const shared = [...before.split("\n").at(-1)].slice(-Math.ceil(room / 3));
  const own = [...text.replace(/\s+/g, " ")];
  const shown = own.slice(0, Math.max(room - shared.length - 1, 0));
  const place = fitsAbove ? { x: start + 6, y: y - 10 } : { x: start - 12, y: y + 4, "text-anchor": "end" };
  const words = shown.join("") + (shown.length < own.length ? "…" : "");
  return svg("text", { class: "label", ...place }, shared.join(""), svg("tspan", {}, words));
}

function branch({ parent, fork, end, memory_end, disk_end, before, text, snapshots }, row, x, width) {
  const y = TOP + row * ROW;
  const start = x(fork);
  const line = (style, to, shift) =>
    to > fork ? [svg("line", { class: style, x1: start, x2: x(to), y1: y + shift, y2: y + shift })] : [];
  const stem = parent === null ? `M${start} ${y}` : `M${start} ${TOP + parent * ROW} V${y}`;
  const about = `Tokens ${count(fork)} to ${count(end)}, with ${snapshots.length} snapshots: ${text}`;
  return svg(
    "g",
    { class: "branch", role: "listitem", "aria-label": about },
    svg("path", { class: "fork", d: `${stem} H${x(end)}` }),
    ...line("in-memory", memory_end, 0),
    ...line("on-disk", disk_end, 5),
    ...withRoom(snapshots, x).map((mark) => snapshot(mark, x, y)),
    label(before, text, start, y, width),
    svg("text", { class: "length", x: x(end) + 10, y: y + 4 }, count(end)),
  );
}

function draw({ branches, width }) {
  if (branches.length === 0) return [];
  const longest = Math.max(...branches.map(({ end }) => end));
  const x = (position) => 1 + (position / longest) * (width - RIGHT);
  const height = TOP + (branches.length - 1) * ROW + 14;
  // The last first, so that a parent is drawn over its branches' stems.
  const rows = branches.map((one, row) => branch(one, row, x, width)).reverse();
  const grid = svg("g", { "aria-hidden": true }, ...scale(longest, x, height));
  return [svg("svg", { height, role: "list" }, grid, ...rows)];
}

const tree = byId("tree");
let latest = [];

export function showTree(branches) {
  latest = branches;
  redraw(tree, { branches, width: Math.max(tree.clientWidth, 200) }, draw);
}

addEventListener("resize", () => showTree(latest));
