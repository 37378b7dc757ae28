//! Properties of signatures, on real folders and with real keys.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use scabbard_supply::{
    Bundle, Change, Failure, SIGNATURE_FILE, SigningKey, Tree, Trust, embed_signature, key_id, sign_file, sign_skill,
    verify_file, verify_manifest, verify_skill,
};
use serde_json::{Map, Value};
use tempfile::TempDir;

type Files = BTreeMap<String, Vec<u8>>;

fn publisher() -> (SigningKey, Trust) {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let pem =
        |kind, der: &[u8]| format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", BASE64_STANDARD.encode(der));
    let key = SigningKey::parse(&pem("PRIVATE KEY", pair.to_pkcs8v1().unwrap().as_ref())).unwrap();
    let public = pem("PUBLIC KEY", pair.public_key().as_der().unwrap().as_ref());
    assert_eq!(key_id(&public).unwrap(), key.id());
    (key, Trust::key(&public).unwrap())
}

/// Few names and contents, so that two skills often share some.
fn files() -> impl Strategy<Value = Files> {
    let names =
        vec!["a", "a b\n", "a:0:1", "é", "d/a", "d.a", "d/.git/a", ".gitignore", ".github/a", "d/skill.oms.sig"];
    btree_map(select(names).prop_map(String::from), vec(0..2_u8, 0..2), 0..6).prop_map(|mut files| {
        files.insert("SKILL.md".into(), b"notes".into());
        files
    })
}

fn folder(files: &Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map("signature|.{0,3}", inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_signature_holds_for_the_same_files_and_names_all_others(before in files(), after in files()) {
        let ((key, trust), first, second) = (publisher(), folder(&before), folder(&after));
        let (bundle, tree) = sign_skill(first.path(), &key).unwrap();
        for skill in [&first, &second] {
            fs::write(skill.path().join(SIGNATURE_FILE), &bundle).unwrap();
        }
        prop_assert_eq!(&verify_skill(first.path(), &trust).unwrap().into_content(), &tree);
        prop_assert!(matches!(verify_skill(first.path(), &publisher().1), Err(Failure::Untrusted(_))));

        let mut expected = Vec::from_iter(before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name)));
        expected.sort();
        expected.dedup();
        let named = match verify_skill(second.path(), &trust) {
            Ok(_) => Vec::new(),
            Err(Failure::Differs { files, .. }) => files,
            Err(other) => panic!("{other}"),
        };
        prop_assert_eq!(Vec::from_iter(named.iter().map(|(name, _)| name)), expected);
    }

    #[test]
    fn trees_differ_as_their_files_do(before in files(), after in files()) {
        let [first, second] = [&before, &after].map(|files| Tree::read(folder(files).path()).unwrap());
        prop_assert_eq!(first.digest() == second.digest(), before == after);
        prop_assert_eq!(&serde_json::from_str::<Tree>(&serde_json::to_string(&first).unwrap()).unwrap(), &first);
        let mut patched = before.clone();
        for (name, change) in first.differences(&second) {
            let old = match change {
                Change::Missing => patched.remove(&name),
                _ => patched.insert(name.clone(), after[&name].clone()),
            };
            prop_assert_eq!(old.is_none(), change == Change::Added);
        }
        prop_assert_eq!(patched, after);
    }

    #[test]
    fn a_link_counts_only_as_the_file_inside_that_the_kernel_finds(
        texts in vec(vec(select(vec!["..", "..", ".", "", "d", "skill", "a", "a", "first"]), 1..4), 2),
    ) {
        let files = [("a", "outside"), ("skill/a", "top"), ("skill/d/a", "below")];
        let around = folder(&files.map(|(name, content)| (name.into(), content.into())).into());
        let skill = around.path().join("skill");
        for (link, text) in ["first", "d/second"].into_iter().zip(&texts) {
            symlink(format!("./{}", text.join("/")), skill.join(link)).unwrap();
            let is_inside = fs::read(skill.join(link)).is_ok_and(|content| content != b"outside");
            match Tree::read(&skill) {
                Ok(tree) => {
                    prop_assert!(is_inside);
                    for (name, hash) in tree.files() {
                        prop_assert_eq!(hash, scabbard_core::digest(&fs::read(skill.join(name)).unwrap()));
                    }
                }
                Err(_) => {
                    prop_assert!(!is_inside || text.contains(&"skill"));
                    fs::remove_file(skill.join(link)).unwrap();
                }
            }
        }
    }

    #[test]
    fn no_damage_to_a_bundle_lets_other_content_pass(content in vec(any::<u8>(), 0..40), at: Index, byte in 32..127_u8) {
        let (key, trust) = publisher();
        let mut text = sign_file(&content, &key).unwrap().into_bytes();
        let bundle = Bundle::parse(&text).unwrap();
        prop_assert_eq!(bundle.claimed_signer(), Some(key.id()));
        prop_assert_eq!(&verify_file(&content, &bundle, &trust).unwrap().signer().ids.clone(), &[key.id()]);
        let longer = [content, vec![byte]].concat();
        let differs = matches!(verify_file(&longer, &bundle, &trust), Err(Failure::Differs { .. }));
        prop_assert!(differs);
        *at.get_mut(&mut text) = byte;
        prop_assert!(!Bundle::parse(&text).is_ok_and(|damaged| verify_file(&longer, &damaged, &trust).is_ok()));
    }

    #[test]
    fn an_embedded_signature_covers_the_values_and_not_their_layout(members in btree_map(".{0,3}", json(), 0..4)) {
        let ((key, trust), manifest) = (publisher(), Value::from_iter(members));
        prop_assert!(Bundle::embedded(manifest.to_string().as_bytes()).unwrap().is_none());
        let signed = embed_signature(format!("{manifest:#}").as_bytes(), &key).unwrap();
        prop_assert!(Bundle::embedded(signed.as_bytes()).unwrap().is_some());

        let mut reversed: Map<_, _> = serde_json::from_str::<Map<_, _>>(&signed).unwrap().into_iter().rev().collect();
        let text = serde_json::to_vec(&reversed).unwrap();
        let verified = verify_manifest(&text, None, &trust).unwrap();
        prop_assert_eq!(serde_json::from_slice::<Value>(verified.content()).unwrap(), manifest);

        reversed.insert("added".into(), Value::Null);
        let text = serde_json::to_vec(&reversed).unwrap();
        let differs = matches!(verify_manifest(&text, None, &trust), Err(Failure::Differs { .. }));
        prop_assert!(differs);
    }
}
