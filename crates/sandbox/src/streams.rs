//! The command's standard streams, where they are not the terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::fs::{FileType, fstat};
use rustix::stdio;

use crate::files::kind;

pub(crate) struct Streams {
    pub on_terminal: [bool; 3],
    /// The others, in order.
    pub passed: Vec<OwnedFd>,
    pub writers: Vec<JoinHandle<io::Result<u64>>>,
}

impl Streams {
    /// Pipes and sockets pass as they are. A file goes through a pipe, because a process can reopen its streams under
    /// `/proc` with more rights than they were opened with.
    pub(crate) fn of_this_process() -> io::Result<Self> {
        let all = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let mut this = Self { on_terminal: all.map(|fd| fd.is_terminal()), passed: Vec::new(), writers: Vec::new() };
        let mut output_file = None;
        for (number, fd) in all.into_iter().enumerate().filter(|(_, fd)| !fd.is_terminal()) {
            let status = fstat(fd)?;
            let identity = Some((status.st_dev, status.st_ino));
            let passed = match (kind(&status), this.passed.last()) {
                (FileType::Directory, _) => return Err(io::Error::other("a standard stream is a folder")),
                (FileType::Fifo | FileType::Socket | FileType::CharacterDevice, _) => fd.try_clone_to_owned()?,
                // One pipe keeps the order of `>log 2>&1`.
                (_, Some(shared)) if identity == output_file => shared.try_clone()?,
                _ => {
                    let mut file = File::from(fd.as_fd().try_clone_to_owned()?);
                    let (mut reader, mut writer) = io::pipe()?;
                    if number == 0 {
                        thread::Builder::new().spawn(move || io::copy(&mut file, &mut writer))?;
                        reader.into()
                    } else {
                        output_file = identity;
                        this.writers.push(thread::Builder::new().spawn(move || io::copy(&mut reader, &mut file))?);
                        writer.into()
                    }
                }
            };
            this.passed.push(passed);
        }
        Ok(this)
    }
}
