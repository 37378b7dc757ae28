//! The report as Markdown. All that a run had a say in is indented as code, where no markup counts.

use scabbard_core::text::printable;

use super::{Incident, clock, told};

impl Incident {
    pub fn markdown(&self) -> String {
        let section = |title: &str, rows: &mut dyn Iterator<Item = String>| {
            format!("\n## {title}\n\n{}", rows.map(|row| format!("    {}\n", printable(&row))).collect::<String>())
        };
        let mut parts = vec![
            format!("# Report on run {}\n", printable(&self.run.id)),
            section("Summary", &mut self.facts().into_iter().map(|(name, text)| format!("{name:15}  {text}"))),
            section("What came before", &mut self.story.lines().into_iter()),
            section(
                "Timeline",
                &mut self.timeline.iter().map(|event| format!("{}  {:16}  {}", clock(event), event.id, told(event))),
            ),
        ];
        parts.extend(self.sections().into_iter().map(|found| section(found.title, &mut found.rows.into_iter())));
        parts.push(section(
            "What to do",
            &mut self.next_steps().into_iter().map(|(command, what)| format!("{command}  # {what}")),
        ));
        parts.concat()
    }
}
