// Keeps a person's decisions about the cards of review.html, and saves them as corrections or as a table of labels.
const byId = id => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const inUse = new Map(settings.inUse);
const known = new Set(settings.labels);
const cards = [...document.querySelectorAll(".card")].map(element => {
  const card = JSON.parse(element.dataset.card);
  const key = card.source || card.digest ? `${card.source}\n${card.digest}` : card.label;  // As in cards.py.
  return { ...card, key, element, input: element.querySelector("input") };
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

// Returns the action and the new label that a decision comes to. Keeping a picture leaves its correction as it is.
function effect({ key, action, newLabel }) {
  if (action === "drop" || action === "relabel") return [action, newLabel];
  return (action !== "undo" && inUse.get(key)) || ["keep", ""];
}

// Only a change is saved. So looking at a picture never takes back what someone else has decided about it.
const isUnsaved = decision => String(effect(decision)) !== String(decision.saved);

function decide(card, action, newLabel = "") {
  const { key, source, label, digest } = card;
  const saved = decisionOf(card).saved ?? effect({ key });
  remember(`decision ${key}`, { key, source, label, digest, action, newLabel, saved });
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

function typed(card) {
  const label = card.input.value.trim().normalize("NFC");
  if (label && isValid(label)) decide(card, "relabel", label);
  else decide(card, "");
}

function showCard(card) {
  const decision = decisionOf(card), { element, input } = card;
  const isAccepted = decision.action === "relabel" && decision.newLabel === card.suggestion;
  if (decision.action) element.dataset.action = decision.action;
  else delete element.dataset.action;
  for (const button of element.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === (isAccepted ? "accept" : decision.action));
  }
  if (input && input !== document.activeElement && (decision.action || isValid(input.value.trim()))) {
    input.value = decision.newLabel ?? "";
  }
  const problem = input?.value && !isValid(input.value.trim()) ? "Give a plain number, such as 1234.5." : "";
  element.querySelector(".notice").textContent = problem || newClasses(decision).map(noticeAbout).join(" ");
}

function show() {
  cards.forEach(showCard);
  const keys = new Set(cards.map(card => card.key));
  const seen = [...keys].filter(key => decisionOf({ key }).action).length;
  const unsaved = stored("decision").filter(isUnsaved);
  const risk = isRemembered ? "" : " This browser cannot remember them, so save before you leave.";
  byId("progress").textContent = `${seen} of ${keys.size} looked at, ${unsaved.length} to save.${risk}`;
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

const classesOf = card => classesIn(card.label || card.suggestion);

// A set stays whole if any of its pictures passes, since they are judged side by side.
function filter() {
  const [name, split] = [byId("class-filter").value, byId("split-filter").value];
  const passes = card => (!name || classesOf(card).includes(name)) && (!split || card.split === split)
    && !(byId("open-filter").checked && decisionOf(card).action);
  const unit = card => card.element.closest(".set") ?? card.element;
  const passing = new Set(cards.filter(passes).map(unit));
  for (const card of cards) unit(card).hidden = !passing.has(unit(card));
}

// A leading apostrophe stops a spreadsheet from running a cell as a formula. shardmill/text.py has the same rule.
const cell = text => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

function correctionsFile(time, decisions) {
  const rows = decisions.filter(isUnsaved).map(one => [one.source, one.label, ...effect(one), one.digest]);
  const lines = [["source", "label", "action", "new_label", "digest"], ...rows].map(row => row.map(cell).join(",") + "\r\n");
  return { name: `review-${time}.csv`, text: "\ufeff" + lines.join("") };  // The mark tells Excel that it is UTF-8.
}

function labelsFile(time, decisions) {
  const value = { class: String, tags: classesIn, number: Number }[settings.target];
  const rows = decisions.filter(one => one.action === "relabel").map(one => ({ path: one.source, label: value(one.newLabel) }));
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
  const time = new Date().toISOString().replace(/[-:.]/g, ""), decisions = stored("decision");
  const file = (settings.savesLabels ? labelsFile : correctionsFile)(time, decisions);
  download(file);
  remember(settings.savesLabels ? "file labels" : `file ${file.name}`, file);
  for (const one of decisions) remember(`decision ${one.key}`, { ...one, saved: effect(one) });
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

function move(card, step) {
  const visible = cards.filter(one => one.element.offsetParent);
  const next = visible[visible.indexOf(card) + step] ?? card;
  next.element.focus({ preventScroll: true });
  next.element.scrollIntoView({ block: "nearest" });
}

function choose(card, action) {
  if (action === "accept") decide(card, "relabel", card.suggestion);
  else decide(card, action);
}

const ACTION_KEYS = { a: "accept", k: "keep", d: "drop", t: "undo" };

function pressed(card, event) {
  const key = event.key.toLowerCase(), isTyping = event.target === card.input;
  const button = card.element.querySelector(`button[value=${ACTION_KEYS[key] ?? "none"}]:not([hidden])`);
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (isTyping) {
    if (key !== "enter" && key !== "escape") return;
    move(card, key === "enter" ? 1 : 0);
  } else if (button) {
    choose(card, button.value);
    move(card, 1);
  } else if (key === "arrowright" || key === "arrowleft") move(card, key === "arrowright" ? 1 : -1);
  else if (key === "r" && card.input) card.input.select();
  else if (key === "enter" && event.target === card.element) enlarge(card);
  else return;
  event.preventDefault();
}

for (const card of cards) {
  const { element, input } = card, [action, newLabel] = inUse.get(card.key) ?? [];
  if (action) element.querySelector(".in-use").textContent = action === "drop" ? "Dropped" : `Relabelled as ${newLabel}`;
  element.querySelector("[value=undo]").hidden = !action;
  for (const button of element.querySelectorAll("button")) {  // A second click clears the decision.
    button.onclick = () => choose(card, button.getAttribute("aria-pressed") === "true" ? "" : button.value);
  }
  element.querySelector("img")?.addEventListener("click", () => enlarge(card));
  element.addEventListener("keydown", event => pressed(card, event));
  element.addEventListener("focusin", () => element.matches(":focus-visible, :has(:focus-visible)") && element.scrollIntoView({ block: "nearest" }));
  input?.addEventListener("input", () => typed(card));
}

for (const [id, names] of [["labels", known], ["class-filter", cards.flatMap(classesOf)], ["split-filter", cards.map(card => card.split)]]) {
  const options = [...new Set(names)].filter(Boolean).sort().map(name => new Option(name, name));
  byId(id).append(...options);
  byId(id).hidden = !options.length;
}
for (const id of ["class-filter", "split-filter", "open-filter"]) byId(id).addEventListener("change", filter);
byId("save").addEventListener("click", save);
addEventListener("storage", () => { load(); show(); });
addEventListener("beforeunload", event => !isRemembered && !byId("save").disabled && event.preventDefault());
new ResizeObserver(() => document.documentElement.style.setProperty("--bar-height", `${byId("bar").offsetHeight}px`)).observe(byId("bar"));
load();
show();
