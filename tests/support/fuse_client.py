"""One node's view of a shared file system: mounts STORE at MOUNT through FUSE, runs a command, and exits as that does.

    fuse_client.py STORE MOUNT QUIRK[,QUIRK] COMMAND...

Start it in a mount namespace of its own. Locks hold within one client only. The quirks model real systems:

    whole-files       s3fs: writes go to a private copy, which replaces the stored file when it is synced or closed
    no-folder-rename  gcsfuse on a flat bucket
    no-rename         Mountpoint for Amazon S3
    silly-rename      NFS: a file that is removed while it is open stays under a hidden name
    cached-names      NFS: a name, or its absence, is trusted for 30 s, and goes on leading to a folder that is renamed

The structures are those of <linux/fuse.h>.
"""

import ctypes
import errno
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import threading

OPERATIONS = {1: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 9: "mkdir", 10: "unlink"}
OPERATIONS |= {11: "rmdir", 12: "rename", 14: "open", 15: "read", 16: "write", 17: "statfs", 18: "release", 20: "flush"}
OPERATIONS |= {25: "flush", 26: "init", 27: "opendir", 28: "readdir", 29: "nothing", 30: "nothing", 35: "create"}
UNANSWERED = {2, 36, 42}
BY_HANDLE = {"read", "write", "release", "flush", "nothing"}


def refuse(code):
    raise OSError(code, os.strerror(code))


class Client:
    def __init__(self, store, quirks):
        self.quirks, self.scratch = quirks, os.path.dirname(store)
        self.cache_seconds = 30 * ("cached-names" in quirks)
        self.paths, self.pins = {1: store}, {}  # By node. A pin is a descriptor that follows a file through renames.
        self.nodes, self.dirty, self.listings = {}, set(), []  # The first two by the handles of open files.

    def serve(self, device):
        while request := os.read(device, 1 << 18):
            _, number, unique, node = struct.unpack_from("IIQQ", request)
            if number in UNANSWERED:
                continue
            try:
                code, reply = 0, self.answer(OPERATIONS.get(number), node, request[40:]) or b""
            except OSError as error:
                code, reply = -error.errno, b""
            os.write(device, struct.pack("IiQ", 16 + len(reply), code, unique) + reply)

    def answer(self, operation, node, data):
        self.paths |= {known: os.readlink(f"/proc/self/fd/{pin}") for known, pin in self.pins.items()}
        if operation is None:
            refuse(errno.ENOSYS)
        if operation not in BY_HANDLE and self.paths.get(node, "").endswith(" (deleted)"):
            refuse(errno.ESTALE)
        return getattr(self, operation)(node, data)

    def child(self, node, data, index=0):
        return os.path.join(self.paths[node], os.fsdecode(data.split(b"\0")[index]))

    def attributes(self, node):
        status = os.lstat(self.paths[node])
        size = max([status.st_size, *(os.fstat(handle).st_size for handle in self.dirty if self.nodes[handle] == node)])
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        return struct.pack(
            "6Q10I", node, size, 0, 0, seconds, 0, 0, nanoseconds, 0, status.st_mode, 1, 0, 0, 0, 4096, 0
        )

    def entry(self, path):
        os.lstat(path)
        node = next((node for node, known in self.paths.items() if known == path), len(self.paths) + 1)
        self.paths[node] = path
        if self.cache_seconds and node not in self.pins:
            self.pins[node] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        return struct.pack("4Q2I", node, 0, self.cache_seconds, 0, 0, 0) + self.attributes(node)

    def move(self, old, new):
        os.rename(old, new)
        for node, path in self.paths.items():
            if path == new or f"{path}/".startswith(f"{old}/"):
                self.paths[node] = "" if path == new else new + path[len(old) :]

    def init(self, node, data):
        big_writes = 1 << 5
        return struct.pack("4I2HI", 7, 23, 0, big_writes, 0, 0, 1 << 17).ljust(64, b"\0")

    def lookup(self, node, data):
        if self.cache_seconds and not os.path.lexists(self.child(node, data)):
            return struct.pack("4Q2I", 0, 0, self.cache_seconds, 0, 0, 0).ljust(128, b"\0")
        return self.entry(self.child(node, data))

    def getattr(self, node, data):
        return bytes(16) + self.attributes(node)

    def setattr(self, node, data):
        valid, _, handle, size = struct.unpack_from("IIQQ", data)
        has_size, has_handle = valid & 8, valid & 64
        if has_size:
            os.truncate(handle if has_handle else self.paths[node], size)
            self.dirty.update([handle] if has_handle else [])
        return self.getattr(node, data)

    def readlink(self, node, data):
        return os.fsencode(os.readlink(self.paths[node]))

    def symlink(self, node, data):
        os.symlink(data.split(b"\0")[1], self.child(node, data))
        return self.entry(self.child(node, data))

    def mkdir(self, node, data):
        os.mkdir(self.child(node, data[8:]))
        return self.entry(self.child(node, data[8:]))

    def unlink(self, node, data):
        path = self.child(node, data)
        if "silly-rename" in self.quirks and path in (self.paths[known] for known in self.nodes.values()):
            self.move(path, f"{self.paths[node]}/.nfs{len(self.paths):024}")
        else:
            os.unlink(path)

    def rmdir(self, node, data):
        os.rmdir(self.child(node, data))

    def rename(self, node, data):
        old, new = self.child(node, data[8:]), self.child(struct.unpack_from("Q", data)[0], data[8:], 1)
        if "no-rename" in self.quirks:
            refuse(errno.ENOSYS)
        if "no-folder-rename" in self.quirks and os.path.isdir(old):
            refuse(errno.EMFILE)
        self.move(old, new)

    def open(self, node, data):
        access = struct.unpack_from("I", data)[0] & os.O_ACCMODE
        if "whole-files" in self.quirks and access != os.O_RDONLY:
            handle, name = tempfile.mkstemp(dir=self.scratch)
            shutil.copyfile(self.paths[node], name)
            os.unlink(name)
        else:
            handle = os.open(self.paths[node], access)
        self.nodes[handle] = node
        direct_io = 1
        return struct.pack("QII", handle, direct_io, 0)

    def create(self, node, data):
        path = self.child(node, data[16:])
        os.close(os.open(path, os.O_CREAT | (struct.unpack_from("I", data)[0] & os.O_EXCL), 0o644))
        made = self.entry(path)
        return made + self.open(struct.unpack_from("Q", made)[0], data)

    def read(self, node, data):
        handle, offset, size = struct.unpack_from("QQI", data)
        return os.pread(handle, size, offset)

    def write(self, node, data):
        handle, offset = struct.unpack_from("QQ", data)
        self.dirty.add(handle)
        return struct.pack("II", os.pwrite(handle, data[40:], offset), 0)

    def flush(self, node, data):
        (handle,) = struct.unpack_from("Q", data)
        if handle in self.dirty and "whole-files" in self.quirks:
            with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as whole:
                whole.write(os.pread(handle, os.fstat(handle).st_size, 0))
            os.rename(whole.name, self.paths[node])
        self.dirty.discard(handle)

    def release(self, node, data):
        (handle,) = struct.unpack_from("Q", data)
        os.close(handle)
        if os.path.basename(self.paths[self.nodes.pop(handle)]).startswith(".nfs"):
            os.unlink(self.paths[node])

    def statfs(self, node, data):
        return struct.pack("5Q3I", *[1 << 30] * 5, 4096, 255, 4096).ljust(80, b"\0")

    def opendir(self, node, data):
        self.listings.append(os.listdir(os.fsencode(self.paths[node])))
        return struct.pack("QII", len(self.listings) - 1, 0, 0)

    def readdir(self, node, data):
        handle, offset = struct.unpack_from("QQ", data)
        for name in self.listings[handle][offset : offset + 1]:
            return struct.pack("QQII", 1, offset + 1, len(name), 0) + name + bytes(-len(name) % 8)

    def nothing(self, node, data):
        pass


def main(store, mount, quirks, *command):
    device, libc = os.open("/dev/fuse", os.O_RDWR), ctypes.CDLL(None, use_errno=True)
    options = f"fd={device},rootmode={stat.S_IFDIR:o},user_id=0,group_id=0"
    if libc.mount(b"store", os.fsencode(mount), b"fuse", 0, options.encode()):
        sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
    client = Client(os.path.abspath(store), set(quirks.split(",")))
    threading.Thread(target=client.serve, args=(device,), daemon=True).start()
    os._exit(subprocess.call(command, close_fds=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
