// The parts that pages are made of. Text only ever becomes a text node, and the page's policy forbids any other way.

const SVG = new Set(["svg", "g", "rect", "path", "text", "title", "polygon", "circle"]);
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const TONES = {
  good: "allow allowed active stable running added done connected denied released",
  warn: "untrusted ask asks asked quarantined canary staged modified interrupted pending escalation",
  bad: "deny refused revoked rolled-back withheld deleted failed open ledger",
  secret: "secret",
  info: "pinned playbook rollout",
};

/** Spells out what would be invisible, or would turn the text around. */
export const visible = (text) => String(text).replace(HIDDEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

const nodes = (children) =>
  children.flat(9).filter((it) => it != null && it !== false && it !== "").map((it) => (it instanceof Node ? it : visible(it)));

/** `h("td.dim", {title}, "text")`. The attributes may be left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Replaces the content, and keeps the keyboard's place if a part with the same key is there again. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...nodes(children));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
  return element;
}

export const address = (page, values = {}) => {
  const query = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return `#/${page}${query && "?"}${query}`;
};
export const link = (page, values, ...children) => h("a", { href: address(page, values), "data-key": address(page, values) }, ...children);
export const runLink = (id) => link("run", { id }, h("code.short", id));
export function eventLink(id, text) {
  const [run, seq] = id.split("-");
  return link("run", { id: run, all: "true", from: seq > 20 && String(seq - 20), at: seq }, text);
}
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(word)) ?? "plain";
export const tag = (word, tone = toneOf(word)) => h(`span.tag.${tone}`, word);
export const labels = (all) => all.filter((label) => label !== "private").map((label) => tag(label));
export const note = (tone, ...children) => h(`p.note.${tone}`, { role: tone === "bad" ? "alert" : null }, ...children);
export const empty = (text) => h("p.empty", text);
export const number = (value) => Number(value).toLocaleString("en");
export const count = (value, noun, nouns = `${noun}s`) => `${number(value)} ${value === 1 ? noun : nouns}`;
export const cut = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);
export const shortHash = (hash) => h("code.short", { title: hash }, hash.replace("sha256:", "").slice(0, 12));
export const heading = (title, about, ...tools) =>
  h("div.row.spread", h("div", h("h1", { tabindex: -1 }, title), about && h("p.dim", about)), h("div.row", tools));
export const card = (title, ...children) => h("section.card", title && (title instanceof Node ? title : h("h2", title)), children);
export const titled = (title, ...tools) => h("div.row.spread", h("h2", title), h("div.row", tools));
export const list = (title, items) => items.length > 0 && [h("h3", title), h("ul", items.map((item) => h("li", item)))];
export const tile = (value, text, tone, href) => h(`${href ? "a" : "div"}.card.tile.${value ? tone : ""}`, { href }, h("strong", number(value)), text);

/** Pairs of a name and a value. One with no value is left out. */
export const facts = (...pairs) =>
  h("dl.facts", pairs.filter(([, value]) => nodes([value]).length).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** `columns` maps each title to what a row shows under it. */
export function table(rows, columns, nothing) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const body = rows.map((row) => h("tr", shown.map(([title, cell]) => h("td", { "data-title": title }, cell(row)))));
  const head = h("thead", h("tr", shown.map(([title]) => h("th", { scope: "col", "data-title": title }, title))));
  return rows.length ? h("div.scroll", h("table", head, h("tbody", body))) : empty(nothing);
}

function since(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => Math.abs(seconds) >= size) ?? [1, "second"];
  return isNaN(seconds) ? "" : new Intl.RelativeTimeFormat("en", { style: "short" }).format(-Math.round(seconds / size) || -0, unit);
}
export const ago = (time) => h("time.ago.short", { datetime: time, title: time }, since(time));
setInterval(() => document.querySelectorAll("time.ago").forEach((it) => fill(it, since(it.dateTime))), 5000);

export const lines = (text, toneOfLine = () => "") =>
  h("pre", { tabindex: 0 }, text.replace(/\r?\n$/, "").split(/\r?\n/).map((line) => h(`span.${toneOfLine(line)}`, line)));
export const patch = (text) => lines(text, (line) => ({ "+": "good", "-": "bad", "@": "info" })[line[0]] ?? "");

const toasts = h("div.toasts", { "aria-live": "polite" });
document.body.append(toasts);

export function toast(text, tone = "good") {
  const shown = toasts.appendChild(note(tone, text));
  setTimeout(() => shown.remove(), tone === "good" ? 5000 : 12000);
}

/** Shows the message of the work's result, or its error. */
async function attempt(control, work) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    const result = await work();
    if (result?.message) toast(result.message);
  } catch (error) {
    toast(error.message, "bad");
  }
  control.ariaBusy = null;
}

export const button = (text, work, kind = "", key = text) =>
  h(`button.${kind}`, { type: "button", "data-key": key, onclick: (event) => attempt(event.currentTarget, work) }, text);

/** `work` gets the fields by their names. */
export function form(kind, work, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(event.target, () => work(Object.fromEntries(new FormData(event.target, event.submitter))));
  };
  return h(`form.${kind}`, { onsubmit }, ...children);
}

export const submit = (text, kind = "primary", attributes = {}) => h(`button.${kind}`, attributes, text);
export const field = (title, name, attributes = {}) =>
  h("label.field", h("span", title), h("input", { name, autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...attributes }));
export const area = (title, name, value, rows, placeholder) =>
  h("label.field", h("span", title), Object.assign(h("textarea", { name, rows, placeholder, spellcheck: "false" }), { value }));
export const check = (title, name, checked, onchange = () => {}) => h("label.check", h("input", { type: "checkbox", name, checked, onchange }), title);
export const choice = (title, name, options, chosen, onchange = () => {}) =>
  h("label.field", h("span", title), h("select", { name, onchange }, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));

/** Resolves to whether the person chose `verb`. Without a verb it only shows something. */
export function dialog(title, content, verb) {
  const choices = [h("button", { value: "", autofocus: true }, verb ? "Cancel" : "Close"), verb && h("button.primary", { value: "yes" }, verb)];
  const box = h("dialog", { "aria-label": title }, h("div.stack", h("h2", title), content, h("form.row", { method: "dialog" }, choices)));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => box.addEventListener("close", () => (box.remove(), resolve(box.returnValue === "yes"))));
}
