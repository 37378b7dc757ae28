"""Runs a command in a network namespace of its own, so that it can reach nothing but the servers that it starts."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

SET_FLAGS, UP = 0x8914, 1

user, group = os.geteuid(), os.getegid()
os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if user else 0))
if user:
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
with socket.socket() as control:
    fcntl.ioctl(control, SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
os.execv(sys.argv[1], sys.argv[1:])
