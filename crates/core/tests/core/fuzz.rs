//! Mutated manifests, plan lines, host patterns and settings files.

use std::path::PathBuf;

use scabbard_core::action::Request;
use scabbard_core::host::{Endpoint, HostPattern, WebUrl};
use scabbard_core::label::Label;
use scabbard_core::pattern::Pattern;
use scabbard_core::plan::Step;
use scabbard_core::settings::{Change, Format};
use scabbard_core::tool::{Bounds, Manifest, Origins};
use scabbard_fuzz::{Target, assert_readable};
use serde_json::{Value, json};

/// An input is a manifest, and after `==` the JSON that serves as each tool's arguments and as its result.
#[test]
fn manifests() {
    Target::new("manifests", 1500).run_text(|input| {
        let (text, data) = input.split_once("\n==\n").unwrap_or((input, "{}"));
        let Ok(mut manifest) = Manifest::parse("m.json", text).inspect_err(assert_readable) else { return false };
        manifest.claims();
        manifest.capability_grant.as_ref().map(|grant| grant.terms().to_string());
        let (tree, plain) = (serde_json::from_str(data).unwrap_or(Value::Null), |path: &str| PathBuf::from(path));
        let arguments = tree.as_object().cloned().unwrap_or_default();
        let bounds = Bounds { permissions: None, listed: &[], root: &plain, path: &plain };
        for tool in Vec::from_iter(manifest.outline().take(8).map(|(name, ..)| name.to_owned())) {
            manifest.only_narrows = false;
            let (contract, mut origins) = (manifest.contract("s", &tool, Value::Null, None), Origins::default());
            origins.learn(&contract, data, false);
            contract.marking().of(&tree);
            origins.trace(&mut contract.action(&arguments, data, &bounds));

            // One from inside a sandbox can take nothing away from what is inferred.
            manifest.only_narrows = true;
            let [narrow, bare] = [&manifest, &Manifest::bare("s")].map(|it| it.contract("s", &tool, Value::Null, None));
            assert!(narrow.side_effects(&arguments) >= bare.side_effects(&arguments));
            assert!(narrow.labels().has(Label::Untrusted) && narrow.labels().has(Label::Private));
            let [narrow, bare] = [narrow, bare].map(|contract| {
                let (mut action, mut origins) = (contract.action(&arguments, data, &bounds), Origins::default());
                origins.trace(&mut action);
                let before = action.call().unwrap().doubtful().count();
                origins.learn(&contract, data, false);
                origins.trace(&mut action);
                (before, action.call().unwrap().doubtful().count())
            });
            assert_eq!(narrow.0, narrow.1, "its result vouched for an argument");
            assert!(narrow.0 > 0 || bare.0 == 0, "it cleared an argument of doubt");
        }
        true
    });
}

/// A step is stored, and put in a token, as its text.
#[test]
fn plan_lines() {
    Target::new("plan-lines", 5000).run_text(|line| {
        if let Ok(request) = line.parse::<Request>() {
            let like = Pattern::like(&request);
            assert!(like.is_empty() || Pattern::cover(&like, &request), "an approval would not cover its own request");
        }
        let Ok(step) = line.parse::<Step>().inspect_err(assert_readable) else { return false };
        assert_eq!(step.to_string().parse().as_ref(), Ok(&step), "as {step}");
        assert_readable(&step);
        assert!(step.includes(&step));
        true
    });
}

/// An input is two patterns and an endpoint.
#[test]
fn host_patterns() {
    Target::new("host-patterns", 5000).run_text(|input| {
        let [outer, inner, endpoint] = [0, 1, 2].map(|place| input.split(' ').nth(place).unwrap_or_default());
        let [outer, inner] = [outer, inner].map(|text| {
            let pattern = text.parse::<HostPattern>().inspect_err(assert_readable).ok()?;
            assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));
            Some(pattern)
        });
        let endpoint = WebUrl::parse(endpoint).map(|url| url.endpoint).or(Endpoint::parse(endpoint, 443).ok());
        let (Some(outer), Some(inner), Some(endpoint)) = (outer, inner, endpoint) else { return false };
        assert!(endpoint.to_string().parse::<HostPattern>().unwrap().matches(&endpoint));
        assert!(!(outer.includes(&inner) && inner.matches(&endpoint)) || outer.matches(&endpoint));
        true
    });
}

#[test]
fn other_programs_settings() {
    Target::new("settings", 2000).run_text(|text| {
        drop(Format::Dotenv.parse(text));
        let formats = [Format::Json, Format::Toml].into_iter().filter(|format| {
            format.comments(text);
            let Ok(mut tree) = format.parse(text) else { return false };
            let change = Change { path: vec!["added".into(), "key".into()], value: Some(json!(["x"])) };
            if let (None, Ok(edited)) = (tree.get("added"), format.edit(text, &[change])) {
                tree["added"] = json!({"key": ["x"]});
                assert_eq!(format.parse(&edited), Ok(tree), "an edit changed something else:\n{edited}");
            }
            true
        });
        formats.count() > 0
    });
}
