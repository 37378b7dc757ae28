// The provenance graph. Causes stand to the left of what they led to.

import { can, get, isTeam, path } from "./api.js";
import { card, cut, empty, eventLink, facts, field, fill, form, h, heading, link, note, submit, toneOf, visible } from "./dom.js";
import { place } from "./place.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [236, 46, 44, 10];
const MOST_EFFECTS = 14;

export const outcomeOf = (event) => event.decision && (event.held ? "asked" : event.decision === "allow" ? "allowed" : "refused");

function tone(node) {
  if (node.kind === "input") return / \(secret\)$/.test(node.text) ? "secret" : / \(untrusted\)$/.test(node.text) ? "warn" : "plain";
  return node.tone ?? { run: "info", effect: "info", file: "info", entry: "secret", intent: "good" }[node.kind] ?? "plain";
}

/** Gives each node a column and a row. A node stands midway between the first and the last that led to it. */
function lay(story, effects) {
  const [nodes, edges] = [[], []];
  let rows = 0;
  const visit = (node, column) => {
    const before = node.before.map((it) => visit(it, column - 1));
    const placed = { node, column, row: before.length ? (before[0].row + before.at(-1).row) / 2 : rows++ };
    nodes.push(placed);
    edges.push(...before.map((it) => [it, placed]));
    return placed;
  };
  const root = visit(story, 0);
  effects.forEach((node, place) => edges.push([root, nodes[nodes.push({ node, column: 1, row: root.row + place - (effects.length - 1) / 2 }) - 1]]));
  const [left, top] = ["column", "row"].map((axis) => Math.min(...nodes.map((it) => it[axis])));
  nodes.forEach((it) => Object.assign(it, { x: 2 + (it.column - left) * (WIDTH + ACROSS), y: 2 + (it.row - top) * (HEIGHT + DOWN) }));
  return { nodes, edges };
}

function about(node, { machine, workspace }) {
  const [isEvent, isRun, isEntry] = [/^[0-9a-f]+-\d+$/.test(node.id), node.kind === "run", node.kind === "entry"];
  const what = node.kind === "file" ? node.text : (isEvent || isRun || isEntry) && node.id;
  const source = node.kind === "input" && /^[A-Z]+ (\S+)/.exec(node.text)?.[1];
  const target = source || ((isRun || isEntry) && node.id);
  const links = [
    what && link("provenance", { machine, workspace, what }, "What led to this"),
    isEvent && eventLink(node.id, "Show in the timeline"),
    isRun && link("run", { id: node.id, tab: "graph" }, "What came of this run"),
    target && can("responder") && link("revoke", { target, machine: isTeam() && !source && machine }, "Revoke…"),
  ];
  return [facts([node.kind, h("code", node.text)], ["id", node.id && h("code", node.id)]), h("div.row", links.filter(Boolean).map((it, place) => [place > 0 && "·", it]))];
}

function draw(story, effects, where) {
  const { nodes, edges } = lay(story, effects);
  const chosen = h("section.card", { "aria-live": "polite" }, h("p.dim", "Choose a box to read all of it, and to go on from there. An input came before; it is not a proven cause."));
  const box = ({ node, x, y }) => {
    const choose = ({ currentTarget }) => {
      drawing.querySelectorAll("g").forEach((it) => it.setAttribute("aria-pressed", it === currentTarget));
      fill(chosen, about(node, where));
    };
    const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose(event));
    return h(`g.${tone(node)}`, { tabindex: 0, role: "button", "aria-label": visible(`${node.kind}: ${node.text}`), onclick: choose, onkeydown },
      h("title", node.text), h("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      h("text.kind", { x: x + 11, y: y + 18 }, node.title ?? node.kind), h("text", { x: x + 11, y: y + 35 }, cut(visible(node.text), 30)));
  };
  const edge = ([from, to]) => {
    const [x, y, end] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    return h("path.edge", { d: `M${x} ${y}C${x + ACROSS / 2} ${y} ${x + ACROSS / 3} ${end} ${to.x} ${end}m-6 -3.5l6 3.5l-6 3.5` });
  };
  const [width, height] = [Math.max(...nodes.map((it) => it.x)) + WIDTH + 2, Math.max(...nodes.map((it) => it.y)) + HEIGHT + 2];
  const drawing = h("svg.graph", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The provenance graph" }, edges.map(edge), nodes.map(box));
  Object.assign(drawing.style, { maxWidth: `${width}px`, minWidth: `${width * 0.72}px`, display: "block", margin: "auto" });
  return [card(null, h("div.scroll", drawing)), chosen];
}

/** A server knows a run's labels and effects even while its machine is away. */
export function graphOfRun(page, run) {
  const load = () => Promise.all([
    get(path`/runs/${run.id}/events`, { key: true, limit: 500 }),
    get(path`/machines/${run.machine}/why`, { what: run.id }).catch((error) => ({ error })),
    can("responder") && !run.parent ? get(path`/runs/${run.id}/diff`).then((it) => it.changes, () => []) : [],
  ]);
  return page.later(load, ([events, told, files]) => {
    const inputs = events.filter((it) => it.label).map((it) => ({ kind: "input", id: it.id, text: `${it.resource} (${it.label})`, before: [] }));
    const story = told.error ? { kind: "run", id: run.id, text: run.command, before: inputs } : told;
    const ofEvent = (it) =>
      it.entry && ["memory.keep", "memory.hold"].includes(it.action) ? { kind: "entry", id: it.entry, title: it.action === "memory.hold" ? "memory, quarantined" : "memory" }
      : it.action === "run.nested" ? { kind: "run", id: it.resource, title: "nested run" }
      : it.decision && !it.held && it.action !== "memory.write" && { kind: "effect", id: it.id, title: `${it.action}, ${outcomeOf(it)}`, tone: toneOf(outcomeOf(it)) };
    const happened = events.filter(ofEvent).map((it) => ({ ...ofEvent(it), text: it.resource }));
    const all = [...happened, ...files.map((it) => ({ kind: "file", title: `file, ${it.change}`, text: it.path, tone: "plain" }))];
    const effects = [...new Map(all.map((it) => [it.title + it.text, it])).values()];
    const rest = effects.splice(MOST_EFFECTS).length;
    if (rest) effects.push({ kind: "note", text: `${rest} more, in the other tabs` });
    return [told.error && note("info", `Earlier runs and memory are left out: ${told.error.message}`), draw(story, effects, run)];
  });
}

export async function provenance(page) {
  const { what } = page.values;
  const where = await place(page);
  const search = form("row", page.go, where.choosers, field("A path, or the id of a run, an event or a memory entry", "what", { value: what, required: true }), submit("Trace"));
  const load = () => get(`${where.routes}/why`, { what, workspace: where.workspace });
  return [
    heading("Provenance", "What led to a file, an effect or a memory, back through earlier runs."),
    card(null, search),
    what ? page.later(load, (story) => draw(story, [], where)) : card(null, empty("Name something to trace, or open a run and its Provenance tab.")),
  ];
}
