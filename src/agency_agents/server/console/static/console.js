// Pages and forms work without this. It keeps a page up to date, and keeps what was typed when a form is refused.
"use strict";

const words = { ...document.body.dataset };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
let stamp = words.stamp, asked = 0, waiting = new AbortController(), shownQuery = location.search;

document.cookie = `agency_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=lax`;

// Makes `old` like `fresh`, leaving focus, scrolling, what is unfolded and anything marked data-keep as they are.
function update(old, fresh) {
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  if (old.id === "questions") return updateQuestions(old, fresh);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const kind = (node) => `${node.nodeName} ${node.id}`, unused = new Map();
  for (const element of [...old.children].reverse()) {
    if (!unused.has(kind(element))) unused.set(kind(element), []);
    unused.get(kind(element)).push(element);
  }
  const pairs = [...fresh.childNodes].map((node) => [unused.get(kind(node))?.pop(), node]);
  const staying = new Set(pairs.map(([kept]) => kept));
  for (const node of [...old.childNodes]) staying.has(node) || node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) update(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// A question that closes stays where it was. Otherwise the next one's Approve would slide under the pointer.
function updateQuestions(old, fresh) {
  const open = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const card of old.children) {
    if (open.delete(card.id) || card.dataset.closed || card.querySelector("[aria-busy]")) continue;
    card.dataset.closed = words.closed;
    for (const button of card.querySelectorAll("button")) button.disabled = true;
  }
  old.append(...open.values());
}

async function refresh() {
  const mine = ++asked, response = await fetch(location.href);
  if (response.status >= 500) throw new Error(response.statusText);
  const page = await parsed(response);
  if (mine !== asked) return;
  if (!response.ok) return location.reload();
  stamp = page.body.dataset.stamp;
  document.title = page.title;
  update(document.body, page.body);
}

// A hidden tab lets go of its connection, since a browser has only six to a server.
async function follow() {
  const notice = document.getElementById("connection");
  for (;;) {
    while (document.hidden) await pause(200);
    waiting = new AbortController();
    try {
      // Through the browser's cache, this would hold up every other request for the same address.
      const wait = { headers: { Seen: stamp }, signal: waiting.signal, cache: "no-store" };
      const reply = notice.textContent ? {} : await fetch(location.href, wait);
      const began = performance.now();
      if (reply.status !== 204) await refresh();
      notice.textContent = "";
      await pause(performance.now() - began); // a large page takes at most half of the server's time
    } catch (error) {
      if (error.name === "AbortError") continue;
      notice.textContent = words.offline;
      await pause(1000);
    }
  }
}

// In a graph that is larger than its frame: the chosen step, or else the one where work or a person is wanted.
function centreGraph() {
  const frame = document.getElementById("graph");
  const node = frame?.querySelector("[aria-current]") ?? frame?.querySelector(".failed, .blocked, .running");
  if (!node) return;
  const inner = node.getBoundingClientRect(), outer = frame.getBoundingClientRect();
  frame.scrollBy((inner.left + inner.right - outer.left - outer.right) / 2, (inner.top + inner.bottom - outer.top - outer.bottom) / 2);
}

async function show(address) {
  if (address) history.pushState(null, "", address);
  shownQuery = location.search;
  await refresh().catch(() => location.reload());
  centreGraph();
  const task = document.querySelector(".task"), top = task?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight - 120) task.scrollIntoView();
}

addEventListener("popstate", () => location.search !== shownQuery && show());
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("hashchange", () => document.querySelector(".passage:target mark")?.scrollIntoView({ block: "nearest" }));
document.addEventListener("visibilitychange", () => waiting.abort());

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
  const link = event.target.closest("a[data-here]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.getAttribute("href"));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.querySelector(".passage:target a.button")?.click();
    document.querySelector(".menu[open]")?.removeAttribute("open");
  }
  const side = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const link = side && event.target.closest(".timeline li")?.[side]?.firstElementChild;
  if (!link) return;
  event.preventDefault();
  link.focus();
  if (link.search.startsWith("?task=")) link.click();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const problem = Object.assign(document.createElement("p"), { className: "notice bad problem words", role: "alert" });
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const response = await fetch(form.action, { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    problem.textContent = (await parsed(response)).querySelector(".problem").textContent;
  } catch {
    problem.textContent = words.unsent;
  }
  form.ariaBusy = null;
  form.querySelector(".problem")?.remove();
  form.append(problem);
  problem.scrollIntoView({ block: "nearest" });
});

centreGraph();
if (stamp) follow();
