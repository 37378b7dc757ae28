// One run: its timeline, its graph and its changes.

import { can, download, get, isTeam, path } from "./api.js";
import { changes } from "./changes.js";
import { address, ago, button, card, check, count, cut, empty, eventLink, facts, h, heading, labels, link, note, runLink, tag } from "./dom.js";
import { graphOfRun, outcomeOf } from "./graph.js";
import { stateTag, stopButton } from "./runs.js";

const PAGE = 200;
const SHOWN_ALREADY = new Set(["v", "run", "seq", "prev", "action", "resource"]);

const clock = (time) => (isNaN(Date.parse(time)) ? "" : new Date(time).toLocaleTimeString("en-GB"));

function entry(event, run, chosen) {
  const isTurn = event.id === run.turned?.id;
  const outcome = event.label ?? outcomeOf(event);
  const why = [event.decision !== "allow" && event.reason, event.approver && `by ${event.approver}`, event.status != null && `status ${event.status}`];
  const members = () => Object.entries(event).filter(([name]) => !SHOWN_ALREADY.has(name))
    .map(([name, value]) => [name, h("code", typeof value === "string" ? value : JSON.stringify(value))]);
  const origin = ["provenance", run.machine && link("provenance", { machine: run.machine, what: event.id }, "What led to this")];
  const ontoggle = ({ target }) => target.children.length > 1 || target.append(facts(origin, ...members()));
  const classes = [event.labels.includes("untrusted") && "late", isTurn && "turn", String(event.seq) === chosen && "chosen"];
  return h(["li", ...classes.filter(Boolean)].join("."),
    isTurn && h("strong", "The run turned untrusted here"),
    h("details", { ontoggle }, h("summary",
      h("time.dim.mono", { title: event.time }, clock(event.time)), h("span", outcome && tag(outcome)), h("span.dim", event.action),
      h("span", h("code", cut(event.resource, 400)), h("small", why.filter(Boolean).join("; "))))));
}

async function timeline(page, run) {
  const { all, from, at } = page.values;
  const [events, nothing] = [h("ol.timeline"), empty("There is no event here.")];
  let [after, room] = [Number(from ?? 0), PAGE];
  const more = button("Show more", () => ((room += PAGE), load()));
  async function load() {
    const start = after;
    const found = room > 0 ? await get(path`/runs/${run.id}/events`, { after, key: !all, limit: room }) : [];
    if (start !== after) return;
    if (!run.turned && found.some((event) => event.label === "untrusted")) Object.assign(run, await get(path`/runs/${run.id}`));
    events.append(...found.filter((event) => event.seq > after).map((event) => entry(event, run, at)));
    [after, room] = [Math.max(after, found.at(-1)?.seq ?? 0), room - found.length];
    [more.hidden, nothing.hidden] = [room > 0, events.children.length > 0];
  }
  await load();
  if (run.state !== "finished") page.every(load);
  const jump = (text, seq) => link("run", { id: run.id, all, from: seq > 0 && String(seq) }, text);
  const tools = h("div.row.spread",
    check("Show reads, results and the model's traffic too", "all", !!all, (event) => page.go({ all: event.target.checked && "true" })),
    h("div.row", from && jump("Start", 0), run.events > PAGE && jump("End", run.events - PAGE / 2)));
  return card(null, tools, events, nothing, h("div", more));
}

export async function run(page) {
  const { id, tab = "timeline" } = page.values;
  let found;
  const head = await page.live(async () => (found = await get(path`/runs/${id}`)), (it) => [
    heading(cut(it.task ?? it.command, 100) || "A pruned run", null,
      button("Export", () => download("/export/ocsf", { run: it.id }, `${it.id}.ocsf.jsonl`)),
      can("responder") && !it.upkeep && button("Revoke…", () => void (location.hash = address("revoke", { target: it.id, machine: isTeam() && it.machine }))),
      stopButton(it, (result) => head.refresh(result))),
    card(null, facts(
      ["Run", h("div.row", h("code", it.id), !(it.upkeep && it.state !== "finished") && stateTag(it), labels(it.labels), h("span.dim", count(it.events, "event")))],
      ["Command", it.task && h("code", cut(it.command, 600))],
      ["Started", it.started && [ago(it.started), it.user && ` by ${it.user}`, isTeam() && ` on ${it.machine_name}`, it.workspace && [" in ", h("code", it.workspace)]]],
      ["Nested in", it.parent && runLink(it.parent)],
    )),
    it.turned && note("warn", `Untrusted since ${clock(it.turned.time)}, when it took in `, eventLink(it.turned.id, h("code", cut(it.turned.resource, 200)))),
  ]);
  const tabs = { timeline: "Timeline", graph: found.machine && "Provenance", changes: can("responder") && found.machine && "Changes" };
  const tabLink = ([name, title]) => title && h("a", { href: address("run", { id, tab: name }), "aria-current": name === tab && "page" }, title);
  const body = { graph: graphOfRun, changes }[tab] ?? timeline;
  return [head, h("nav.tabs", { "aria-label": "Views of the run" }, Object.entries(tabs).map(tabLink)), await body(page, found)];
}
