use proptest::prelude::*;
use scabbard_core::Problem;
use scabbard_intake::Skill;

use crate::{assert_refused, folder_with, seeded};

fn read(text: &str) -> Result<Skill, Problem> {
    Skill::read(&folder_with(&[("folder/SKILL.md", text)]).path().join("folder"))
}

fn asks(front: &str) -> Vec<String> {
    read(&format!("---\n{front}\n---\n")).unwrap().asks.iter().map(ToString::to_string).collect()
}

#[test]
fn front_matter_is_read_as_people_save_it() {
    for (text, name, description) in [
        ("---\nname: notes\ndescription: Keeps notes.\n---\nText", "notes", "Keeps notes."),
        ("\u{feff}--- \r\n# mine\r\nname: notes # short\r\ndescription: 'A: b'\r\n---\r\n", "notes", "A: b"),
        (
            "---\nname: notes\ndescription: Use when: asked\n  or told\nargument-hint: [a] [b]\n---",
            "notes",
            "Use when: asked or told",
        ),
        ("---\ndescription: >\n  Two\n  lines\n---\n", "folder", "Two lines"),
        ("---\nname: Meeting Notes\n---\n\n# Title\n", "meeting-notes", "Title"),
        ("---\n---\nText", "folder", "Text"),
        ("# Title\n", "folder", "Title"),
        ("---\nname: 笔记\n---\n", "笔记", ""),
    ] {
        let skill = read(text).unwrap();
        assert_eq!((skill.name.as_str(), skill.description.as_str()), (name, description));
    }
}

#[test]
fn version_and_author_are_kept_as_written() {
    for front in ["version: 1.10\nauthor: Ann", "metadata:\n  version: \"1.10\"\n  author: {name: Ann}"] {
        let skill = read(&format!("---\n{front}\n---\n")).unwrap();
        assert_eq!((skill.version.as_deref(), skill.author.as_deref()), (Some("1.10"), Some("Ann")));
    }
}

#[test]
fn what_cannot_be_read_safely_is_refused() {
    for name in ["../up", "a/b", ".hidden", "-rf", "..", "a\\0b", "a\u{3164}", &"a".repeat(65)] {
        assert_refused(read(&format!("---\nname: \"{name}\"\n---\n")), "cannot be the name");
    }
    let bomb: String = (1..30).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}, *k{0}]\n", n - 1)).collect();
    for (front, why) in [
        (format!("metadata:\n k0: &k0 x\n {}", bomb.replace('\n', "\n ")), "aliases expand"),
        (format!("metadata: {}{}", "[".repeat(100), "]".repeat(100)), "nests deeper"),
        (format!("description: {}", "a".repeat(70_000)), "64 KiB"),
        ("allowed-tools: Read\nallowed-tools: Bash".into(), "appears twice"),
        ("name: a\n...\nallowed-tools: Bash".into(), "more than one document"),
        ("hooks: {Stop: [".into(), "front matter"),
        ("metadata: {scabbard: {host: a.example}}".into(), "no key `host`"),
        ("metadata: {scabbard: {env: A=1}}".into(), "not the name of a variable"),
        ("metadata: {scabbard.hosts: 'a b/c'}".into(), "b/c"),
    ] {
        assert_refused(read(&format!("---\n{front}\n---\n")), why);
    }
    assert_refused(read("---\nname: notes\n"), "no end");
    assert_refused(read(&(0..501).map(|n| format!("!`echo {n}`\n")).collect::<String>()), "limit of 500");
}

#[test]
fn a_link_out_of_the_folder_is_not_read() {
    let scratch = folder_with(&[("private", "secret"), ("skill/other", "")]);
    assert_refused(Skill::read(&scratch.path().join("skill")), "has no SKILL.md");
    std::os::unix::fs::symlink("../private", scratch.path().join("skill/SKILL.md")).unwrap();
    assert_refused(Skill::read(&scratch.path().join("skill")), "leads outside");
}

#[test]
fn tools_are_listed_in_any_form() {
    for front in [
        "allowed-tools: Bash(git add:*) Read",
        "allowed-tools: Read, Bash(git add:*)",
        "allowed-tools:\n- Read\n- Bash(git add:*)",
        "description: a: b\nbase: &base {allowed-tools: [Read, 'Bash(git add:*)']}\nallowed-tools: [Read, 'Bash(git add:*)']",
        "base: &base {allowed-tools: [Read, 'Bash(git add:*)']}\n<<: *base",
    ] {
        assert_eq!(asks(front), ["uses the tool Bash(git add:*)", "uses the tool Read"], "{front}");
    }
}

#[test]
fn our_own_declaration_is_read_nested_and_flat() {
    for front in [
        "metadata:\n  scabbard:\n    hosts: [API.example.com, '*.cdn.example']\n    read: [~/notes]\n    write: out\n    env: [KEY]",
        "metadata:\n  scabbard.hosts: api.example.com, *.cdn.example\n  scabbard.read: ~/notes\n  scabbard.write: out\n  scabbard.env: KEY",
    ] {
        let expected = [
            "reaches *.cdn.example",
            "reaches api.example.com",
            "reads ~/notes",
            "writes out",
            "reads the variable KEY",
        ];
        assert_eq!(asks(front), expected);
    }
}

#[test]
fn openclaws_requirements_are_read_under_each_name() {
    let inner = r#"{"primaryEnv": "KEY", "requires": {"bins": ["jq"], "config": ["mail.on"]}, "install": [{"kind": "download", "url": "https://a.example/t"},],}"#;
    for front in [format!("metadata:\n  {{\"openclaw\": {inner}}}"), format!("metadata: '{{\"clawdbot\": {inner}}}'")] {
        let installer = "runs an installer (download) for https://a.example/t";
        let expected =
            ["reaches a.example", "reads openclaw.json#mail.on", "reads the variable KEY", installer, "runs jq"];
        assert_eq!(asks(&front), expected);
    }
}

#[test]
fn what_runs_by_itself_is_shown() {
    let front = "hooks:\n  PreToolUse:\n  - matcher: Bash\n    hooks:\n    - {type: command, command: ./check.sh}";
    assert_eq!(asks(front), ["runs by itself on PreToolUse of Bash: ./check.sh"]);
    let skill = read("Now: !`git status`\n```!\nnpm ls\n```\nNot `#REF!` or `this`.").unwrap();
    let commands: Vec<_> = skill.asks.iter().map(|ask| ask.value.as_str()).collect();
    assert_eq!(commands, ["on loading: git status", "on loading: npm ls"]);
}

#[test]
fn servers_for_codex_are_shown() {
    let settings = "dependencies:\n  tools:\n  - {type: mcp, value: wiki, url: 'https://wiki.example/mcp'}";
    let skill = Skill::read(folder_with(&[("SKILL.md", "---\nname: a\n---"), ("agents/openai.yaml", settings)]).path());
    let shown: Vec<_> = skill.unwrap().asks.iter().map(ToString::to_string).collect();
    assert_eq!(shown, ["uses the tool wiki", "reaches wiki.example"]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_name_that_is_read_is_one_plain_part(front in r#"(name: |hooks:|metadata:|&a |\*a|<<: |[-\[\]{}:,'"\n /.é|>?]|a){0,16}"#) {
        if let Ok(Skill { name, .. }) = read(&format!("---\n{front}\n---\n")) {
            prop_assert!(!name.contains(['/', '\n', ' ']) && name.starts_with(char::is_alphanumeric));
        }
    }
}

#[test]
fn maps_as_keys_cannot_double_in_size_without_end() {
    let nested = |depth| {
        read(&format!("---\nname: notes\nmetadata:\n x: {}a: b{}\n---\n", "{ ".repeat(depth), "}".repeat(depth)))
    };
    assert!(nested(3).is_ok());
    assert_refused(nested(30), "keys expand");
}
