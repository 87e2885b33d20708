// Keeps the page up to date, and runs the controls in its header.
import { clearChat } from "./chat.js";
import { byId, redraw } from "./dom.js";
import { showAdvice, showTier, showTotals } from "./figures.js";
import { showRequests } from "./requests.js";
import { access, Refusal, report } from "./server.js";
import { showTree } from "./tree.js";

const main = document.querySelector("main");
let round = 0; // of polling; a new key starts another
let needsKey = false;
let treeIsDue = 0;
let requestsSeen = 0;

const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

function showStatus(text) {
  redraw(byId("status"), [text], (words) => words);
  byId("status").classList.toggle("live", text === "Live");
}

function showAccess(isShown) {
  byId("access").hidden = !isShown;
  byId("show-access").ariaExpanded = isShown;
  if (isShown) byId("key").focus();
}

function showFailure(error) {
  needsKey = error.status === 401;
  if (!needsKey) return showStatus(error instanceof Refusal ? error.message : "The server does not answer");
  main.hidden = true;
  showStatus(access.key ? "That key is not the server's" : "Needs an API key");
  showAccess(true);
}

async function pollRequests(own) {
  while (own === round && !needsKey) {
    let isBusy = false;
    try {
      const { model, totals, advice, requests } = await report("requests");
      if (own !== round) return;
      main.hidden = false;
      showStatus("Live");
      redraw(byId("model"), [model.split("/").at(-1)], (text) => text);
      showTotals(totals);
      showAdvice(advice);
      showRequests(requests);
      if (totals.requests !== requestsSeen) treeIsDue = 0;
      requestsSeen = totals.requests;
      isBusy = requests.some(({ state }) => state !== "done" && state !== "stopped");
    } catch (error) {
      if (own === round) showFailure(error);
    }
    do await sleep(isBusy ? 250 : 750); while (document.hidden);
  }
}

// Apart from the requests, and less often, since the tree has to wait for the engine and the disk.
async function pollTree(own) {
  for (; own === round; await sleep(250)) {
    if (main.hidden || document.hidden || Date.now() < treeIsDue) continue;
    treeIsDue = Date.now() + 3000;
    const tree = await report("tree").catch(() => null);
    if (!tree || own !== round) continue;
    showTier("memory", tree.memory);
    showTier("disk", tree.disk);
    showTree(tree.branches);
    await sleep(750);
  }
}

function start() {
  round += 1;
  needsKey = false;
  treeIsDue = 0;
  pollRequests(round);
  pollTree(round);
}

function showTheme() {
  const chosen = localStorage.getItem("theme");
  if (chosen) document.documentElement.dataset.theme = chosen;
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  byId("theme").textContent = isDark ? "Light" : "Dark";
}

byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", byId("theme").textContent.toLowerCase());
  showTheme();
});

byId("show-access").addEventListener("click", () => showAccess(byId("access").hidden));

byId("access").addEventListener("submit", (event) => {
  event.preventDefault();
  access.set(byId("key").value.trim(), byId("salt").value);
  main.hidden = true;
  showAccess(false);
  showRequests([]);
  showTree([]);
  clearChat();
  start();
});

byId("key").value = access.key;
byId("salt").value = access.salt;
showTheme();
start();
