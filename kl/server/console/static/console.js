// Every page works without this file. It adds the theme switch, copy buttons, parts that refresh by themselves,
// and a guard against double clicks.
"use strict";

const REFRESH_MILLISECONDS = 5000;
const RESEND_MILLISECONDS = 3000;
const root = document.documentElement;

// This runs before the page is drawn, so that a chosen theme never flashes the other one.
root.dataset.theme = localStorage.getItem("kl-theme") ?? "";

function switchTheme() {
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("kl-theme", root.dataset.theme);
}

async function copy(button) {
  const source = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is not served over TLS has no clipboard.
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function showScriptedButtons() {
  for (const button of document.querySelectorAll("[data-copy], [data-switch-theme]")) button.hidden = false;
}

async function refreshLiveParts() {
  const response = await fetch(document.querySelector("main").dataset.address, { redirect: "manual" }).catch(() => null);
  document.getElementById("out-of-date").hidden = Boolean(response?.ok);
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const selection = getSelection();
  let paused = false;
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = fresh.getElementById(part.id);
    if (!replacement || replacement.outerHTML === part.outerHTML) continue;
    // Someone is about to copy that text.
    if (!selection.isCollapsed && selection.containsNode(part, true)) paused = true;
    else replaceInPlace(part, replacement);
  }
  document.getElementById("paused").hidden = !paused;
  showScriptedButtons();
}

// The keyboard focus goes to the same link, button or table in the new part, and tables stay scrolled as they were.
function replaceInPlace(part, replacement) {
  const identity = (element) => element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;
  const focused = part.contains(document.activeElement) ? identity(document.activeElement) : null;
  const scrolled = [...part.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  part.replaceWith(replacement);
  replacement.querySelectorAll(".scroll").forEach((table, number) => (table.scrollLeft = scrolled[number] ?? 0));
  const candidates = [...replacement.querySelectorAll("a, button, [tabindex]")];
  candidates.find((element) => identity(element) === focused)?.focus({ preventScroll: true });
}

// The server does a form's work once in any case. This spares the second request, and shows that the first is under way.
function sendOnce(event) {
  const form = event.target;
  if (form.method !== "post") return;
  if ("sent" in form.dataset) return event.preventDefault();
  form.dataset.sent = "";
  // The person may have stopped the request, or come back to this page.
  setTimeout(() => delete form.dataset.sent, RESEND_MILLISECONDS);
}

// A banner is about the moment, so a reload or a bookmark must not bring it back.
function dropBannerFromAddress() {
  if (!new URLSearchParams(location.search).has("done")) return;
  history.replaceState(null, "", document.querySelector("main").dataset.address);
}

async function keepRefreshing() {
  if (!document.hidden) await refreshLiveParts();
  setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
}

function lightLinksOf(event) {
  const node = event.target.closest?.("[data-node]")?.dataset.node;
  for (const link of document.querySelectorAll(".graph .link")) {
    link.classList.toggle("lit", node !== undefined && [link.dataset.from, link.dataset.to].includes(node));
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.matches("[data-copy]")) copy(button);
  if (button?.matches("[data-switch-theme]")) switchTheme();
});
document.addEventListener("submit", sendOnce);
document.addEventListener("mouseover", lightLinksOf);
document.addEventListener("focusin", lightLinksOf);
document.addEventListener("DOMContentLoaded", () => {
  dropBannerFromAddress();
  showScriptedButtons();
  if (document.querySelector("[data-live]")) setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
});
