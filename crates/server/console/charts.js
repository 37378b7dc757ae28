// Bars, and the radar chart of a profile.

import { h } from "./dom.js";

const AXES = [[0, -1, "middle"], [1, 0, "start"], [0, 1, "middle"], [-1, 0, "end"]];
const STEP = 24;

/** `parts` are amounts with their tones. The text beside a bar says the same, so it is hidden from screen readers. */
export function bar(parts, whole) {
  const part = ([amount, tone]) => {
    const element = h(`span.${tone}`);
    element.style.width = `${Math.min(100, (100 * amount) / (whole || 1))}%`;
    return element;
  };
  return h("div.bar", { "aria-hidden": "true" }, parts.map(part));
}

/** What is unknown has no point, for one at the centre would say that it is low. */
export function radar(ratings) {
  const points = (pairs) => pairs.map(([[x, y], level]) => `${x * level * STEP},${y * level * STEP}`).join(" ");
  const known = ratings.map((it, place) => [AXES[place], it.level]).filter(([, level]) => level);
  return h("svg.radar", { viewBox: "-260 -150 520 300", role: "img", "aria-label": "The four ratings, from 1 to 5" },
    [1, 2, 3, 4, 5].map((level) => [h("polygon.grid", { points: points(AXES.map((axis) => [axis, level])) }), h("text.dim", { x: 5, y: 12 - level * STEP }, level)]),
    h("path.grid", { d: `M0 ${-5 * STEP}V${5 * STEP}M${-5 * STEP} 0H${5 * STEP}` }),
    h("polygon.shape", { points: points(known) }),
    known.map(([[x, y], level]) => h("circle", { cx: x * level * STEP, cy: y * level * STEP, r: 4 })),
    ratings.map((it, place) => {
      const [x, y, anchor] = AXES[place];
      return h("text", { x: x * 128, y: y * 135 + 4, "text-anchor": anchor }, `${it.dimension.replace("_", " ")}: ${it.level ?? "unknown"}`);
    }));
}
