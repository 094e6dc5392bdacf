// Keeps a page's live region fresh without disturbing its reader.
"use strict";

const SEEN = "X-Trimtab-Seen";
const PARTING = "trimtab-parting";
const live = document.getElementById("live");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
let urgent = false;

function refresh() {
  if (!live) return location.reload();
  urgent = true;
  htmx.trigger(live, "refresh");
}

// Times

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
let serverAhead = 0; // the reader's clock may be wrong

function relative(moment) {
  const seconds = (Date.now() + serverAhead - moment) / 1000;
  if (Math.abs(seconds) < 3) return "just now";
  if (seconds < 0) return `in ${timeLeft(-seconds)}`;
  const [size, unit] = UNITS.find(([size]) => seconds >= size);
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

// Rounded, or two days would be one a moment after they were set.
function timeLeft(seconds) {
  const unitFor = (length) => UNITS.find(([size]) => length >= 2 * size);
  const [step] = unitFor(seconds);
  const rounded = Math.round(seconds / step) * step;
  const [size, unit] = unitFor(rounded);
  return `${rounded / size} ${unit}`;
}

function showTimes() {
  for (const time of all("time[datetime]")) {
    const text = relative(Date.parse(time.dateTime));
    if (time.textContent !== text) time.textContent = text;
  }
}

// Ticked rows

const ticked = () => all("[name=row]:checked");

function showTicks() {
  const count = ticked().length;
  for (const button of all(".bulk")) button.disabled = !count;
  const everything = document.getElementById("tick-all");
  if (everything) everything.checked = count > 0 && count === all("[name=row]").length;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") for (const box of all("[name=row]")) box.checked = target.checked;
  showTicks();
});

// Tables

// Long names wrap sooner once a table is too wide. The mark outlives a refresh, so that the page does not jump.
function fitTables() {
  const tooWide = all(".scroll:has(.records)").some((box) => box.scrollWidth > box.clientWidth);
  if (tooWide) document.body.classList.add("tight");
}

addEventListener("resize", () => {
  document.body.classList.remove("tight");
  fitTables();
});

// Refreshing

let seen = "";
let answeredAt = new Date();
let held = null;
let pressing = false;

// What tells an element from the others, across a refresh.
const mark = (element) =>
  element.id ||
  element.closest(".command")?.firstElementChild.textContent ||
  ["href", "hx-post", "hx-delete", "value"].map((name) => element.getAttribute(name)).join();

function isBusy() {
  const selection = getSelection();
  return pressing || (!selection.isCollapsed && live.contains(selection.anchorNode));
}

function beforeSwap({ detail }) {
  if (detail.elt !== live || !detail.shouldSwap) return;
  if (isBusy() || detail.requestConfig.path !== here()) {
    detail.shouldSwap = false;
    return;
  }
  seen = detail.xhr.getResponseHeader(SEEN);
  held = {
    focus: live.contains(document.activeElement) && mark(document.activeElement),
    ticks: ticked().map((box) => box.id),
    scrolls: all(".scroll", live).map((box) => box.scrollLeft),
  };
}

function afterSwap() {
  if (held) {
    for (const id of held.ticks) document.getElementById(id)?.setAttribute("checked", "");
    all(".scroll", live).forEach((box, position) => (box.scrollLeft = held.scrolls[position] ?? 0));
    showTicks();
    all("a, button, input", live).find((element) => mark(element) === held.focus)?.focus({ preventScroll: true });
    held = null;
  }
  showTimes();
  fitTables();
}

function afterRefresh(xhr) {
  if (xhr.status === 404) return leave();
  if (xhr.status === 403) return location.reload();
  const answered = xhr.status === 200 || xhr.status === 204;
  if (xhr.status === 204) seen = xhr.getResponseHeader(SEEN);
  if (answered) {
    answeredAt = new Date(Date.parse(xhr.getResponseHeader("Date")) || Date.now());
    serverAhead = Math.abs(answeredAt - Date.now()) > 5000 ? answeredAt - Date.now() : 0;
  }
  const offline = document.getElementById("offline");
  offline.hidden = answered;
  offline.querySelector("time").dateTime = answeredAt.toISOString();
  live.classList.toggle("outdated", !answered);
  showTimes();
}

// What the page showed is gone, perhaps by the button just pressed. Its list says so.
function leave() {
  const list = document.querySelector(".tabs [aria-current]");
  if (!list || list.pathname === location.pathname) return location.reload();
  const { hidden, textContent } = document.getElementById("toast");
  sessionStorage.setItem(PARTING, `${hidden ? "" : textContent} What that page showed is gone.`);
  location.replace(list.href);
}

const here = () => location.pathname + location.search;

document.addEventListener("htmx:configRequest", (event) => {
  const { detail } = event;
  if (detail.elt !== live) return;
  if (document.hidden) return event.preventDefault();
  detail.path = here();
  if (urgent) seen = ""; // a page that the server has not heard of is drawn at once
  urgent = false;
  detail.headers[SEEN] = seen;
});
document.addEventListener("visibilitychange", () => live && !document.hidden && refresh());
document.addEventListener("htmx:beforeSwap", beforeSwap);
document.addEventListener("htmx:afterSwap", afterSwap);
// A swap between press and release would swallow the click.
document.addEventListener("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressing = false));

// Buttons

let toastTimer;

function toast(text, tone) {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: text, className: `banner ${tone}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), tone === "bad" ? 15000 : 4000);
}

function said(xhr) {
  const type = xhr.getResponseHeader("Content-Type") ?? "";
  if (type.startsWith("text/plain")) return xhr.responseText;
  if (!type.startsWith("application/json") || !xhr.responseText) return "";
  const body = JSON.parse(xhr.responseText);
  return body.detail ?? (xhr.status >= 400 ? Object.values(body).flat().join(" ") : "");
}

function afterPress(xhr, label) {
  if (xhr.status === 409 && live) refresh();
  if (xhr.status < 200 || xhr.status >= 300) {
    return toast(said(xhr) || `${label}: no answer that says it was done (HTTP ${xhr.status}).`, "bad");
  }
  toast(said(xhr) || `${label}: ${xhr.status === 202 ? "asked for" : "done"}.`, "good");
  for (const box of ticked()) box.checked = false;
  showTicks();
  refresh();
}

// A question is fetched at the press, so that it is current. The request then says which one it answers.
let asking = false;

function fetchQuestion(button, verb, path, values) {
  if (button.matches(".bulk")) {
    const headers = JSON.parse(document.body.getAttribute("hx-headers"));
    const body = new URLSearchParams([["ask", "1"], ["action", values.action], ...values.row.map((key) => ["row", key])]);
    return fetch(path, { method: "POST", headers: { ...headers, "HX-Request": "true" }, body });
  }
  return fetch(withParameter(path, "ask", verb), { method: "OPTIONS" });
}

const withParameter = (path, name, value) => `${path}${path.includes("?") ? "&" : "?"}${name}=${value}`;

async function ask({ elt: button, verb, path, question }) {
  const label = button.textContent;
  const isBulk = button.matches(".bulk");
  const values = isBulk ? { action: button.value, row: ticked().map((box) => box.value) } : {};
  const answer = await fetchQuestion(button, verb, path, values);
  if (!answer.ok) {
    const getResponseHeader = (name) => answer.headers.get(name);
    return afterPress({ status: answer.status, responseText: await answer.text(), getResponseHeader }, label);
  }
  const { stakes, seen } = await answer.json();
  if (!confirm([question, ...stakes].join("\n\n"))) return;
  // Sent from an element that no refresh replaces.
  const source = document.getElementById("toast");
  source.dataset.label = label;
  const request = { source, swap: "none", values: isBulk ? { ...values, seen } : {} };
  await htmx.ajax(verb, isBulk ? path : withParameter(path, "seen", seen), request).catch(() => {}); // afterPress tells
}

document.addEventListener("htmx:confirm", (event) => {
  if (!event.detail.question) return;
  event.preventDefault();
  if (asking) return;
  asking = true;
  ask(event.detail)
    .catch(() => toast("Nothing was done: the server did not say what is at stake.", "bad"))
    .finally(() => (asking = false));
});

// Listens on the request itself, because a refresh may replace the button before its answer comes.
document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  const label = elt.dataset.label ?? elt.textContent;
  xhr.addEventListener("loadend", () => {
    if (elt === live) afterRefresh(xhr);
    // An answer that is drawn on the page may be bad news, so no "done" goes with it.
    else if (xhr.status !== 200 || !elt.matches("button[hx-target]")) afterPress(xhr, label);
  });
});

// Filters live in the URL

const filters = document.getElementById("filters");
let typingTimer;

function applyFilters() {
  const query = new URLSearchParams(location.search);
  query.delete("page");
  for (const field of filters.elements) {
    // An emptied filter stays in the URL, or a list's default for it would come back.
    if (field.value || query.has(field.name) || field.querySelector("option[selected]")) query.set(field.name, field.value);
  }
  history.replaceState(null, "", `${location.pathname}?${query}`);
  refresh();
}

filters?.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(applyFilters, 150);
});
filters?.addEventListener("submit", (event) => event.preventDefault());

// The server saves a repeated form once. But only its first answer has a new token's secret, so wait for that one.
const DOUBLE_CLICK_MS = 5000;
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (event.timeStamp - sentAt < DOUBLE_CLICK_MS) event.preventDefault();
  else sentAt = event.timeStamp;
});
addEventListener("pageshow", () => (sentAt = -Infinity));

// Reloading the page that shows a new secret would post its form again, and make another.
if (document.querySelector(".secret")) history.replaceState(null, "", location.href);

// What a form matches, as it is typed

const matches = document.getElementById("matches");
let matchesTimer;
let matchesAsked = 0;

async function showMatches() {
  const asked = ++matchesAsked;
  const body = new URLSearchParams(new FormData(matches.closest("form")));
  const answer = await fetch(`${location.pathname}?matches`, { method: "POST", body, redirect: "error" }).catch(() => {});
  const { tone, text } = answer?.ok ? await answer.json() : { tone: "warn", text: "Cannot tell what it matches." };
  if (asked === matchesAsked) Object.assign(matches, { className: `banner ${tone}`, textContent: text, hidden: false });
}

if (matches) showMatches();
matches?.closest("form").addEventListener("input", () => {
  clearTimeout(matchesTimer);
  matchesTimer = setTimeout(showMatches, 300);
});

// The frame

document.querySelector(".menu").addEventListener("click", ({ target }) => {
  target.ariaExpanded = String(target.ariaExpanded !== "true");
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  (filters?.elements.q ?? document.getElementById("search-all"))?.focus();
});

if (sessionStorage.getItem(PARTING)) toast(sessionStorage.getItem(PARTING), "good");
sessionStorage.removeItem(PARTING);
showTimes();
fitTables();
setInterval(showTimes, 1000);
