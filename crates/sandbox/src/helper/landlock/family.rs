//! The processes of a sandbox that has no PID namespace: all descendants of the helper, which adopts their orphans.

use std::collections::{HashMap, HashSet};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

use super::call::{Call, Outcome};
use super::rules;
use crate::sys;

/// How often the processes are listed anew, to catch those that were forked meanwhile.
const MOST_PASSES: usize = 1000;

#[derive(Clone, Copy)]
pub(in crate::helper) struct Family {
    head: Pid,
    /// The kernel keeps signals within it.
    is_scoped: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub id: Pid,
    parent: i32,
    group: i32,
}

impl Family {
    /// Makes this process its head.
    pub(in crate::helper) fn found(is_scoped: bool) -> io::Result<Self> {
        let head = process::getpid();
        process::set_child_subreaper(Some(head))?;
        is_scoped.then(rules::scope_signals).transpose()?;
        Ok(Self { head, is_scoped })
    }

    pub(super) fn is_scoped(self) -> bool {
        self.is_scoped
    }

    pub(in crate::helper) fn signal_all(self, signal: Signal) {
        if self.is_scoped && sys::signal_domain(signal) {
            return;
        }
        let mut reached = HashSet::new();
        for _ in 0..MOST_PASSES {
            let new: Vec<_> = self.members().into_iter().filter(|member| reached.insert(member.id)).collect();
            new.iter().for_each(|member| _ = process::kill_process(member.id, signal));
            if new.is_empty() || ![Signal::KILL, Signal::STOP].contains(&signal) {
                return;
            }
        }
    }

    pub(super) fn members(self) -> Vec<Member> {
        let mut children = HashMap::<i32, Vec<Member>>::new();
        let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        for member in names.filter_map(|name| look_up(name.to_str()?.parse().ok()?)) {
            children.entry(member.parent).or_default().push(member);
        }
        let (mut found, mut waiting) = (Vec::new(), vec![self.head]);
        while let Some(parent) = waiting.pop() {
            let own = children.remove(&parent.as_raw_pid()).unwrap_or_default();
            waiting.extend(own.iter().map(|member| member.id));
            found.extend(own);
        }
        found
    }

    /// Whether the process or thread is one of the sandbox's. The head is not.
    pub(super) fn holds(self, id: i32) -> bool {
        std::iter::successors(look_up(id), |member| look_up(member.parent))
            .any(|member| member.parent == self.head.as_raw_pid())
    }

    /// For a call whose first argument is the process that it acts on. A register cannot change after this check.
    pub(super) fn check_target(self, call: &Call) -> io::Result<Outcome> {
        if self.holds(call.number(0)) { Ok(Outcome::GoOn) } else { Err(Errno::SRCH.into()) }
    }

    /// A group may hold the helper too, so its members are signalled one by one.
    pub(super) fn kill(self, call: &Call) -> io::Result<Outcome> {
        let (target, signal) = (call.number(0), call.number(1));
        let group = match target {
            1.. => return self.check_target(call),
            0 => Some(look_up(call.thread()).ok_or(Errno::SRCH)?.group),
            -1 => None,
            _ => Some(target.wrapping_neg()),
        };
        let mut members = self.members();
        members.retain(|member| group.map_or(member.id.as_raw_pid() != call.thread(), |group| member.group == group));
        let sent = members.iter().map(|member| sys::send_signal(member.id, signal)).reduce(Result::or);
        sent.unwrap_or(Err(Errno::SRCH.into())).map(|()| Outcome::Value(0))
    }
}

fn look_up(id: i32) -> Option<Member> {
    let text = fs::read(format!("/proc/{id}/stat")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let mut fields = text.rsplit_once(") ")?.1.split(' ').skip(1).map(str::parse);
    Some(Member { id: Pid::from_raw(id.max(0))?, parent: fields.next()?.ok()?, group: fields.next()?.ok()? })
}
