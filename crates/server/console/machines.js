// An organisation's machines.

import { can, get, path, post, remove } from "./api.js";
import { ago, button, card, dialog, field, form, h, heading, lines, link, submit, table, tag, tile } from "./dom.js";

async function enrol({ owner, lifetime }) {
  const { token, expires } = await post("/enrolments", { owner, lifetime });
  const commands = `scabbard team join ${location.origin} --token ${token}\nscabbard team link`;
  await dialog(`For a machine of ${owner}`, [lines(commands), h("p.dim", "The token works once, and is shown only now. It ends ", ago(expires))]);
}

export async function machines(page) {
  const drop = (it) => async () =>
    (await dialog(`Remove ${it.name}?`, h("p", "Its events stay. It keeps the last policy, and tightens once it has been out of touch for long enough."), "Remove"))
    && live.refresh(await remove(path`/machines/${it.id}`));
  const load = async () => [await get("/machines"), (await get("/policy")).pack.version];
  const live = await page.live(load, ([all, version]) => [
    h("div.tiles",
      tile(all.filter((it) => it.connected).length, "connected", "good"),
      tile(all.filter((it) => !it.connected).length, "away", "warn"),
      tile(all.filter((it) => it.pack !== version).length, "without the latest policy", "bad")),
    card(null, table(all, {
      Machine: (it) => [link("runs", { text: it.name }, it.name), h("small", it.version && `Scabbard ${it.version}`)],
      Owner: (it) => it.owner,
      Link: (it) => (it.connected ? tag("connected") : [tag("away", "warn"), h("small", ago(it.seen))]),
      Policy: (it) => it.pack > 0 && tag(`version ${it.pack}`, it.pack === version ? "plain" : "bad"),
      Going: (it) => it.going,
      Problems: (it) => it.problems.map((text) => h("small", text)),
      Action: can("admin") && ((it) => button("Remove", drop(it), "danger", it.id)),
    }, "No machine has joined yet.")),
  ]);
  const adding = form("row", enrol, field("Its owner, as they sign in here", "owner", { required: true, placeholder: "ada@example.com" }), field("The token lasts", "lifetime", { value: "1d" }), submit("Make a token"));
  return [heading("Machines", "Each decides by itself, and sends its events while its link is up."), live, can("admin") && card("Add a machine", adding)];
}
