"""What a container engine would do with packaging/Containerfile, done in a root from debootstrap.

Run as a script, this is the engine's last step: it becomes the container's first process.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]


@dataclass
class Image:
    root: Path
    directory: str = "/"
    user: str = "0:0"
    environment: dict = field(default_factory=lambda: {"PATH": PATH})
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)

    def inside(self, path):
        return self.root / os.path.join(self.directory, path).lstrip("/")

    def start(self, arguments, mounts=(), profile=None, **options):
        """With a seccomp profile it also gets a network of its own, and a read-only root."""
        spec = {**vars(self), "arguments": arguments, "mounts": mounts, "profile": profile}
        engine = [sys.executable, __file__, json.dumps(spec, default=str)]
        return subprocess.Popen([*UNSHARE, *(["--net"] if profile else []), *engine], **options)


def instructions():
    text = (ROOT / "packaging/Containerfile").read_text()
    text = re.sub(r"^#.*\n|\\\n", "", text, flags=re.MULTILINE)
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


def copy(source, target):
    subprocess.check_call(["cp", "--archive", "--no-target-directory", source, target])


def copy_context(target):
    everything, *kept = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert everything == "*" and all(each.startswith("!") for each in kept)
    names = [each[1:] for each in kept]
    subprocess.check_call(["cp", "--archive", "--parents", *names, target], cwd=ROOT)


def build_image(home):
    """The bare root and the named stages stay in `home`, so a second build has less to do."""
    base, stages = home / "base", {}
    if not base.exists():
        subprocess.check_call(["debootstrap", "--variant=minbase", "bookworm", base])
    for word, rest in instructions():
        if word == "FROM":
            origin, _, name = rest.partition(" AS ")
            assert origin == "docker.io/library/debian:12-slim"
            image = stages[name] = Image(home / (name or "image"))
            if not name or not image.root.exists():
                shutil.rmtree(image.root, ignore_errors=True)
                copy(base, image.root)
        elif word == "RUN":
            assert image.start(["sh", "-c", rest]).wait() == 0, rest
        elif word == "COPY" and rest.startswith("--from="):
            stage, source, target = rest.removeprefix("--from=").split()
            copy(stages[stage].inside(source), image.inside(target))
        elif word == "COPY":
            assert rest == ". ."
            copy_context(image.inside("."))
        elif word == "WORKDIR":
            image.directory = rest
            shutil.rmtree(image.inside("."), ignore_errors=True)
            image.inside(".").mkdir()
        elif word == "ENV":
            image.environment.update([rest.split("=", 1)])
        elif word == "USER":
            image.user = rest
        elif word in ("ENTRYPOINT", "CMD"):
            setattr(image, "command" if word == "CMD" else "entrypoint", json.loads(rest))
        else:
            assert word in ("VOLUME", "EXPOSE"), word
    return image


def make_filter(profile):
    """From an engine's seccomp profile, for a process with no capability. Returns its loader."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    allow, fail = 0x7FFF0000, 0x50000
    usual = fail | profile["defaultErrnoRet"]
    context = ctypes.c_void_p(library.seccomp_init(usual))
    arch = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    operators = [f"SCMP_CMP_{each}" for each in ("", "NE", "LT", "LE", "EQ", "GE", "GT")]
    for rule in profile["syscalls"]:
        needs = rule.get("includes") or {}
        if needs.get("caps") or arch not in needs.get("arches", [arch]):
            continue
        action = allow if rule["action"] == "SCMP_ACT_ALLOW" else fail | rule.get("errnoRet", 1)
        tests = rule.get("args") or []
        words = [
            word
            for each in tests
            for word in (each["index"] | operators.index(each["op"]) << 32, each["value"], 0)
        ]
        for name in rule["names"]:
            number = library.seccomp_syscall_resolve_name(name.encode())
            compared = (ctypes.c_uint64 * len(words))(*words)
            library.seccomp_rule_add_array(context, action, number, len(tests), compared)
    return lambda: library.seccomp_load(context)


def become_container(spec):
    root = Path(spec["root"])
    user, group = map(int, spec["user"].split(":"))

    def mount(*arguments):
        subprocess.check_call(["mount", *arguments])

    mount("--bind", root, root)
    mount("-t", "proc", "proc", root / "proc")
    mount("-t", "sysfs", "-o", "ro", "sysfs", root / "sys")
    for source, path, is_read_only in spec["mounts"]:
        (target := root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
        mount("--bind", "-o", "ro" if is_read_only else "rw", source, target)
    if spec["profile"]:
        mount("-o", "remount,bind,ro", root)
        subprocess.check_call(["ip", "link", "set", "lo", "up"])
        load_filter = make_filter(json.loads(Path(spec["profile"]).read_text()))
    os.get_exec_path()  # it imports a module, which the new root lacks
    os.chroot(root)
    os.chdir(spec["directory"])
    os.setgroups([group])
    os.setgid(group)
    os.setuid(user)
    assert not spec["profile"] or load_filter() == 0
    os.execvpe(spec["arguments"][0], spec["arguments"], spec["environment"])


if __name__ == "__main__":
    become_container(json.loads(sys.argv[1]))
