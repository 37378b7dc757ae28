//! Mutated reports, as code in a sandbox can forge them.

use scabbard_fuzz::Target;
use serde_json::Value;

use crate::report::Report;
use crate::{Client, Moment};

#[test]
fn reports() {
    Target::new("hook-reports", 2000).run(|bytes| {
        let sent = serde_json::from_slice::<Value>(bytes).ok().filter(Value::is_object);
        let reports = Client::names().filter_map(|name| Report::parse(Client::named(name).unwrap(), bytes).ok());
        let check = |report: &Report| {
            assert!(!report.key().is_empty() && report.folder.iter().all(|folder| folder.is_absolute()));
            let Some(sent) = &sent else { return };
            // What is judged is what the client will do.
            assert_eq!(report.tool, sent["tool_name"].as_str().unwrap_or_default());
            assert!(sent["tool_name"].is_string() || !matches!(report.moment, Moment::Before | Moment::After));
            if let Some(input) = sent["tool_input"].as_object() {
                assert!(report.input.iter().all(|(key, value)| input.get(key) == Some(value)));
            }
        };
        reports.inspect(check).count() > 0
    });
}
