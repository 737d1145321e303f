"""Debian's arm64 kernel, and an initramfs for it."""

import re
import stat
from pathlib import Path

from . import debian

_BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")


def _cpio_entry(name, mode, content=b""):
    def padded(data):
        return data + bytes(-len(data) % 4)

    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    return padded(f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()) + padded(content)


class Kernel:
    def __init__(self):
        root = debian.tree(["linux-image-arm64"], depth=1)
        [self.image] = root.glob("boot/vmlinuz-*")
        self.release = self.image.name.removeprefix("vmlinuz-")
        self._modules = {path.stem.replace("-", "_"): path for path in (root / "lib/modules").rglob("*.ko")}

    def _load_order(self, modules):
        for module in modules:
            path = module if isinstance(module, Path) else self._modules[module.replace("-", "_")]
            needed = re.search(rb"\0depends=([\w,-]*)\0", path.read_bytes())[1].decode()
            yield from self._load_order(filter(None, needed.split(",")))
            yield path

    def initramfs(self, busybox, modules):
        """Each of `modules` is the name of one of Debian's, or the Path of a .ko file."""
        files = {"init": Path(__file__).with_name("init"), "busybox": busybox}
        for index, path in enumerate(dict.fromkeys(self._load_order([*_BOOT_MODULES, *modules]))):
            files[f"{index:03}-{path.name}"] = path
        entries = [_cpio_entry(name, stat.S_IFREG | 0o755, path.read_bytes()) for name, path in files.items()]
        return b"".join([*entries, _cpio_entry("TRAILER!!!", 0)])
