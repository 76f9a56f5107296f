// What every page has: copy buttons, times that keep current, and secrets that leave with the page.
"use strict";
(() => {
  // The server's clock decides when something runs out, and this one may be wrong.
  const skew = document.querySelector("meta[name=server-time]").content * 1000 - Date.now();
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];

  function ago(ahead) {
    for (const [size, unit] of units) {
      const count = Math.floor(Math.abs(ahead) / size);
      if (count) return ahead > 0 ? `in ${count} ${unit}` : `${count} ${unit} ago`;
    }
    return ahead > 1 ? "in under a minute" : "just now";
  }

  function countdown(left) {
    if (left <= 0) return "expired";
    if (left >= 3600) return ago(left).slice("in ".length);
    return `${Math.floor(left / 60)}:${String(Math.floor(left % 60)).padStart(2, "0")}`;
  }

  setInterval(() => {
    for (const time of document.querySelectorAll("time[data-live]")) {
      const text = { ago, countdown }[time.dataset.live]((Date.parse(time.dateTime) - Date.now() - skew) / 1000);
      if (time.textContent !== text) time.textContent = text;
    }
  }, 1000);

  document.addEventListener("click", async ({ target }) => {
    const button = target.closest("[data-copy]");
    if (!button) return;
    const source = document.getElementById(button.dataset.copy);
    button.dataset.label ??= button.textContent;
    try {
      await navigator.clipboard.writeText(source.value ?? source.textContent);
      button.textContent = "Copied";
    } catch {
      // Over plain HTTP, a page has no clipboard.
      if (source.select) source.select();
      else getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = button.dataset.label), 2000);
  });

  // A browser may keep a page that was left, and the Back button would then show its secret again.
  addEventListener("pagehide", () => {
    for (const secret of document.querySelectorAll("[data-shown-once]")) secret.textContent = "It was shown only once.";
  });
})();
