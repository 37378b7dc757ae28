//! The four ratings as a radar chart, in SVG.

use maud::html;

use super::Rating;

/// Each axis's direction, and where its label is anchored.
const AXES: [(i32, i32, &str); 4] = [(0, -1, "middle"), (1, 0, "start"), (0, 1, "middle"), (-1, 0, "end")];
const STEP: i32 = 30;
const STYLE: &str = "svg{color-scheme:light dark;background:Canvas;font:14px system-ui,sans-serif}text{fill:CanvasText;dominant-baseline:middle}\
.grid{fill:none;stroke:#8886}.scale{font-size:10px;opacity:.7}.agent{fill:#3b82f644;stroke:#3b82f6;stroke-width:2}circle{fill:#3b82f6}";

pub fn radar(ratings: &[Rating]) -> String {
    let point = |(x, y, _): (i32, i32, &str), level: i32| format!("{},{} ", x * level * STEP, y * level * STEP);
    // What is unknown has no point, for one at the centre would say that it is low.
    let known =
        Vec::from_iter(AXES.into_iter().zip(ratings).filter_map(|(axis, it)| Some((axis, i32::from(it.level?)))));
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox="-320 -195 640 390" width="640" height="390" role="img" {
            title { "The agent's profile" }
            style { (STYLE) }
            @for level in 1..=5 {
                polygon.grid points=(AXES.map(|axis| point(axis, level)).concat()) {}
                text.scale x="6" y=(-level * STEP + 9) { (level) }
            }
            path.grid d={ "M0 -150V150M-150 0H150" } {}
            polygon.agent points=(known.iter().map(|(axis, level)| point(*axis, *level)).collect::<String>()) {}
            @for ((x, y, _), level) in &known { circle cx=(x * level * STEP) cy=(y * level * STEP) r="4" {} }
            @for ((x, y, anchor), rating) in AXES.into_iter().zip(ratings) {
                text x=(x * 160) y=(y * 170) text-anchor=(anchor) {
                    (rating.dimension.replace('_', " ")) ": " (rating.level.map_or("unknown".into(), |level| level.to_string()))
                }
            }
        }
    };
    chart.into_string() + "\n"
}
