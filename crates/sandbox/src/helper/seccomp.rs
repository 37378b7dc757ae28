//! The system call filter. It closes what namespaces leave open, and allows what the agents' own sandboxes need.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{Eq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

const REFUSED: &[libc::c_long] = &[
    // The session keyring is inherited from the user's login.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // A ring opens sockets without a system call that this filter could see.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // These reach past the mounts or show the host's activity.
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
    libc::SYS_perf_event_open,
    // Common ways into the kernel that no build needs.
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
];

/// The others, such as `AF_VSOCK`, are not all held by a network namespace.
const FAMILIES: [libc::c_int; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

pub(super) fn install() -> io::Result<()> {
    apply(&program().map_err(io::Error::other)?)
}

pub(super) fn apply(program: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(program).map_err(|error| match error {
        seccompiler::Error::Seccomp(cause) | seccompiler::Error::Prctl(cause) => cause,
        other => io::Error::other(other),
    })
}

fn program() -> Result<BpfProgram, seccompiler::BackendError> {
    let argument = |index, test, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value);
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    let other_family = FAMILIES.iter().map(|family| argument(0, Ne, family.unsigned_abs().into()));
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(other_family.collect::<Result<_, _>>()?)?]);
    // Typing into a terminal.
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| SeccompRule::new(vec![argument(1, Eq, request as _)?]));
    rules.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);
    let refuse = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    // The x32 calls are the same calls under higher numbers, with the same architecture code.
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, 0x4000_0000),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs()),
    ];
    Ok(x32.into_iter().chain(BpfProgram::try_from(filter)?).collect())
}
