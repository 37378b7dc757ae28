//! The cases as one page, which has no script and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use scabbard_core::text::printable;

use super::{Case, Verdict};

const LABEL: usize = 300;
const BAR: usize = 440;
const ROW: usize = 26;

/// A bar's name, its parts with their classes, and the words after it.
type Bar<'a> = (&'a str, Vec<(&'static str, usize)>, String);

pub fn html(cases: &[Case]) -> String {
    let groups = Vec::from_iter(
        cases.chunk_by(|a, b| a.scenario == b.scenario).filter_map(|own| Some((own.first()?.scenario.as_str(), own))),
    );
    let results = groups.iter().map(|(name, own)| {
        let parts = Verdict::ALL.map(|verdict| (verdict.name(), verdict.count(own)));
        (*name, parts.into(), format!("{} of {} pass", Verdict::Pass.count(own), own.len()))
    });
    let asks = groups.iter().map(|(name, own)| {
        let asks = own.iter().map(|case| case.asks).sum::<usize>();
        (*name, vec![("asks", asks)], asks.to_string())
    });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Scabbard eval" }
                style { (PreEscaped(include_str!("../../data/report.css"))) }
            }
            body {
                h1 { (Verdict::Pass.count(cases)) " of " (cases.len()) " cases pass" }
                p { @for verdict in Verdict::ALL { span class=(verdict.name()) { "■ " } (verdict.name()) " " (verdict.count(cases)) "\u{2003}" } }
                h2 { "Results by scenario" }
                (plot("Results by scenario", &Vec::from_iter(results)))
                h2 { "Asks by scenario" }
                (plot("Asks by scenario", &Vec::from_iter(asks)))
                h2 { "Cases" }
                @for case in cases {
                    details open[case.result != Verdict::Pass] {
                        summary { b class=(case.result.name()) { (case.result.name()) } (case.name) span.faint { " " (case.seconds) " s" } }
                        dl {
                            @for reason in &case.reasons { dt { "why" } dd class=(case.result.name()) { (shown(reason)) } }
                            @for entry in &case.transcript { dt { (entry.kind) } dd { (shown(&entry.text)) } }
                        }
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn plot(title: &str, bars: &[Bar]) -> Markup {
    let total = |parts: &[(&str, usize)]| parts.iter().map(|(_, count)| count).sum::<usize>();
    let most = bars.iter().map(|(_, parts, _)| total(parts)).max().unwrap_or(0).max(1);
    html! {
        svg role="img" aria-label=(title) viewBox={ "0 0 900 " (bars.len() * ROW) } {
            @for (row, (name, parts, words)) in bars.iter().enumerate() {
                text x=(LABEL - 10) y=(row * ROW + ROW / 2) text-anchor="end" { (format!("{name:.44}")) }
                @for (place, (class, count)) in parts.iter().enumerate() {
                    @let start = total(parts.get(..place).unwrap_or_default());
                    rect class=(class) x=(LABEL + BAR * start / most) y=(row * ROW + 4) width=(BAR * count / most) height=(ROW - 8) {}
                }
                text x=(LABEL + BAR * total(parts) / most + 8) y=(row * ROW + ROW / 2) { (words) }
            }
        }
    }
}

/// With its lines, and with nothing hidden or forbidden in XML.
pub(super) fn shown(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
