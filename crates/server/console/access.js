// Who may do what, and the tenant's other settings.

import { get, me, path, post, put, remove } from "./api.js";
import { ago, area, button, card, check, count, dialog, field, form, h, heading, lines, link, list, note, submit, table, tag } from "./dom.js";

const ROLES = ["viewer", "approver", "publisher", "responder", "admin"];

const write = (roles) => Object.entries(roles).map(([name, all]) => `${name} = ${all.join(", ")}`).join("\n");

function read(text) {
  const pair = (line) => {
    const [, name, roles] = /^(.+)=([^=]+)$/.exec(line) ?? [];
    if (!name) throw new Error(`Write "${line}" as NAME = ROLE, ROLE.`);
    return [name.trim(), roles.split(/[\s,]+/).filter(Boolean)];
  };
  return Object.fromEntries(text.split(/\r?\n/).filter((line) => line.trim()).map(pair));
}

function settings(page, { provider, people, groups, webhook, retention }) {
  const save = async ({ people, groups, webhook, retention, ...provider }) =>
    page.again(await put("/settings", { provider: provider.issuer ? provider : null, people: read(people), groups: read(groups), webhook: webhook || null, retention: retention || null }));
  const own = (title, name, fallback, more) => field(title, name, { value: provider?.[name] ?? fallback, ...more });
  return form("stack", save,
    h("p.dim", "Register ", h("code", `${location.origin}/signin/${me.tenant}/callback`), " with your OpenID Connect provider."),
    h("div.row", own("Issuer", "issuer", "", { type: "url" }), own("Client id", "client_id"), own("Client secret", "client_secret", "", { type: "password", placeholder: provider && "unchanged" })),
    h("div.row", own("Scopes", "scopes", "openid email profile"), own("The claim with the name", "name_claim", "email"), own("The claim with the groups", "groups_claim", "groups")),
    h("div.row", area("Roles by name", "people", write(people), 3, "ada@example.com = admin"), area("Roles by group", "groups", write(groups), 3, "security = approver, responder")),
    h("div.row", field("A webhook for alerts and asks", "webhook", { value: webhook, type: "url" }), field("Keep events for", "retention", { value: retention, placeholder: "ever; or such as 90d" })),
    h("div", submit("Save")));
}

async function verify() {
  const { chains, events, findings } = await post("/verify");
  const faults = list("Faults", findings.map((it) => `${it.run}: ${it.message}`));
  await dialog("The stored ledger", faults || note("good", `It verifies: ${count(chains, "chain")} with ${count(events, "event")}.`));
}

export async function access(page) {
  const [tokens, saved] = await Promise.all([get("/tokens"), get("/settings")]);
  async function issue({ name, lifetime, ...roles }) {
    const { token } = await post("/tokens", { name, lifetime, roles: Object.keys(roles) });
    await dialog(`A token for ${name}`, [lines(token), h("p.dim", "It is shown only now.")]);
    await page.again();
  }
  const withdraw = (it) => async () =>
    (await dialog(`End this ${it.kind} of ${it.name}?`, h("p", "Sessions that began with it end too."), "End it")) && page.again(await remove(path`/tokens/${it.id}`));
  return [
    heading("Access", "Every change here is in the ledger.", link("run", { id: "admin" }, "Administrative acts"), button("Verify the ledger", verify)),
    card("Tokens and sessions", table(tokens, {
      Name: (it) => it.name,
      Kind: (it) => it.kind,
      Roles: (it) => it.roles.map((role) => tag(role, "info")),
      Ends: (it) => ago(it.expires),
      Action: (it) => button("End", withdraw(it), "danger", it.id),
    }, "There is none."),
    form("row", issue, field("Name", "name", { required: true }), field("It lasts", "lifetime", { value: "30d" }), ROLES.map((role) => check(role, role, role === "viewer")), submit("Make a token"))),
    card("Single sign-on and other settings", settings(page, saved)),
  ];
}
