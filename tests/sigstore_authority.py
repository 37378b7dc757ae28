"""A Sigstore instance in memory: an authority for identities, its two logs, and timestamps."""

import base64
import hashlib
import json
import os
import struct
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

IDENTITY = "https://forge.example.test/acme/notes/release.yml@refs/tags/v1"
ISSUER = "https://login.example.test"
LOG = "log.example.test"
IN_TOTO = "application/vnd.in-toto+json"
DAY = 86400
FULCIO = "1.3.6.1.4.1.57264.1"
EMBEDDED_TIMESTAMPS = "1.3.6.1.4.1.11129.2.4.2"
TIMESTAMPING = """[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = certificate
signer_key = key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""


def b64(data):
    return base64.b64encode(data).decode()


def sha256(data):
    return hashlib.sha256(data).digest()


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def sign(key, message):
    return key.sign(message, ec.ECDSA(hashes.SHA256()))


def public(key, encoding=Encoding.DER):
    return key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def private(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def key_id(key):
    """The name by which Scabbard knows a key."""
    return f"sha256:{sha256(public(key)).hex()}"


def compact(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sized(data, width):
    return len(data).to_bytes(width) + data


def extension(oid, tag, content):
    """An extension that holds one DER string of fewer than 256 bytes."""
    length = bytes([len(content)]) if len(content) < 128 else bytes([0x81, len(content)])
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), bytes([tag]) + length + content)


def usage(signs=False, issues=False):
    return x509.KeyUsage(signs, False, False, False, False, issues, issues, False, False)


class Holder:
    """A key and its certificate. `critical` and `other` are extensions, and the times count seconds from now."""

    def __init__(self, name, issuer=None, critical=(), other=(), start=-30 * DAY, end=30 * DAY):
        self.key, self.issuer = new_key(), issuer or self
        self.subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)] if name else [])
        start, end = (datetime.fromtimestamp(int(time.time()) + offset, UTC) for offset in (start, end))
        self.draft = x509.CertificateBuilder(
            self.issuer.subject, self.subject, self.key.public_key(), x509.random_serial_number(), start, end
        )
        own = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())
        above = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.issuer.key.public_key())
        self.extend(critical, [*other, own, above])

    def extend(self, critical=(), other=()):
        for each in [*critical, *other]:
            self.draft = self.draft.add_extension(each, critical=each in critical)
        self.certificate = self.draft.sign(self.issuer.key, hashes.SHA256())
        self.pem = self.certificate.public_bytes(Encoding.PEM)
        self.raw = {"rawBytes": b64(self.certificate.public_bytes(Encoding.DER))}

    @classmethod
    def authority(cls, name, issuer=None, critical=(), **times):
        return cls(name, issuer, [x509.BasicConstraints(True, None), usage(issues=True), *critical], **times)


def statement(content, predicate_type="https://example.test/reviewed", predicate=None):
    """An in-toto statement about some bytes."""
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "subject", "digest": {"sha256": sha256(content).hex()}}],
        "predicateType": predicate_type,
        "predicate": predicate or {},
    }


def skill_statement(folder):
    """The statement of a model signature, over all but the folder's .git and signature."""
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    files = {
        name: sha256((folder / name).read_bytes())
        for name in names
        if name.split("/")[0] not in (".git", "skill.oms.sig")
    }
    predicate = {
        "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": False},
        "resources": [{"name": name, "algorithm": "sha256", "digest": digest.hex()} for name, digest in files.items()],
    }
    return statement(b"".join(files.values()), "https://model_signing/signature/v1.0", predicate)


class Authority:
    """Each `sign_` method returns a bundle as a dict, and takes the options of `bundle`."""

    def __init__(self):
        self.root = Holder.authority("test root")
        self.intermediate = Holder.authority("test intermediate", self.root)
        stamping = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING])
        self.clock = Holder("test clock", self.root, [usage(signs=True), stamping])
        self.certificate_log, self.log = new_key(), new_key()

    @property
    def trusted_root(self):
        """The content of trusted_root.json."""
        always = {"start": "2020-01-01T00:00:00Z"}

        def log(key):
            details = {"rawBytes": b64(public(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": always}
            where = {"baseUrl": f"https://{LOG}", "logId": {"keyId": b64(sha256(public(key)))}}
            return where | {"hashAlgorithm": "SHA2_256", "publicKey": details}

        def chain(holder):
            certificates = {"certificates": [holder.raw, self.root.raw]}
            return {"uri": "https://authority.example.test", "certChain": certificates, "validFor": always}

        return {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [log(self.log)],
            "ctlogs": [log(self.certificate_log)],
            "certificateAuthorities": [chain(self.intermediate)],
            "timestampAuthorities": [chain(self.clock)],
        }

    def certify(self, identity=IDENTITY, issuer=ISSUER, repository=None, age=0, logged=True):
        """A certificate that was issued `age` seconds ago, for ten minutes."""
        name = (x509.UniformResourceIdentifier if "://" in identity else x509.RFC822Name)(identity)
        claims = [extension(f"{FULCIO}.8", 0x0C, issuer.encode())]
        claims += [extension(f"{FULCIO}.12", 0x0C, repository.encode())] if repository else []
        critical = [usage(signs=True), x509.SubjectAlternativeName([name])]
        other = [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), *claims]
        holder = Holder(None, self.intermediate, critical, other, start=-age - 60, end=-age + 600)
        if logged:
            # The layout is that of RFC 6962, section 3.2.
            when = struct.pack(">Q", int(time.time() - age) * 1000)
            entry = sha256(public(self.intermediate.key)) + sized(holder.certificate.tbs_certificate_bytes, 3)
            proof = sign(self.certificate_log, b"\0\0" + when + b"\0\1" + entry + b"\0\0")
            stamp = b"\0" + sha256(public(self.certificate_log)) + when + b"\0\0\4\3" + sized(proof, 2)
            holder.extend(other=[extension(EMBEDDED_TIMESTAMPS, 0x04, sized(sized(stamp, 2), 2))])
        return holder

    def sign_file(self, content, **options):
        return self.bundle(content, None, **options)

    def sign_statement(self, statement, **options):
        """Takes a dict, or the bytes of one."""
        payload = statement if isinstance(statement, bytes) else compact(statement)
        return self.bundle(f"DSSEv1 {len(IN_TOTO)} {IN_TOTO} {len(payload)} ".encode() + payload, payload, **options)

    def sign_skill(self, folder, **options):
        return self.sign_statement(skill_statement(folder), **options)

    def bundle(self, message, payload, signer=None, rekor=1, age=0, **claims):
        """`signer` is a holder or a bare key, by default one that `certify` makes. `rekor` is the log's version."""
        signer = signer or self.certify(age=age, **claims)
        is_bare = not isinstance(signer, Holder)
        signature = sign(signer if is_bare else signer.key, message)
        pem = b64(public(signer, Encoding.PEM) if is_bare else signer.pem)
        material = {"publicKey": {"hint": b64(sha256(public(signer)))}} if is_bare else {"certificate": signer.raw}
        digest = {"algorithm": "SHA2_256", "digest": b64(sha256(message))}
        if payload is None:
            kind, content = "messageSignature", {"messageDigest": digest, "signature": b64(signature)}
        else:
            signatures = [{"sig": b64(signature)}]
            kind, content = "dsseEnvelope", {"payload": b64(payload), "payloadType": IN_TOTO, "signatures": signatures}

        def hashed(data):
            return {"algorithm": "sha256", "value": sha256(data).hex()}

        if rekor == 2:
            who = {"publicKey": {"rawBytes": b64(public(signer))}} if is_bare else {"x509Certificate": signer.raw}
            signed = {"content": b64(signature), "verifier": who | {"keyDetails": "PKIX_ECDSA_P256_SHA_256"}}
            entry = self.entry("hashedrekord", "0.0.2", {"hashedRekordV002": {"data": digest, "signature": signed}})
            material["timestampVerificationData"] = {"rfc3161Timestamps": [self.timestamp(signature)]}
        elif payload is None:
            signed = {"content": b64(signature), "publicKey": {"content": pem}}
            entry = self.entry("hashedrekord", "0.0.1", {"data": {"hash": hashed(message)}, "signature": signed}, age)
        else:
            spec = {"envelopeHash": hashed(compact(content)), "payloadHash": hashed(payload)}
            signed = {"signature": b64(signature), "verifier": pem}
            entry = self.entry("dsse", "0.0.1", spec | {"signatures": [signed]}, age)
        media_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
        return {"mediaType": media_type, "verificationMaterial": material | {"tlogEntries": [entry]}, kind: content}

    def entry(self, kind, version, spec, age=0):
        """The second entry of a log that has two."""
        body = compact({"apiVersion": version, "kind": kind, "spec": spec})
        log_id, sibling = sha256(public(self.log)), os.urandom(32)
        root = b64(sha256(b"\1" + sibling + sha256(b"\0" + body)))
        note = f"{LOG}\n2\n{root}\n"
        checkpoint = {"envelope": f"{note}\n\N{EM DASH} {LOG} {b64(log_id[:4] + sign(self.log, note.encode()))}\n"}
        proof = {"logIndex": "1", "treeSize": "2", "rootHash": root, "hashes": [b64(sibling)], "checkpoint": checkpoint}
        entry = {
            "logIndex": "1",
            "logId": {"keyId": b64(log_id)},
            "kindVersion": {"kind": kind, "version": version},
            "canonicalizedBody": b64(body),
            "inclusionProof": proof,
        }
        if version == "0.0.1":
            when = int(time.time()) - age
            promised = compact({"body": b64(body), "integratedTime": when, "logID": log_id.hex(), "logIndex": 1})
            promise = {"signedEntryTimestamp": b64(sign(self.log, promised))}
            entry |= {"integratedTime": str(when), "inclusionPromise": promise}
        return entry

    def timestamp(self, signature):
        with tempfile.TemporaryDirectory() as folder:
            files = {"config": TIMESTAMPING.encode(), "certificate": self.clock.pem, "key": private(self.clock.key)}
            for name, content in (files | {"serial": b"01\n"}).items():
                Path(folder, name).write_bytes(content)
            query = f"openssl ts -query -sha256 -digest {sha256(signature).hex()} -cert -out query"
            script = f"{query} && openssl ts -reply -config config -queryfile query"
            reply = subprocess.run(script, shell=True, cwd=folder, capture_output=True, check=True).stdout
        return {"signedTimestamp": b64(reply)}
