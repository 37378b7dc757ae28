//! Measures the sandbox from inside, where `/proc` lists just its processes.

use std::fs;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// The bytes of memory and the number of tasks in use, the files `in_memory` included.
pub(super) fn measure<'a>(in_memory: impl Iterator<Item = BorrowedFd<'a>>, careful_above: u64) -> (u64, u64) {
    let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_other_process = |name: &str| name.parse::<u32>().is_ok_and(|pid| pid > 1);
    let processes: Vec<PathBuf> =
        listed.filter(|entry| entry.file_name().to_str().is_some_and(is_other_process)).map(|e| e.path()).collect();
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
