use proptest::prelude::*;
use scabbard_core::secret::{Placeholders, SecretKind, redact};

fn mask(kind: SecretKind, text: &str) -> String {
    Placeholders::new([1; 32]).mask("file", text, kind, |_| false).text
}

/// `HIDE` stands for a secret, and all else in the line must stay.
fn assert_hides(kind: SecretKind, pattern: &str, secret: &str) {
    let (before, after) = pattern.split_once("HIDE").unwrap();
    let masked = mask(kind, &pattern.replace("HIDE", secret));
    assert!(masked.starts_with(before) && masked.ends_with(after) && !masked.contains(secret), "{masked}");
}

#[test]
fn secrets_in_dotenv_files_are_masked_and_what_surrounds_them_is_not() {
    for pattern in [
        "DB_PASSWORD=HIDE\r\nPORT=1\r\n",
        "\u{feff}export apiKey = 'HIDE' # note",
        "# OLD_TOKEN=HIDE",
        "DB_PASSWORD_PROD=HIDE",
        "SIGNING_KEY=\"HIDE\"\nA=b",
        "URL=postgres://app:HIDE@db.test:5432/app?sslmode=require",
        "STORE=Protocol=https;AccountKey=HIDE;Endpoint=https://a.test/",
        "JDBC=jdbc:sqlserver://db.test;password=HIDE;encrypt=true",
        r#"CLOUD={"uri":"https://a.test/","client_secret":"HIDE"}"#,
        "PEM=\"-----BEGIN PRIVATE KEY-----\nHIDE\n-----END PRIVATE KEY-----\"",
    ] {
        assert_hides(SecretKind::Dotenv, pattern, "swordfish");
    }
    for (pattern, secret) in [
        ("HOOK=https://chat.test/services/HIDE", "x8Kq2LmZ7pT4vB9n"),
        ("ANYTHING=HIDE", "0d5f2c1e-aaaa-4bbb-8ccc-123456789012"),
        ("curl -u HIDE", "x8Kq2LmZ7pT4vB9n"),
        ("PIN=HIDE", "4711"),
        ("MYSQL=HIDE", "app:swordfish@tcp(db)/app"),
        ("PASS=HIDE", "'a'\"swordfish\""),
    ] {
        assert_hides(SecretKind::Dotenv, pattern, secret);
    }
}

#[test]
fn harmless_settings_in_dotenv_files_stay() {
    let text = "PORT=3000\nDEBUG=True\nLOG_LEVEL=info\nHOST=0.0.0.0\nAUTHOR=Ada Lovelace\nAPI_KEY=\nKEY=${OTHER}\n\
                REDIS_URL=redis://:local@127.0.0.1:6379/0\nAUTH_STRATEGY=jwt\nTOKEN_MAX_AGE=3600\nPASSWORD_MIN=8\n\
                CORS=a.test|b.test\nAPI=https://api.test/v2\nKEY_FILE=./certs/dev.key\nuse flake\n# see the wiki\n";
    assert_eq!(mask(SecretKind::Dotenv, text), text);
}

#[test]
fn secrets_in_other_formats_are_masked() {
    for pattern in [
        "//registry.test/:_authToken=HIDE\n",
        "machine a.test login ada password HIDE\n",
        r#"{"user":"ada","password":"HIDE","port":1}"#,
        "db:\n  password: HIDE\n  host: a\n",
        "password: |\n  HIDE\nhost: a\n",
        "tokens:\n  - HIDE\nhost: a\n",
        "api_key = <<EOT\nHIDE\nEOT\n",
        "\textraheader = AUTHORIZATION: basic HIDE\n",
        "\turl = https://ada:HIDE@git.test/a.git\n",
    ] {
        assert_hides(SecretKind::Config, pattern, "swordfish");
    }
    let git = "[remote \"a\"]\nurl = ssh://git@a.test/b\nfetch = +refs/heads/auth:refs/remotes/a/auth\n[user]\nsigningkey = AB12\n";
    assert_eq!(mask(SecretKind::Config, git), git);
}

#[test]
fn secret_files_are_known_by_name() {
    let kinds = [".env.local", "prod.env.bak", ".env.example", "id_rsa", "a.pem", "env.rs"].map(SecretKind::of);
    use SecretKind::*;
    assert_eq!(kinds, [Some(Dotenv), Some(Dotenv), Some(Template), Some(Key), Some(Config), None]);
}

#[test]
fn a_web_token_keeps_its_claims_and_loses_its_signature() {
    let placeholder = Placeholders::new([1; 32]).of("eyJhbGciOiJ9.eyJleHAiOjF9.c2lnbmF0dXJlLXNpZ25hdHVyZQ");
    assert!(placeholder.starts_with("eyJhbGciOiJ9.eyJleHAiOjF9.") && !placeholder.contains("c2lnbmF0"));
}

#[test]
fn redaction_takes_known_values_tokens_and_passwords() {
    let text = "a swordfish https://ada:pw@a.test/ ghp_0123456789abcdefghijABCD";
    assert_eq!(redact(text, ["swordfish"]), "a [secret] https://ada:[secret]@a.test/ [secret]");
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn a_placeholder_has_the_length_of_its_secret_and_differs_in_each_run(secret in "(ghp_|sk-)?[A-Za-z0-9+/_-]{16,60}") {
        let [one, two] = [1, 2].map(|seed| Placeholders::new([seed; 32]).of(&secret));
        prop_assert_eq!(one.len(), secret.len());
        prop_assert!(one != secret && one != two);
    }

    #[test]
    fn masking_any_text_keeps_its_length(text in r#"(KEY|token|é|://|a1B2c3D4e5|-----BEGIN PRIVATE KEY-----|[=:"' #@/\\\n|;\[-]){0,30}"#) {
        for kind in [SecretKind::Dotenv, SecretKind::Config, SecretKind::Strict, SecretKind::Key] {
            prop_assert_eq!(mask(kind, &text).len(), text.len());
        }
        redact(&text, []);
    }
}
