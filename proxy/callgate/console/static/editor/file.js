// One open file: what is typed, what it started from, and what has happened to it on disk since.
// Only `#show` replaces the typed text, and only if nothing is unsaved or the person asks for it.

import { element } from "./dom.js";
import { ask, isPassing } from "./server.js";

const ABSENT = "absent";

export class OpenFile {
  area = element("textarea", { spellcheck: false, autocapitalize: "off", autocomplete: "off", readOnly: true });
  version = null; // what the typing started from; null until the file is read
  saved = ""; // that version's text; null if only the version is known
  sample = "\n"; // its line ending and byte-order mark
  identity = ""; // by which it is found after a move
  theirs = null; // a newer version, while there is unsaved typing
  isGone = false;
  isMasked = false;
  isSaving = false;
  isStale = true; // it may have changed, and has not been read since
  unreadable = null; // why it cannot be opened
  failure = null; // why the last save failed
  discarded = null; // the typing that "Take theirs" replaced
  #turn = Promise.resolve();
  #isRefreshWaiting = false;

  // `owner` has changed(file) and mayMove(file, path). `kept` is an earlier result of `keepable`.
  constructor(owner, { path, text, ...kept }) {
    Object.assign(this, { owner, path, ...kept });
    if (text !== undefined) {
      Object.assign(this.area, { value: text, readOnly: false });
      this.saved = null;
    }
    this.area.setAttribute("autocorrect", "off");
    this.area.addEventListener("input", () => owner.changed(this));
  }

  static blank(owner, path) {
    return new OpenFile(owner, { path, text: "", version: ABSENT });
  }

  get isDirty() {
    return this.area.value !== this.saved;
  }

  get isNew() {
    return this.version === ABSENT;
  }

  get canSave() {
    return !this.area.readOnly && !this.theirs && (this.isDirty || this.isGone);
  }

  // The text of a deleted file may be its last copy.
  get wouldBeLost() {
    return this.isDirty || (this.isGone && this.version !== null && !this.area.readOnly);
  }

  get keepable() {
    const { path, version, sample, identity } = this;
    return this.wouldBeLost ? { path, version, sample, identity, text: this.area.value } : { path };
  }

  refresh() {
    if (this.#isRefreshWaiting) return this.#turn;
    this.#isRefreshWaiting = true;
    return this.#inTurn(() => {
      this.#isRefreshWaiting = false;
      return this.#read();
    });
  }

  save() {
    return this.#inTurn(async () => {
      if (!this.canSave) return;
      const { path, sample } = this;
      const text = this.area.value;
      Object.assign(this, { isSaving: true, failure: null });
      this.owner.changed(this);
      const answer = await ask("save", { path, text, sample, version: this.isGone ? ABSENT : this.version });
      this.isSaving = false;
      if (!answer.error) {
        Object.assign(this, answer, { saved: text, isGone: false, unreadable: null, discarded: null });
        return;
      }
      if (answer.error.code === "FILE_CHANGED") await this.#read();
      if (!this.theirs) this.failure = answer.error;
    });
  }

  keepMine() {
    Object.assign(this, { version: this.theirs.version, saved: this.theirs.text, theirs: null });
    this.owner.changed(this);
  }

  takeTheirs() {
    this.discarded = this.area.value;
    this.#adopt(this.theirs);
    this.owner.changed(this);
  }

  bringBack() {
    const mine = this.discarded;
    this.discarded = this.isDirty ? this.area.value : null;
    this.#show(mine);
    this.owner.changed(this);
  }

  // One request at a time, so that an old answer never follows a newer one.
  #inTurn(step) {
    this.#turn = this.#turn.then(step).catch(reportError).then(() => this.owner.changed(this));
    return this.#turn;
  }

  async #read() {
    const { path, identity } = this;
    const known = this.version;
    const version = this.saved === null || this.isMasked ? "" : (known ?? "");
    let found = await ask("file", { path, identity, version });
    this.isStale = Boolean(found.error && isPassing(found.error));
    if (this.isStale) return;
    if (path !== this.path || known !== this.version) return this.#read(); // the person acted meanwhile
    if (!found.error && found.path !== path && !this.owner.mayMove(this, found.path)) {
      found = { error: { code: "NOT_FOUND" } };
    }
    this.isGone = found.error?.code === "NOT_FOUND";
    this.unreadable = this.isGone ? null : (found.error ?? null);
    this.theirs = null;
    if (found.error) {
      this.identity = "";
      return;
    }
    Object.assign(this, { path: found.path, identity: found.identity, sample: found.sample });
    if (found.masked && this.isDirty) this.unreadable = { message: "It now holds a value that is masked for you." };
    else if (found.version === this.version && !found.masked && !this.isMasked) this.saved = found.text ?? this.saved;
    else if (!this.isDirty || found.text === this.area.value) this.#adopt(found);
    else this.theirs = found;
  }

  #adopt({ text, version, masked }) {
    this.#show(text);
    Object.assign(this, { version, saved: text, isMasked: masked, theirs: null, failure: null });
    this.area.readOnly = masked;
  }

  #show(text) {
    const { value, selectionStart, selectionEnd, selectionDirection, scrollTop } = this.area;
    if (text === value) return;
    this.area.value = text;
    const [start, end] = [selectionStart, selectionEnd].map((place) => samePlace(value, text, place));
    this.area.setSelectionRange(start, end, selectionDirection);
    this.area.scrollTop = scrollTop;
  }
}

// Where a place in the old text is in the new one.
function samePlace(old, fresh, place) {
  if (fresh.startsWith(old.slice(0, place))) return place;
  if (fresh.endsWith(old.slice(place))) return fresh.length - (old.length - place);
  for (const reach of [200, 40, 10]) {
    const from = Math.max(place - reach, 0);
    const around = old.slice(from, place + reach);
    const matches = [fresh.indexOf(around, from), fresh.lastIndexOf(around, from)].filter((index) => index >= 0);
    matches.sort((one, other) => Math.abs(one - from) - Math.abs(other - from));
    if (matches.length) return matches[0] + place - from;
  }
  return Math.min(place, fresh.length);
}
