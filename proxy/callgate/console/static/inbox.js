// Keeps the inbox, or one request's state, current. The server sends the HTML.
"use strict";
(() => {
  const region = document.querySelector("[data-events]");
  const title = document.title;
  let events = null;

  function show({ data }) {
    const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const fresh = document.createElement("template");
    fresh.innerHTML = data;
    const state = (holder) => holder.querySelector("[data-state]")?.dataset.state;
    if (state(region) && state(region) === state(fresh.content)) return; // a screen reader would say it again
    region.replaceChildren(fresh.content);
    if (focused) region.querySelector(`[href="${focused}"]`)?.focus({ preventScroll: true });

    const waiting = region.querySelector("[data-waiting]")?.dataset.waiting;
    if (waiting === undefined) return;
    document.title = waiting === "0" ? title : `(${waiting}) ${title}`;
    for (const count of document.querySelectorAll('[data-count="/inbox"]')) {
      count.textContent = waiting;
      count.hidden = waiting === "0";
    }
  }

  // A browser opens six connections to a host, and each approval link opens a tab. Only the inbox listens unseen.
  function listen() {
    events?.close();
    if (document.hidden && !region.querySelector("[data-waiting]")) return;
    events = new EventSource(region.dataset.events);
    events.onmessage = show;
  }

  document.addEventListener("visibilitychange", listen);
  listen();
})();
