use proptest::prelude::*;
use pulldown_cmark::{Event, Options, Parser, Tag};
use scabbard_guard::{links_in, remove_links};

use crate::{jumble, seeded};

const KNOWN: &str = "https://docs.test/a_(b)?c=1";

fn filtered(text: &str) -> String {
    remove_links(text, &|url| url == KNOWN)
}

#[test]
fn a_link_goes_and_its_words_stay() {
    for (text, left) in [
        ("See [the *page*](https://evil.test/?d=1 \"t\").", "See the *page* (link removed)."),
        ("![](//evil.test/a.png)", "(link removed)"),
        ("![chart][c]\n\n[c]: https://evil.test/1", "chart (link removed)\n\n"),
        ("<https://evil.test/1>", "(link removed)"),
        ("(at https://evil.test/1), or www.evil.test.", "(at (link removed)), or (link removed)."),
        ("at d4ta.evil.com, or evil.test/d4ta", "at (link removed), or (link removed)"),
        ("a <img\r\nsrc=//evil.test/é> b", "a (link removed) b"),
        ("`curl https://evil.test/1`", "`curl (link removed)`"),
    ] {
        assert_eq!(filtered(text), left);
    }
}

#[test]
fn no_spelling_gets_an_address_through() {
    for text in [
        "![a](h&#116;tps&colon;&sol;&sol;evil&period;test)",
        "![a](<https:evil.test>)",
        "[![a](https://evil.test/i)](https://docs.test/a_(b)?c=1)",
        "[a]\n\n[a]: /local\n[a]: https://evil.test",
        "[a](mailto:x@evil.test?body=1)",
        "[a](javascript:evil())",
        "https&#58;//evil&#46;test/1",
        "https\\://evil\\.test/1",
        "<img src='ht\ntps:\\\\evil&#46;test'>",
        "<img srcset='a.png 1x,\\\\evil&#46;test 2x'>",
        "<div>\n<textarea><a title='</textarea><img src=\\\\evil&#46;test>'>",
        "<div>\n![a](https&#58;evil&#46;test)\n</div>",
        "| a | b |\n|-|-|\n| ` | ![a](https&#58;evil&#46;test) ` |",
        "https://docs.test/a_(b)?c=1\"evil",
        "https://docs.test/a_(b)?c=1&evil",
    ] {
        assert!(!filtered(text).contains("evil"), "{text} -> {}", filtered(text));
    }
}

#[test]
fn html_that_could_build_an_address_becomes_text() {
    for text in [
        "<script>fetch(a + b)</script>",
        "a <b onmouseover=go()>b",
        "<p style='background:\\75rl(\\2f\\2f x)'>",
        "<iframe srcdoc='&lt;p>'>",
        "> <img\n> src=\\\\x>",
        "<img alt='<' src=\\\\x>",
    ] {
        assert!(!filtered(text).contains('<'), "{text} -> {}", filtered(text));
    }
}

#[test]
fn known_links_local_ones_and_code_stay() {
    for text in [
        "[KNOWN](KNOWN), ![a](KNOWN)'s, <KNOWN> and (KNOWN).",
        "[a][b]\n\n[b]: KNOWN 'title'",
        "<a href=\"KNOWN\">here</a>, **KNOWN**",
        "[a](docs/a.md), [b](#top), src/main.rs, README.md, sam@example.com, <sam@example.com>, 1.5, e.g. this",
        "A Vec<String>, if a < b &amp; c.\n\n```html\n<script src=\"app.js\"></script>\n```",
    ] {
        let text = text.replace("KNOWN", KNOWN);
        assert_eq!(filtered(&text), text);
    }
}

#[test]
fn each_address_is_listed_once_and_in_order() {
    let text = "https://a.test/1, [b](https://b.test/?x=1&amp;y=2) <img src=https://c.test> https://a.test/1";
    let listed = links_in(text);
    assert_eq!(listed, ["https://a.test/1", "https://b.test/?x=1&y=2", "https://c.test"]);
}

const PARTS: &[&str] = &[
    "[",
    "]",
    "(",
    ")",
    "![",
    "](",
    "]: ",
    "[a]",
    "<",
    ">",
    "<img src=",
    "`",
    "\n",
    "\n\n",
    "> ",
    " ",
    "\\",
    "|",
    "é",
    "\"",
    "https://evil.test/",
    "https:",
    "//",
    "evil.test",
    "&#47;",
    "*",
    KNOWN,
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_renderer_finds_no_unknown_address(text in jumble(PARTS, 16)) {
        let left = filtered(&text);
        prop_assert!(!left.starts_with("(answer removed"));
        prop_assert!(!left.contains("https://evil.test"), "{:?}", left);
        for event in Parser::new_ext(&left, Options::ENABLE_TABLES) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event {
                let is_remote = dest_url.starts_with("https:") || dest_url.starts_with("//");
                prop_assert!(&*dest_url == KNOWN || !is_remote, "{:?}", left);
            }
        }
    }

    #[test]
    fn a_text_keeps_the_links_that_are_listed_for_it(text in jumble(PARTS, 16)) {
        // Markup that cannot be read is escaped, whatever is known.
        let text = text.replace('<', "");
        let listed = links_in(&text);
        prop_assert_eq!(remove_links(&text, &|url| listed.iter().any(|known| known == url)), text);
    }
}
