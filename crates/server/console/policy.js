// The policy pack: editing it, seeing what would change, and publishing it.

import { can, get, post } from "./api.js";
import { ago, area, button, card, check, count, dialog, eventLink, field, fill, form, h, heading, link, note, submit, table, tag, titled } from "./dom.js";

const EXAMPLE = `@id("production")
@ask("a change to production")
@approver("responder") @not_requester
forbid (principal, action == Action::"net.write", resource == Host::"deploy.example.com");`;

function changed(it) {
  const about = `${count(it.total, "verdict")} of ${it.decisions} would change, in the latest ${count(it.runs, "run")}.`;
  return [
    note(it.total ? "warn" : "good", about, it.inexact > 0 && ` For ${it.inexact}, a rule tests something that is kept only as a hash.`),
    it.total > 0 && table(it.changed, {
      Action: (one) => [eventLink(one.event, h("code", one.resource)), h("small", one.action)],
      Was: (one) => tag(one.before),
      "Would be": (one) => [tag(one.after), h("small", one.approver && `for the role ${one.approver.role}`)],
      Rule: (one) => h("code", one.rule),
      When: (one) => ago(one.time),
    }),
  ];
}

export async function policy(page) {
  const [{ pack, history }, playbooks] = await Promise.all([get("/policy", { version: page.values.version }), get("/playbooks")]);
  const { terms } = pack;
  const result = h("div.stack");
  async function preview({ rules, settings, max_silence, allow_observe, only_approved_skills, name, text, ...rest }) {
    const armed = Object.entries(rest).filter(([key]) => key.startsWith("arm ")).map(([key]) => [key.slice(4), rest[`text ${key.slice(4)}`]]);
    const playbooks = Object.fromEntries([...armed, ...(name ? [[name, text]] : [])]);
    const next = { rules, settings, max_silence, allow_observe: !!allow_observe, only_approved_skills: !!only_approved_skills, playbooks };
    const publish = async () => {
      if (!(await dialog("Publish this policy?", h("p", "It reaches every connected machine at once, and the runs that are going there."), "Publish"))) return;
      const said = await post("/policy", next);
      if (page.values.version) page.go({ version: "" });
      return page.again(said);
    };
    await post("/policy/preview", next).then(
      (it) => fill(result, card(titled("What would change", button("Publish", publish, "primary")), changed(it))),
      (error) => fill(result, note("bad", error.message)),
    );
    result.scrollIntoView({ block: "nearest" });
  }
  const playbook = (it) => h("div", check(it.name, `arm ${it.name}`, Object.hasOwn(terms.playbooks, it.name)),
    can("admin") && h("details", h("summary.dim", "Edit"), area("TOML", `text ${it.name}`, terms.playbooks[it.name] ?? it.text, 12)));
  const editor = form("stack", preview,
    area("Rules, in Cedar. They can only forbid or ask.", "rules", terms.rules, 11, EXAMPLE),
    area("Settings, as in a scabbard.toml. They can only narrow.", "settings", terms.settings, 3, 'pack = "strict"'),
    h("div.row", field("A machine tightens after a silence of", "max_silence", { value: terms.max_silence, required: true }),
      check("Allow --observe", "allow_observe", terms.allow_observe), check("Only approved skills", "only_approved_skills", terms.only_approved_skills)),
    h("h3", "Playbooks that machines watch for"),
    h("div.columns", playbooks.map(playbook), can("admin") && h("details", h("summary", "Add one"), field("Name", "name"), area("TOML", "text", "", 12))),
    can("admin") && h("div", submit("Preview", "")));
  editor.addEventListener("input", () => fill(result));
  if (!can("admin")) [...editor.elements].forEach((it) => (it.type === "checkbox" ? (it.disabled = true) : (it.readOnly = true)));
  return [
    heading("Policy", "The organisation's layer. No setting or flag on a machine loosens it."),
    pack.version !== history[0].version && note("info", `This is version ${pack.version}. To go back to it, publish it again.`),
    card(`Version ${pack.version}`, editor),
    result,
    card("Versions", table(history, { Version: (it) => link("policy", { version: it.version }, it.version), Change: (it) => it.change, By: (it) => it.by, When: (it) => ago(it.time) })),
  ];
}
