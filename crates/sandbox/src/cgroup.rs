//! Memory and task limits by control group, where the user has been given one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::Limits;

const PREFIX: &str = "scabbard-";
/// The processes live one level below the limits, which a nested cgroup namespace then cannot reach.
const LEAF: &str = "run";

/// The groups made for one run. Drop it after the run's processes are gone.
#[derive(Default)]
pub(crate) struct Cgroups {
    made: Vec<PathBuf>,
    memory: Option<PathBuf>,
    tasks: bool,
}

/// A group that the user may make others in.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Delegated {
    folder: PathBuf,
    unified: bool,
}

impl Cgroups {
    /// Puts process `pid` under as many of the limits as it can.
    pub(crate) fn confine(pid: u64, limits: Limits) -> Self {
        let mut this = Self::default();
        // Both are found first: PID 1 moves, but this process stays.
        let [memory, tasks] = [("memory", limits.memory), ("pids", limits.tasks)]
            .map(|(controller, limit)| limit.and_then(|limit| Some((Delegated::find(controller)?, limit))));
        // In the unified hierarchy a process is in one group only.
        let apart =
            memory.as_ref().zip(tasks.as_ref()).is_some_and(|((a, _), (b, _))| a.unified && b.unified && a != b);
        if let Some((parent, bytes)) = memory {
            let (limit, extras) = match parent.unified {
                true => ("memory.max", [("memory.swap.max", 0), ("memory.oom.group", 1)]),
                false => ("memory.limit_in_bytes", [("memory.memsw.limit_in_bytes", bytes), ("memory.swappiness", 0)]),
            };
            this.memory = this.join(&parent, pid, limit, bytes).ok();
            for (group, (file, value)) in this.memory.iter().flat_map(|group| extras.map(|extra| (group, extra))) {
                // These exist only with swap.
                let _ = fs::write(group.join(file), value.to_string());
            }
        }
        if let Some((parent, tasks)) = tasks.filter(|_| !apart) {
            // PID 1 counts too.
            this.tasks = this.join(&parent, pid, "pids.max", tasks.saturating_add(1)).is_ok();
        }
        this
    }

    /// The limits that are left to the supervisor.
    pub(crate) fn unenforced(&self, limits: Limits) -> Limits {
        Limits {
            memory: limits.memory.filter(|_| self.memory.is_none()),
            tasks: limits.tasks.filter(|_| !self.tasks),
            ..limits
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.made.is_empty()
    }

    /// Whether the kernel has killed a process for passing the memory limit.
    pub(crate) fn ran_out_of_memory(&self) -> bool {
        let files = ["memory.events".into(), Path::new(LEAF).join("memory.oom_control")];
        let texts =
            self.memory.iter().flat_map(|group| files.iter().flat_map(|file| fs::read_to_string(group.join(file))));
        texts.collect::<String>().lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    fn join(&mut self, parent: &Delegated, pid: u64, file: &str, limit: u64) -> io::Result<PathBuf> {
        let group = parent.folder.join(format!("{PREFIX}{pid}"));
        if !self.made.contains(&group) {
            remove_stale(&parent.folder);
            fs::create_dir_all(group.join(LEAF))?;
            self.made.push(group.clone());
        }
        fs::write(group.join(file), limit.to_string())?;
        fs::write(group.join(LEAF).join("cgroup.procs"), pid.to_string())?;
        Ok(group)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.made.iter().for_each(|group| remove(group));
    }
}

impl Delegated {
    pub(crate) fn find(controller: &str) -> Option<Self> {
        Self::among(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?, controller)
    }

    /// `membership` is the text of `/proc/self/cgroup`.
    fn among(base: &Path, membership: &str, controller: &str) -> Option<Self> {
        let writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
        let own = |wanted: &str| {
            let mut rows = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            rows.find(|(controllers, _)| *controllers == wanted).map(|(_, path)| path.trim_start_matches('/'))
        };
        if let Some(own) = own(controller) {
            let folder = base.join(controller).join(own);
            return writable(&folder).then_some(Self { folder, unified: false });
        }
        // A group with processes in it cannot hand controllers down, so the new one goes beside ours.
        let own = base.join(own("")?);
        let usable = own.ancestors().take_while(|group| group.starts_with(base)).find(|group| {
            let handed_down = fs::read_to_string(group.join("cgroup.subtree_control")).unwrap_or_default();
            handed_down.split_whitespace().any(|name| name == controller) && writable(&group.join("cgroup.procs"))
        });
        usable.map(|folder| Self { folder: folder.into(), unified: true })
    }
}

/// Removes what killed supervisors left.
fn remove_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        if pid.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            remove(&entry.path());
        }
    }
}

fn remove(group: &Path) {
    let _ = fs::remove_dir(group.join(LEAF));
    let _ = fs::remove_dir(group);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_group_that_hands_the_controller_down_is_chosen() {
        let base = tempfile::tempdir().unwrap();
        for (group, controllers) in [("user", "memory pids"), ("user/app", "pids"), ("user/app/terminal", "")] {
            let folder = base.path().join(group);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("cgroup.subtree_control"), controllers).unwrap();
            fs::write(folder.join("cgroup.procs"), "").unwrap();
        }
        let found = |controller| Delegated::among(base.path(), "0::/user/app/terminal\n", controller).map(|d| d.folder);
        assert_eq!(found("pids"), Some(base.path().join("user/app")));
        assert_eq!(found("memory"), Some(base.path().join("user")));
        assert_eq!(found("cpu"), None);
    }
}
