// Keeps a person's decisions about the cards of review.html, and saves them as corrections or as a table of labels.
const byId = id => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const inUse = new Map(settings.inUse);
const known = new Set(settings.labels);
const cards = [...document.querySelectorAll(".card")].map(element => {
  const card = JSON.parse(element.dataset.card);
  const key = card.source || card.digest ? `${card.source}\n${card.digest}` : card.label;  // As in cards.py.
  const [input, groupInput] = element.querySelectorAll("input");
  return { ...card, key, element, input, groupInput };
});

// Each decision is stored by itself, so that two tabs cannot overwrite each other's.
const PREFIX = `shardmill ${settings.id} `;
const memory = new Map();
let isRemembered = true;

function load() {
  try {
    for (const name of Object.keys(localStorage).filter(name => name.startsWith(PREFIX))) {
      memory.set(name.slice(PREFIX.length), JSON.parse(localStorage.getItem(name)));
    }
  } catch {
    isRemembered = false;
  }
}

function remember(name, value) {
  memory.set(name, value);
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    isRemembered = false;
  }
}

const stored = kind => [...memory].filter(([name]) => name.startsWith(`${kind} `)).map(([, value]) => value);
const decisionOf = card => memory.get(`decision ${card.key}`) ?? {};

// Returns the action, the new label and any group that a decision comes to. Keeping an image leaves its correction as
// it is. Of a prediction, only a label or a drop is saved.
function effect({ key, action, newLabel, group }) {
  if (settings.savesLabels && action === "relabel") return [action, newLabel, group ?? ""];
  if (action === "drop" || action === "relabel") return [action, newLabel];
  return (action !== "undo" && inUse.get(key)) || ["keep", ""];
}

// Keeping is saved only if it is a change, so it never takes back what someone else has decided. A new drop or label is
// always saved, since another page may have taken an equal one back.
const isUnsaved = one => (one.isNew && effect(one)[0] === one.action && one.action !== "keep") || String(effect(one)) !== String(one.saved);

// A decision about an image that has left the page is not saved, since someone else may have decided about it since.
const keys = new Set(cards.map(card => card.key));
const toSave = () => stored("decision").filter(one => keys.has(one.key) && isUnsaved(one));

const undoable = [];  // Each entry is a card and the decision that it had before.
let edited = null;  // The entry of the box that is being typed in. All its letters count as one decision.

function decide(card, action, newLabel = "") {
  const { key, source, label, digest, fields } = card, before = decisionOf(card);
  if (edited?.card !== card) undoable.push({ card, before });
  const group = card.groupInput?.value.trim().normalize("NFC"), saved = before.saved ?? effect({ key });
  remember(`decision ${key}`, { key, source, label, digest, fields, action, newLabel, group, saved, isNew: true });
  show();
}

function undo() {
  const { card, before } = undoable.pop() ?? {};
  if (!card) return;
  edited = null;
  const { action = "", newLabel = "", group = "", isNew = false } = before;
  remember(`decision ${card.key}`, { ...decisionOf(card), action, newLabel, group, isNew });
  if (card.input) card.input.value = newLabel;
  if (card.groupInput) card.groupInput.value = group;
  focus(card);
  show();
}

function classesIn(label) {
  if (settings.target === "number") return [];
  if (settings.target === "class") return [label].filter(Boolean);
  try {
    if (label.startsWith("[")) return JSON.parse(label).map(String);
  } catch { /* Then it is plain text. */ }
  return label.split(/[,;|]/).map(tag => tag.trim()).filter(Boolean);
}

function editDistance(first, second) {
  let row = [...Array(second.length + 1).keys()];
  for (let down = 0; down < first.length; down++) {
    const above = row;
    row = [down + 1];
    for (let across = 0; across < second.length; across++) {
      row.push(Math.min(row[across] + 1, above[across + 1] + 1, above[across] + (first[down] !== second[across])));
    }
  }
  return row.at(-1);
}

const notices = new Map();
function noticeAbout(name) {
  if (!notices.has(name)) {
    const distances = settings.labels.map(label => editDistance(name.toLowerCase(), label.toLowerCase()));
    const least = Math.min(...distances);
    const hint = least <= Math.min(2, name.length / 2) ? ` Did you mean “${settings.labels[distances.indexOf(least)]}”?` : "";
    notices.set(name, `“${name}” would be a new class.${hint}`);
  }
  return notices.get(name);
}

const newClasses = ({ action, newLabel }) => action === "relabel" ? classesIn(newLabel).filter(name => !known.has(name)) : [];
const isValid = label => settings.target !== "number" || /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(label);

function typed(card, box) {
  const label = card.input.value.trim().normalize("NFC"), { action = "", newLabel } = decisionOf(card);
  if (box === card.groupInput) decide(card, action, newLabel);
  else if (label && isValid(label)) decide(card, "relabel", label);
  else decide(card, "");
  edited = undoable.at(-1);
}

function showCard(card) {
  const decision = decisionOf(card), { element, input } = card;
  const isAccepted = decision.action === "relabel" && decision.newLabel === card.suggestion;
  if (decision.action) element.dataset.action = decision.action;
  else delete element.dataset.action;
  for (const button of element.querySelectorAll(":scope > button")) {
    button.setAttribute("aria-pressed", button.value === (isAccepted ? "accept" : decision.action));
  }
  if (input && input !== document.activeElement && (decision.action || isValid(input.value.trim()))) {
    input.value = decision.newLabel ?? "";
  }
  if (card.groupInput && card.groupInput !== document.activeElement) card.groupInput.value = decision.group ?? "";
  const problem = input?.value && !isValid(input.value.trim()) ? "Give a plain number, such as 1234.5." : "";
  element.querySelector(".notice").textContent = problem || newClasses(decision).map(noticeAbout).join(" ");
}

function show() {
  cards.forEach(showCard);
  const seen = [...keys].filter(key => decisionOf({ key }).action).length;
  const unsaved = toSave(), elsewhere = stored("decision").filter(isUnsaved).length - unsaved.length;
  const others = elsewhere ? ` This page does not save your ${elsewhere} about images that are not on it.` : "";
  const risk = isRemembered ? "" : " This browser cannot remember them, so save before you leave.";
  byId("progress").textContent = `${seen} of ${keys.size} looked at, ${unsaved.length} to save.${others}${risk}`;
  byId("save").disabled = !unsaved.length;
  byId("new-labels").textContent = [...new Set(unsaved.flatMap(newClasses))].slice(0, 3).map(noticeAbout).join(" ");
  const files = stored("file").sort((one, other) => one.name.localeCompare(other.name));
  byId("saved-files").replaceChildren(...files.map(file => {
    const item = document.createElement("li"), button = item.appendChild(document.createElement("button"));
    button.textContent = `Download ${file.name} again`;
    button.onclick = () => download(file);
    return item;
  }));
}

const classesOf = card => [...classesIn(card.label), ...classesIn(card.suggestion), ...card.doubted];

const filters = ["class-filter", "split-filter", "open-filter", "two-labels-filter"].map(byId);
const stateOf = control => control.type === "checkbox" ? "checked" : "value";

// A duplicate set stays whole if any of its images passes, since they are judged side by side.
function filter() {
  const choices = filters.map(control => control[stateOf(control)]), [name, split, onlyOpen, onlyTwoLabels] = choices;
  remember(`filters ${location.pathname}`, choices);
  const passes = card => (!name || classesOf(card).includes(name)) && (!split || card.split === split)
    && !(onlyOpen && decisionOf(card).action) && (card.has_two_labels || !onlyTwoLabels);
  const unit = card => card.element.closest(".set") ?? card.element;
  const passing = new Set(cards.filter(passes).map(unit));
  for (const card of cards) unit(card).hidden = !passing.has(unit(card));
  if (current && unit(current).hidden) makeCurrent(cards.find(passes) ?? current);
}

// A leading apostrophe stops a spreadsheet from running a cell as a formula. shardmill/text.py has the same rule.
const cell = text => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

function correctionsFile(time, decisions) {
  const rows = decisions.map(one => [one.source, one.label, ...effect(one), one.digest]);
  const lines = [["source", "label", "action", "new_label", "digest"], ...rows].map(row => row.map(cell).join(",") + "\r\n");
  return { name: `review-${time}.csv`, text: "\ufeff" + lines.join("") };  // The mark tells Excel that it is UTF-8.
}

function labelsFile(time, decisions) {
  const value = { class: String, tags: classesIn, number: Number }[settings.target];
  const rows = decisions.map(({ source, digest, fields, action, newLabel, group }) => (
    // A label of null takes an earlier one back.
    {
      path: source, digest, label: action === "relabel" ? value(newLabel) : null, ...fields,
      group: group || fields?.group, dropped: action === "drop" || undefined,
    }
  ));
  // ASCII reads the same under any --table_encoding that another input needs, except UTF-16.
  const escaped = character => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");
  const text = rows.map(row => JSON.stringify(row) + "\n").join("").replace(/[^\0-\x7f]/g, escaped);
  return { name: `labels-${time}.jsonl`, text };
}

function download({ name, text }) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
}

// Files apply in the order of their names, so the name is the time in UTC.
function save() {
  const time = new Date().toISOString().replace(/[-:.]/g, ""), decisions = toSave();
  if (!decisions.length) return;
  const file = (settings.savesLabels ? labelsFile : correctionsFile)(time, decisions);
  download(file);
  remember(`file ${file.name}`, file);
  for (const one of decisions) remember(`decision ${one.key}`, { ...one, saved: effect(one), isNew: false });
  show();
}

function enlarge(card) {
  const dialog = byId("enlarged"), [image, caption] = dialog.children;
  const thumbnail = card.element.querySelector("img")?.src ?? "";
  const showThumbnail = () => {
    image.onerror = null;
    image.src = thumbnail;
    caption.textContent = `${card.source}, as stored. The browser cannot open the original.`;
  };
  if (card.element.matches(".drawn")) {  // The original would lack the boxes or the mask.
    showThumbnail();
    caption.textContent = `${card.source}, as stored.`;
  } else if (card.original) {
    image.onerror = showThumbnail;
    image.src = card.original;
    caption.textContent = `${card.source}, the whole file as it is today.`;
  } else {
    showThumbnail();
  }
  dialog.showModal();
}

function focus(card) {
  card.element.focus({ preventScroll: true });
  card.element.scrollIntoView({ block: "nearest" });
}

function neighbour(card, step) {
  const visible = cards.filter(one => one.element.offsetParent);
  return visible[visible.indexOf(card) + step] ?? card;
}

// Only one card is in the order of Tab, so the bar is a few presses away.
function setTabStops(card, isCurrent) {
  for (const control of [card.element, ...card.element.querySelectorAll(":scope > button, input")]) control.tabIndex = isCurrent ? 0 : -1;
}

let current = cards[0];
function makeCurrent(card) {
  setTabStops(current, false);
  setTabStops(current = card, true);
}

function choose(card, action) {
  edited = null;
  if (action === "accept") decide(card, "relabel", card.suggestion);
  else decide(card, action);
}

// The page completes a label itself, because the browser's own list would take Escape and Enter for itself.
let completions = [];
function complete(card, text) {
  const start = settings.target === "tags" ? text.replace(/[^,;|]*$/, "").replace(/.$/, "$& ") : "";
  const last = text.slice(start.trimEnd().length).trim().toLowerCase();
  const found = last ? settings.labels.filter(label => label.toLowerCase().includes(last)) : [];
  found.sort((one, other) => one.toLowerCase().indexOf(last) - other.toLowerCase().indexOf(last));
  completions = found.slice(0, 5).map(label => start + label);
  byId("completions").replaceChildren(...completions.map((label, place) => {
    const button = Object.assign(document.createElement("button"), { textContent: found[place], tabIndex: -1 });
    button.onpointerdown = event => event.preventDefault();  // The box keeps the focus.
    button.onclick = () => fill(card, label);
    return button;
  }));
  if (completions.length) card.input.after(byId("completions"));
}

function fill(card, label) {
  card.input.value = label;
  typed(card, card.input);
}

// A key that types a character never decides anything: it goes into the card's box. So every command needs Ctrl.
function pressed(card, event) {
  if (isCommand(event) || event.isComposing) return;
  const { key, target } = event, isInBox = target.matches("input");
  if (!isInBox && ([...key].length === 1 && key !== " " || ["Dead", "Process"].includes(key))) return card.input?.select();
  if (key === "Escape" && isInBox) {
    if (edited?.card === card) undo();
    else focus(card);
  } else if (key === "Enter" && isInBox) {
    if (!event.repeat) goOn(card, target === card.groupInput ? "groupInput" : "input");
  } else if (key === "Enter" && target === card.element) enlarge(card);
  else if (key === "ArrowDown" && target === card.input && completions.length) {
    fill(card, completions[(completions.indexOf(target.value) + 1) % completions.length]);
  } else if (!isInBox && (key === "ArrowRight" || key === "ArrowLeft")) focus(neighbour(card, key === "ArrowRight" ? 1 : -1));
  else return;
  event.preventDefault();
}

function goOn(card, box) {
  const next = neighbour(card, 1);
  edited = null;
  focus(next);
  next[box]?.select();
}

const isCommand = event => (event.ctrlKey || event.metaKey) && !event.altKey;  // AltGr, which types, is Ctrl with Alt.
const ACTION_KEYS = { enter: "accept", k: "keep", d: "drop", b: "undo" };

function pressedAnywhere(event) {
  // On a layout without Latin letters, the key's place says which letter is meant.
  const key = (/^[a-z]+$/i.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  if (!isCommand(event) || !(key in ACTION_KEYS || key === "z" || key === "s")) return;
  event.preventDefault();
  if (event.repeat || event.shiftKey || byId("enlarged").open) return;  // A key that is held down decides once.
  if (key === "s") save();
  else if (key === "z") undo();
  else if (current?.element.contains(event.target) && current.element.querySelector(`[value=${ACTION_KEYS[key]}]:not([hidden])`)) {
    focus(current);
    choose(current, ACTION_KEYS[key]);
    goOn(current);
  }
}

for (const card of cards) {
  const { element } = card, [action, newLabel] = inUse.get(card.key) ?? [];
  if (action) element.querySelector(".in-use").textContent = action === "drop" ? "Dropped" : `Relabelled as ${newLabel}`;
  element.querySelector("[value=undo]").hidden = !action;
  for (const button of element.querySelectorAll("button")) {  // A second click clears a decision that is not saved yet.
    button.onclick = () => {
      focus(card);  // On the button, a space in the next label would click it again.
      choose(card, button.getAttribute("aria-pressed") === "true" && decisionOf(card).isNew ? "" : button.value);
    };
  }
  for (const box of element.querySelectorAll("input")) {
    box.addEventListener("input", () => {
      typed(card, box);
      if (box === card.input) complete(card, box.value);
    });
    box.addEventListener("blur", () => {
      edited = null;
      completions = [];
    });
  }
  element.querySelector("img")?.addEventListener("click", () => enlarge(card));
  element.addEventListener("keydown", event => pressed(card, event));
  element.addEventListener("focusin", () => {
    byId("completions").replaceChildren();
    makeCurrent(card);
    if (element.matches(":focus-visible, :has(:focus-visible)")) element.scrollIntoView({ block: "nearest" });
  });
  setTabStops(card, card === current);
}

for (const [id, names] of [["class-filter", cards.flatMap(classesOf)], ["split-filter", cards.map(card => card.split)]]) {
  const options = [...new Set(names)].filter(Boolean).sort().map(name => new Option(name, name));
  byId(id).append(...options);
  byId(id).hidden = !options.length;
}
for (const control of filters) control.addEventListener("change", filter);
addEventListener("keydown", pressedAnywhere);
// The browser's own undo, however it is asked for, would cut a letter off whichever label was typed last.
addEventListener("beforeinput", event => event.inputType.startsWith("history") && event.preventDefault());
byId("save").addEventListener("click", save);
addEventListener("storage", () => { load(); show(); });
addEventListener("beforeunload", event => !isRemembered && !byId("save").disabled && event.preventDefault());
new ResizeObserver(() => document.documentElement.style.setProperty("--bar-height", `${byId("bar").offsetHeight}px`)).observe(byId("bar"));
load();
for (const [place, choice] of (memory.get(`filters ${location.pathname}`) ?? []).entries()) {
  const control = filters[place];
  control[stateOf(control)] = choice;
  if (control.selectedIndex < 0) control.selectedIndex = 0;  // Today's page lacks that class.
}
filter();
show();
