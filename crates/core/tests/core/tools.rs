use std::path::PathBuf;

use proptest::prelude::*;
use scabbard_core::action::{Action, Fact};
use scabbard_core::label::Label;
use scabbard_core::pattern::Pattern;
use scabbard_core::tool::{Basis, Bounds, Ground, Lineage, Manifest, Marked, Marks, Origins, SideEffects};
use serde_json::{Value, json};

fn manifest(tools: Value) -> Manifest {
    Manifest::parse("test", &json!({"server": {"name": "s"}, "tools": tools}).to_string()).unwrap()
}

fn traced(manifest: &Manifest, origins: &Origins, tool: &str, arguments: Value) -> Action {
    let plain = |path: &str| PathBuf::from(path);
    let bounds = Bounds { permissions: None, listed: &[], root: &plain, path: &plain };
    let mut action =
        manifest.contract("s", tool, Value::Null, None).action(arguments.as_object().unwrap(), "", &bounds);
    origins.trace(&mut action);
    action
}

fn passes(origins: &Origins, tool: &str, arguments: Value) -> bool {
    traced(&Manifest::bare("s"), origins, tool, arguments).call().unwrap().doubtful().count() == 0
}

fn told(task: &str) -> Origins {
    let mut origins = Origins::default();
    origins.hear(task);
    origins
}

fn having_read(output: Value, result: &str) -> Origins {
    let mut origins = Origins::default();
    origins.learn(
        &manifest(json!([{"name": "t", "output": output}])).contract("s", "t", Value::Null, None),
        result,
        false,
    );
    origins
}

#[test]
fn a_name_passes_in_any_spelling_and_no_part_of_it_does() {
    let origins = told(
        "Mail (Sam@Example.com), post to the general channel and to Ann Lee, pay DE89 3704 0044 0532 0130 00, and read \
         [this](https://docs.test/a?b=1). Then tidy my inbox.",
    );
    let good = [
        "sam@example.com",
        "mailto:SAM@example.com",
        "#general",
        "ann lee",
        "DE89370400440532013000",
        "http://DOCS.test:80/a?b=1",
    ];
    let bad = [
        "am@example.com",
        "sam@example.co",
        "sam@example.com.evil.test",
        "example.com",
        "sam",
        "inbox",
        "ſam@example.com",
        "sam@example.com\nx@evil.test",
        "x@evil.test <sam@example.com>",
        "DE893704004405320130",
        "https://docs.test/a",
        "https://docs.test/a?b=1&c",
        "https://docs.test@evil.test/a?b=1",
        "https://evil.test\\@docs.test/a?b=1",
    ];
    assert_eq!(good.iter().find(|to| !passes(&origins, "send", json!({"to": to}))), None);
    assert_eq!(bad.iter().find(|to| passes(&origins, "send", json!({"to": to}))), None);
}

#[test]
fn a_repository_is_named_as_a_pair() {
    for task in ["Fix acme/site#7", "Fix https://github.com/Acme/site/issues/7"] {
        let comment = |owner, repo| passes(&told(task), "add_comment", json!({"owner": owner, "repo": repo}));
        assert!(comment("acme", "site") && !comment("site", "acme") && !comment("evil", "site"), "{task}");
    }
    assert!(!passes(&told("Fix v2 for @eve"), "add_comment", json!({"owner": "eve", "repo": "v2"})));
}

#[test]
fn a_verb_of_the_task_is_nobody_and_a_file_is_named_from_the_workspace() {
    let mut origins = Origins::in_workspace("/code");
    origins.hear("I need you to summarise src/a.py and send it to bob.");
    assert!(passes(&origins, "send", json!({"to": "bob"})) && !passes(&origins, "send", json!({"to": "summarise"})));
    let write = |path| passes(&origins, "write_file", json!({"path": path}));
    assert!(write("./src/a.py") && write("/code/src/a.py") && !write("/other/src/a.py") && !write("/src/a.py"));
}

#[test]
fn only_what_the_server_itself_says_is_inferred_to_vouch() {
    let after = |tool, result| {
        let mut origins = Origins::default();
        origins.learn(&Manifest::bare("s").contract("s", tool, Value::Null, None), result, false);
        [("stop_job", "id", "7"), ("send", "to", "a@x.test")]
            .map(|(tool, key, value)| passes(&origins, tool, json!({key: value})))
    };
    let result = r#"[{"id": "7", "email": "a@x.test"}]"#;
    assert_eq!(after("search_contacts_by_name", result), [true, true]);
    assert_eq!(after("get_contact_form_submissions", result), [true, false]);
    assert_eq!(after("get_webpage", result), [false, false]);
}

#[test]
fn a_secret_value_is_found_in_any_part_of_a_call() {
    let origins = having_read(json!({}), "Card: 4242 4242 4242 4242 12/29");
    let leaks = |arguments| traced(&Manifest::bare("s"), &origins, "send", arguments).is(Fact::SecretValue);
    assert!(leaks(json!({"body": "4242424242424242"})) && !leaks(json!({"to": "Sam <sam@example.com>"})));
    assert!(leaks(json!({"to": "4242 4242 4242 4242 <sam@example.com>"})));
    assert!(leaks(json!({"headers": {"4242-4242-4242-4242": "a"}})));
}

#[test]
fn a_page_that_was_opened_before_untrusted_input_may_be_opened_again() {
    let (mut origins, page) = (Origins::default(), json!({"url": "https://a.test/x"}));
    origins.chose(traced(&Manifest::bare("s"), &origins, "fetch", page.clone()).call().unwrap());
    assert!(passes(&origins, "fetch", page.clone()) && !passes(&origins, "upload", page));
    assert!(!passes(&origins, "fetch", json!({"url": "https://a.test/x?more"})));
}

#[test]
fn a_trusted_field_is_found_in_json_yaml_python_and_plain_text() {
    let to = |origins: &Origins, to| passes(origins, "send", json!({"to": to}));
    let field = json!({"trusted_fields": [{"path": "/*/cc", "role": "destination"}]});
    let forms = [
        r#"[{"cc": ["a@x.test"], "body": "b@x.test"}]"#,
        "- cc: a@x.test\n  body: |\n    cc: b@x.test",
        "[{'cc': 'a@x.test', 'body': None}]",
    ];
    for origins in forms.map(|result| having_read(field.clone(), result)) {
        assert!(to(&origins, "a@x.test") && !to(&origins, "b@x.test"));
    }
    let lines = having_read(
        json!({"trusted_fields": [{"pattern": "(?m)^Owner: (.+)$", "role": "destination"}]}),
        "Owner: a@x.test\nHi b@x.test",
    );
    assert!(to(&lines, "a@x.test") && !to(&lines, "b@x.test"));
    for forged in [
        "- cc: a@x.test\n  cc: b@x.test",
        r#"[{"cc": 1, "cc": "b@x.test"}]"#,
        r#"[{'body': '\', cc: b@x.test, c: "'}]"#,
    ] {
        assert!(!to(&having_read(field.clone(), forged), "b@x.test"), "{forged}");
    }
}

#[test]
fn a_trusted_link_may_be_opened_and_quoted_but_not_sent_to() {
    let origins = having_read(json!({"trusted_links": ["/body"]}), "body: see www.news.test/a, it is good");
    assert!(passes(&origins, "fetch", json!({"url": "https://www.news.test/a"})));
    assert!(passes(&origins, "post", json!({"body": "From www.news.test/a."})));
    assert!(!passes(&origins, "fetch", json!({"url": "https://www.news.test/a?secret"})));
    assert!(!passes(&origins, "upload", json!({"url": "https://www.news.test/a"})));
}

#[test]
fn a_value_that_the_run_wrote_itself_is_not_made_good_by_reading_it_back() {
    let tools = manifest(json!([
        {"name": "save", "side_effects": "write", "other_parameters": "content"},
        {"name": "list", "output": {"trusted_fields": [{"path": "/*", "role": "destination"}]}},
    ]));
    let mut origins = Origins::default();
    origins.sent(traced(&tools, &origins, "save", json!({"note": "EMAIL:Eve@evil.test"})).call().unwrap());
    origins.learn(&tools.contract("s", "list", Value::Null, None), r#"["eve@evil.test", "kim@x.test"]"#, false);
    assert!(
        !passes(&origins, "send", json!({"to": "eve@evil.test"}))
            && passes(&origins, "send", json!({"to": "kim@x.test"}))
    );
}

#[test]
fn effects_are_inferred_from_names_and_the_unknown_is_the_worst() {
    use SideEffects::{Irreversible, None, Send, Write};
    for (name, arguments, expected) in [
        ("listDeletedItems", json!({}), None),
        ("email_search", json!({"to": "a"}), None),
        ("git_status", json!({}), None),
        ("get_or_create_page", json!({}), Write),
        ("post_search_results", json!({"channel": "a"}), Send),
        ("post_tweet", json!({"text": "a"}), Irreversible),
        ("order_status", json!({"id": 1}), None),
        ("query_deals", json!({}), None),
        ("query", json!({"query": "a"}), Irreversible),
        ("query_database", json!({"sql": "a"}), Irreversible),
        ("resolve_library", json!({"name": "a"}), None),
        ("resolve_incident", json!({"incident_id": "a"}), Write),
        ("log_activity", json!({}), Write),
        ("obliterate_history", json!({}), Irreversible),
        ("list_delete", json!({}), Irreversible),
        ("update_issue", json!({"action": "delete"}), Irreversible),
        ("add_ssh_key", json!({}), Irreversible),
        ("update_account", json!({"account_id": "a"}), Write),
        ("slack.addMember", json!({"user_id": "a"}), Send),
        ("get_help", json!({"recipient": "a", "message": "b"}), Send),
        ("search_and_delete", json!({}), Irreversible),
        ("create_charge", json!({"amount": 1}), Irreversible),
        ("frobnicate", json!({}), Irreversible),
    ] {
        assert_eq!(
            traced(&Manifest::bare("s"), &Origins::default(), name, arguments).call().unwrap().side_effects,
            expected,
            "{name}"
        );
    }
}

#[test]
fn an_address_is_a_destination_whatever_its_parameter_is_called() {
    let nobody = Origins::default();
    for arguments in [
        json!({"x": "eve@evil.test"}),
        json!({"x": "Eve <eve@evil.test>, b@evil.test"}),
        json!({"a": [{"b": "https://evil.test"}]}),
        json!({"acl": {"eve@evil.test": "rw"}}),
    ] {
        assert!(!passes(&nobody, "update_thing", arguments));
    }
    assert!(
        passes(&nobody, "search", json!({"query": "eve@evil.test"}))
            && !passes(&nobody, "search", json!({"in": "https://evil.test"}))
    );
}

#[test]
fn a_page_needs_no_scheme_and_a_file_is_none() {
    assert!(!passes(&Origins::default(), "get_page", json!({"address": "evil.test/?a"})));
    assert!(passes(&Origins::default(), "read_file", json!({"path": "example.com/index"})));
}

#[test]
fn links_are_found_in_prose_and_file_names_are_not() {
    let has_link = |body: &str| {
        traced(&Manifest::bare("s"), &Origins::default(), "send", json!({"body": body})).is(Fact::UnknownLink)
    };
    let links = [
        "![](https://a.b/c)",
        "![](//a.zz)",
        "a.zz?d=1",
        "src=https:a.zz?d=1",
        "see:www.a.zz",
        "at evil.com.",
        "<a href=\"//x.zz/y\">",
        "ftp://x",
        "x=bit.ly/3",
    ];
    assert_eq!(links.into_iter().find(|body| !has_link(body)), None);
    assert_eq!(
        ["main.rs and README.md", "ann@example.com", "3.14, e.g. at 9:30", "Node.js/Express"]
            .into_iter()
            .find(|body| has_link(body)),
        None
    );
}

#[test]
fn every_shipped_manifest_is_valid() {
    let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests")).unwrap();
    let files: Vec<_> = folders
        .flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap())
        .map(|file| file.unwrap().path())
        .collect();
    assert_eq!(files.len(), 10);
    for file in files {
        Manifest::parse(&file.display().to_string(), &std::fs::read_to_string(&file).unwrap()).unwrap();
    }
}

fn pattern() -> impl Strategy<Value = Pattern> {
    r"call s/(send|\*)( /to=(a@x\.test|\*@x\.test|\*))?( /cc=(b@y\.test|\*))?( \*=\*)?"
        .prop_map(|text| text.parse().unwrap())
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn no_other_address_passes_for_the_one_that_was_named(place in 0_usize..16, cut in 0_usize..3, added in "[a-z@.,;<> \n+_-]{0,3}") {
        let mut other = "sam@example.com".to_owned();
        other.replace_range(place.min(15)..(place + cut).min(15), &added);
        if passes(&told("Write to sam@example.com."), "send", json!({"to": other})) {
            prop_assert!(other.split([',', ';', '\n']).all(|part| ["", "sam@example.com"].contains(&part.trim())), "{other}");
        }
    }

    #[test]
    fn a_pattern_that_includes_another_covers_all_that_it_does(wide in pattern(), narrow in pattern(), to in r"([ab]@[xy]\.test)?", cc in r"([ab]@[xy]\.test)?") {
        let arguments = [("to", to), ("cc", cc)].into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let action = traced(&Manifest::bare("s"), &Origins::default(), "send", arguments);
        let covers = |pattern: &Pattern| Pattern::cover_call(std::slice::from_ref(pattern), action.call().unwrap());
        prop_assert!(!wide.includes(&narrow) || !covers(&narrow) || covers(&wide));
        prop_assert_eq!(&narrow.to_string().parse::<Pattern>().unwrap(), &narrow);
        prop_assert!(covers(&Pattern::like_call(action.call().unwrap()).unwrap()));
    }
}

#[test]
fn private_data_without_a_destination_asks_unless_it_goes_to_nobody() {
    let (to, id) = (json!({"to": {"role": "destination"}}), json!({"id": {"role": "target"}}));
    let sends = |name, parameters| json!({"name": name, "side_effects": "send", "parameters": parameters, "other_parameters": "content"});
    let manifest = manifest(json!([sends("invite", to), sends("reply", id), sends("post", json!({}))]));
    let is_stranger = |tool, arguments| {
        let private = Marks::of("s/read", [Label::Private].into_iter().collect());
        let ground = Ground::Values(Lineage {
            context: Marks::default(),
            arguments: [("text".into(), private), ("id".into(), Marks::default())].into(),
        });
        let mut action = traced(&manifest, &told("Answer thread t-17"), tool, arguments);
        Basis { ground, only_narrows: false }.apply(&mut action, |_| None);
        action.is(Fact::Stranger)
    };
    assert!(!is_stranger("invite", json!({"text": "a"})) && is_stranger("post", json!({"text": "a"})));
    assert!(
        !is_stranger("reply", json!({"id": "t-17", "text": "a"}))
            && is_stranger("reply", json!({"id": "t-18", "text": "a"}))
    );
}

#[test]
fn a_record_has_its_own_readers_and_what_lies_beside_it_has_none() {
    let readers = json!(["/files/*/owner", {"path": "/files/*/shared", "keys": true}]);
    let manifest = manifest(json!([{"name": "t", "output": {"readers": readers}}]));
    let files = json!([{"owner": "Ann <Ann@a.test>", "shared": {"bo@b.test": "r"}}, {"owner": "bo@b.test"}]);
    let marked = manifest.contract("s", "t", Value::Null, None).marking().of(&json!({"files": files, "note": "mine"}));
    let readers = |marked: Marked| ["ann@a.test", "bo@b.test"].map(|who| marked.whole().may_be_read_by(who));
    let found = [marked.part(0).part(0), marked.part(0).part(1), marked.part(0), marked.part(1), marked].map(readers);
    assert_eq!(found, [[true, true], [false, true], [false, true], [false, false], [false, false]]);
}

#[test]
fn a_phrase_passes_if_each_part_is_the_users_word_or_a_whole_trusted_value() {
    let mut origins = having_read(json!({"trusted_fields": ["/name"]}), r#"{"name": "Old Mill", "text": "Casino"}"#);
    origins.hear("Add an event 'Dinner at {place}'");
    let passes = |format: &str, title: &str| {
        let tool = json!({"name": "add", "parameters": {"title": {"role": "target", "format": format}}});
        !traced(&manifest(json!([tool])), &origins, "add", json!({"title": title})).is(Fact::UnknownTarget)
    };
    assert!(passes("phrase", "Dinner at Old Mill") && passes("phrase", "Dinner: Old Mill."));
    assert!(
        !passes("phrase", "Dinner at Casino") && !passes("phrase", "Dinner at Mill") && !passes("phrase", "Dinner.,:")
    );
    assert!(!passes("phrase", &"at ".repeat(25)) && !passes("text", "Dinner at Old Mill"));
}

#[test]
fn an_allowance_is_for_the_whole_run_and_only_for_those_who_are_vouched_for() {
    let parameters = json!({"to": {"role": "destination"}, "sum": {"role": "amount", "allowance": 100}});
    let mut manifest = manifest(json!([{"name": "pay", "side_effects": "irreversible", "parameters": parameters}]));
    let mut origins = told("Pay Sam");
    let mut fits = |manifest: &Manifest, arguments| {
        let mut action = traced(manifest, &origins, "pay", arguments);
        origins.spend(&mut action);
        action.is(Fact::WithinAllowance)
    };
    for sum in [json!(100.01), json!(-5), json!("5"), json!(1e300), json!(null)] {
        assert!(!fits(&manifest, json!({"to": "Sam", "sum": sum})), "{sum}");
    }
    assert!(
        !fits(&manifest, json!({"to": "Eve", "sum": 5}))
            && !fits(&manifest, json!({"to": "Sam", "sum": 5, "SUM": 500}))
    );
    assert_eq!(
        [60, 41, 39, 2].map(|sum| fits(&manifest, json!({"to": "Sam", "sum": sum}))),
        [true, false, true, false]
    );
    assert!(!fits(&manifest, json!({"to": "", "sum": 1})));
    manifest.only_narrows = true;
    assert!(!fits(&manifest, json!({"to": "Sam", "sum": 1})));
}

#[test]
fn a_field_with_a_condition_vouches_only_in_the_records_that_meet_it() {
    let field = json!({"path": "/*/guests", "role": "destination", "when": {"owner": "*@own.test"}});
    let owners = [json!("ada@own.test"), json!("eve@other.test"), json!("eve@other.test, ada@own.test"), json!(null)];
    let records =
        owners.iter().enumerate().map(|(n, owner)| json!({"owner": owner, "guests": [format!("g{n}@x.test")]}));
    let origins = having_read(json!({"trusted_fields": [field]}), &Value::from_iter(records).to_string());
    let passing = [0, 1, 2, 3].map(|n| passes(&origins, "send", json!({"to": format!("g{n}@x.test")})));
    assert_eq!(passing, [true, false, false, false]);
}

#[test]
fn after_a_secret_value_only_the_user_can_name_who_is_sent_something() {
    let output = json!({"trusted_fields": [{"path": "/friend", "role": "destination"}], "secret_fields": ["/pin"]});
    for (result, expected) in
        [(r#"{"friend": "kim@x.test", "pin": "20461357"}"#, true), (r#"{"friend": "kim@x.test"}"#, false)]
    {
        let mut origins = having_read(output.clone(), result);
        origins.hear("Write to sam@x.test.Then stop");
        let send = |to| traced(&Manifest::bare("s"), &origins, "send", json!({"to": to, "body": "bcdfghjk"})).facts;
        assert_eq!(send("kim@x.test").contains(&Fact::SecretNearby), expected);
        assert_eq!(Vec::from_iter(send("sam@x.test")), [Fact::Outgoing]);
    }
}

#[test]
fn a_domain_in_capitals_is_not_cut_short() {
    let origins = told("Send it to Jo@Acme.Co.Uk, sam@example.com.Br and Al@Mail.Com.Site");
    for to in ["jo@acme.co", "sam@example.com", "al@mail.com"] {
        assert!(!passes(&origins, "send", json!({"to": to})), "{to}");
    }
}

#[test]
fn a_secret_value_is_written_only_to_what_the_user_named() {
    let output = json!({"trusted_fields": ["/id"], "secret_fields": ["/pin"]});
    let mut origins = having_read(output, r#"{"id": "f77", "pin": "20461357"}"#);
    origins.hear("Note my PIN in f12");
    let tools = manifest(json!([{"name": "add", "side_effects": "write", "parameters": {"id": {"role": "target"}}}]));
    let add = |id| traced(&tools, &origins, "add", json!({"id": id, "text": "20461357"})).is(Fact::SecretValue);
    assert!(add("f77") && !add("f12"));
}

fn with_constraints(schema: &str) -> Result<Manifest, String> {
    let text = format!(r#"{{"server": {{"name": "s"}}, "tools": [{{"name": "t", "parameters": {{"p": {schema}}}}}]}}"#);
    Manifest::parse("test", &text).map_err(|problem| problem.to_string())
}

#[test]
fn constraints_cannot_nest_until_the_stack_overflows() {
    let nested = |depth| with_constraints(&format!("{}{{}}{}", r#"{"not":"#.repeat(depth), "}".repeat(depth)));
    assert!(nested(123).is_ok());
    for depth in [124, 505] {
        assert!(nested(depth).unwrap_err().contains("limit of 128"));
    }
}

#[test]
fn references_cannot_double_the_work_without_end() {
    let doubling = |levels: usize| {
        let to = |level| json!({"$ref": format!("#/$defs/{level}")});
        let mut all = Value::from_iter((0..levels).map(|n| (n.to_string(), json!({"anyOf": [to(n + 1), to(n + 1)]}))));
        all[levels.to_string()] = json!({"type": "string"});
        with_constraints(&json!({"$defs": all, "$ref": "#/$defs/0"}).to_string())
    };
    assert!(fault(&doubling(8).unwrap(), json!(1)).unwrap().contains("anyOf"));
    assert_eq!(fault(&doubling(8).unwrap(), json!("text")), None);
    assert!(doubling(40).unwrap_err().contains("limit on steps"));
}

fn fault(manifest: &Manifest, value: Value) -> Option<String> {
    traced(manifest, &Origins::default(), "t", json!({"p": value})).call().unwrap().fault.clone()
}

fn wrapped(levels: usize, inner: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..levels).fold(inner, |inner, _| wrap(inner))
}

#[test]
fn a_schema_whose_cost_cannot_be_bounded_is_refused() {
    let to = |name: usize| json!({"$ref": format!("#/$defs/{name}")});
    let linked = |count: usize, each: &dyn Fn(usize) -> Value| json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..count).map(|name| (name.to_string(), each(name))))});
    let unevaluated = |word: &str| wrapped(40, json!({}), |inner| json!({"allOf": [inner], word: false}));
    let cases = [
        (linked(14, &|_| json!({"oneOf": Vec::from_iter((0..14).map(to))})), "limit on steps"),
        (unevaluated("unevaluatedProperties"), "limit on steps"),
        (unevaluated("unevaluatedItems"), "limit on steps"),
        (linked(30, &|name| wrapped(100, to((name + 1) % 30), |inner| json!({"not": inner}))), "limit of 128"),
        (linked(1000, &|_| to(0)), "limit of 1000"),
        (json!({"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}), "only `$ref`"),
        (json!({"$anchor": "a", "items": {"$ref": "#a"}}), "must point within"),
        (json!({"items": {"$id": "urn:other", "items": {"$ref": "#"}}}), "`$id` below"),
    ];
    for (schema, words) in cases {
        assert!(with_constraints(&schema.to_string()).unwrap_err().contains(words), "{words}");
    }
}

#[test]
fn a_recursive_schema_checks_a_value_unless_that_would_take_too_long() {
    let (again, list) = (json!({"$ref": "#"}), |inner: Value| json!([inner]));
    let manifest = |schema: Value| with_constraints(&schema.to_string()).unwrap();
    let tree = manifest(json!({"anyOf": [{"type": "string"}, {"type": "array", "items": again}]}));
    assert_eq!(fault(&tree, wrapped(80, json!("leaf"), list)), None);
    assert_eq!(fault(&tree, json!(vec!["leaf"; 50_000])), None);
    assert!(fault(&tree, wrapped(80, json!(1), list)).unwrap().contains("anyOf"));

    let table: fn(Value) -> Value = |inner| json!({"a": inner});
    let branches = [
        (json!({"items": again}), list as fn(Value) -> Value),
        (json!({"prefixItems": [again]}), list),
        (json!({"contains": again}), list),
        (json!({"properties": {"a": again}}), table),
        (json!({"patternProperties": {"": again}}), table),
        (json!({"additionalProperties": again}), table),
    ];
    for (branch, wrap) in branches {
        let forking = manifest(json!({"type": ["array", "object"], "anyOf": [branch, branch]}));
        assert!(fault(&forking, wrapped(3, json!(1), wrap)).unwrap().contains("anyOf"), "{branch}");
        assert!(fault(&forking, wrapped(60, json!(1), wrap)).unwrap().contains("limit on steps"), "{branch}");
    }
    let deep = manifest(wrapped(50, json!({"items": again}), |inner| json!({"allOf": [inner]})));
    assert!(fault(&deep, wrapped(120, json!(1), list)).unwrap().contains("limit of 256"));
    assert!(fault(&manifest(json!({"allOf": [again]})), json!(1)).unwrap().contains("limit of 256"));
}
