//! The report as one page, which has no script and loads nothing.

use maud::{DOCTYPE, PreEscaped, html};
use scabbard_core::event::Event;
use scabbard_core::text::printable;

use super::{Incident, clock, told};

impl Incident {
    pub fn html(&self) -> String {
        let title = format!("Report on run {}", self.run.id);
        let tone = |event: &Event| match event.label.as_deref() {
            Some("untrusted" | "secret") => "bad",
            _ if event.is_refusal() => "good",
            _ => "plain",
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (title) }
                    style { (PreEscaped(include_str!("../../data/report.css"))) }
                }
                body {
                    h1 { (title) }
                    dl { @for (name, text) in self.facts() { dt { (name) } dd { (text) } } }
                    h2 { "Graph" }
                    div.wide { (self.graph()) }
                    h2 { "Timeline" }
                    div.wide { table {
                        thead { tr { th { "Time (UTC)" } th { "Event" } th { "What happened" } } }
                        tbody { @for event in &self.timeline {
                            tr class=(tone(event)) { td { (clock(event)) } td { (event.id) } td { (told(event)) } }
                        } }
                    } }
                    h2 { "What came before" }
                    pre { @for line in self.story.lines() { (printable(&line)) "\n" } }
                    @for section in self.sections() {
                        h2 { (section.title) }
                        pre { @for row in section.rows { (row) "\n" } }
                    }
                    h2 { "What to do" }
                    ul { @for (command, what) in self.next_steps() { li { code { (command) } " " (what) "." } } }
                }
            }
        };
        page.into_string()
    }
}
