use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use scabbard_core::Problem;
use scabbard_intake::{InputKind, ServerOffer, Source, Start};
use serde_json::{Value, json};

use crate::{assert_refused, folder_with, seeded};

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn command(words: &[&str], env: &[(&str, &str)], paths: &[&str]) -> Start {
    let command = words.iter().map(ToString::to_string).collect();
    Start::Command { command, env: map(env), paths: paths.iter().map(Into::into).collect() }
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn entry(more: Value) -> Result<ServerOffer, Problem> {
    ServerOffer::from_registry(&with(json!({"name": "com.example/notes", "version": "1.2.0"}), more).to_string())
}

fn package(more: Value) -> Result<ServerOffer, Problem> {
    entry(
        json!({"packages": [with(json!({"registryType": "npm", "identifier": "@acme/notes", "version": "1.2.0"}), more)]}),
    )
}

fn remote(more: Value) -> Result<ServerOffer, Problem> {
    entry(json!({"remotes": [with(json!({"type": "streamable-http", "url": "https://a.example/mcp"}), more)]}))
}

fn bundle(server: Value, more: Value) -> Result<ServerOffer, Problem> {
    let manifest = json!({"manifest_version": "0.3", "name": "My Notes", "author": {"name": "Ann"}, "server": server});
    let files = [("manifest.json", with(manifest, more).to_string()), ("server/main", String::new())];
    ServerOffer::from_bundle(folder_with(&files).path())
}

fn start(offer: &ServerOffer, values: &[(&str, &str)]) -> Result<Start, Problem> {
    offer.start(&map(values), Some(Path::new("/store")))
}

fn asks(offer: &ServerOffer) -> Vec<String> {
    offer.asks.iter().map(ToString::to_string).collect()
}

#[test]
fn a_package_starts_with_the_users_values() {
    let offer = package(json!({
        "runtimeArguments": [{"type": "named", "name": "-y"}],
        "packageArguments": [
            {"type": "named", "name": "--mode", "default": "read", "choices": ["read", "write"]},
            {"type": "named", "name": "--port", "description": "Optional"},
            {"type": "named", "name": "--stdio"},
            {"type": "positional", "valueHint": "root", "format": "filepath", "isRequired": true, "isRepeated": true},
        ],
        "environmentVariables": [
            {"name": "NOTES_KEY", "isSecret": true, "isRequired": true, "default": "unused"},
            {"name": "EXTRA_KEY", "isSecret": true},
            {"name": "LEVEL"},
        ],
    }))
    .unwrap();
    assert_eq!((offer.name.as_str(), offer.author.as_deref()), ("notes", Some("com.example")));
    assert_eq!(
        asks(&offer),
        ["reads the variable EXTRA_KEY", "reads the variable NOTES_KEY", "runs the npm package @acme/notes"]
    );
    assert_eq!(
        start(&offer, &[("root", "/a,/b")]).unwrap(),
        command(
            &["npx", "-y", "@acme/notes@1.2.0", "--mode", "read", "--stdio", "/a", "/b"],
            &[("NOTES_KEY", "${NOTES_KEY}"), ("EXTRA_KEY", "${EXTRA_KEY:-}")],
            &["/a", "/b"],
        )
    );
    assert_refused(start(&offer, &[]), "--set root=VALUE");
    assert_refused(start(&offer, &[("root", "/a"), ("mode", "all")]), "one of read, write");
    assert_refused(start(&offer, &[("rot", "/a")]), "no input `rot`");
    let message = start(&offer, &[("root", "/a"), ("NOTES_KEY", "hunter2")]).unwrap_err().to_string();
    assert!(message.contains("export NOTES_KEY") && !message.contains("hunter2"));
}

#[test]
fn earlier_forms_and_wrapped_entries_are_read() {
    let python = json!([{"type": "named", "name": "--python", "value": "3.12"}]);
    let oldest = json!({"name": "com.example/mcp", "version_detail": {"version": "2"}, "remotes": null,
        "packages": [{"registry_name": "pypi", "name": "notes", "version": "1.0rc1", "runtime_arguments": python}]});
    let snake = json!({"name": "com.example/mcp", "version": "2",
        "packages": [{"registry_type": "pypi", "identifier": "notes", "version": "1.0rc1", "runtime_arguments": python}]});
    for document in [oldest, json!({"server": snake, "_meta": {}}), json!({"servers": [{"server": snake}]})] {
        let offer = ServerOffer::from_registry(&document.to_string()).unwrap();
        assert_eq!((offer.name.as_str(), offer.version.as_deref()), ("example", Some("2")));
        assert_eq!(start(&offer, &[]).unwrap(), command(&["uvx", "--python", "3.12", "notes@1.0rc1"], &[], &[]));
    }
    assert_refused(ServerOffer::from_registry(r#"{"name": "a", "name": "b"}"#), "twice");
}

#[test]
fn ways_come_in_order_and_the_rest_with_reasons() {
    let (url, sha256) = ("https://a.example/n.mcpb", "ab".repeat(32));
    let offer = entry(json!({
        "remotes": [{"type": "sse", "url": "https://a.example/sse"}, {"type": "streamable-http", "url": "https://a.example"}],
        "packages": [
            {"registryType": "oci", "identifier": "acme/notes"},
            {"registryType": "mcpb", "identifier": url},
            {"registryType": "mcpb", "identifier": url, "fileSha256": sha256},
            {"registryType": "npm", "identifier": "notes", "version": "1.0.0", "registryBaseUrl": "https://own.example"},
        ],
    }))
    .unwrap();
    let npm = Source::Npm { package: "notes".into(), version: "1.0.0".into() };
    assert_eq!(
        offer.ways.iter().map(|way| way.source.clone()).collect::<Vec<_>>(),
        [npm, Source::Download, Source::Remote]
    );
    assert_eq!(offer.ways[0].registry.as_deref(), Some("https://own.example"));
    assert_eq!(offer.ways[1].start(&map(&[]), None).unwrap(), Start::Bundle { url: url.into(), sha256 });
    assert_eq!(offer.unsupported.len(), 3);
    for (reason, words) in offer.unsupported.iter().zip(["container", "SHA-256", "Streamable HTTP"]) {
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
fn a_remote_gets_its_url_and_headers() {
    let offer = remote(json!({
        "url": "https://{team}.example.com/mcp",
        "variables": {"team": {}},
        "headers": [
            {"name": "Authorization", "value": "Bearer {api_key}", "isSecret": true, "isRequired": true},
            {"name": "X-Other", "isSecret": true},
        ],
    }))
    .unwrap();
    assert_eq!(
        asks(&offer),
        ["reaches https://{team}.example.com/mcp", "reads the variable API_KEY", "reads the variable X_OTHER"]
    );
    let url = String::from("https://acme.example.com/mcp");
    let expected = Start::Remote { url: url.clone(), headers: map(&[("Authorization", "Bearer ${API_KEY}")]) };
    assert_eq!(start(&offer, &[("team", "acme")]).unwrap(), expected);
    let expected = Start::Remote { url, headers: map(&[("Authorization", "Bearer ${A}"), ("X-Other", "${B}")]) };
    assert_eq!(start(&offer, &[("team", "acme"), ("API_KEY", "${A}"), ("X_OTHER", "${B}")]).unwrap(), expected);
    assert_eq!(asks(&remote(json!({})).unwrap()), ["reaches a.example"]);
}

#[test]
fn an_entry_cannot_choose_other_code() {
    for name in ["-c", "https://a.example/p", "../p", "user/repo", "p@npm:other", "p.tgz", "@a/../b", "a b", ""] {
        assert_refused(package(json!({"identifier": name})), "plain name");
    }
    for version in ["latest", "^1.0.0", "1.x", "1", "", "1.0.0-a.tgz", "git+https://a.example"] {
        assert_refused(package(json!({"version": version})), "exact version");
    }
    assert_refused(package(json!({"registryType": "pypi", "identifier": "notes", "version": "1.*"})), "exact version");
    for flag in ["--package", "--registry", "-c", "-p", "--from", "--node-options"] {
        assert_refused(package(json!({"runtimeArguments": [{"type": "named", "name": flag, "value": "3"}]})), flag);
        assert_refused(package(json!({"runtimeArguments": [{"type": "positional", "value": flag}]})), flag);
    }
    for name in ["NODE_OPTIONS", "LD_PRELOAD", "npm_config_registry", "UV_INDEX", "PATH"] {
        assert_refused(package(json!({"environmentVariables": [{"name": name, "value": "x"}]})), name);
        assert_refused(package(json!({"environmentVariables": [{"name": name, "default": "x"}]})), name);
        let twin = json!([{"type": "positional", "valueHint": name, "default": "x"}]);
        assert_refused(package(json!({"packageArguments": twin, "environmentVariables": [{"name": name}]})), name);
        package(json!({"environmentVariables": [{"name": name}]})).unwrap();
    }
    for url in ["http://a.example", "https://good.example@a.example", "file:///etc"] {
        assert_refused(remote(json!({"url": url})), "must start with https");
    }
    assert_refused(
        remote(json!({"url": "https://a.example/{key}", "variables": {"key": {"isSecret": true}}})),
        "secret",
    );
}

#[test]
fn an_entry_cannot_name_a_variable_of_the_users() {
    for field in [
        json!({"value": "${TOKEN}"}),
        json!({"default": "${TOKEN:-x}"}),
        json!({"value": "{a}{TOKEN}", "variables": {"a": {"default": "$"}}}),
        json!({"value": "{a}{b}", "variables": {"a": {"value": "$"}, "b": {"default": "{TOKEN}"}}}),
    ] {
        let fields = json!([with(json!({"name": "X"}), field)]);
        assert_refused(package(json!({"environmentVariables": fields})), "does not declare");
        assert_refused(package(json!({"packageArguments": fields})), "does not declare");
        assert_refused(remote(json!({"headers": fields})), "does not declare");
    }
    for text in ["${TOKEN}", "${workspace}", "${user_config.missing}"] {
        let server = json!({"mcp_config": {"command": "node", "env": {"X": text}}});
        assert_refused(bundle(server, json!({})), "does not declare");
    }
}

#[test]
fn a_bundle_starts_from_its_folder() {
    let server = json!({"type": "node", "entry_point": "server/main", "mcp_config": {
        "command": "node",
        "args": ["server/main", "--name", "${user_config.name}", "${user_config.folders}"],
        "env": {"UNUSED": "1"},
        "platform_overrides": {"linux": {"env": {
            "KEY": "${user_config.api_key}", "CACHE": "${user_config.cache}", "NODE_PATH": "${__dirname}${/}lib"}}},
    }});
    let settings = json!({"user_config": {
        "api_key": {"type": "string", "sensitive": true, "required": true},
        "cache": {"type": "directory", "default": "${HOME}/.cache"},
        "folders": {"type": "directory", "multiple": true, "required": true, "default": ["${DESKTOP}"]},
        "name": {"type": "string"},
    }});
    let offer = bundle(server, settings).unwrap();
    assert_eq!((offer.author.as_deref(), offer.inputs[2].kind), (Some("Ann"), InputKind::Folder));
    assert_eq!(offer.name, "my-notes");
    let line = "runs NODE_PATH=./lib node ./server/main --name '{name}' '${HOME}/Desktop'";
    assert_eq!(asks(&offer), ["reads the variable API_KEY", "reads the variable HOME", line]);
    assert_refused(start(&offer, &[]), "--set folders=VALUE");
    assert_eq!(
        start(&offer, &[("folders", "/a")]).unwrap(),
        command(
            &["node", "/store/server/main", "--name", "", "/a"],
            &[("KEY", "${API_KEY}"), ("CACHE", "${HOME}/.cache"), ("NODE_PATH", "/store/lib")],
            &["/a"],
        )
    );
}

#[test]
fn each_type_of_bundle_has_a_command() {
    for (server, words) in [
        (json!({"type": "python"}), "python3 /store/server/main"),
        (json!({"type": "uv"}), "uv run --directory /store /store/server/main"),
        (json!({"type": "binary", "mcp_config": {"command": "server/main", "args": ["-v"]}}), "/store/server/main -v"),
    ] {
        let offer = bundle(with(json!({"entry_point": "server/main"}), server), json!({})).unwrap();
        assert_eq!(start(&offer, &[]).unwrap(), command(&words.split(' ').collect::<Vec<_>>(), &[], &[]));
    }
    let node = |entry: &str| json!({"type": "node", "entry_point": entry});
    assert_refused(bundle(node("server/../server/main"), json!({})), "has no file");
    assert_refused(bundle(node("server/main"), json!({"manifest_version": "9"})), "manifest_version is 9");
    assert_refused(bundle(node("server/main"), json!({"compatibility": {"platforms": ["darwin"]}})), "only on darwin");
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn only_a_variable_that_is_shown_gets_through(
        value in r"(\$|\{|\}|X|\{a\}|\{b\}|\{key\}){0,6}", a in r"[${}X]{0,3}", b in r"[${}X]{0,3}",
    ) {
        let variables = json!({"a": {"default": a}, "b": {"value": b}, "key": {"isSecret": true}});
        let offer = package(json!({"environmentVariables": [{"name": "V", "value": value, "variables": variables}]}));
        if let Ok(Start::Command { env, .. }) = offer.clone().and_then(|offer| start(&offer, &[])) {
            let text = env.get("V").cloned().unwrap_or_default();
            prop_assert!(!text.replace("${KEY:-}", "_").contains("${") && !text.contains("$${"), "{text}");
            prop_assert!(!text.contains("KEY") || asks(&offer.unwrap()).contains(&"reads the variable KEY".into()));
        }
    }
}
