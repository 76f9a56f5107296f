// The file list. A folder is read only while it is open, a page at a time.

import { arrange, byId, element, isWithin, nameOf, sentence, visible } from "./dom.js";
import { ask, isPassing } from "./server.js";

export const ROOT = ".";
const MAX_OPEN_FOLDERS = 100;
const REST_MS = 150; // between two readings of a folder that keeps changing

export class Tree {
  folders = new Map(); // the open ones, by path
  selected = null; // a row
  #handlers;

  // handlers: open(path), changed(), rename(), remove().
  constructor(handlers) {
    this.#handlers = handlers;
    const list = byId("tree");
    list.onclick = ({ target }) => this.#press(target.closest("[role=treeitem]"));
    list.onkeydown = (event) => this.#onKey(event);
    list.addEventListener("focusin", ({ target }) => target !== list && this.#select(target));
    this.folders.set(ROOT, { list, pages: 1, rows: new Map() });
  }

  // The selected entry: {path, type}.
  get chosen() {
    return this.selected?.isConnected && this.selected.dataset.type !== "more" ? this.selected.dataset : null;
  }

  async refresh(path) {
    const folder = this.folders.get(path);
    if (!folder) return;
    folder.isStale = true;
    if (folder.isReading) return;
    folder.isReading = true;
    for (let isAnswered = true; folder.isStale && isAnswered; ) {
      folder.isStale = false;
      isAnswered = await this.#read(path, folder);
      folder.isStale ||= !isAnswered;
      await new Promise((resolve) => setTimeout(resolve, REST_MS));
    }
    folder.isReading = false;
  }

  async #read(path, folder) {
    let [entries, answer] = [[], { next_cursor: "" }];
    for (let page = 0; page < folder.pages && answer.next_cursor !== undefined; page++) {
      answer = await ask("folder", { path, cursor: answer.next_cursor });
      if (answer.error && isPassing(answer.error)) return false;
      entries = entries.concat(answer.entries ?? []);
    }
    if (this.folders.get(path) !== folder) return true;
    entries.sort((one, other) => (other.type === "folder") - (one.type === "folder"));
    if (answer.next_cursor) entries.push({ path, type: "more" });

    const before = folder.rows;
    folder.rows = new Map();
    for (const entry of entries) {
      const key = `${entry.type} ${entry.path}`;
      folder.rows.set(key, before.get(key) ?? row(entry));
      before.delete(key);
    }
    const hadFocus = byId("tree").contains(document.activeElement);
    const remark = answer.error?.message ?? (entries.length ? "" : "Empty");
    arrange(folder.list, remark ? [element("li", { role: "none" }, sentence(remark))] : [...folder.rows.values()]);
    for (const gone of before.values()) if (gone.dataset.type === "folder") this.#forget(gone.dataset.path);
    if (!this.selected?.isConnected) {
      const near = folder.list.closest("[role=treeitem]") ?? this.#rows()[0];
      this.#select(null, near);
      if (hadFocus) near?.focus();
    }
    return true;
  }

  #rows() {
    return [...byId("tree").querySelectorAll("[role=treeitem]")];
  }

  // The Tab key stops at one row only.
  #select(item, stop = item) {
    for (const other of byId("tree").querySelectorAll("[tabindex='0']")) {
      Object.assign(other, { tabIndex: -1, ariaSelected: null });
    }
    this.selected = item;
    if (item) item.ariaSelected = "true";
    if (stop) stop.tabIndex = 0;
    this.#handlers.changed();
  }

  #press(item) {
    if (!item) return;
    item.focus({ preventScroll: true });
    const { path, type } = item.dataset;
    if (type === "more") {
      this.folders.get(path).pages += 1;
      this.refresh(path);
    } else if (type !== "folder") this.#handlers.open(path);
    else if (this.folders.has(path)) this.#forget(path);
    else this.#expand(item);
  }

  #expand(item) {
    const { path } = item.dataset;
    if (this.folders.size >= MAX_OPEN_FOLDERS) {
      this.#forget([...this.folders.keys()].find((other) => other !== ROOT && !isWithin(path, other)));
    }
    const list = item.appendChild(element("ul", { role: "group" }));
    item.ariaExpanded = "true";
    this.folders.set(path, { list, pages: 1, rows: new Map() });
    this.refresh(path);
    this.#handlers.changed();
  }

  #forget(top) {
    for (const [path, { list }] of this.folders) {
      if (!isWithin(path, top)) continue;
      list.parentNode.ariaExpanded = "false";
      list.remove();
      this.folders.delete(path);
    }
    this.#handlers.changed();
  }

  #onKey(event) {
    const item = event.target;
    const rows = this.#rows();
    const go = (other) => {
      other?.focus({ preventScroll: true });
      other?.firstChild.scrollIntoView({ block: "nearest" });
    };
    const step = (by) => go(rows[rows.indexOf(item) + by]);
    const action = {
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      Home: () => go(rows[0]),
      End: () => go(rows.at(-1)),
      ArrowRight: () => (item.ariaExpanded === "false" ? this.#press(item) : item.ariaExpanded && step(1)),
      ArrowLeft: () => (item.ariaExpanded === "true" ? this.#press(item) : go(item.parentNode.closest("li"))),
      Enter: () => this.#press(item),
      " ": () => this.#press(item),
      F2: this.#handlers.rename,
      Delete: this.#handlers.remove,
    }[event.key];
    if (!action || !rows.includes(item) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}

function row({ path, type }) {
  const label = element("span", {}, type === "more" ? "Show more" : visible(nameOf(path)));
  const item = element("li", { role: "treeitem", tabIndex: -1, ariaLabel: label.textContent }, label);
  Object.assign(item.dataset, { path, type });
  if (type === "folder") item.ariaExpanded = "false";
  return item;
}
