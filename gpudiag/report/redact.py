"""A copy of a report that can be posted in public."""

import functools
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpudiag.model.codec import decode, encode
from gpudiag.model.report import Report
from gpudiag.report import hosts, secrets, summary
from gpudiag.report.colours import strip_colours
from gpudiag.report.pasting import USER, join_redacted
from gpudiag.report.redact_script import redact_script
from gpudiag.report.scrub import scrub

# User and host names that identify nobody. Replacing them would only garble the report.
_GENERIC_NAMES = {
    *("root", "admin", "user", "guest", "nobody", "test", "runner", "ubuntu", "debian", "fedora"),
    *("localhost", "host", "node", "worker", "server", "docker", "python", "build", "dev", "app"),
    *("gpu", "cpu", "cuda", "opencl", "nvidia", "gpudiag", "check", "driver", "device", "cache"),
    *("conda", "anaconda", "miniconda", "linuxbrew"),
    *("shared", "share", "lib", "opt", "apps", "data"),
}
# Keys whose values gpudiag chooses itself, which are never redacted.
_VOCABULARY = {"check", "code", "status", "skip_reason", "blame", "verdict", "kind", "how"}
_VOCABULARY |= {"fingerprint", "physical_id", "device", "peer", "pci", "started_at"}
# Keys whose values are versions, although 12.8.4.1 looks like an IP address.
_VERSIONS = {"version", "packages", "conda_packages", "compilers", "driver", "vbios", "kernel"}
_HOMES = re.compile(
    r"(/home\d?/(?:(?:users|people|staff|[A-Z]+)/)?|/Users/|\\Users\\)"
    r"(\w[\w.@-]*(?:(?<=[a-z])(?: [A-Z]\w+)+(?=[/\\]))?)"
)
_IN_BACKTICKS = re.compile(r"`[^`\n]+`")
_UUID = re.compile(r"(?i)\b(GPU-|MIG-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
_UUID_START = re.compile(r"(?i)\b(GPU-|MIG-|(?<![\w-]))([0-9a-f]{8}[0-9a-f-]{0,27})(?![\w-])")


@dataclass(frozen=True)
class Private:
    """The names to hide that cannot be learned from the report itself."""

    users: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    host: str = ""
    salt: str = ""  # keeps a guess at the host's name from being confirmed
    other_hosts: tuple[str, ...] = ()  # of the same job


def _digest(text: str) -> str:
    return hashlib.sha256(f"gpudiag {text}".encode(errors="replace")).hexdigest()


def pseudonym(uuid: str) -> str:
    return f"anon-{_digest(uuid.lower())[:16]}"


def redact(report: Report, private: Private) -> Report:
    if report.redacted:
        return report
    command = tuple(secrets.hide_in_command(report.command))
    plain = encode(replace(report, command=command, redacted=True))
    nodes = [node.id for node in report.nodes]
    uuids = [device.uuid for device in report.devices if device.uuid]
    return decode(Report, Redactor(private, plain, nodes, uuids).walk(plain))


def without_homes(text: str, private: Private) -> str:
    return _HOMES.sub(rf"\1{USER}", _own_homes(private).sub("~", text))


@functools.cache
def _own_homes(private: Private) -> re.Pattern[str]:
    homes = _any_of({home.rstrip("/") for home in private.homes} - {""})
    return re.compile(rf"(?:(?<![\w.~-])|(?<=-[IL]))(?:{homes})(?![\w-]|\.\w)")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from (key for key in value if isinstance(key, str))
        yield from (text for item in value.values() for text in _texts(item))
    elif isinstance(value, list | tuple):
        if all(isinstance(item, str) for item in value):
            yield " ".join(value)  # a command line, in which one word can announce the next
        else:
            yield from (text for item in value for text in _texts(item))


def _identifying(names: set[str]) -> set[str]:
    return {name for name in names if name[1:] and name.lower() not in _GENERIC_NAMES}


def _any_of(names: set[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"


class Redactor:
    """Learns the names of users and hosts from all of `document`, which is plain JSON values."""

    def __init__(
        self, private: Private, document: Any, nodes: Sequence[str] = (), uuids: Sequence[str] = ()
    ) -> None:
        self._private, self._uuids = private, [uuid.lower() for uuid in uuids]
        everything = strip_colours("\n".join(set(_texts(document))))
        self._hosts = {n.partition(".")[0].lower(): self._node(n) for n in {private.host, *nodes}}
        others = {name.partition(".")[0] for name in private.other_hosts}
        names = _identifying({*self._hosts, *others, *hosts.named_in(everything)})
        host = f"{_any_of(names)}|{hosts.siblings(names)}"
        self._host = re.compile(rf"(?i)(?<![a-z0-9])({host})(?:\.[a-z][\w-]*)*(?![a-z0-9])")
        owners = (match[2] for match in _HOMES.finditer(_own_homes(private).sub("~", everything)))
        users = _any_of(_identifying({*private.users, *owners}))
        self._user = re.compile(rf"(?i)(?<![a-z0-9])(?:{users})\d*(?![a-z0-9])")
        self._text = functools.cache(self._redact_text)

    def _node(self, name: str) -> str:
        salt = self._private.salt if name == self._private.host else ""
        return f"node-{_digest(salt + name)[:10]}"

    def walk(self, value: Any, keys: tuple[str, ...] = ()) -> Any:
        if isinstance(value, Mapping):
            are_metrics = keys[-1:] == ("metrics",)  # a plugin may name one after a path or a host
            return {
                self.text(key) if are_metrics else key: self.walk(item, (*keys, key))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.walk(item, keys) for item in value]
        if not isinstance(value, str):
            return value
        if keys[-2:] == ("metrics", summary.REPRODUCER):
            return redact_script(value, self.text)
        if "environment" not in keys and "metrics" not in keys:
            if keys[-1] == "node" or keys == ("nodes", "id"):
                return self._node(value)
            if keys[-1] == "uuid":
                return pseudonym(value)
            if keys[-1] in _VOCABULARY or keys == ("devices", "id"):
                return value
            if keys[-1] == "rerun":
                return self._command(value)
            if keys[-1] in ("action", "summary", "message") and "`" in value:
                value = _IN_BACKTICKS.sub(lambda match: self._code_span(match[0]), value)
        return self._text(value, not _VERSIONS.intersection(keys))

    def text(self, text: str) -> str:
        return self._text(text, True)

    def _command(self, line: str) -> str:
        try:
            words = shlex.split(line)
        except ValueError:
            return self.text(line)
        redacted = [self.text(word) for word in secrets.hide_in_command(words)]
        return line if redacted == words else join_redacted(redacted)

    def _code_span(self, text: str) -> str:
        return f"`{self._command(text[1:-1])}`" if " " in text else text

    def _redact_text(self, text: str, may_hold_addresses: bool) -> str:
        text = _UUID.sub(lambda match: pseudonym(match[2]), strip_colours(text))
        text = _UUID_START.sub(self._shortened_uuid, text)
        text = scrub(secrets.hide(text), may_hold_addresses=may_hold_addresses)
        text = without_homes(text, self._private)
        text = self._host.sub(lambda match: self._hosts.get(match[1].lower(), "<host>"), text)
        return self._user.sub(USER, text)

    def _shortened_uuid(self, match: re.Match[str]) -> str:
        whole = next((uuid for uuid in self._uuids if uuid.startswith(match[2].lower())), None)
        return pseudonym(whole or match[2]) if whole or match[1] else match[0]
