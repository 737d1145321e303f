"""What callers rely on, as sets of one-line facts: one set for the library, and one for each Varlink interface."""

import re
import subprocess
import tempfile
from pathlib import Path

COPIES = Path(__file__).resolve().parent
SOURCE = COPIES.parents[1]
INCLUDE = SOURCE / "libperfmon/include"

Contract = dict[str, set[str]]


def _output(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _prototypes(headers: list[Path]) -> set[str]:
    """As the compiler sees them, without the parameters' names."""
    with tempfile.NamedTemporaryFile("r") as listing:
        includes = "".join(f'#include "{header}"\n' for header in headers)
        _output("gcc", "-I", INCLUDE, "-fsyntax-only", "-aux-info", listing.name, "-xc", "-", text=includes)
        return {f"function {found}" for found in re.findall(r"\*/ extern (.*\bperfmon_\w+ \(.*);", listing.read())}


def header_facts(text: str) -> set[str]:
    """Members go by position, so only one that is added at the end is an addition."""
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    facts = {f"define {' '.join(found.split())}" for found in re.findall(r"(?m)^#define (PERFMON_.*)", text)}
    facts |= {" ".join(found.split()) for found in re.findall(r"(?m)^typedef [^;]*", text)}
    for kind, name, body in re.findall(r"(?ms)^(struct|enum) (\w+) \{(.*?)^\}", text):
        members = [" ".join(member.split()) for member in body.split(";" if kind == "struct" else ",")]
        facts |= {f"{kind} {name} {'' if '=' in member else f'[{index:02}] '}{member}"
                  for index, member in enumerate(members) if member}
    return facts


def library_facts(build: Path) -> set[str]:
    library = build / "lib/libperfmon.so"
    headers = sorted(INCLUDE.glob("libperfmon/*.h"))
    facts = {f"symbol {line.split()[-1]}" for line in _output("nm", "-D", "--defined-only", library).splitlines()}
    facts.add("soname " + re.search(r"SONAME +(\S+)", _output("objdump", "-p", library))[1])
    return facts.union(_prototypes(headers), *(header_facts(header.read_text()) for header in headers))


def _members(tokens: list[str], owner: str) -> set[str]:
    """Consumes a parenthesised list: a fact for each field or enum value, nested ones too."""
    facts = set()
    tokens.pop(0)
    while (name := tokens.pop(0)) != ")":
        if name == ",":
            continue
        if tokens[0] != ":":
            facts.add(f"{owner} = {name}")
            continue
        tokens.pop(0)
        kind = ""
        while tokens[0] not in (",", ")"):
            if tokens[0] == "(":
                facts |= _members(tokens, f"{owner}.{name}")
                kind += "()"
            else:
                kind += tokens.pop(0)
        facts.add(f"{owner}.{name}: {kind}")
    return facts


def interface_facts(text: str) -> set[str]:
    tokens = re.findall(r"->|[\w.]+|\S", re.sub(r"#.*", "", text))[2:]
    facts = set()
    while tokens:
        owner = f"{tokens.pop(0)} {tokens.pop(0)}"
        facts.add(owner)
        if owner.startswith("method "):
            facts |= _members(tokens, f"{owner}.in")
            tokens.pop(0)
            owner += ".out"
        facts |= _members(tokens, owner)
    return facts


def current(build: Path) -> Contract:
    interfaces = {path.stem: interface_facts(path.read_text()) for path in SOURCE.glob("proto/*.varlink")}
    return interfaces | {"libperfmon": library_facts(build)}


def promised() -> Contract:
    return {path.stem: set(path.read_text().splitlines()) for path in COPIES.glob("*.txt")}


def _sent_objects(facts: set[str]) -> set[str]:
    """The objects that callers write: each method's parameters, and all that those hold."""
    fields = [fact.split(": ") for fact in facts if ": " in fact]
    sent = {f"{fact}.in" for fact in facts if re.fullmatch(r"method \w+", fact)}
    while more := {path if kind.endswith("()") else "type " + re.search(r"\w*$", kind)[0]
                   for path, kind in fields if path.rpartition(".")[0] in sent} - sent:
        sent |= more
    return sent


def breaks_between(old: set[str], new: set[str]) -> list[str]:
    sent = _sent_objects(old)

    def is_required_parameter(fact: str) -> bool:
        path, _, kind = fact.partition(": ")
        return bool(kind) and not kind.startswith("?") and path.rpartition(".")[0] in sent

    gone = {fact for fact in old - new if not (is_required_parameter(fact) and fact.replace(": ", ": ?") in new)}
    return ([f"removed or changed: {fact}" for fact in sorted(gone)] +
            [f"newly required: {fact}" for fact in sorted(new - old) if is_required_parameter(fact)])


def breaks(old: Contract, new: Contract) -> list[str]:
    return [f"{name}: {line}" for name in sorted(old) for line in breaks_between(old[name], new.get(name, set()))]
