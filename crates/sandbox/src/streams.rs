//! The command's standard streams, where they are not the terminal.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::stdio;

use crate::files::kind;
use crate::lock;

pub(crate) struct Streams {
    pub on_terminal: [bool; 3],
    /// The others, in order.
    pub passed: Vec<OwnedFd>,
    pub writers: Vec<JoinHandle<io::Result<u64>>>,
    pub input: Option<FileInput>,
}

/// A file that is fed to the command. Dropping this leaves the file at the first byte that the command did not read,
/// where the next command of a shell's loop expects it.
pub(crate) struct FileInput {
    file: File,
    pipe: PipeReader,
    /// The offset up to which the pipe has been filled.
    fed: Arc<Mutex<u64>>,
}

impl FileInput {
    fn feed(mut file: File, pipe: PipeReader, mut writer: PipeWriter) -> io::Result<Self> {
        let fed = Arc::new(Mutex::new(file.stream_position()?));
        let this = Self { file: file.try_clone()?, pipe, fed: Arc::clone(&fed) };
        // The command could fill the pipe itself, and the lock must never be held while waiting.
        rustix::io::ioctl_fionbio(&writer, true)?;
        thread::Builder::new().spawn(move || {
            let mut buffer = [0; 16 << 10];
            loop {
                let _ = poll(&mut [PollFd::new(&writer, PollFlags::OUT)], None);
                let mut offset = lock(&fed);
                let Ok(count @ 1..) = file.read_at(&mut buffer, *offset) else { return };
                match writer.write(buffer.get(..count).unwrap_or_default()) {
                    Ok(written) => *offset += written as u64,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => return,
                }
            }
        })?;
        Ok(this)
    }
}

impl Drop for FileInput {
    fn drop(&mut self) {
        let fed = lock(&self.fed);
        let unread = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        let _ = self.file.seek(SeekFrom::Start(fed.saturating_sub(unread)));
    }
}

impl Streams {
    pub(crate) fn own(streams: [OwnedFd; 3]) -> Self {
        Self { on_terminal: [false; 3], passed: streams.into(), writers: Vec::new(), input: None }
    }

    /// Pipes and sockets pass as they are. A file goes through a pipe, because a process can reopen its streams under
    /// `/proc` with more rights than they were opened with.
    pub(crate) fn of_this_process() -> io::Result<Self> {
        let all = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let mut this =
            Self { on_terminal: all.map(|fd| fd.is_terminal()), passed: Vec::new(), writers: Vec::new(), input: None };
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
                    let (mut reader, writer) = io::pipe()?;
                    if number == 0 {
                        this.input = Some(FileInput::feed(file, reader.try_clone()?, writer)?);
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
