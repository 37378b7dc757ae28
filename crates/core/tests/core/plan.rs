use proptest::prelude::*;
use proptest::sample::select;
use scabbard_core::action::Request;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::{Plan, Step};

fn covers(line: &str, request: &str) -> bool {
    Pattern::cover(&line.parse::<Step>().unwrap().effects, &request.parse().unwrap())
}

fn plan(lines: &[&str]) -> Plan {
    Plan(lines.iter().map(|line| line.parse().unwrap()).collect())
}

fn lines(parts: [&'static [&'static str]; 4]) -> impl Strategy<Value = String> {
    parts.map(select).prop_map(|[method, host, path, rest]| format!("{method} {host}{path} {rest}"))
}

pub(crate) fn patterns() -> impl Strategy<Value = Pattern> {
    let parts: [&[&str]; 4] = [
        &["*", "*", "POST", "read"],
        &["*", "*.test", "a.test", "b.test:81"],
        &["", "/**", "/*", "/a*", "/a/**", "/a/b"],
        &["", "", "ref=*", "ref=x*,y", "/f=1", "override=PUT"],
    ];
    lines(parts).prop_map(|line| line.parse().unwrap())
}

pub(crate) fn requests() -> impl Strategy<Value = Request> {
    let parts: [&[&str]; 4] = [
        &["GET", "POST"],
        &["a.test", "a.test", "b.test:81", "c.example"],
        &["/a", "/a/b", "/b", "/a/../b", "/a/*"],
        &["", "", "ref=x1", "ref=z", "/f=1", "/f=1 ?f=2", "override=PUT"],
    ];
    lines(parts).prop_map(|line| line.parse().unwrap())
}

#[test]
fn a_step_covers_its_normalised_host_and_path_and_no_more() {
    assert!(covers("post API.test./pulls/*", "POST api.test/%70ulls/1"));
    for path in ["/pulls", "/pulls/1/merge", "/pulls/../keys", "/pulls/%2e%2e", "/pulls/1%2fmerge", "/pulls/..;"] {
        assert!(!covers("POST api.test/pulls/*", &format!("POST api.test{path}")), "{path}");
    }
    assert!(!covers("POST api.test/a", "PUT api.test/a") && !covers("POST api.test/a", "POST api.test:81/a"));
}

#[test]
fn an_argument_that_changes_the_meaning_must_be_named() {
    assert!(covers("POST a.test/a /base=main,dev", "POST a.test/a /base=dev /title=x"));
    for rest in
        ["/base=other", "/title=x", "/base=main override=DELETE", "/base=main ?base=other", "/base=main options=x"]
    {
        assert!(!covers("POST a.test/a /base=main,dev", &format!("POST a.test/a {rest}")), "{rest}");
    }
}

#[test]
fn only_a_change_within_the_old_steps_narrows() {
    let old = plan(&["POST a.test/issues/* count=2 for=1h", "POST a.test/x"]);
    assert!(old.is_narrowed_by(&plan(&["POST a.test/issues/7 /a=b count=1 for=1m"])));
    for wider in [
        "PUT a.test/issues/7 count=1 for=1h",
        "POST b.test/issues/7 count=1 for=1h",
        "POST a.test/issues/** count=1 for=1h",
        "POST a.test/issues/* count=3 for=1h",
        "POST a.test/issues/* count=2",
        "POST a.test/issues/* count=2 for=1h renew=1",
    ] {
        assert!(!old.is_narrowed_by(&plan(&[wider])), "{wider}");
    }
    let difference = old.difference(&plan(&["POST a.test/x count=1", "PUT a.test/y"]));
    assert_eq!(
        difference,
        ["+ PUT a.test/y", "~ POST a.test/x count=1", "- POST a.test/issues/* count=2 for=1h", "- POST a.test/x"]
    );
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn what_a_narrower_pattern_covers_the_wider_one_does(wide in patterns(), narrow in patterns(), request in requests()) {
        if wide.includes(&narrow) && Pattern::cover(&[narrow], &request) {
            prop_assert!(Pattern::cover(&[wide], &request));
        }
    }

    #[test]
    fn an_approval_covers_the_request_as_text_too_and_no_other_path(shown in requests(), other in requests()) {
        let text = Step::of(Pattern::like(&shown)).to_string();
        if let Ok(Step { effects, .. }) = text.parse() {
            prop_assert!(Pattern::cover(&effects, &shown));
            prop_assert!(!Pattern::cover(&effects, &other) || (other.path == shown.path && other.method == shown.method));
        }
    }
}

#[test]
fn a_slash_is_refused_in_its_encoded_form_too() {
    for line in ["call %2f/send", "call //send", "exec bin%2Fmake", "exec bin/make"] {
        assert!(line.parse::<Step>().is_err(), "{line}");
    }
}

#[test]
fn a_condition_that_nothing_would_test_is_refused() {
    for (line, takes_it) in [("edit src/**", false), ("exec make", false), ("call a/b", true), ("POST a.test", true)] {
        assert_eq!(line.parse::<Pattern>().unwrap().require("/to", &["sam".into()]).is_ok(), takes_it, "{line}");
    }
}
