//! Builds the sandbox's file system: an empty root that holds only what was asked for.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NOSUID as NO_SETUID, MOUNT_ATTR_RDONLY as READ_ONLY};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags as Propagation};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::process;

use crate::files::{Folder, by_descriptor, is_absent, kind, split};
use crate::wire::{Failure, NAMESPACE_STEPS, Step};
use crate::{ASK_SOCKET, Content, Mount, OWN_FOLDER, sys};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// The real root may write these with no capability. Covering them stops nested sandboxes, so only root pays that.
const ROOT_WRITES: [&str; 7] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"];

pub(super) struct Root {
    /// Dropped on entering the new root.
    host: Option<Folder>,
    root: Folder,
    /// A file system in memory for made-up files and overlays' changes. Its top is covered.
    scratch: Folder,
    /// Each private folder is a file system of its own, for Codex hides its files under every mount of one.
    private: Vec<OwnedFd>,
    serial: usize,
    asks: Option<OwnedFd>,
}

impl Root {
    pub(super) fn new() -> Result<Self, Failure> {
        let [.., first_use] = NAMESPACE_STEPS;
        // A nested sandbox must get the masks that the enclosing one adds later.
        let propagation = if Path::new(ASK_SOCKET).exists() { Propagation::DOWNSTREAM } else { Propagation::PRIVATE };
        mount::mount_change("/", propagation | Propagation::REC).step(first_use)?;
        let host = Folder::host().step("open the root folder")?;
        let memory = || new_mount("tmpfs", &[("mode", "755".as_ref())]).map(Folder::from).step("mount a tmpfs");
        let mut this =
            Self { host: None, root: memory()?, scratch: memory()?, private: Vec::new(), serial: 0, asks: None };
        // Lookups start below a mount on `/`, so the host's paths still work.
        attach(this.root.as_fd(), host.as_fd()).step("attach the new root")?;
        this.host = Some(host);
        let own = this.root.make_folder(OWN_FOLDER.as_ref());
        own.and_then(|own| attach(this.scratch.as_fd(), own.as_fd())).step("attach the private folders")?;
        this.add(&Mount::new(OWN_FOLDER, Content::Scratch))?;
        let listen = || {
            let (folder, name) = split(ASK_SOCKET.as_ref())?;
            UnixListener::bind(by_descriptor(this.root.folder(folder)?.as_fd()).join(name))
        };
        this.asks = Some(listen().step("listen for nested runs")?.into());
        this.add_kernel_files()?;
        Ok(this)
    }

    /// Every file system in memory that the sandbox can fill.
    pub(super) fn in_memory(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.private.iter().map(AsFd::as_fd).chain([self.scratch.as_fd()])
    }

    /// Mounts everything, leaves the host's tree for good, and returns the new root and the ask socket's listener.
    pub(super) fn build(&mut self, mut mounts: Vec<Mount>) -> Result<Vec<OwnedFd>, Failure> {
        mounts.sort_by_cached_key(|mount| mount.target().components().count());
        mounts.iter().try_for_each(|mount| self.add(mount))?;
        self.host = None;
        Ok([self.enter().step("enter the new root")?].into_iter().chain(self.asks.take()).collect())
    }

    pub(super) fn add(&mut self, mount: &Mount) -> Result<(), Failure> {
        self.try_add(mount).step(format_args!("mount {}", mount.target().display()))
    }

    /// Puts an empty, read-only file over `target`, and returns a descriptor that can still write it.
    pub(super) fn cover(&mut self, target: &Path) -> io::Result<OwnedFd> {
        let file = self.new_file(&[], 0o600)?;
        attach(clone_tree(file.as_fd(), READ_ONLY)?.as_fd(), self.root.open(target, OFlags::PATH)?.as_fd())?;
        Ok(file)
    }

    fn enter(&self) -> io::Result<OwnedFd> {
        sys::restrict_mount(self.root.as_fd(), READ_ONLY, false)?;
        sys::restrict_mount(self.root.folder(OWN_FOLDER.as_ref())?.as_fd(), READ_ONLY, false)?;
        process::fchdir(&self.root)?;
        process::pivot_root(".", ".")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        process::chdir("/")?;
        // A mask that is added later then reaches nested sandboxes too.
        mount::mount_change("/", Propagation::SHARED | Propagation::REC)?;
        self.root.as_fd().try_clone_to_owned()
    }

    fn add_kernel_files(&mut self) -> Result<(), Failure> {
        let system = |this: &Self, name, target: &str, options: &[(&str, &OsStr)]| {
            let mount = new_mount(name, options)?;
            attach(mount.as_fd(), this.root.make_folder(target.as_ref())?.as_fd())
        };
        system(self, "proc", "/proc", &[]).step("mount /proc")?;
        system(self, "devpts", "/dev/pts", &[("ptmxmode", "666".as_ref()), ("mode", "620".as_ref())])
            .step("mount /dev/pts")?;
        // Containers that cover parts of `/sys` forbid a new one. Little needs it, so it may stay empty.
        let _ = system(self, "sysfs", "/sys", &[]);
        DEVICES.iter().try_for_each(|device| self.add(&Mount::show(device.as_ref(), true)))?;
        DEVICE_LINKS.iter().try_for_each(|(link, text)| self.add(&Mount::new(link, Content::Link(text.into()))))?;
        self.add(&Mount::new("/dev/shm", Content::Scratch))?;
        for name in ROOT_WRITES.iter().filter(|_| process::geteuid().is_root()) {
            let Ok(place) = self.root.open(&Path::new("/proc").join(name), OFlags::PATH) else { continue };
            let copy = clone_tree(place.as_fd(), READ_ONLY);
            copy.and_then(|copy| attach(copy.as_fd(), place.as_fd())).step("protect /proc")?;
        }
        Ok(())
    }

    fn try_add(&mut self, mount: &Mount) -> io::Result<()> {
        let target = mount.target();
        let present = match self.root.open(target, OFlags::PATH | OFlags::NOFOLLOW) {
            Err(error) if is_absent(&error) && mount.covers => return Ok(()),
            Err(error) if is_absent(&error) => None,
            other => Some(other?),
        };
        let is_folder = |fd: &OwnedFd| fs::fstat(fd).map(|status| kind(&status) == FileType::Directory);
        let tree = match &mount.content {
            Content::Copy(content) => return self.root.write(target, content, 0o600),
            Content::Original => return Ok(()),
            Content::Link(_) if !mount.covers && present.is_some() => return Ok(()),
            Content::Link(text) if !mount.covers => {
                let (parent, name) = split(target)?;
                return Ok(fs::symlinkat(text, self.root.make_folder(parent)?, name)?);
            }
            Content::Link(text) => {
                let name = self.new_name();
                fs::symlinkat(text, &self.scratch, &name)?;
                clone_tree(self.scratch.open(&name, OFlags::PATH | OFlags::NOFOLLOW)?.as_fd(), READ_ONLY)?
            }
            Content::Host { source, writable } => {
                clone_tree(self.on_host(source)?.as_fd(), if *writable { 0 } else { READ_ONLY })?
            }
            Content::Scratch => {
                let folder = new_mount("tmpfs", &[("mode", "700".as_ref())])?;
                self.private.push(folder.try_clone()?);
                folder
            }
            Content::File(content) => clone_tree(self.new_file(content, 0o600)?.as_fd(), READ_ONLY)?,
            Content::Script(text) => clone_tree(self.new_file(text.as_bytes(), 0o700)?.as_fd(), READ_ONLY)?,
            Content::Nothing if present.as_ref().map(is_folder).transpose()? == Some(false) => {
                clone_tree(self.new_file(&[], 0)?.as_fd(), READ_ONLY)?
            }
            Content::Nothing => clone_tree(self.new_folder()?.as_fd(), READ_ONLY)?,
            Content::ReadOnly => clone_tree(present.as_ref().ok_or(ErrorKind::NotFound)?.as_fd(), READ_ONLY)?,
            Content::Inside(source) => clone_tree(self.root.open(source.as_ref(), OFlags::PATH)?.as_fd(), READ_ONLY)?,
            Content::Overlay { lower, changes } => self.overlay(lower, changes.as_deref())?,
        };
        let place = match present {
            Some(place) => place,
            None if is_folder(&tree)? => return attach(tree.as_fd(), self.root.make_folder(target)?.as_fd()),
            None => {
                let (parent, name) = split(target)?;
                self.root
                    .make_folder(parent)?
                    .open(name.as_ref(), OFlags::CREATE | OFlags::RDONLY | OFlags::NONBLOCK)?
            }
        };
        attach(tree.as_fd(), place.as_fd())
    }

    /// Where the kernel or the file system allows no overlay, the folder starts empty instead.
    fn overlay(&mut self, lower: &OsStr, changes: Option<&OsStr>) -> io::Result<OwnedFd> {
        let changes = match changes {
            Some(changes) => Folder::from(self.on_host(changes)?),
            None => self.new_folder()?,
        };
        let (upper, work) = (changes.make_folder("upper".as_ref())?, changes.make_folder("work".as_ref())?);
        // `volatile` spares a sync of the whole disk at the end, and leaves a mark that bars the next mount.
        work.remove("work/incompat".as_ref())?;
        let lower = self.on_host(lower)?;
        let [lower_path, upper_path, work_path] = [lower.as_fd(), upper.as_fd(), work.as_fd()].map(by_descriptor);
        let options = [
            ("lowerdir", lower_path.as_os_str()),
            ("upperdir", upper_path.as_os_str()),
            ("workdir", work_path.as_os_str()),
            ("index", "off".as_ref()),
            ("userxattr", "".as_ref()),
            ("volatile", "".as_ref()),
        ];
        let overlay = new_mount("overlay", &options).or_else(|_| clone_tree(upper.as_fd(), 0));
        // The kernel leaves these without permissions, which would keep the user from removing the state folder.
        ["work", "work/incompat", "work/incompat/volatile"]
            .iter()
            .for_each(|name| drop(work.grant(name.as_ref(), 0o700)));
        overlay
    }

    fn on_host(&self, path: &OsStr) -> io::Result<OwnedFd> {
        self.host.as_ref().ok_or(ErrorKind::NotFound)?.open(path.as_ref(), OFlags::PATH)
    }

    fn new_name(&mut self) -> PathBuf {
        self.serial += 1;
        self.serial.to_string().into()
    }

    fn new_folder(&mut self) -> io::Result<Folder> {
        let name = self.new_name();
        fs::mkdirat(&self.scratch, &name, Mode::from(0o700))?;
        self.scratch.folder(&name)
    }

    fn new_file(&mut self, content: &[u8], mode: u32) -> io::Result<OwnedFd> {
        let name = self.new_name();
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.scratch, &name, flags, Mode::from(mode))?);
        file.write_all(content).map(|()| file.into())
    }
}

/// An option with an empty value is a flag.
fn new_mount(name: &str, options: &[(&str, &OsStr)]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(name, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        if value.is_empty() {
            mount::fsconfig_set_flag(&context, *key)
        } else {
            mount::fsconfig_set_string(&context, *key, *value)
        }?;
    }
    mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID
        | match name {
            "devpts" => MountAttrFlags::MOUNT_ATTR_NOEXEC,
            "proc" => MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC,
            "sysfs" => {
                MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC | MountAttrFlags::MOUNT_ATTR_RDONLY
            }
            _ => MountAttrFlags::MOUNT_ATTR_NODEV,
        };
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A detached copy of `source` and the mounts below it.
fn clone_tree(source: BorrowedFd, attributes: u64) -> io::Result<OwnedFd> {
    use OpenTreeFlags as Flags;
    let flags = Flags::OPEN_TREE_CLONE | Flags::OPEN_TREE_CLOEXEC | Flags::AT_EMPTY_PATH | Flags::AT_RECURSIVE;
    let tree = mount::open_tree(source, "", flags)?;
    sys::restrict_mount(tree.as_fd(), attributes | NO_SETUID, true)?;
    Ok(tree)
}

fn attach(tree: BorrowedFd, place: BorrowedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", place, "", flags)?)
}
