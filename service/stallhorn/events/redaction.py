"""Masks secrets in text before it is stored, logged or sent.

Every repeat in these patterns is bounded or consumes what it scans, so time grows in step with the text's length.
"""

import re
from functools import cache

MASK = "***"

_KEY_KINDS = "api access secret private account signing routing integration encryption fernet license subscription"
_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|[_.-]pass|(?<![a-z])pass(?==)|pwd|secret(?:_?id|_?string)?|token|credentials?"
    rf"|authorization|cookie|(?:{_KEY_KINDS.replace(' ', '|')})[_.-]?key)"
)
_NAME_HINTS = "pass pwd secret token credential authorization cookie _key -key .key " + " ".join(
    f"{kind[-1]}key" for kind in _KEY_KINDS.split()
)
_CLOSE_NAME = r"\\{0,3}['\"]?[ \t]{0,3}"

# A value in quotes runs to the closing quote, or to the end of the line if the text was cut before that.
_QUOTED = (
    r"""(?P<open>[bru]?(?:(?P<quote>["'])|(?P<escaped>\\["'])|\{(?!["'\s\\])))"""
    r"""(?(quote)(?:\\.|(?P=quote){2}(?=\w)|(?!(?P=quote)).)|(?(escaped)(?!(?P=escaped)).|(?:\}\}|[^}\n])))++"""
)
# Without quotes it runs to a space, or to punctuation that the end, a space or the next setting follows.
_BARE = (
    r"""(?![bru]?\\?['"]|[{\[(]|(?:none|null|true|false)(?![^\s,;)}\]]))"""
    r"""(?:[^\s&;,)}\]'"\\]|[&;,)}\]'"\\]{1,8}+(?![\s&;,)}\]'"\\]|$|[\w-]{1,40}(?: \w{1,20})?=|\w{1,40}\\?['"]:))++"""
)
# "Invalid token: expired" is a sentence, but "password: hunter" is not.
_NOT_A_SENTENCE = r"(?<!using password: )(?:(?<=password: )|(?<=passwd: )|(?![a-z]{1,15}+(?:[\s,.;:)](?!\w*\d)|\s|$)))"

_KEY_SHAPES = {
    "xox": r"xox[a-z][.-][\w.-]{10,}+",
    "xapp- glpat-": r"(?:xapp|glpat)-[\w-]{10,}+",
    "akia asia": r"A[KS]IA[A-Z0-9]{16}\b",
    "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_": r"(?:gh[posur]|github_pat)_\w{30,}+",
    "sk-": r"sk-(?:(?:proj|ant|svcacct)-[\w-]{20,}+|[A-Za-z0-9]{32,}+)",
    "k_live_ k_test_": r"[sr]k_(?:live|test)_\w{16,}+",
    "aiza": r"AIza[\w-]{35,}+",
    "ya29. hvs.": r"(?:ya29|hvs)\.[\w.-]{20,}+",
    "eyj": r"eyJ[\w-]{8,}+\.[\w.-]{8,}+",
    "dapi": r"dapi[0-9a-f]{32}(?:-\d)?\b",
    "sg.": r"SG\.[\w-]{22}\.[\w-]{20,}+",
    "whsec_": r"whsec_[\w+/=]{16,}+",
    "pypi-age": r"pypi-AgE[\w-]{20,}+",
    "npm_ hf_ shpat_": r"(?:npm|hf|shpat)_[A-Za-z0-9]{30,}+",
}

# A pattern is tried only on text that holds one of its hints. All of a match is masked but `keep` and `open`.
_RULES = (
    ("-----begin", r"(?s)(?P<keep>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----).*?(?=-----END |\Z)"),
    *((hints, rf"(?<![\w-]){shape}") for hints, shape in _KEY_SHAPES.items()),
    # A password may hold an unencoded @ or /, so it runs to the last @. A port and a path are not a password.
    ("@", r"(?P<keep>://[^\s:/'\"]{0,200}+:)(?!\d{1,5}[/?])(?:(?!://)[^\s\"]){1,2000}(?=@[\w\[/%])"),
    # A token in the place of a user's name. Azure puts a container's name there.
    ("@", r"(?P<keep>://)[\w.~%-]{20,2000}+(?=:?@)(?!@[\w-]{1,63}\.(?:dfs|blob)\.)"),
    ("jdbc:oracle", r"(?P<keep>jdbc:oracle:\w{1,10}:\w{1,128}/)[^\s@]{1,200}+(?=@)"),
    (
        "/services/t hooks.slack webhook /bot",
        r"(?P<keep>/services/(?=T[A-Z0-9]{5,20}/B)|hooks\.slack\.com/(?:workflows|triggers)/|/api/webhooks/\d{5,25}/"
        r"|\.office\.com/webhook\w{0,2}/|/bot(?=\d{5,16}:))[\w/@:-]++",
    ),
    (
        "sig= signature= key= code=",
        r"(?i)(?P<keep>[?&;](?:sig|(?:x-amz-|x-goog-)?signature|key|code(?==[^\s&]{16}))=)[^\s&'\"<>)\\]++",
    ),
    ("authorization", r"(?i)(?P<keep>authorization ?[:=] ?(?:bearer|basic|token|negotiate|apikey|bot) )[^\s'\"\\,]++"),
    ("bearer ", r"(?P<keep>\b(?i:bearer) )(?![A-Za-z][a-z]{0,14}\b(?![-.~+/=]\w)|\w{1,20}=[\"'])[\w.~+/=-]++"),
    ("basic ", r"(?P<keep>\bBasic )(?![A-Za-z][a-z]*+\b(?!=))[A-Za-z0-9+/]{8,}+={0,2}"),
    ("cookie:", r"(?i)(?P<keep>\bcookie: ?)[\w.-]{1,100}+=[^\n'\"]++"),
    (
        "--",
        r"(?i)(?P<keep>(?<![\w-])--[a-z-]{0,30}?(?:password|secret|token|api-key|access-key)(?: |['\"], ))(?!-)"
        rf"(?:{_QUOTED}|[^\s'\"]++)",
    ),
    ("curl", r"(?P<keep>(?<![\w-])(?:-u|--user)(?: ['\"]?|['\"], ['\"])[^\s:'\"]{1,200}+:)[^\s'\"]++"),
    ("mysql mariadb", r"(?P<keep>\b(?:mysql|mariadb)(?:dump)?[ '].{0,200}?[ '\"]-p['\"]?)[^\s'\",]++"),
    ("sshpass", r"(?P<keep>sshpass(?: |', ')-p(?: |', )?+['\"]?)[^\s'\"]++"),
    ("identified password", rf"(?P<keep>\b(?:(?i:identified by|with password)|PASSWORD) )(?=\\?'){_QUOTED}"),
    (
        _NAME_HINTS,
        rf"(?i)(?P<keep>{_NAME}{_CLOSE_NAME}(?:=>|=(?!=)|:(?!:))[ \t]{{0,3}}+)"
        rf"(?:{_QUOTED}|(?:(?<![:\s])|(?<== )|(?<=['\"]:)|(?<=['\"]: )|(?<=: ){_NOT_A_SENTENCE}){_BARE})",
    ),
)
_HINTED = tuple((hint, pattern) for hints, pattern in _RULES for hint in dict.fromkeys(hints.split()))
_HINTS = tuple({hint for hint, _ in _HINTED})

_compiled = cache(re.compile)


def redact(text: str) -> str:
    """The text with each secret replaced by `***`, and what names the secret left in place."""
    lowered = text.lower()
    found = {hint for hint in _HINTS if hint in lowered}
    if found:
        for pattern in dict.fromkeys([pattern for hint, pattern in _HINTED if hint in found]):
            text = _compiled(pattern).sub(_masked, text)
    return text


def _masked(secret: re.Match[str]) -> str:
    groups = secret.groupdict("")
    return groups.get("keep", "") + groups.get("open", "") + MASK
