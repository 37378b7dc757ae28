// The frame around the pages, and the way from an address to a page.

import { access } from "./access.js";
import { can, get, isTeam, me, post, takeProof } from "./api.js";
import { approvals } from "./approvals.js";
import { address, button, fill, h, heading, note } from "./dom.js";
import { provenance } from "./graph.js";
import { incidents } from "./incidents.js";
import { machines } from "./machines.js";
import { memory } from "./memory.js";
import { policy } from "./policy.js";
import { posture } from "./posture.js";
import { revoke } from "./revoke.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { skills } from "./skills.js";

const EVERY = 1500;
const THEME = "scabbard-theme";
const PAGES = {
  runs: { title: "Runs", show: runs },
  run: { title: "Run", show: run, under: "runs" },
  approvals: { title: "Approvals", show: approvals, count: "asks" },
  provenance: { title: "Provenance", show: provenance },
  memory: { title: "Memory", show: memory, role: "responder" },
  skills: { title: "Skills", show: skills },
  revoke: { title: "Revoke", show: revoke, role: "responder" },
  incidents: { title: "Incidents", show: incidents, count: "alerts" },
  posture: { title: "Profile and scorecard", show: posture },
  machines: { title: "Machines", show: machines, team: true },
  policy: { title: "Policy", show: policy, team: true },
  access: { title: "Access", show: access, team: true, role: "admin" },
};

const [pages, trouble, content] = [h("nav.pages", { "aria-label": "Pages" }), h("div.stack"), h("div.stack")];
/** The page that is shown, and what it wants done every moment. */
let current = { name: "", ticks: [] };

function showPages() {
  const shown = Object.entries(PAGES).filter(([, it]) => !it.under && (!it.team || isTeam()) && (!it.role || can(it.role)));
  const here = PAGES[current.name]?.under ?? current.name;
  const entry = ([name, it]) => [
    name === "machines" && h("hr"),
    h("a", { href: address(name), "data-key": name, "aria-current": name === here && "page" }, it.title, me[it.count] > 0 && h("span.count", me[it.count])),
  ];
  const state = JSON.stringify([here, me]);
  if (pages.state !== state) Object.assign(fill(pages, shown.map(entry)), { state });
  document.title = `${me.asks ? `(${me.asks}) ` : ""}${PAGES[current.name]?.title ?? ""} · Scabbard`;
}

/**
 * A page gets the values of its address, and:
 * - `live(load, draw)`, an element that is drawn anew whenever what is loaded changes;
 * - `later(load, draw)`, one that is drawn once, with no wait for it;
 * - `every(work)`, `go(values)` and `again()`.
 */
async function showPage(keepsPlace) {
  const [name, query] = location.hash.slice(2).split(/\?(.*)/s);
  const own = (current = { name: Object.hasOwn(PAGES, name) ? name : "runs", ticks: [] });
  const values = Object.fromEntries(new URLSearchParams(query));
  const page = {
    values,
    every: (work) => own.ticks.push(work),
    go: (changes) => void (location.hash = address(own.name, { ...values, ...changes })),
    again: async (result) => (own === current && (await showPage(true)), result),
    later(load, draw) {
      const element = h("div.stack", h("p.dim", "Loading…"));
      load().then((value) => fill(element, draw(value))).catch((error) => fill(element, note("bad", error.message)));
      return element;
    },
    async live(load, draw) {
      const element = h("div.stack");
      let last;
      element.refresh = async (result) => {
        const value = await load();
        if (last !== (last = JSON.stringify(value))) fill(element, draw(value));
        return result;
      };
      await element.refresh();
      own.ticks.push(element.refresh);
      return element;
    },
  };
  showPages();
  const parts = await PAGES[own.name].show(page).catch((error) => [heading(PAGES[own.name].title), note("bad", error.message)]);
  if (own !== current) return;
  fill(content, parts);
  if (keepsPlace !== true) content.querySelector("h1")?.focus();
  if (keepsPlace !== true) content.querySelector(".chosen")?.scrollIntoView({ block: "center" });
}

/** A tab in the background keeps only its title up to date. */
async function tick() {
  try {
    Object.assign(me, await get("/me"));
    showPages();
    if (!document.hidden) await Promise.all(current.ticks.map((work) => work()));
    fill(trouble);
  } catch (error) {
    if (error.status === 401) return location.assign("/signin");
    if (trouble.textContent !== error.message) fill(trouble, note("bad", error.message));
  }
  setTimeout(tick, document.hidden ? EVERY * 3 : EVERY);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

async function begin() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  await takeProof();
  Object.assign(me, await get("/me"));
  const signOut = () => post("/signout").then(() => location.assign("/signin"));
  const who = h("div", h("strong", me.name), h("p.dim", isTeam() ? `${me.tenant}: ${me.roles.join(", ")}` : "on this machine"));
  document.body.prepend(
    button("Skip to the content", () => content.querySelector("h1").focus(), "skip"),
    h("header.side", h("div.brand", h("img", { src: "/assets/icon.svg", alt: "", width: 26, height: 26 }), "Scabbard"), pages,
      h("div.who", who, h("div.row", button("Theme", switchTheme), button("Sign out", signOut)))),
    h("main.stack", trouble, content),
  );
  addEventListener("hashchange", showPage);
  await showPage();
  setTimeout(tick, EVERY);
}

begin().catch((error) => (error.status === 401 ? location.assign("/signin") : document.body.append(note("bad", error.message))));
