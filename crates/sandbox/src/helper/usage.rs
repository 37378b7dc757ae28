//! Measures what a sandbox uses.

use std::fs;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// For PID 1, whose `/proc` lists just the sandbox.
pub(super) fn other_processes() -> impl Iterator<Item = i32> {
    let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
    listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|id| *id > 1)
}

/// The bytes of memory and the number of tasks in use, the files `in_memory` included.
pub(super) fn measure<'a>(
    processes: impl Iterator<Item = i32>,
    in_memory: impl Iterator<Item = BorrowedFd<'a>>,
    careful_above: u64,
) -> (u64, u64) {
    let processes: Vec<PathBuf> = processes.map(|id| format!("/proc/{id}").into()).collect();
    let read = |file: &str| {
        let texts = processes.iter().filter_map(|process| fs::read(process.join(file)).ok());
        texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect::<String>()
    };
    let files: u64 =
        in_memory.flat_map(rustix::fs::fstatvfs).map(|disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize).sum();
    let status = read("status");
    let mut bytes = files + 1024 * sum(&status, &["RssAnon", "RssShmem", "VmSwap"]);
    // Forked processes share pages. Dividing them up walks every page table, so it waits until it matters.
    if bytes > careful_above {
        bytes = files + 1024 * sum(&read("smaps_rollup"), &["Pss_Anon", "Pss_Shmem", "SwapPss"]);
    }
    (bytes, sum(&status, &["Threads"]))
}

fn sum(text: &str, fields: &[&str]) -> u64 {
    let wanted = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| fields.contains(name));
    wanted.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).sum()
}
