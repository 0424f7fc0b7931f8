"""A folder that stands in for a Mac, and an `ssh` that leads to it. Nothing of macOS runs.

GPURIG_TEST_BASH may name a bash 3.2 to run the scripts with.
"""

import hashlib
import io
import json
import os
import shlex
import shutil
import subprocess
import tarfile

from gpurig.base import paths
from gpurig.plan.facts import HostFacts
from gpurig.plan.payload import build_payloads

# Real: a MacBook's owner noted these lines in 2018.
SOFTWARE = "      System Version: macOS 10.13.3 (17D102)\n      System Integrity Protection: Disabled\n"
XCODE_8 = "Apple LLVM version 8.1.0 (clang-802.0.42)\n"
NVCC = "Cuda compilation tools, release 9.0, V9.0.175\n"
# Real: from the notes on CUDA in Pomona-ITS/hpc. Its macOS had been updated, and its Xcode is too new.
UPDATED_SOFTWARE = "  System Version:\tmacOS 10.13.4 (17E202)\n  System Integrity Protection:\tDisabled\n"
XCODE_9 = "Apple LLVM version 9.0.0 (clang-900.0.39.2)\nTarget: x86_64-apple-darwin17.4.0\nThread model: posix\n"
# Everything below is made up. The signature has the form that public parsers of pkgutil's output expect.
SIGNATURE = """Package "Some.pkg":
   Status: signed by a certificate trusted by Mac OS X
   Certificate Chain:
    1. Developer ID Installer: Some Name ({team})
    2. Developer ID Certification Authority
    3. Apple Root CA
"""
_SAYS = {
    "uname -s": "Darwin",
    "uname -r": "17.4.0",
    "ioreg": '    "IOPlatformUUID" = "00000000-0000-0000-0000-000000000001"',
    "sysctl -n kern.bootsessionuuid": "BOOT-ONE",
    "probe": "check|passed|framework-gpu|made up",
}
_SAYS_BY_STACK = {
    "mac-metal": {
        "sw_vers -productVersion": "15.1",
        "sw_vers -buildVersion": "24B83",
        "sysctl -n hw.optional.arm64": "1",
        "uname -m": "arm64",
        "torch": "2.14.1",
    },
    "mac-egpu": {
        "sw_vers -productVersion": "10.13.3",
        "sw_vers -buildVersion": "17D102",
        "uname -m": "x86_64",
        "system_profiler": SOFTWARE,
        "cc": XCODE_8,
        "nvcc": NVCC,
        "sudo": "",
        "pkgutil": SIGNATURE.format(team="6KR3T733EC"),
        "bazel": "Build label: 0.10.0",
        "torch": "0.3.1b0+2b47480",
        "cuda_probe": "check|passed|device-query|made up",
        "gflops": 'check|passed|matrix-multiply|made up, with a " and a \\ and a |',
    },
}
_FOLDER = "/Users/ada/.gpurig/gpurig-"
FOUND = {
    "mac-metal": HostFacts("id", "ada", "macos-15.1", "arm64", "", "24.1.0", False, _FOLDER + "mac-metal", False, 200),
    "mac-egpu": HostFacts(
        "id", "ada", "macos-10.13.3", "x86_64", "", "17.4.0", True, _FOLDER + "mac-egpu", False, 200, os_build="17D102"
    ),
}
# Only what macOS has too. These are GNU's here, so a static test watches their flags.
_BASICS = """awk basename cat chmod cp cut date df dirname env find git grep gzip head id ln ls mkdir mv paste perl
    printenv ps readlink rm rmdir sed sh shasum sleep sort tail tar tee touch tr true wc"""
_STAND_INS = "caffeinate cc curl hdiutil installer ioreg pkgutil shutdown sudo sw_vers sysctl system_profiler uname"
_PANE = "Library/PreferencePanes/NVIDIA Driver Manager.prefPane"
_UNINSTALLER = f"{_PANE}/Contents/MacOS/NVIDIA Web Driver Uninstaller.app/Contents/Resources"
WEB_KEXT = "Library/Extensions/NVDAStartupWeb.kext"
_WEB_DRIVER = f"""cd "$SYSTEM" && mkdir -p {WEB_KEXT}/Contents "{_UNINSTALLER}"
echo CFBundleGetInfoString=NVDAStartupWeb 387.10.10.10.25.161 >{WEB_KEXT}/Contents/Info.plist
echo 'cd "$GPURIG_MAC_ROOT" && rm -r {WEB_KEXT} "{_PANE}"' >"{_UNINSTALLER}/NVUninstall.pkg"
"""
_CUDA_DRIVER = """cd "$SYSTEM" && mkdir -p usr/local/cuda/lib Library/Frameworks/CUDA.framework/Versions/A/Resources
echo CFBundleVersion=387.128 >Library/Frameworks/CUDA.framework/Versions/A/Resources/Info.plist
"""
_TOOLKIT = """#!/bin/sh
cd "$SYSTEM" && mkdir -p Developer/NVIDIA/CUDA-9.0/bin && cd Developer/NVIDIA/CUDA-9.0/bin
ln -s "$SYSTEM/tool.sh" nvcc && echo 'exit 0' >uninstall_cuda_9.0.pl
"""
_BAZEL = 'mkdir -p "${1#*=}/bin" && ln -sf "$SYSTEM/tool.sh" "${1#*=}/bin/bazel"\n'
MACTEX = 'mkdir -p "$SYSTEM/Library/TeX/texbin" && ln -s "$SYSTEM/tool.sh" "$SYSTEM/Library/TeX/texbin/pdflatex"\n'


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def cudnn(patch_level):
    header = f"#define CUDNN_MAJOR      7\n#define CUDNN_MINOR      0\n#define CUDNN_PATCHLEVEL {patch_level}\n"
    return archive({"cuda/include/cudnn.h": header, "cuda/lib/libcudnn.dylib": ""})


class StandInMac:
    """With `path` first on PATH, every `ssh` leads here: `os.environ | mac.environment`."""

    def __init__(self, folder, stack, shell="/bin/bash"):
        self.stack, self.root, self.home, self.path = stack, folder / "root", folder / "home", folder / "path"
        self.folder, self.inbox = self.home / ".gpurig" / f"gpurig-{stack}", self.home / "gpurig-downloads"
        for made in ("usr/bin", "usr/libexec", "usr/local", "says", "web", "Library/Extensions", "Library/Frameworks"):
            (self.root / made).mkdir(parents=True)
        for made in (self.home, self.path, self.root / "Library/PreferencePanes"):
            made.mkdir()
        tool = shutil.copy(paths.ROOT / "tests/standins/mac/tool.sh", self.root)
        programs = {name: shutil.which(name) for name in _BASICS.split()} | dict.fromkeys(_STAND_INS.split(), tool)
        programs |= {"bash": os.environ.get("GPURIG_TEST_BASH") or shutil.which("bash"), "../libexec/PlistBuddy": tool}
        for name, program in programs.items():
            (self.root / "usr/bin" / name).symlink_to(program or f"/no/{name}")
        self.says(**_SAYS | _SAYS_BY_STACK[stack])
        login = {"HOME": self.home, "SHELL": shell, "PATH": self.root / "usr/bin", "GPURIG_MAC_ROOT": self.root}
        variables = shlex.join(f"{name}={value}" for name, value in login.items())
        (self.path / "ssh").write_text(f'#!/bin/sh\nfor last; do :; done\nexec env -i {variables} bash -c "$last"\n')
        (self.path / "ssh").chmod(0o755)
        self.environment = {"PATH": f"{self.path}{os.pathsep}{os.environ['PATH']}"}

    def says(self, **outputs):
        """None makes a tool fail."""
        for name, text in outputs.items():
            file = self.root / "says" / name
            file.unlink() if text is None else file.write_text(text.rstrip("\n") + "\n")

    def put(self, file, content):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return hashlib.sha256(file.read_bytes()).hexdigest()

    def do_the_persons_part(self):
        plist = self.root / "Library/Extensions/NVDAEGPUSupport.kext/Contents/Info.plist"
        self.put(plist, "IOKitPersonalities:NVDAStartup:NVDARequiredOS=17D102\n")
        self.put(self.inbox / "cudnn-9.0-osx-x64-v7.tgz", cudnn(4))

    def publish_installers(self):
        """Returns the parameters that hold their checksums."""
        web, toolkit = self.root / "web", {"CUDAMacOSXInstaller.app/Contents/MacOS/CUDAMacOSXInstaller": _TOOLKIT}
        self.put(web / "cudadriver_387.128_macos.dmg", archive({"CUDADriver.pkg": _CUDA_DRIVER}))
        return {
            "WEB_DRIVER_SHA256": self.put(web / "WebDriver-387.10.10.10.25.161.pkg", _WEB_DRIVER),
            "CUDA_SHA256": self.put(web / "cuda_9.0.176_mac-dmg", archive(toolkit)),
            "BAZEL_SHA256": self.put(web / "bazel-0.10.0-installer-darwin-x86_64.sh", _BAZEL),
        }

    def plant_micromamba(self):
        """In place of the real one, which would be fetched for macOS."""
        (self.folder / "state" / "steps").mkdir(parents=True, exist_ok=True)
        (self.folder / "micromamba").symlink_to(self.root / "tool.sh")

    def calls(self):
        """Since this was last asked."""
        (log := self.root / "calls").touch()
        lines = log.read_text().splitlines()
        log.unlink()
        return lines

    def start(self, command, stdin=""):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen([self.path / "ssh", command], text=True, **streams)
        process.stdin.write(stdin)
        process.stdin.close()
        return process

    def ssh(self, command, stdin="", fails=False):
        with self.start(command, stdin) as process:
            output = process.stdout.read()
        assert (process.returncode != 0) == fails, output
        return output

    def run(self, steps, *names, fails=False):
        """Returns what the last of them printed."""
        from gpurig.remote.mac import job_script

        payloads = build_payloads(steps)
        for name in names:
            script = job_script(json.loads(payloads[name].stdin))
            output = self.ssh(payloads[name].command, script, fails and name == names[-1])
        return output
