"""The source's limits by name, and caps for a process that is taken to them."""

import functools
import re

from helpers import BUILD, COMMAND, ROOT

_DEFINITIONS = {
    ".c .h": r"^(?:#define (\w+) +(\S.*?)|    ([A-Z_]+) = (.*?),?) *(?:/\*.*)?$",
    ".py": r"^()()([A-Z_]+(?:, [A-Z_]+)*) = ([^#\n]*)",
}
_OUTSIDE = {"INT32_MAX": 2**31 - 1, "MILLISECONDS": lambda count: count * 10**6}


@functools.cache
def definitions():
    """Each constant's name, and the text of its definitions."""
    found = {}
    for suffixes, pattern in _DEFINITIONS.items():
        for folder in ("include", "src", "python"):
            for path in (ROOT / folder).rglob("*"):
                text = path.read_text() if path.suffix in suffixes.split() else ""
                for match in re.finditer(pattern, text, re.M):
                    names = (match[1] or match[3]).split(", ")
                    value = match[2] or match[4]
                    values = value.split(", ") if len(names) > 1 else [value]
                    for name, each in zip(names, values, strict=False):
                        found.setdefault(name, []).append(each)
    message = re.search(r"char message\[(\d+)\]", (ROOT / "include/rota/base.h").read_text())
    return found | {"rota_error.message": [message[1]]}


def limit(expression):
    """The value of a constant, or of an expression in C that has some."""

    def value_of(name):
        if name[0] in _OUTSIDE:
            return name[0]
        (text,) = definitions()[name[0]]
        return str(limit(text))

    uncast = re.sub(r"\(\w+_t\)", "", expression)
    return eval(re.sub(r"\b[A-Za-z_][\w.]*", value_of, uncast), dict(_OUTSIDE))


def capped(mebibytes=1024, seconds=20):
    """A command's prefix. Work that outgrows its input runs into these, and so fails its test."""
    if COMMAND != BUILD / "rota":  # a sanitizer reserves terabytes, and is slow
        return ["prlimit", f"--cpu={10 * seconds}"]
    # Not the address space, of which each CPU's thread reserves some, however little it does.
    return ["prlimit", f"--data={mebibytes << 20}", "--stack=1048576", f"--cpu={seconds}"]
