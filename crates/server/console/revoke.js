// Revokes something, after showing how far that reaches.

import { isTeam, post } from "./api.js";
import { undone } from "./changes.js";
import { button, card, check, dialog, empty, eventLink, field, fill, form, h, heading, list, note, runLink, submit, tag, tile, titled } from "./dom.js";
import { outcomes, safely } from "./outcomes.js";
import { targetChooser } from "./place.js";

function reach(it, isDone) {
  const run = (one) => [runLink(one.id), ` ${one.reason} `, one.stopped && tag(isDone ? "stopped" : "will be stopped", "bad")];
  const parts = [
    list("Versions", it.withdrawn),
    list(isDone ? "Tokens and secrets that are void" : "Tokens and secrets that become void", it.voided.map((one) => [`the ${one.kind} `, h("code", one.id), " of run ", runLink(one.run)])),
    list("Exposed runs", it.runs.map(run)),
    list(isDone ? "Memory that is quarantined" : "Memory that will be quarantined", it.entries.map((one) => [h("code", one.source), ` in ${one.workspace}`])),
    it.files.map((some) => undone(some, isDone ? "Files that were put back" : "Files that will be put back")),
    list("Requests that cannot be called back", it.sent.map((one) => eventLink(one.id, h("code", one.resource)))),
    list("Secrets to rotate", it.secrets.map((one) => [h("code", one.name), `: ${one.advice}`])),
    list("Runs that only might have been exposed, and are left alone", it.maybe.map(run)),
    it.notices.map((text) => note("info", text)),
  ];
  return parts.flat(9).some(Boolean) ? parts : empty("Nothing derives from it.");
}

function totals({ machines }) {
  const sum = (part) => machines.reduce((all, it) => all + safely(() => Number(part(it.result)) || 0, 0), 0);
  return h("div.tiles",
    tile(sum((it) => it.runs.length), "exposed runs", "warn"),
    tile(sum((it) => it.runs.filter((run) => run.stopped).length), "to stop", "bad"),
    tile(sum((it) => it.entries.length), "memory entries", "secret"),
    tile(sum((it) => it.files.reduce((all, some) => all + some.total, 0)), "changes to undo", "info"));
}

export async function revoke(page) {
  const result = h("div.stack");
  async function preview({ target, machine, repair }) {
    const send = (dry_run) => post("/revocations", { target, machine: machine || null, repair: !!repair, dry_run });
    const foreseen = await send(true);
    const commit = async () => {
      const what = h("p", h("code", target), isTeam() && (machine ? " on one machine" : " on every machine, those that are away too"), repair && ", with a repair of files");
      if (!(await dialog("Revoke this?", what, "Revoke"))) return;
      fill(result, titled("Revoked"), outcomes(page, await send(false), (it) => reach(it, true)));
    };
    const mayGoOn = isTeam() || foreseen.machines[0].result;
    fill(result, mayGoOn && [titled("What this would reach", button("Revoke", commit, "primary")), totals(foreseen)], outcomes(page, foreseen, (it) => reach(it, false)));
  }
  const about = "A run, a URL or host, SERVER/TOOL, a memory entry, a secret's name, or skill:NAME@VERSION";
  const asking = form("stack", preview,
    h("div.row", field(about, "target", { value: page.values.target, required: true }), await targetChooser(page)),
    h("div.row.spread", check("Also undo the exposed runs' changes to files", "repair"), submit("Preview the reach", "")));
  // What can be confirmed is always what the form says.
  asking.addEventListener("input", () => fill(result));
  if (page.values.target) preview(page.values).catch((error) => fill(result, note("bad", error.message)));
  return [heading("Revoke", "Take back a source, with all that came of it. Nothing changes before you have seen the reach."), card(null, asking), result];
}
