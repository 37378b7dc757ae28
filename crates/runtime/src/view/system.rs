//! The system's folders, the private ones, and the few files under `/etc` that must differ inside.

use std::fs;
use std::path::{Path, PathBuf};

use scabbard_core::text::shell_word;
use scabbard_sandbox::files::trace;
use scabbard_sandbox::{Content, Mount, OWN_FOLDER, probe};

use super::{DATA, View};
use crate::user::User;

const NAME_SERVICES: &str = "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n";

impl View<'_> {
    pub(super) fn add_system(&mut self) {
        for path in self.paths(&DATA.system) {
            self.show(&path);
        }
        let home = self.reach(&self.user.home);
        self.mounts
            .extend([Path::new("/tmp"), Path::new("/var/tmp"), &home].map(|path| Mount::new(path, Content::Scratch)));
        if self.stage.is_some() {
            // Without this file, a resolver tries no domain after a name, which would be answered as any other.
            self.mounts.push(Mount::cover(trace("/etc/resolv.conf".as_ref()).end, Content::Nothing));
            self.environment.insert("LOCALDOMAIN".into(), "".into());
            // The real `/tmp` stays closed. The helper points these to the private folders.
            self.environment.extend([("TMPDIR".into(), "/tmp".into()), ("XDG_RUNTIME_DIR".into(), "/var/tmp".into())]);
            return;
        }
        let hosts = format!("127.0.0.1 localhost {}\n::1 localhost ip6-localhost ip6-loopback\n", probe::host_name());
        let resolver = format!("nameserver {}\n", scabbard_egress::RESOLVER);
        let files = [("hosts", hosts), ("resolv.conf", resolver), ("nsswitch.conf", NAME_SERVICES.into())];
        for (name, text) in files.into_iter().chain(self.accounts().map(|text| ("passwd", text))) {
            self.mounts.push(Mount::cover(Path::new("/etc").join(name), Content::File(text.into())));
        }
    }

    /// Puts a read-only file at `path`, which the host may lack. A folder of the host cannot take a new name, so each on
    /// the way is made anew from its entries.
    pub(crate) fn insert(&mut self, path: &Path, text: String) {
        let path = &trace(path).end;
        let root = self.shown.iter().find(|root| path.starts_with(root) && !path.exists());
        if let Some((root, place)) =
            root.and_then(|root| Some((root, self.mounts.iter().position(|mount| mount.target() == root)?)))
        {
            let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
            let entries = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
            let mount = |entry: PathBuf| {
                fs::read_link(&entry)
                    .map_or_else(|_| Mount::show(&entry, false), |text| Mount::new(&entry, Content::Link(text.into())))
            };
            self.mounts.splice(place..=place, entries.filter(|entry| !path.starts_with(entry)).map(mount));
        }
        self.mounts.push(Mount::new(path, Content::File(text.into())));
    }

    /// Hides the credentials that lie among what is shown. Call it when everything is.
    pub(crate) fn hide_credentials(&mut self) {
        let as_root = DATA.root_credentials.iter().filter(|_| probe::identity().0 == 0);
        for path in DATA.credentials.iter().chain(as_root).filter_map(|pattern| self.user.expand(pattern)) {
            let path = path.canonicalize().ok().filter(|path| self.is_shown(path) && !self.named.contains(path));
            let unmasked = path.filter(|path| self.mounts.iter().all(|mount| mount.target() != path));
            self.mounts.extend(unmasked.map(|path| Mount::cover(path, Content::Nothing)));
        }
    }

    /// Makes every client trust `authority`. Returns the authorities that the user trusts, as PEM.
    pub(crate) fn add_authority(&mut self, authority: &str) -> Vec<u8> {
        let (system, roots) = (system_bundle(), self.user.authorities());
        let bundle = Content::File([authority.as_bytes(), &roots].concat());
        let place = match system.filter(|path| self.is_shown(path) && self.stage.is_none()) {
            Some(path) => Mount::cover(path, bundle),
            None => Mount::new(Path::new(OWN_FOLDER).join("certificates.pem"), bundle),
        };
        self.environment.extend(DATA.certificate_variables.iter().map(|name| (name.clone(), place.target().into())));
        self.mounts.push(place);
        roots
    }

    /// Puts `scabbard` on the path, and keeps that path in login shells, for which `/etc/profile` resets it.
    pub(crate) fn add_own_program(&mut self) {
        let folder = Path::new(OWN_FOLDER).join("bin");
        if let Some(program) = scabbard_sandbox::program().ok().filter(|program| program.exists()) {
            self.mounts
                .push(Mount::new(folder.join("scabbard"), Content::Host { source: program.into(), writable: false }));
        }
        let folder = self.staged(&folder);
        let path = self.environment.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        path.push(":");
        path.push(folder);
        let line = format!("export PATH={}\n", shell_word(&path.to_string_lossy()));
        for name in [".profile", ".zprofile"] {
            let place = self.user.real_home.join(name);
            if self.mounts.iter().all(|mount| mount.target() != place) {
                self.mounts.push(Mount::new(place, Content::Copy(line.clone().into())));
            }
        }
    }

    /// `/etc/passwd` with the user in it, if a directory service knows them or `HOME` is elsewhere.
    fn accounts(&self) -> Option<String> {
        let (user, group) = probe::identity();
        let accounts = fs::read_to_string("/etc/passwd").ok()?;
        let is_ours = |line: &&str| line.split(':').nth(2) == Some(&user.to_string());
        let ours: Vec<_> = accounts.lines().find(is_ours).map(|line| line.split(':').collect()).unwrap_or_default();
        if ours.get(5).is_some_and(|home| trace(home.as_ref()).end == self.user.real_home) {
            return None;
        }
        let name = ours.first().map_or_else(|| self.user.name(), |name| (*name).into());
        let shell = self.user.text("SHELL").unwrap_or("/bin/sh");
        let line =
            format!("{name}:x:{user}:{group}:{}:{}:{shell}", ours.get(4).unwrap_or(&""), self.user.home.display());
        Some(
            accounts
                .lines()
                .filter(|line| !is_ours(line))
                .chain([line.as_str()])
                .flat_map(|line| [line, "\n"])
                .collect(),
        )
    }
}

impl User {
    /// The certificate authorities that the user trusts, as PEM.
    pub(crate) fn authorities(&self) -> Vec<u8> {
        let system = system_bundle();
        let mut roots = system.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        let own = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]
            .iter()
            .filter_map(|name| fs::canonicalize(self.variable(name)?).ok());
        for path in own.filter(|path| Some(path) != system.as_ref()) {
            // The user's file may hold a private key as well.
            let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            let bodies =
                text.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|rest| rest.split_once("-----END"));
            bodies.for_each(|(body, _)| {
                roots.extend(format!("\n-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----\n").bytes())
            });
        }
        roots
    }
}

fn system_bundle() -> Option<PathBuf> {
    DATA.certificate_bundles.iter().find_map(|path| fs::canonicalize(path).ok())
}
