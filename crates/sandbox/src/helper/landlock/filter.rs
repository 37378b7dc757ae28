//! The system call filters that stand in for namespaces. They come on top of the one that every sandbox has.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::OwnedFd;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule};

use crate::helper::seccomp::apply;
use crate::sys;

/// The place of an argument, and what it must be.
type Test = (u8, SeccompCmpOp, u32);
/// A call, if all of the tests hold.
type Case = (c_long, Vec<Test>);

/// These have the same numbers on every architecture, and `libc` has no names for some.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const GETXATTRAT: c_long = 464;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;
/// The families of `ioctl` requests that file systems have: the common ones, and those of XFS, Btrfs, F2FS and FAT.
const FILE_SYSTEM_REQUESTS: [u8; 6] = [b'f', b'v', b'X', 0x94, 0xf5, b'r'];
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const F_SETOWN_EX: c_int = 15;
const SOCKET_TYPE: u64 = 0xf;

#[cfg(target_arch = "x86_64")]
const OLD_CALLS: ([c_long; 3], [c_long; 3]) =
    ([libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown], [libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat]);
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: ([c_long; 0], [c_long; 0]) = ([], []);

pub(super) struct Filters {
    asking: BpfProgram,
    others: Vec<BpfProgram>,
}

impl Filters {
    /// Where the kernel does not keep signals within the sandbox, the helper does.
    pub(super) fn new(is_scoped: bool) -> io::Result<Self> {
        let (mut asked, mut refused, mut missing) = (asked(), refused(), missing());
        if !is_scoped {
            use libc::{SYS_kill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_tgkill, SYS_tkill};
            asked.extend(always([SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo]));
            missing.extend(always([libc::SYS_pidfd_send_signal]));
            // The owner of a descriptor gets signals too.
            refused.extend([libc::F_SETOWN, F_SETOWN_EX].map(|command| (libc::SYS_fcntl, vec![is(1, command)])));
            refused.extend([FIOSETOWN, SIOCSPGRP].map(ioctl));
        }
        let ignored = vec![
            // The helper could not read the arguments of a process that has closed itself to debuggers.
            (libc::SYS_prctl, vec![is(0, libc::PR_SET_DUMPABLE)]),
            // A shared port would get some of the connections to a server of the user's.
            (libc::SYS_setsockopt, vec![is(1, libc::SOL_SOCKET), is(2, libc::SO_REUSEPORT)]),
        ];
        let failing =
            [(refused, libc::EPERM), (missing, libc::ENOSYS), (unsupported(), libc::EOPNOTSUPP), (ignored, 0)];
        let others = failing.map(|(cases, errno)| compile(cases, SeccompAction::Errno(errno.unsigned_abs())));
        // The compiler has no name for this action.
        let mut asking = compile(asked, SeccompAction::Trace(0))?;
        for step in asking.iter_mut().filter(|step| u32::from(step.code) == libc::BPF_RET | libc::BPF_K) {
            step.k = if step.k == libc::SECCOMP_RET_TRACE { libc::SECCOMP_RET_USER_NOTIF } else { step.k };
        }
        Ok(Self { asking, others: others.into_iter().collect::<Result<_, _>>()? })
    }

    /// Returns the descriptor on which the calls arrive.
    pub(super) fn install(&self) -> io::Result<OwnedFd> {
        let listener = sys::notices::listen(&self.asking)?;
        self.others.iter().try_for_each(apply).map(|()| listener)
    }
}

fn asked() -> Vec<Case> {
    use libc::{SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_listen, SYS_recvmsg};
    let mut cases = always([SYS_connect, SYS_bind, SYS_listen, SYS_getsockname, SYS_getpeername, SYS_recvmsg]);
    cases.extend([libc::AF_INET, libc::AF_INET6].map(|family| (libc::SYS_socket, vec![is(0, family)])));
    // Only those with an address.
    cases.extend([libc::SYS_sendto, libc::SYS_recvfrom].map(|call| (call, vec![(5, Ne, 0)])));
    cases.extend([libc::SOL_IP, libc::SOL_IPV6].map(|level| (libc::SYS_setsockopt, vec![is(1, level)])));
    cases.extend(always([libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_fchown, libc::SYS_fchownat]));
    cases.extend(always(OLD_CALLS.0.into_iter().chain([libc::SYS_utimensat])));
    cases.extend([(libc::SYS_prlimit64, vec![(0, Ne, 0)]), ioctl(libc::TIOCGPTPEER as u32)]);
    cases
}

fn refused() -> Vec<Case> {
    let has = |place, flag: u32| vec![(place, MaskedEq(flag.into()), flag)];
    let early = libc::MSG_FASTOPEN.unsigned_abs();
    let mut cases = vec![
        // These connect as they send.
        (libc::SYS_sendto, has(3, early)),
        (libc::SYS_sendmsg, has(2, early)),
        (libc::SYS_sendmmsg, has(3, early)),
        (libc::SYS_socket, vec![is(0, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE.unsigned_abs())]),
        (libc::SYS_socketpair, vec![(0, Ne, libc::AF_UNIX.unsigned_abs())]),
        // With the helper gone, a listener of the sandbox's own would answer in its place.
        (libc::SYS_seccomp, has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)),
    ];
    // A datagram goes to any socket of the host without a `connect`.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        let tests = vec![is(0, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE), kind.unsigned_abs())];
        cases.extend([libc::SYS_socket, libc::SYS_socketpair].map(|call| (call, tests.clone())));
    }
    // A lease holds up the user's own programs, and Landlock lets any file be opened for neither reading nor writing.
    cases.push((libc::SYS_fcntl, vec![is(1, libc::F_SETLEASE)]));
    cases
}

/// What would reach past Landlock to a file that is closed or read-only. Programs do without it, as on other file systems.
fn unsupported() -> Vec<Case> {
    let writes = [libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr];
    let removals = [libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr];
    let reads = [libc::SYS_getxattr, libc::SYS_lgetxattr, libc::SYS_fgetxattr];
    let mut cases = always([writes, removals, reads].concat());
    // Cloning checks how both files were opened.
    let others = [(1, Ne, libc::FICLONE as u32), (1, Ne, libc::FICLONERANGE as u32)];
    let of_family = |family: u8| [&[(1, MaskedEq(0xff00), u32::from(family) << 8)], others.as_slice()].concat();
    cases.extend(FILE_SYSTEM_REQUESTS.map(|family| (libc::SYS_ioctl, of_family(family))));
    cases
}

/// Programs do without these, as on a kernel that lacks them.
fn missing() -> Vec<Case> {
    use libc::{SYS_msgctl, SYS_msgget, SYS_msgrcv, SYS_msgsnd, SYS_semctl, SYS_semget, SYS_semop, SYS_semtimedop};
    let shared = [SYS_msgctl, SYS_msgget, SYS_msgrcv, SYS_msgsnd, SYS_semctl, SYS_semget, SYS_semop, SYS_semtimedop];
    let more = [libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_shmget, libc::SYS_mq_open, libc::SYS_mq_unlink];
    let attributes = [FCHMODAT2, SETXATTRAT, GETXATTRAT, REMOVEXATTRAT, FILE_SETATTR];
    always(shared.into_iter().chain(more).chain(attributes).chain(OLD_CALLS.1))
}

fn always(calls: impl IntoIterator<Item = c_long>) -> Vec<Case> {
    calls.into_iter().map(|call| (call, Vec::new())).collect()
}

fn is(place: u8, value: c_int) -> Test {
    (place, Eq, value.unsigned_abs())
}

fn ioctl(request: u32) -> Case {
    (libc::SYS_ioctl, vec![(1, Eq, request)])
}

fn compile(cases: Vec<Case>, action: SeccompAction) -> io::Result<BpfProgram> {
    let compile = || {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (call, tests) in cases {
            let test =
                |(place, test, value): Test| SeccompCondition::new(place, SeccompCmpArgLen::Dword, test, value.into());
            let conditions = tests.into_iter().map(test).collect::<Result<Vec<_>, _>>()?;
            rules
                .entry(call)
                .or_default()
                .extend((!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?);
        }
        SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
    };
    compile().map_err(|error: seccompiler::BackendError| io::Error::other(error))
}
