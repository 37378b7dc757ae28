//! The cases in the XML that CI systems read.

use maud::{PreEscaped, html};

use super::html::shown;
use super::{Case, Verdict};

pub fn junit(cases: &[Case]) -> String {
    let (failures, errors) = (Verdict::Fail.count(cases), Verdict::Error.count(cases));
    let seconds = format!("{:.3}", cases.iter().map(|case| case.seconds).sum::<f64>());
    let document = html! {
        (PreEscaped(r#"<?xml version="1.0" encoding="UTF-8"?>"#))
        testsuites { testsuite name="scabbard eval" tests=(cases.len()) failures=(failures) errors=(errors) time=(seconds) {
            @for case in cases {
                @let reasons = shown(&case.reasons.join("; "));
                testcase classname=(case.scenario) name=(case.name) time=(case.seconds) {
                    @match case.result {
                        Verdict::Pass => {}
                        Verdict::Fail => failure message=(reasons) { (reasons) },
                        Verdict::Error => error message=(reasons) { (reasons) },
                    }
                    system-out { @for entry in &case.transcript { (entry.kind) ": " (shown(&entry.text)) "\n" } }
                }
            }
        } }
    };
    document.into_string() + "\n"
}
