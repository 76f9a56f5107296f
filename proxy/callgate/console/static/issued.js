// A browser may keep a page that was left, and the Back button would then show the key again.
"use strict";
addEventListener("pagehide", () => (document.getElementById("key").textContent = "The key was shown only once."));
