"""A machine with one folder on a small file system, which only its own commands and the test can see."""

import contextlib
import os
import subprocess
from pathlib import Path

from machine import IS_ROOT, USER, Machine

SIZE = 48 << 20
# What the folder held is copied from below the mount.
MOUNT = f'cd "$0"; mount -t tmpfs -o "size={SIZE},mode=755$1" none "$0"; cp -a . "$0"; echo mounted; exec cat'


class SmallDisk(Machine):
    """Its paths lead through /proc into the mount namespace, and commands are given them without that part."""

    def __init__(self, binary, folder):
        self.way_in, self.enter = "", []
        super().__init__(binary)
        self.put("~/.local/state/.keep", "")
        alone, owner = (["-m"], f",uid={USER},gid={USER}") if IS_ROOT else (["-cm", "--keep-caps"], "")
        command = ["unshare", *alone, "sh", "-ec", MOUNT, self.path(folder), owner]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.holder.stdout.readline() == "mounted\n"
        user = [f"--setuid={USER}", f"--setgid={USER}"] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--mount", *user]
        self.way_in, self.outside = f"/proc/{self.holder.pid}/root", self.root
        self.root, self.home, self.project, self.state = (
            Path(f"{self.way_in}{path}") for path in (self.root, self.home, self.project, self.state)
        )
        self.filler = self.path(folder) / "filler"

    def popen(self, command, env=None, cwd=None, **options):
        if self.enter:
            words = [*self.enter, "env", "-C", self.path(cwd or "."), *command]
            command = [str(word).replace(self.way_in, "") for word in words]
            options |= {"user": None, "group": None, "extra_groups": None}
        return super().popen(command, env, cwd, **options)

    @contextlib.contextmanager
    def filled(self, room):
        disk = os.statvfs(self.filler.parent)
        assert disk.f_blocks * disk.f_frsize == SIZE, "this is not the small file system"
        self.filler.write_bytes(bytes(max(disk.f_bavail * disk.f_frsize - room, 0)))
        yield
        self.filler.unlink()

    def close(self):
        self.root = self.outside
        self.holder.communicate()
        super().close()
