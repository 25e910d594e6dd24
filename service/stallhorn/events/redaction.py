"""Masks secrets in text before it is stored, logged or sent."""

import re
from typing import NamedTuple

MASK = "***"

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|[_.-]pass|(?<![a-z])pass(?==)|pwd|secret|token|credentials?|authorization|cookie"
    r"|(?:api|access|secret|private|account|signing|routing|integration|encryption|fernet|license|subscription)[_-]?key)"
)
# A value runs to its closing quote, or to the end of the line if the text was cut before that.
_QUOTED = (
    r"""(?P<open>[bru]?(?:(?P<quote>["'])|\\(?P<escaped>["'])|(?P<brace>\{)(?!["'\s])))"""
    r"""(?(quote)(?:\\.|(?P=quote){2}(?=\w)|(?!(?P=quote))[^\n])|(?(escaped)(?!\\(?P=escaped))[^\n]|(?:\}\}|[^}\n])))++"""
)
_NOT_A_VALUE = r"(?!(?:none|null|true|false)(?![^\s,;)}\]]))"
# "Invalid token: expired" is a sentence. "password: hunter" is not.
_PROSE = r"(?:[a-z]{1,15}+|[\d.]{1,4}+)(?![^\s,.;:)])"


class _Rule(NamedTuple):
    # The pattern is tried only on text that holds one of these, in lower case.
    hints: tuple[str, ...]
    pattern: re.Pattern[str]
    replacement: str


def _rule(hints: str, pattern: str, replacement: str = rf"\g<keep>{MASK}") -> _Rule:
    return _Rule(tuple(hints.split()), re.compile(pattern), replacement)


_NAME_HINTS = "pass pwd secret token credential authorization cookie key"
# Every repeat is bounded, or consumes what it scans, so time grows with the length of the text and no faster.
_RULES = (
    _rule(
        "-----begin",
        r"(?s)(?P<keep>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----).*?(?=-----END |\Z)",
    ),
    # The password may hold an unencoded @ or /, so it runs to the last @. A port and a path are not one.
    _rule("@", r"(?P<keep>://[^\s:/'\"]{0,200}+:)(?!\d{1,5}[/?])[^\s'\"]{1,2000}(?=@[\w\[/%])"),
    _rule("@", r"(?P<keep>://)[\w.~%-]{20,2000}+(?=@)(?!@[\w-]{1,63}\.(?:dfs|blob)\.)"),
    _rule("jdbc:oracle", r"(?P<keep>jdbc:oracle:\w{1,10}:\w{1,128}/)[^\s@]{1,200}+(?=@)"),
    _rule(
        "/services/ /workflows/ /triggers/ /webhook /bot",
        r"(?P<keep>/services/(?=T[A-Z0-9]{5,20}/B)|hooks\.slack\.com/(?:workflows|triggers)/|/api/webhooks/\d{5,25}/"
        r"|\.office\.com/webhook\w{0,2}/|/bot(?=\d{5,16}:))[\w/@:-]++",
    ),
    _rule(
        "sig key= code=",
        r"(?i)(?P<keep>[?&;](?:sig|(?:x-amz-|x-goog-)?signature|key|code(?==[^\s&]{16}))=)[^\s&'\"<>)]++",
    ),
    _rule(
        "authorization",
        r"(?i)(?P<keep>authorization\\?['\"]?[ \t]{0,3}[:=][ \t]{0,3}(?:bearer|basic|token|negotiate|apikey|bot) )[^\s'\"\\,]++",
    ),
    _rule("bearer", r"(?P<keep>\b(?i:bearer) )(?![A-Za-z][a-z]{0,14}\b(?![-.~+/=]\w)|\w{1,20}=[\"'])[\w.~+/=-]++"),
    _rule("basic", r"(?P<keep>\bBasic )(?![A-Z]?[a-z]*+\b(?!=))[A-Za-z0-9+/]{8,}+={0,2}"),
    _rule("cookie", r"(?i)(?P<keep>\bcookie: ?)[\w.-]{1,100}+=[^\n'\"]++"),
    _rule(
        "pass secret token key",
        rf"(?i)(?P<keep>(?<![\w-])--[a-z-]{{0,30}}?(?:password|secret|token|api-key|access-key)(?: |['\"], ))(?!-)"
        rf"(?:{_QUOTED}|[^\s'\"]++)",
        rf"\g<keep>\g<open>{MASK}",
    ),
    _rule("curl", r"(?P<keep>(?<![\w-])(?:-u|--user)(?: ['\"]?|['\"], ['\"])[^\s:'\"]{1,200}+:)[^\s'\"]++"),
    _rule(
        "mysql mariadb sshpass", r"(?P<keep>\b(?:(?:mysql|mariadb)[^\n]{0,300}?[ '\"]-p|sshpass -p ?)['\"]?)[^\s'\",]++"
    ),
    _rule(
        "identified password",
        rf"(?P<keep>\b(?:(?i:identified by)|PASSWORD|(?i:(?:with|encrypted|login) password)) )(?=\\?'){_QUOTED}",
        rf"\g<keep>\g<open>{MASK}",
    ),
    _rule(
        _NAME_HINTS,
        rf"(?i)(?P<keep>{_SECRET_NAME}\\?['\"]?[ \t]{{0,3}}(?:=>|=(?!=)|:(?!:))[ \t]{{0,3}}+){_QUOTED}",
        rf"\g<keep>\g<open>{MASK}",
    ),
    _rule(
        _NAME_HINTS,
        rf"(?i)(?P<keep>{_SECRET_NAME}(?:[ \t]{{0,3}}=(?![=>])|(?<=[sw][sw][ow][rd]d|.passwd)?\\?['\"]?: )[ \t]{{0,3}}+)".replace(
            "(?<=[sw][sw][ow][rd]d|.passwd)?", ""
        )
        + rf"(?![bru]?\\?['\"]|[{{\[(]|\*\*\*(?![^\s&;,)}}\]'\"\\]))(?<!using password: ){_NOT_A_VALUE}"
        rf"(?:(?<!: )|(?<=password: )|(?<=passwd: )|(?!{_PROSE}))"
        r"(?:[^\s&;,)}\]'\"]|[&;,)}\]'\"]{1,5}+(?![\s'\"]|$|[\w -]{1,40}=|[&;,)}\]]))++",
    ),
    _rule(
        "xox xapp- akia asia ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ aiza ya29. eyj dapi sg. whsec_ hvs. pypi- npm_ hf_ shpat_",
        r"(?<![\w-])(?:(?:xox[a-z]|xapp|glpat)-[\w-]{10,}+|A[KS]IA[A-Z0-9]{16}\b|gh[posur]_\w{30,}+|github_pat_\w{30,}+"
        r"|sk-(?:(?:proj|ant|svcacct)-[\w-]{20,}+|[A-Za-z0-9]{32,}+)|[sr]k_(?:live|test)_\w{16,}+|AIza[\w-]{35}"
        r"|ya29\.[\w.-]{20,}+|eyJ[\w-]{8,}+\.[\w.-]{8,}+|dapi[0-9a-f]{32}(?:-\d)?|SG\.[\w-]{22}\.[\w-]{20,}+"
        r"|whsec_[\w+/=]{16,}+|hvs\.[\w-]{20,}+|pypi-AgE[\w-]{20,}+|(?:npm|hf|shpat)_[A-Za-z0-9]{30,}+)",
        MASK,
    ),
)


def redact(text: str) -> str:
    """The text with each secret replaced by `***`, and what names it left in place."""
    lowered = text.lower()
    for hints, pattern, replacement in _RULES:
        for hint in hints:
            if hint in lowered:
                text = pattern.sub(replacement, text)
                break
    return text
