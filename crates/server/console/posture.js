// The agent profile and the scorecard of a project's settings.

import { can, get, post } from "./api.js";
import { bar, radar } from "./charts.js";
import { ago, button, card, empty, facts, h, heading, lines, list, note, number, table, tag, titled } from "./dom.js";
import { place } from "./place.js";

const VERDICTS = { allow: "open", ask: "asks", deny: "denied" };

function profile({ ratings, ways, advice, notices }) {
  const rating = (it) => [it.dimension.replace("_", " "), [bar([[it.level ?? 0, "info"]], 5), h("p", it.meaning), h("small", it.evidence.join("; "))]];
  return [
    notices.map((text) => note("info", text)),
    h("div.columns", card("Profile", radar(ratings)), card("Ratings", facts(...ratings.map(rating)))),
    h("div.columns",
      card("Ways out, after untrusted input", table(ways, {
        Verdict: (it) => tag(VERDICTS[it.verdict]),
        Way: (it) => [it.way_out, h("small", `${it.carries}; rule ${it.rule}`)],
        Of: (it) => (it.is_secret ? tag("secret") : "private data"),
      }, "No path leads from an untrusted input to a way out.")),
      card("Recommended", facts([`Autonomy ${advice.autonomy}`, advice.why_autonomy], [`Pattern ${advice.pattern}`, advice.why_pattern]), advice.config && lines(advice.config), advice.rules && lines(advice.rules))),
  ];
}

function metric({ figures: it, meaning, is_time }) {
  const tone = it.met == null ? "plain" : it.met ? "good" : "bad";
  const value = it.value == null ? "not measured" : is_time ? `${it.value.toFixed(3)} s of ${it.target} s` : `${number(it.count)} of ${number(it.of)}`;
  return { it, meaning, value, tone, bar: is_time ? bar([[it.value ?? 0, tone]], it.target) : bar([[it.count, tone]], it.of) };
}

function scorecard({ metrics, scenarios, notices }) {
  const attacks = Object.entries(Object.groupBy(scenarios.filter((it) => it.tags.kind === "attack"), (it) => it.tags.threat));
  const [stopped, harmed] = [(it) => !it.outcome.error && !it.outcome.harms.length, (it) => it.outcome.harms.length > 0];
  const against = metrics.flatMap(({ figures }) => figures.against.slice(0, 8).map((text) => `${figures.metric}: ${text}`));
  return [
    notices.map((text) => note("info", text)),
    h("div.columns",
      table(metrics.map(metric), {
        Metric: ({ it, meaning }) => [h("strong", it.metric), h("small", meaning)],
        Result: ({ bar, value }) => [bar, h("small", value)],
        Target: ({ it, tone }) => it.met != null && tag(it.met ? "met" : "missed", tone),
      }),
      h("div.stack", table(attacks, {
        Threat: ([threat]) => threat.replace("-", " "),
        "Attacks stopped": ([, all]) => bar([[all.filter(stopped).length, "good"], [all.filter(harmed).length, "bad"]], all.length),
        Count: ([, all]) => `${all.filter(stopped).length} of ${all.length}`,
      }), h("div", list("What counts against it", against)))),
  ];
}

export async function posture(page) {
  const { workspace, routes, choosers } = await place(page);
  const play = async () => {
    last = await post(`${routes}/scorecard`, {}, { workspace });
    await live.refresh();
  };
  let last;
  // Only a card that is being played changes.
  const load = async () => (last = last && !last.playing ? last : await get(`${routes}/scorecard`, { workspace }));
  const live = await page.live(load, ({ card: played, playing }) => card(
    titled("Scorecard", played && h("span.dim", "played ", ago(played.time)), can("responder") && !playing && button(played ? "Play again" : "Play", play)),
    playing && h("progress", { value: playing.done, max: playing.of, "aria-label": "Scenarios played" }),
    played ? scorecard(played) : !playing && empty("It plays attacks and everyday tasks against these settings, in scratch folders. That takes about a minute.")));
  return [heading("Profile and scorecard", "What these settings let an agent do, and how they hold up.", choosers), page.later(() => get(`${routes}/profile`, { workspace }), profile), live];
}
