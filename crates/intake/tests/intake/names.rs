use scabbard_intake::look_alike;

const KNOWN: [&str; 3] = ["meeting-notes", "deploy", "mail"];

#[test]
fn imitations_name_their_original() {
    for (name, original) in [
        ("meeting_notes", "meeting-notes"),
        ("meetingnotes", "meeting-notes"),
        ("meeting-ntoes", "meeting-notes"),
        ("meeting-notes-official", "meeting-notes"),
        ("real-deploy-v2", "deploy"),
        ("dep1oy", "deploy"),
        ("maiI", "mail"),
        ("rnail", "mail"),
        ("m\u{430}il", "mail"),
        ("máil", "mail"),
        ("ma\u{200b}il", "mail"),
        ("PDF", "pdf"),
        ("skill-creater", "skill-creator"),
        ("playwrigth", "playwright"),
        ("pupeteeer", "puppeteer"),
        ("mcp-server-gti", "mcp-server-git"),
        ("@other/server-filesystem", "@modelcontextprotocol/server-filesystem"),
    ] {
        assert_eq!(look_alike(name, &KNOWN).unwrap_or_default(), original, "{name}");
    }
}

#[test]
fn the_same_name_and_other_names_are_none() {
    let others =
        ["deploy", "github", "gitlab", "docs", "main", "pdf-forms", "mcp-server-gitea", "@acme/mcp-server", ""];
    for name in others {
        assert_eq!(look_alike(name, &KNOWN), None, "{name}");
    }
}
