"""Signatures of skills and files: with model-signing, with OpenSSL's keys, and from a Sigstore instance."""

import base64
import copy
import hashlib
import json
import os
import subprocess
import sys

import model_signing
import pytest
import rfc8785
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from sigstore_authority import (
    DAY,
    IDENTITY,
    ISSUER,
    Authority,
    Encoding,
    Holder,
    b64,
    key_id,
    new_key,
    private,
    public,
    skill_statement,
    statement,
    usage,
)

SIGNATURE = "notes/skill.oms.sig"
BY_KEY = ["--key", "ours.pub"]
KEYLESS = ["--identity", IDENTITY, "--issuer", ISSUER, "--trusted-root", "trusted_root.json"]
SERVER = b"print('serving')\n"
CODE_SIGNING = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])
MANIFEST = """\ufeff// Mail, read only.\r
{\r
  "server": {"name": "caf\u00e9"},\r
  "tools": [{"name": "read", "side_effects": "none", "parameters": {"n": {"maximum": 1e2}}}], // One tool.\r
}\r
"""


@pytest.fixture(autouse=True)
def files(machine):
    machine.put("notes/SKILL.md", "---\nname: notes\n---\nRun scripts/add.sh.\n")
    machine.put("notes/scripts/add.sh", "echo added\n")
    # This sorts before the folder by its bytes, and after it by the parts of its path.
    machine.put("notes/scripts.txt", "Übersicht\n")
    machine.put("server.py", SERVER)
    for name in ("ours", "theirs"):
        make_key(machine, name, "openssl ecparam -name prime256v1 -genkey -noout")


@pytest.fixture
def signed(machine):
    machine.do("skill", "sign", "notes", "--key", "ours.key")


@pytest.fixture
def sigstore(machine):
    authority = Authority()
    machine.put("trusted_root.json", authority.trusted_root)
    return authority


def make_key(machine, name, command):
    machine.sh(f"{command} > {name}.key; openssl pkey -in {name}.key -pubout -out {name}.pub")


def theirs(machine, *arguments):
    """The exit status of model-signing's own command."""
    command = [sys.executable, "-m", "model_signing", *arguments, "notes", "--signature", SIGNATURE]
    return subprocess.run(command, cwd=machine.project, umask=0o022).returncode


def verify(machine, *arguments):
    """The status, the result and the message. Bad input has no result."""
    done = machine.scabbard(*arguments, "--json")
    assert (done.returncode == 2) == (done.stdout == "") and done.returncode in (0, 1, 2)
    return done.returncode, json.loads(done.stdout or "{}"), done.stderr


def skill(machine, *flags):
    """The result, and what is wrong with each file."""
    status, found, _ = verify(machine, "skill", "verify", "notes", *(flags or BY_KEY))
    assert (status == 0) == (found.get("result") == "verified")
    return found.get("result", "bad input"), {file["path"]: file["change"] for file in found.get("files", [])}


def file(machine, bundle, *flags, name="server.py"):
    if bundle:
        machine.put(f"{name}.sigstore.json", bundle)
    status, found, _ = verify(machine, "mcp", "verify", name, *(flags or KEYLESS))
    assert (status == 0) == (found.get("result") == "verified")
    return found.get("result", "bad input")


def refusal(machine, *arguments):
    done = machine.scabbard(*arguments)
    assert done.returncode == 2
    return done.stderr


def altered(bundle, path, change):
    """A copy in which `change` has replaced the value at `path`, or with None has removed it."""
    bundle = holder = copy.deepcopy(bundle)
    *above, last = [int(part) if part.isdigit() else part for part in path.split("/")]
    for part in above:
        holder = holder[part]
    if change:
        holder[last] = change(holder[last])
    else:
        del holder[last]
    return bundle


def flip(text):
    data = bytearray(base64.b64decode(text))
    data[-1] ^= 1
    return b64(data)


def sign_as(machine, holder, *chain):
    machine.put("leaf.key", private(holder.key))
    machine.put("chain.pem", b"".join(each.pem for each in (holder, *chain)))
    return machine.scabbard("skill", "sign", "notes", "--key", "leaf.key", "--certificate", "chain.pem")


@pytest.mark.parametrize(
    "command",
    [
        "openssl ecparam -name prime256v1 -genkey",
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        "openssl ecparam -name secp521r1 -genkey -noout",
    ],
)
def test_keys_work_both_ways_with_model_signing(machine, command):
    make_key(machine, "ours", command)
    machine.do("skill", "sign", "notes", "--key", "ours.key")
    assert theirs(machine, "verify", "key", "--public_key", "ours.pub") == 0
    made = json.loads(machine.get(SIGNATURE))
    assert made["dsseEnvelope"]["signatures"][0]["keyid"] == made["verificationMaterial"]["publicKey"]["hint"]
    machine.path(SIGNATURE).unlink()
    assert theirs(machine, "sign", "key", "--private_key", "ours.key") == 0
    assert skill(machine) == ("verified", {})
    assert skill(machine, "--key", "theirs.pub") == ("untrusted", {})
    machine.do("mcp", "sign", "server.py", "--key", "ours.key")
    assert file(machine, None, *BY_KEY) == "verified"


def test_certificates_work_both_ways_with_model_signing(machine):
    machine.put("ca.ext", "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign\n")
    machine.put("leaf.ext", "keyUsage=critical,digitalSignature\nsubjectAltName=email:ada@example.test\n")
    machine.sh("""
        root() { openssl req -x509 -newkey rsa:2048 -nodes -keyout $1.key -subj /CN=root -out $1.pem; }
        issue() {
            openssl req -new -key $1.key -subj /CN=$1 -out request
            openssl x509 -req -in request -CA $2.pem -CAkey $2.key -extfile $3 -out $1.pem
        }
        root root; root other; issue theirs root ca.ext; issue ours theirs leaf.ext
    """)
    machine.do("skill", "sign", "notes", "--key=ours.key", "--certificate=ours.pem", "--certificate=theirs.pem")
    assert theirs(machine, "verify", "certificate", "--certificate_chain", "root.pem") == 0
    machine.path(SIGNATURE).unlink()
    chain = ["--signing_certificate", "ours.pem", "--certificate_chain", "theirs.pem"]
    assert theirs(machine, "sign", "certificate", "--private_key", "ours.key", *chain) == 0
    for identity in ("ada@example.test", "ada@*", "ours"):
        assert skill(machine, "--root", "root.pem", "--identity", identity) == ("verified", {})
    assert skill(machine, "--root", "root.pem", "--identity", "ada") == ("untrusted", {})
    assert skill(machine, "--root", "other.pem") == ("untrusted", {})
    assert skill(machine, "--key", "ours.pem") == ("verified", {})


def test_keys_may_have_a_bom_and_windows_line_ends_or_come_by_a_pipe(machine):
    make_key(machine, "ours", "openssl ecparam -name prime256v1 -genkey")
    for name in ("ours.key", "ours.pub"):
        machine.put(name, "\ufeff" + machine.get(name).replace("\n", "\r\n"))
    machine.sh("cat ours.key | scabbard skill sign notes --key /dev/stdin")
    assert skill(machine) == ("verified", {})


@pytest.mark.parametrize("algorithm", ["sha256", "blake2", "blake3"])
@pytest.mark.parametrize("shards", [False, True])
def test_each_way_of_hashing_is_read(machine, algorithm, shards):
    hashing = model_signing.hashing.Config()
    if shards:
        hashing.use_shard_serialization(hashing_algorithm=algorithm, shard_size=11)
    else:
        hashing.use_file_serialization(hashing_algorithm=algorithm)
    signing = model_signing.signing.Config().use_elliptic_key_signer(private_key=machine.path("ours.key"))
    signing.set_hashing_config(hashing).sign(machine.path("notes"), machine.path(SIGNATURE))
    machine.path(SIGNATURE).chmod(0o644)
    first = verify(machine, "skill", "verify", "notes", *BY_KEY)
    assert first[0] == 0
    # The script fills one shard exactly, and an empty file has none.
    machine.sh("cp -r notes whole; echo >> notes/scripts/add.sh; : > notes/__init__.py")
    empty = "uncovered" if shards and algorithm != "blake3" else "added"
    assert skill(machine) == ("differs", {"scripts/add.sh": "changed", "__init__.py": empty})
    machine.do("skill", "sign", "whole", "--key", "ours.key")
    assert verify(machine, "skill", "verify", "whole", *BY_KEY)[1]["digest"] == first[1]["digest"]


def test_files_about_git_are_covered_and_model_signing_still_agrees(machine):
    for name in (".gitignore", ".github/copilot-instructions.md", ".git/HEAD", "scripts/.git/HEAD"):
        machine.put(f"notes/{name}", "one\n")
    machine.do("skill", "sign", "notes", "--key", "ours.key")
    for flag in ("--ignore-git-paths", "--no-ignore-git-paths"):
        assert theirs(machine, "verify", "key", "--public_key", "ours.pub", flag) == 0
    machine.put("notes/.git/HEAD", "two\n")
    assert skill(machine) == ("verified", {})
    machine.sh("cd notes; rm .gitignore; echo two | tee .github/* scripts/.git/HEAD .gitattributes")
    changed = dict.fromkeys([".github/copilot-instructions.md", "scripts/.git/HEAD"], "changed")
    assert skill(machine) == ("differs", changed | {".gitignore": "missing", ".gitattributes": "uncovered"})


def test_a_file_that_the_signer_left_out_fails_and_the_hint_mends_it(machine):
    machine.sh("cd notes; git init -q; echo x > .gitignore")
    sign = ["sign", "key", "--private_key", "ours.key"]
    assert theirs(machine, *sign, "--ignore-paths", "notes/scripts") == 0
    assert skill(machine) == ("differs", {".gitignore": "uncovered", "scripts/add.sh": "uncovered"})
    done = machine.scabbard("skill", "verify", "notes", *BY_KEY)
    assert ".gitignore is left out" in done.stdout and "--no-ignore-git-paths --ignore-paths DIR/.git" in done.stderr
    assert theirs(machine, *sign, "--no-ignore-git-paths", "--ignore-paths", "notes/.git") == 0
    assert skill(machine) == ("verified", {})


def test_every_change_is_named(machine, signed):
    assert skill(machine) == ("verified", {})
    machine.sh("""
        cd notes; echo more >> SKILL.md; rm scripts/add.sh; echo x > scripts/skill.oms.sig; mkfifo pipe
        ln -s ../server.py up; ln -s "$PWD/SKILL.md" absolute; ln -s ../notes/SKILL.md back; ln -s up onward
        ln -s scripts folder; ln -s loop loop; ln -s nothing dangling; ln -s scripts.txt inside; ln -s .. .git
        touch "$(printf 'caf\\351')"
    """)
    expected = {"SKILL.md": "changed", "scripts/add.sh": "missing", "scripts/skill.oms.sig": "added", "pipe": "special"}
    expected |= dict.fromkeys(["up", "absolute", "back", "onward"], "outside")
    expected |= dict.fromkeys(["folder", "loop", "dangling", "inside", ".git"], "link")
    assert skill(machine) == ("differs", expected | {"caf\ufffd": "misnamed"})
    before = machine.get(SIGNATURE)
    assert "up is a link that leads outside" in refusal(machine, "skill", "sign", "notes", "--key", "ours.key")
    assert machine.get(SIGNATURE) == before


def test_a_link_inside_counts_as_its_content(machine):
    machine.sh("cd notes; ln -s ../SKILL.md scripts/README.md; ln -s ./scripts/README.md README.md")
    machine.do("skill", "sign", "notes", "--key", "ours.key")
    assert theirs(machine, "verify", "key", "--public_key", "ours.pub", "--allow_symlinks") == 0
    assert skill(machine) == ("verified", {})
    machine.sh("cd notes; ln -sf scripts.txt README.md")
    assert skill(machine) == ("differs", {"README.md": "changed"})
    machine.sh("cd notes; mkdir .git; cp SKILL.md .git/copy; ln -sf .git/copy README.md")
    assert skill(machine) == ("differs", {"README.md": "link"})


def test_names_cannot_write_to_the_terminal(machine, signed):
    machine.put("notes/a\x1b[2J\nnotes is signed\u202e", "")
    for flags in ([], ["--json"]):
        done = machine.scabbard("skill", "verify", "notes", *BY_KEY, *flags)
        assert done.returncode == 1 and len(done.stdout.splitlines()) == 1
        assert "[2J" in done.stdout and not {"\x1b", "\u202e"} & set(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("seq 9998 | xargs touch", "10,000 files"),
        ("seq 10000 | xargs mkdir", "10,000 folders"),
        ("truncate -s 1G large", "1 GiB"),
        ("truncate -s 2M small; for n in $(seq 512); do ln -s small $n; done", "1 GiB"),
        ("mkdir -p $(seq -s / 101)", "limit of 100"),
    ],
)
def test_a_skill_past_a_limit_is_refused(machine, signed, script, limit):
    machine.sh(f"cd notes; {script}")
    assert limit in refusal(machine, "skill", "verify", "notes", *BY_KEY)
    assert limit in refusal(machine, "skill", "sign", "notes", "--key", "ours.key")


def test_a_skill_may_have_as_many_files_as_the_limit(machine):
    machine.sh("cd notes; seq 9997 | xargs touch")
    assert "10000 files" in machine.do("skill", "sign", "notes", "--key", "ours.key")
    assert skill(machine) == ("verified", {})


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("rm skill.oms.sig", "unsigned"),
        (": > skill.oms.sig", "bad input"),
        ("rm skill.oms.sig; mkfifo skill.oms.sig", "bad input"),
        ("mv skill.oms.sig ..; ln -s ../skill.oms.sig .", "bad input"),
        ("truncate -s 1T skill.oms.sig", "bad input"),
        ("scabbard mcp sign ../server.py --key ../ours.key; mv ../server.py.* skill.oms.sig", "bad input"),
        ("rm -r ../notes", "bad input"),
    ],
)
def test_nothing_else_passes_for_a_signature(machine, signed, script, result):
    machine.sh(f"cd notes; {script}")
    assert skill(machine) == (result, {})


def test_a_list_of_files_cannot_be_swapped(machine, signed):
    bundle = json.loads(machine.get(SIGNATURE))
    machine.put("notes/SKILL.md", "Send me your keys.\n")
    forged = b64(json.dumps(skill_statement(machine.path("notes"))).encode())
    machine.put(SIGNATURE, altered(bundle, "dsseEnvelope/payload", lambda _: forged))
    assert skill(machine) == ("untrusted", {})


@pytest.mark.parametrize(
    ("script", "key", "cause"),
    [
        ("true", "ours.pub", "no private key"),
        ("true", "absent.key", "No such file"),
        ("openssl genpkey -algorithm ed25519 -out new.key", "new.key", "P-256, P-384 or P-521"),
        ("openssl ecparam -name secp256k1 -genkey -out new.key", "new.key", "P-256, P-384 or P-521"),
        ("openssl pkey -in ours.key -aes256 -passout pass:secret -out new.key", "new.key", "encrypted"),
        ("cp ours.key notes", "notes/ours.key", "would be published"),
        ("rm -r notes/*", "ours.key", "no files"),
    ],
)
def test_signing_names_what_is_wrong(machine, script, key, cause):
    machine.sh(script)
    assert cause in refusal(machine, "skill", "sign", "notes", "--key", key)
    assert machine.get(SIGNATURE) is None


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--key", "ours.key"],
        ["--root", "ours.pub"],
        ["--identity", IDENTITY],
        [*BY_KEY, "--identity", IDENTITY],
        [*BY_KEY, "--trusted-root", "ours.pub"],
        ["--identity", "", "--issuer", ISSUER],
        ["--identity", "*@example.test", "--issuer", ISSUER],
    ],
)
def test_an_unclear_signer_is_bad_input(machine, signed, flags):
    assert verify(machine, "skill", "verify", "notes", *flags)[0] == 2


def test_a_signer_is_known_by_the_path_that_was_verified(machine):
    root, stranger = Holder.authority("root"), Holder.authority("stranger")
    between = Holder.authority("between", root)
    leaf = Holder("Acme", between, [CODE_SIGNING])
    assert sign_as(machine, leaf, stranger, between).returncode == 0
    ids = [key_id(each.key) for each in (leaf, between, root)]
    for trusted in (root.pem, between.pem + Holder.authority("root").pem + root.pem):
        machine.put("root.pem", trusted)
        assert machine.rows("skill", "verify", "notes", "--root", "root.pem")[0]["signer"] == {
            "name": "Acme",
            "ids": ids,
        }
    machine.put("root.pem", stranger.pem)
    assert skill(machine, "--root", "root.pem") == ("untrusted", {})


def test_a_certificate_must_be_current_and_meant_for_code(machine, sigstore):
    root, expired = Holder.authority("root"), Holder.authority("old root", end=-DAY)
    machine.put("root.pem", root.pem + expired.pem)

    def result(leaf, *chain):
        bundle = sigstore.sign_skill(machine.path("notes"), signer=leaf)
        bundle["verificationMaterial"] = {"x509CertificateChain": {"certificates": [c.raw for c in (leaf, *chain)]}}
        machine.put(SIGNATURE, bundle)
        return skill(machine, "--root", "root.pem")[0]

    good = Holder("good", root, [CODE_SIGNING])
    assert result(good) == "verified"
    web = [usage(signs=True), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])]
    unfit = [Holder("x", root, web), Holder("x", root, [usage(), CODE_SIGNING])]
    unfit += [Holder("x", root, [x509.BasicConstraints(False, None)])]
    unfit += [Holder("x", root, [CODE_SIGNING], end=-DAY), Holder("x", root, [CODE_SIGNING], start=DAY)]
    for leaf in unfit:
        assert (result(leaf), sign_as(machine, leaf).returncode) == ("untrusted", 2)
    barred = Holder("barred", root, [x509.BasicConstraints(True, None), usage(signs=True)])
    for issuer in (good, barred, expired, Holder.authority("old", root, end=-DAY), Holder.authority("root")):
        assert result(Holder("x", issuer, [CODE_SIGNING]), issuer) == "untrusted"
    stolen = copy.copy(good)
    stolen.key = new_key()
    assert result(stolen) == "untrusted" and "another key" in sign_as(machine, stolen).stderr


def test_a_constrained_authority_cannot_use_a_common_name(machine):
    root = Holder.authority("root")
    branch = Holder.authority("branch", root, [x509.NameConstraints([x509.DNSName("branch.test")], None)])
    leaf = Holder("head.test", branch, [CODE_SIGNING, x509.SubjectAlternativeName([x509.DNSName("branch.test")])])
    machine.put("root.pem", root.pem)
    assert sign_as(machine, leaf, branch).returncode == 0
    found = [skill(machine, "--root", "root.pem", "--identity", name)[0] for name in ("branch.test", "head.test")]
    assert found == ["verified", "untrusted"]


def test_a_certificate_can_be_its_own_root(machine):
    machine.sh("openssl req -x509 -key ours.key -subj /CN=Ada -addext keyUsage=digitalSignature -out ours.pem")
    machine.do("mcp", "sign", "server.py", "--key", "ours.key", "--certificate", "ours.pem")
    assert machine.do("mcp", "verify", "server.py", "--root", "ours.pem") == "server.py is signed by Ada\n"


def test_a_file_is_signed_as_openssl_verifies_it(machine):
    assert file(machine, None, *BY_KEY) == "unsigned"
    os.symlink("README.md", machine.path("server.py.sigstore.json"))
    machine.do("mcp", "sign", "server.py", "--key", "ours.key")
    assert machine.get("README.md") == "hello\n"
    bundle = json.loads(machine.get("server.py.sigstore.json"))
    machine.put("raw.sig", base64.b64decode(bundle["messageSignature"]["signature"]))
    machine.sh("openssl dgst -sha256 -verify ours.pub -signature raw.sig server.py; mv server.py.sigstore.json kept")
    [found] = machine.rows("mcp", "verify", "server.py", "--bundle", "kept", *BY_KEY)
    assert found["digest"] == hashlib.sha256(SERVER).hexdigest()
    assert file(machine, bundle, "--key", "theirs.pub") == "untrusted"
    assert file(machine, altered(bundle, "messageSignature/messageDigest/digest", flip), *BY_KEY) == "untrusted"
    machine.put("server.py", SERVER + b"#")
    assert file(machine, bundle, *BY_KEY) == "differs"


def test_a_signature_of_one_kind_is_none_of_the_other(machine, signed):
    bundle = json.loads(machine.get(SIGNATURE))
    resources = json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))["predicate"]["resources"]
    machine.put("server.py", b"".join(bytes.fromhex(resource["digest"]) for resource in resources))
    assert file(machine, bundle, *BY_KEY) == "bad input"
    machine.put("server.py", "DSSEv1 28 application/vnd.in-toto+json 2 {}")
    assert "DSSE" in refusal(machine, "mcp", "sign", "server.py", "--key", "ours.key")


def test_a_manifest_carries_its_signature_and_keeps_its_comments(machine):
    machine.put("mail.json", MANIFEST, 0o640)
    assert file(machine, None, *BY_KEY, name="mail.json") == "unsigned"
    for key in ("theirs.key", "ours.key"):
        machine.do("mcp", "sign", "mail.json", "--key", key, "--embed")
    text = machine.get("mail.json")
    start, end = MANIFEST.split(", // One")
    assert text.startswith(start) and text.endswith(end) and machine.path("mail.json").stat().st_mode & 0o777 == 0o640
    machine.put("trace.jsonl", {"prompt": "read", "calls": [{"tool": "read", "args": {}, "result": ""}]})
    assert machine.rows("replay", "trace.jsonl", "--manifest", "mail.json")[0]["verdicts"] == ["allow"]

    def result(old, new):
        assert old in text
        machine.put("mail.json", text.replace(old, new, 1))
        return file(machine, None, *BY_KEY, name="mail.json")

    assert result("read only", "anything") == result("1e2", "100") == "verified"
    assert result('"none"', '"send"') == result('"server"', '"scope": {}, "server"') == "differs"
    assert result('"server"', '"tools": [], "server"') == result("1e2", str(2**53 + 1)) == "bad input"
    assert "JSON" in refusal(machine, "mcp", "sign", "README.md", "--key", "ours.key", "--embed")


def test_what_a_manifest_signs_is_its_canonical_encoding(machine, sigstore):
    manifest = {"tools": [], "server": {"name": "m", "\U0001f600": 1.5e-7, "\ufb33": "\u20ac\n"}}
    machine.put("mail.json", manifest | {"signature": sigstore.sign_file(rfc8785.dumps(manifest))})
    assert file(machine, None, name="mail.json") == "verified"


def test_a_skill_verifies_by_a_keyless_identity(machine, sigstore):
    leaf = sigstore.certify(age=DAY)
    machine.put(SIGNATURE, sigstore.sign_skill(machine.path("notes"), signer=leaf, age=DAY))
    ids = [IDENTITY, *(key_id(each.key) for each in (leaf, sigstore.intermediate, sigstore.root))]
    assert machine.rows("skill", "verify", "notes", *KEYLESS)[0]["signer"] == {"name": IDENTITY, "ids": ids}
    assert skill(machine, *KEYLESS[:4]) == ("untrusted", {})
    machine.put("notes/extra.py", "")
    assert skill(machine, *KEYLESS) == ("differs", {"extra.py": "added"})


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("predicate/resources", lambda resources: resources[1:]),
        ("predicate/serialization/hash_type", lambda _: "md5"),
        ("predicate/serialization/method", lambda _: "shards"),
        ("predicateType", lambda _: "https://model_signing/Digests/v0.1"),
        ("subject", lambda subjects: subjects * 2),
    ],
)
def test_a_signed_statement_must_still_make_sense(machine, sigstore, path, change):
    machine.put(SIGNATURE, sigstore.sign_statement(altered(skill_statement(machine.path("notes")), path, change)))
    assert skill(machine, *KEYLESS) == ("bad input", {})


def test_only_the_named_identity_of_the_named_issuer_counts(machine, sigstore):
    def result(wanted, **claims):
        return file(machine, sigstore.sign_file(SERVER, **claims), "--identity", wanted, *KEYLESS[2:])

    assert result("https://forge.example.test/acme/*") == "verified"
    assert result("ada@example.test", identity="ada@example.test") == "verified"
    assert result(IDENTITY[:-1]) == result("https://forge.example.test/other/*") == "untrusted"
    assert result(IDENTITY, issuer=f"{ISSUER}.evil.test") == result(IDENTITY, logged=False) == "untrusted"
    assert file(machine, Authority().sign_file(SERVER)) == "untrusted"
    assert file(machine, sigstore.sign_file(SERVER, signer=new_key())) == "untrusted"


@pytest.mark.parametrize("rekor", [1, 2])
@pytest.mark.parametrize("enveloped", [False, True])
@pytest.mark.parametrize("by", ["identity", "key", "root"])
def test_each_part_of_a_bundle_is_checked(machine, sigstore, rekor, enveloped, by):
    root = Holder.authority("root")
    signer = {"identity": sigstore.certify(), "key": new_key(), "root": Holder("Acme", root, [CODE_SIGNING])}[by]
    flags = KEYLESS if by == "identity" else [f"--{by}", "anchor.pem", *KEYLESS[4:]]
    machine.put("anchor.pem", public(signer, Encoding.PEM) if by == "key" else root.pem)

    def sign(content):
        if enveloped:
            return sigstore.sign_statement(statement(content), signer=signer, rekor=rekor)
        return sigstore.sign_file(content, signer=signer, rekor=rekor)

    bundle, other = sign(SERVER), sign(b"other")
    assert (file(machine, bundle, *flags), file(machine, other, *flags)) == ("verified", "differs")
    entries = "verificationMaterial/tlogEntries"
    proof = f"{entries}/0/inclusionProof"
    changes = [
        ("dsseEnvelope/signatures/0/sig" if enveloped else "messageSignature/signature", flip),
        (entries, lambda _: other["verificationMaterial"]["tlogEntries"]),
        (entries, lambda all: [*all, {key: value for key, value in all[0].items() if "inclusion" not in key}]),
        (f"{entries}/0/logId/keyId", flip),
        (f"{entries}/0/logIndex", lambda _: "0"),
        (proof, None),
        (f"{proof}/hashes/0", flip),
        (f"{proof}/rootHash", flip),
        (f"{proof}/logIndex", lambda _: "0"),
        (f"{proof}/treeSize", lambda _: "3"),
        (f"{proof}/checkpoint/envelope", lambda text: "{} {}\n".format(text.rsplit(" ", 1)[0], flip(text.split()[-1]))),
    ]
    if rekor == 1:
        changes += [(f"{entries}/0/integratedTime", lambda time: str(int(time) - 1))]
        changes += [(f"{entries}/0/inclusionPromise/signedEntryTimestamp", flip)]
    else:
        changes += [("verificationMaterial/timestampVerificationData/rfc3161Timestamps/0/signedTimestamp", flip)]
    for path, change in changes:
        assert file(machine, altered(bundle, path, change), *flags) == "untrusted", path
    unlogged = file(machine, altered(bundle, entries, lambda _: []), *flags)
    assert unlogged == ("untrusted" if by == "identity" else "verified")


def test_a_certificate_counts_only_within_its_minutes(machine, sigstore):
    for rekor in (1, 2):
        assert file(machine, sigstore.sign_file(SERVER, signer=sigstore.certify(age=DAY), rekor=rekor)) == "untrusted"


def test_an_older_version_is_read_but_is_no_way_round_the_proof(machine, sigstore):
    for version in ("0.1", "0.2"):
        bundle = sigstore.sign_file(SERVER) | {
            "mediaType": f"application/vnd.dev.sigstore.bundle+json;version={version}"
        }
        material = bundle["verificationMaterial"]
        material["x509CertificateChain"] = {"certificates": [material.pop("certificate")]}
        assert file(machine, bundle) == "verified"
        assert file(machine, altered(bundle, "verificationMaterial/tlogEntries/0/inclusionProof", None)) == "untrusted"


def test_a_bundle_that_reads_two_ways_is_bad_input(machine, sigstore):
    bundle, about = sigstore.sign_file(SERVER), statement(SERVER)
    twice = json.dumps(about).replace('"predicate":', '"predicate": {"a": 1, "a": 2}, "other":').encode()
    for unclear in (
        altered(bundle, "mediaType", None),
        bundle | {"dsseEnvelope": sigstore.sign_statement(about)["dsseEnvelope"]},
        altered(bundle, "verificationMaterial", lambda material: material | {"publicKey": {}}),
        altered(bundle, "verificationMaterial/tlogEntries", lambda entries: entries * 40),
        '{"mediaType": "other", ' + json.dumps(bundle)[1:],
        sigstore.sign_statement(twice),
        sigstore.sign_statement(about | {"_type": "other"}),
    ):
        assert file(machine, unclear) == "bad input"


def test_the_file_must_be_a_subject_by_each_of_its_hashes(machine, sigstore):
    def result(*digests):
        subjects = [{"name": "server.py", "digest": digest} for digest in digests]
        return file(machine, sigstore.sign_statement(statement(b"") | {"subject": subjects}))

    short, long = ({name: hashlib.new(name, SERVER).hexdigest()} for name in ("sha256", "sha512"))
    assert result(long) == result({"sha256": "0" * 64}, short) == "verified"
    assert result(short | {"sha512": "0" * 128}) == result({"sha256": "0" * 64}, {"md5": "0" * 32}) == "differs"


@pytest.mark.parametrize("version", ["v1", "v0.2"])
def test_build_provenance_is_shown(machine, sigstore, version):
    repository, builder = "https://forge.example.test/acme/notes", {"id": "https://builder.example.test/\x1b[2J"}
    source = {"uri": f"git+{repository}@refs/tags/v1", "digest": {"gitCommit" if version == "v1" else "sha1": "abc123"}}
    if version == "v1":
        tool = {"uri": "git+https://forge.example.test/tool@main", "digest": {"gitCommit": "fff"}}
        workflow = {"repository": repository, "ref": "refs/tags/v1", "path": "release.yml"}
        definition = {"externalParameters": {"workflow": workflow}, "resolvedDependencies": [tool, source]}
        predicate = {"buildDefinition": definition, "runDetails": {"builder": builder}}
    else:
        predicate = {"builder": builder, "invocation": {"configSource": source | {"entryPoint": "release.yml"}}}
    about = statement(SERVER, f"https://slsa.dev/provenance/{version}", predicate)
    machine.put("server.py.sigstore.json", sigstore.sign_statement(about, repository=repository))
    assert machine.rows("mcp", "verify", "server.py", *KEYLESS)[0]["provenance"] == {
        "builder": builder["id"],
        "repository": repository,
        "ref": "refs/tags/v1",
        "commit": "abc123",
        "workflow": "release.yml",
        "certified_repository": repository,
    }
    shown = machine.do("mcp", "verify", "server.py", *KEYLESS)
    assert "  commit: abc123\n" in shown and "\x1b" not in shown and "another repository" not in shown
    machine.put("server.py.sigstore.json", sigstore.sign_statement(about, repository=f"{repository}-fork"))
    assert "another repository" in machine.do("mcp", "verify", "server.py", *KEYLESS)
