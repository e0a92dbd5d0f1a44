"""Text that is safe to show: no secret from an address, and nothing that drives a terminal."""

import re
from typing import Any

MASK = "***"
# What stands before an address's last @. A password may hold slashes, spaces and further @s.
# Where the address was taken for a local path, it has lost a slash.
_BEFORE_AT = re.compile(r"(?P<scheme>[A-Za-z][\w+]{1,30})(?P<slashes>://?)(?P<before>(?:(?!://).){1,2000})@")
_PARAMETER = re.compile(
    r"(?i)(?P<name>[?&;#][\w.-]{0,40}(?:sig|token|key|pass|pwd|secret|auth(?!or\b)|credential|jwt)[\w.-]{0,40}=)"
    r"[^&\s'\"]+?(?=[&'\"]|[:,.]?(?:\s|$))"
)
_HOST_AND_PORT = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+):\d+")
# In these, a bare word before the @ is a container or a login name. Anywhere else it is a token.
_NAMED_SCHEMES = {"abfs", "abfss", "az", "wasb", "wasbs", "oci", "ssh", "sftp", "ftp", "smb", "hdfs", "webhdfs"}


def _masked_login(match: re.Match[str]) -> str:
    scheme, before = match["scheme"], match["before"]
    authority = re.split(r"[/\s]", before)[0]
    if ":" in authority:
        is_secret = authority == before or not _HOST_AND_PORT.fullmatch(authority)
    else:
        ends_in_authority = authority == before or "@" in authority
        is_secret = ends_in_authority and scheme.lower() not in _NAMED_SCHEMES
    return f"{scheme}{match['slashes']}{MASK}@" if is_secret else match[0]


def redacted(text: str) -> str:
    """With the passwords, tokens and signatures of its addresses masked."""
    if ":/" not in text:
        return text
    return _PARAMETER.sub(rf"\g<name>{MASK}", _BEFORE_AT.sub(_masked_login, text))


def redacted_tree(node: Any) -> Any:
    if isinstance(node, dict):
        return {redacted_tree(key): redacted_tree(value) for key, value in node.items()}
    if isinstance(node, list):
        return [redacted_tree(value) for value in node]
    return redacted(node) if isinstance(node, str) else node


def holds_secret(text: str) -> bool:
    return redacted(text) != text


def printable(text: str) -> str:
    """For a terminal or a log: redacted, and with control characters spelt out."""
    text = redacted(text)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
