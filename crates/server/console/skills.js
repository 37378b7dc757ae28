// Skills and servers, and how their new versions are doing.

import { can, get, isTeam, path, post } from "./api.js";
import { bar } from "./charts.js";
import { button, card, count, dialog, field, form, h, heading, link, note, shortHash, submit, table, tag } from "./dom.js";
import { place } from "./place.js";

const conduct = (it) => it.runs > 0 && [count(it.runs, "run"), h("small", `${it.runs_with_refusals} with refusals, ${it.runs_with_errors} with errors`)];
const revokeLink = (hash) => can("responder") && link("revoke", { target: hash }, "Revoke…");

/** An order whose outcome is only a word from each machine. */
const order = (page, route, body) => async () => {
  const { machines } = await post(route, body);
  if (machines.length && machines.every((it) => it.error)) throw new Error(machines[0].error);
  return page.again({ message: isTeam() ? `sent to ${count(machines.length, "machine")}` : machines[0].result.message });
};

function takenBack(page, revoked, disabled) {
  const undo = (text, route, body) => can("responder") && ((it) => button(text, order(page, route, body(it)), "", text + JSON.stringify(it)));
  return h("div.columns",
    card("Revoked", table(revoked, { What: (it) => [h("code", it.id), h("small", it.why)], Action: undo("Lift", "/revocations/lift", (it) => ({ target: it.id })) }, "Nothing is revoked.")),
    card("Disabled tools and secrets", table(disabled, { What: (it) => h("code", it), Action: undo("Enable", "/tools", (tool) => ({ tool, disabled: false })) }, "Nothing is disabled.")));
}

async function ofMachine(page) {
  const { workspace, routes, choosers } = await place(page);
  const { versions, revoked, disabled } = await get(`${routes}/rollouts`, { workspace });
  const STEPS = { staged: ["start", "promote", "back"], canary: ["hold", "promote", "back"], "rolled-back": ["start"] };
  const WORDS = { start: "Start", hold: "Hold", promote: "Promote", back: "Roll back" };
  const steer = (it, how) => async () => page.again(await post(`${routes}/rollouts`, { name: `${it.kind}:${it.name}`, for_user: it.scope === "user", how }, { workspace }));
  const progress = (it) => it.state === "canary" && [bar([[it.clean, "good"]], it.clean_runs_needed), h("small", `${it.clean} of ${it.clean_runs_needed} clean runs; for ${it.share}% of runs`)];
  return {
    choosers, revoked, disabled,
    versions: table(versions, {
      Name: (it) => [h("strong", it.name), h("small", `${it.kind}, of the ${it.scope}`)],
      Version: (it) => [it.version, h("small", shortHash(it.hash))],
      State: (it) => [tag(it.state), h("small", it.reason)],
      Rollout: progress,
      Conduct: (it) => [conduct(it), it.reach.map((what) => h("small", `it ${what}`))],
      Review: (it) => [it.publisher ? `signed by ${it.publisher}` : "unsigned", it.findings > 0 && h("small", count(it.findings, "finding")), h("small", it.state !== "revoked" && revokeLink(it.hash))],
      Action: can("publisher") && ((it) => (STEPS[it.state] ?? []).map((how) => button(WORDS[how], steer(it, how), "", how + it.hash))),
    }, "Nothing was admitted here. `scabbard skill add` and `scabbard mcp add` do that."),
  };
}

async function ofFleet(page) {
  const [{ approved, seen, revoked, only_approved }, machines] = await Promise.all([get("/skills"), get("/machines")]);
  const spread = (version) => seen.find((it) => it.hash === version.hash);
  const having = (version) => Object.values(spread(version)?.machines ?? {}).reduce((a, b) => a + b, 0);
  const version = (it) => [spread(it)?.version, " ", shortHash(it.hash), h("small", `on ${count(having(it), "machine")}`)];
  const roll = (name, text, how) => button(text, async () => (await dialog(`${text}: ${name}?`, h("p", "Every machine follows at once."), text)) && page.again(await post(path`/skills/${name}/${how}`)), "", how + name);
  const approve = async ({ name, hash, source, share }) => page.again(await post(path`/skills/${name}`, { hash, source, share: share ? Number(share) : null }));
  const { name, hash } = page.values;
  return [
    only_approved && note("info", "Machines may use only the skills that are approved here."),
    card("Approved for the fleet", table(Object.entries(approved), {
      Skill: ([name]) => h("strong", name),
      Stable: ([, it]) => version(it.stable),
      Canary: ([, it]) => it.canary && version(it.canary),
      Share: ([, it]) => it.canary && [bar([[it.share, "warn"]], 100), h("small", `${it.share}% of machines`)],
      Action: can("publisher") && (([name, it]) => (it.canary ? [roll(name, "Promote", "promote"), roll(name, "Roll back", "back")] : roll(name, "Remove", "remove"))),
    }, "No skill is approved yet."),
    can("publisher") && form("row", approve, field("Name", "name", { required: true, value: name }), field("Hash", "hash", { required: true, value: hash, placeholder: "sha256:…" }),
      field("Source, for machines to fetch", "source", { placeholder: "A git URL or an archive" }), field("Canary share, in %", "share", { type: "number", min: 0, max: 100 }), submit("Approve"))),
    card("In use on the machines", table(seen, {
      Skill: (it) => h("strong", it.name),
      Version: (it) => [it.version, " ", shortHash(it.hash)],
      Machines: (it) => Object.entries(it.machines).map(([state, many]) => h("p", tag(state), ` on ${many}`)),
      Conduct: conduct,
      Action: (it) => h("div.row", can("publisher") && link("skills", { name: it.name, hash: it.hash }, "Approve…"), revokeLink(it.hash)),
    }, "No machine has a skill of its user's.")),
    takenBack(page, revoked.map((id) => ({ id })), [...new Set(machines.flatMap((it) => it.disabled))]),
  ];
}

export async function skills(page) {
  const about = "An update goes to a few first, and is promoted or rolled back by how it behaves.";
  if (isTeam()) {
    const one = page.later(() => ofMachine(page), (it) => [h("div.row", it.choosers), it.versions]);
    return [heading("Skills", about), await ofFleet(page), card("On one machine", one)];
  }
  const { choosers, versions, revoked, disabled } = await ofMachine(page);
  return [heading("Skills and servers", about, choosers), card("Versions", versions), takenBack(page, revoked, disabled)];
}
