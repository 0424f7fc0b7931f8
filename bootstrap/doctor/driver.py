"""Facts about the GPUs, the kernels and the driver."""

import os
import re
from typing import List, Optional

from .reading import Facts, Reply, below, first, names_in, program, read, read_protected, run

SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# Without persistence mode, waking eight GPUs takes over ten seconds.
SMI_SECONDS = 20
TELLING = re.compile("NVRM|nvidia|nouveau|SXid|Out of memory|out of memory|Lockdown|Loading of (unsigned )?module")


def bus(sudo: bool) -> Facts:
    devices = below("/sys/bus/pci/devices", "*")
    gpus, switches = [], 0
    for device in devices:
        vendor, kind = read(device + "/vendor").strip(), read(device + "/class")
        if vendor == "0x10de" and kind.startswith("0x03"):
            bound = os.path.realpath(device + "/driver") if os.path.islink(device + "/driver") else ""
            gpus.append({"address": os.path.basename(device), "driver": os.path.basename(bound)})
        elif vendor == "0x10de" and kind.startswith("0x0680"):
            switches += 1
        elif vendor == "0x15b3" and kind.startswith("0x0207"):
            # B200's switches are reached through InfiniBand cards that are marked for it.
            switches += "SW_MNG" in (read_protected(device + "/vpd", sudo) or "")
    fabric = {}
    if switches:
        fabric = {
            "state": run(["systemctl", "is-active", "nvidia-fabricmanager.service"]).text.strip(),
            "version": first(r"(\d{3}\.[\d.]+)", run(["nv-fabricmanager", "--version"]).text),
        }
    return {"gpus": gpus, "switches": switches, "fabric": fabric}


def driver() -> Facts:
    query = "--query-gpu=name,memory.used,memory.total"
    smi = run(["nvidia-smi", query, "--format=csv,noheader,nounits"], SMI_SECONDS)
    users = run(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]).text if smi.status == 0 else ""
    # Read afterwards, because nvidia-smi loads the module where it may.
    loaded = read("/sys/module/nvidia/version").strip()
    settings = [read(path) for folder in ("/etc", "/lib", "/usr/lib") for path in below(folder, "modprobe.d/*.conf")]
    pids = sorted(set(re.findall(r"^\d+$", users, re.MULTILINE)))
    return {
        "smi_status": smi.status,
        "smi": smi.text[:4000],
        "processes": pids,
        "only_services": bool(pids) and all("/gpurig-service-" in read("/proc/" + pid + "/cgroup") for pid in pids),
        "loaded": loaded or first(r"^NVRM version:.*? (\d{3}\.[\d.]+)", read("/proc/driver/nvidia/version")),
        "nouveau_loaded": os.path.isdir("/sys/module/nouveau"),
        "nouveau_barred": bool(
            first(r"^\s*((blacklist|install|alias)\s+nouveau)\b", "\n".join(settings))
            or first(r"(blacklist=\S*nouveau|nouveau\.modeset=0)", read("/proc/cmdline"))
        ),
    }


def secure_boot() -> Optional[bool]:
    if not os.path.isdir("/sys/firmware/efi"):
        return False
    state = read(SECURE_BOOT)
    if state:
        return state.endswith("\x01")
    return False if names_in(os.path.dirname(SECURE_BOOT)) and not os.path.exists(SECURE_BOOT) else None


def kernel(release: str) -> Facts:
    folder = "/lib/modules/" + release
    listed = read(folder + "/modules.dep")
    # Debian names it nvidia-current, nvidia-tesla-470 and the like.
    name = first(r"^(\S*/nvidia(?:-current|-tesla|-legacy|-open|-\d+x*)*\.ko[.\w]*):", listed)
    path = os.path.join(folder, name)
    module = None
    if name and os.path.exists(path):
        told = run(["modinfo", path])
        signed = bool(first(r"^(signer|sig_key|signature):", told.text)) if told.status == 0 else None
        module = {"path": path, "version": first(r"^version:\s*(\S+)", told.text), "signed": signed}
    return {"module": module, "headers": os.path.exists(folder + "/build/Makefile"), "nouveau": "/nouveau.ko" in listed}


def boot(sudo: bool) -> Facts:
    installed = [name[len("vmlinuz-") :] for name in names_in("/boot") if re.match(r"vmlinuz-[1-9]", name)]
    settings = "\n".join(map(read, below("/etc/default", "grub", "grub.d/*.cfg")))
    chosen = re.findall(r"""^GRUB_DEFAULT=["']?([^"'\n]*)""", settings, re.MULTILINE)
    saved = "".join(read_protected(path, sudo) or "" for path in below("/boot", "grub*/grubenv"))
    menu = "".join(read_protected(path, sudo) or "" for path in below("/boot", "grub*/grub.cfg"))
    entry = chosen[-1] if chosen else ""
    entry = first("^next_entry=(.+)", saved) or (first("^saved_entry=(.+)", saved) if entry == "saved" else entry)
    return {
        "installed": installed,
        "grub_entry": entry,
        "grub_menu": re.findall(r"^\s*linux\w*\s+\S*/vmlinuz-(\S+)", menu, re.MULTILINE),
        "kernels": {release: kernel(release) for release in {*installed, os.uname().release}},
        "secure_boot": secure_boot(),
        "dkms": [name for name in names_in("/var/lib/dkms") if name.startswith("nvidia")],
    }


def packages() -> Optional[List[Facts]]:
    """Those of the kernel and the driver. None on a system without dpkg."""
    if not program("dpkg"):
        return None
    found = []
    for stanza in read("/var/lib/dpkg/status").split("\n\n"):
        if not re.match(r"Package: (linux-image|unattended-upgrades|libnv|\S*(nvidia|cuda))", stanza):
            continue
        wanted, _, state = first("^Status: (.*)", stanza).split()
        if state not in ("not-installed", "config-files"):
            fields = {key.lower(): first(f"^{key}: (.*)", stanza) for key in ("Version", "Depends")}
            found.append({"name": first("^Package: (.*)", stanza), "held": wanted == "hold", "state": state, **fields})
    return found


def kernel_log(sudo: bool) -> List[str]:
    """What this boot's log says of the GPUs and of memory."""
    reply = run(["dmesg"])
    if reply.status != 0 and sudo:
        reply = run(["sudo", "-n", "dmesg"])
    if reply.status != 0:
        # For a user who may not read it, this prints nothing and succeeds.
        journal = run(["journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic"])
        reply = journal if "kernel:" in journal.text else Reply(1, "")
    if reply.status != 0:
        raise PermissionError("neither dmesg nor the journal may be read")
    lines = [line[:500] for line in reply.text.splitlines() if TELLING.search(line)]
    # The first error is the cause, and a flood of others may follow it.
    return lines if len(lines) <= 400 else lines[:200] + lines[-200:]
