"""What the parts of an error's text mean. Each pattern sees the text with every digit turned to 0."""

import re


def _any(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def _words(words: str) -> str:
    return _any(*words.split())


WORKER_LOST = _any(
    r"reported that the task instance .{0,1000}? finished with state",
    r"Executor reports task instance .{0,1000}? finished",
    r"^\{'DAG Id': .{0,300}?'Task Id': ",
    r"Detected (?:as )?zombie",
    r"task instance without a heartbeat",
    r"Task did not emit heartbeat",
)

# The host as a whole is in trouble, so it does not matter which path was asked for.
WHOLE_HOST = _any(
    r"too many requests|service unavailable|bad gateway|gateway time-?out|timed out|timeout",
    r"connection (?:refused|reset|aborted|was closed)|(?:not|cannot|unable to) connect|connection attempts failed",
    r"name or service not known|name resolution|nodename nor servname|no route to host|network is unreachable",
    r"certificate.verify.failed|ssl validation failed|server disconnected|broken pipe|authentication failed",
)

# Words that a library uses whichever host, key, program or line of code is at fault.
SAYS_NOTHING = _any(
    r"\[(?:Errno|WinError) -?0+\] (?:Connection (?:refused|reset by peer|timed out)|Broken pipe|No route to host"
    r"|Network is unreachable|Name or service not known|Temporary failure in name resolution|nodename nor [a-z ,]+)",
    r"\('Connection (?:aborted|broken).*",
    r"All connection attempts failed|Server disconnected(?: without sending a response)?",
    r"Remote end closed connection without response|Error reading SSH protocol banner",
    r"\[SSL: \w+\][a-zA-Z :-]*\(_ssl\.c:0+\)",
    r"An error occurred \((?:NoSuchKey|NoSuchBucket|AccessDenied|000)\) when calling the \w+ operation"
    r"[^:]{0,40}(?:: 0+\))?: "
    r"(?:The specified \w+ does not exist|Access Denied|Not Found|Forbidden|Bad Request)",
    r"^Command ['\"].*(?:returned non-zero exit status|died with <?[\w.]+|timed out after)",
    r"^HTTP Error 000: [A-Za-z ]+$|^000:[A-Z][A-Za-z ]+$",
    r"^Cannot execute: .*Error code is",
    r"^Docker container failed: \{[^}]*\}(?: lines.*)?",
    r"\bPod \S+ (?:returned a failure|failed)|remote_pod: .*",
    r"^'\w+' object (?:is not \w+|has no attribute '\w+')",
    r"^\w+ index out of range|^(?:\w+ )?division (?:or modulo )?by zero",
    r"^Expecting value: line 0+ column 0+ \(char 0+\)",
    r"^(?:not enough|too many) values to unpack.*|^unsupported operand type.*|^maximum recursion depth.*",
    r"^(?:[\w#-]+ ){1,3}failed\.?$",
)

# Text with no other word than these names no cause.
EMPTY_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a after an and application are as assert assertion at attempt attempts bash be been by call can canceling
        check code command complete completed connect connection container dag deferral details did docker due
        duration during ended error errors exceeded exceeds exception execute execution exit exitcode exited
        externally fail failed failure finish finished for got has have in instance is it job killed limit log
        logs message minutes more ms no non none nonzero not null occurred of on oom oomkilled operation operator
        out over pid please pod process program python query raised read received request return returned run
        running s script sec seconds see sensor set sigkill signal sigterm snap something specified ssh state
        statement status step subprocess task terminated the time timed timeout to trigger try unexpected
        unexpectedly unknown up virtualenv wait waiting was went while with within wrong zero""",
    )
)

_MONTH = rf"{_words('Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec')}[a-z]{{0,6}}"
_TIME = r"0{1,2}:00(?::00(?:[.,]0{1,9})?)?(?: ?(?:Z|UTC|GMT|[AP]M|[+-]00:?00)\b)?"
_IP = _any(
    r"0{1,3}(?:\.0{1,3}){3}(?!\.?0)",
    r"\[?(?:(?:[0a-f]{1,4}:){7}[0a-f]{1,4}|[0a-f:]{0,30}::[0a-f:]{0,30}0[0a-f]{0,3})\]?(?!\w)",
)
_PORT = r"(?::0{1,5}(?!\w))?"
_FILE_TYPE = _words("csv tsv jsonl? parquet avro orc txt log gz zip tar xml xlsx? sql py sh ya?ml tmp dat pkl pdf")
_SUFFIX = _words("com net org io co dev app cloud ai internal local localdomain lan corp svc test example")

# Text that rides along with an error: the statement, the row, the stack, a pointer to the docs, a request's id.
_BAGGAGE = _any(
    r"\[(?:SQL|parameters): (?s:.*)|\(Background on this error at(?s:.*)|^\([\w.]{1,80}\.\w{1,60}\) ",
    r"LINE 0+: .*(?:\n *\^)?|(?<=Failing row contains ).*|(?<=\)=)\([^\n()]*\)|(?<=Duplicate entry )'[^'\n]*'",
    r"Traceback \(most recent call last\):|File \"[^\"\n]{1,300}\", line 0+.*(?:\n {4}.*)*",
    r"For more information check: \S+|(?<=Max retries exceeded with url: )\S+| \(reached max retries: 0+\)",
    rf"\b(?i:{_words('request req trace correlation query job session transaction execution activity operation host')}"
    r"[ _-]?id)[\"']?[:= ]{1,3}[\"']?[\w+/=.:-]{4,}",
    r"(?:(?<=[Pp]od )|(?<=pods \"))[a-z0#]+(?:-[a-z0]+)+",
)
# An address that is the client's own, or that only spells out the name before it.
_SPARE_ADDRESS = _any(
    rf"(?<=[a-zA-Z][\"'] \(){_IP}(?=\))|(?<=[a-zA-Z]0[\"'] \(){_IP}(?=\))|(?<=[a-zA-Z] \(){_IP}(?=\))|(?<=[a-z]/){_IP}",
    rf"(?<='@'){_IP}|(?<=entry for host \"){_IP}|(?<=IP address '){_IP}|(?<=[Cc]lient ){_IP}{_PORT}",
    rf"(?<=tcp ){_IP}{_PORT}(?=->)|(?<=hostaddr: '){_IP}",
)
_HOST = _any(
    rf"(?<![\w.:]){_IP}{_PORT}",
    rf"(?<![\w./-])(?:[\w-]{{1,63}}\.){{1,8}}{_SUFFIX}(?![\w-]|\.\w){_PORT}",
    r"(?<![\w./-])(?![\w.-]{1,200}\.(?:py|c|java|scala|go):)(?![\w-]{0,63}T00:)[a-z][\w.-]{1,200}+:0{2,5}(?![\w:]|\.0)",
    r"(?<=host=['\"])[\w.-]+|(?<=host=)[\w.-]+|(?<=host ['\"])[\w.-]+|(?<=server (?:at|on) ['\"])[\w.-]+",
    r"(?<![\w.])port[ =:'\"]{1,3}0+",
    r"(?:(?<=\.0', )|(?<=\.00', )|(?<=\.000', ))0{2,5}(?=\))",
)
_DATE = _any(
    rf"(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},? )?(?:0{{1,2}}[ -]{_MONTH}|\b{_MONTH} {{1,2}}0{{1,2}})\b",
    rf"(?<!0)0000[-_/.]00(?:[-_/.]00)?(?:[T _](?:{_TIME}|00(?:(?:%0A|[-_])00){{2}}(?:%0B00%0A00)?))?(?!0)",
    rf"(?<!0)0{{8}}(?:T0{{4,6}}Z?)?(?![0a-zA-Z])|(?<![\w:]){_TIME}",
)
_COUNTED = _words("part batch chunk page attempt try id order item row job tmp temp thread pid")
_ID = _any(
    r"(?<![a-zA-Z0])(?i:[0a-f]{8}(?:[-_][0a-f]{4}){3}[-_][0a-f]{12})(?![a-zA-Z0])",
    r"\b0x[0a-fA-F]{9,}|(?<= at )0x[0a-fA-F]+",
    r"(?<![a-zA-Z0])(?i:(?=[a-f]{0,64}0)[0a-f]{8,}+|[a-f]{12,}+)(?![a-zA-Z0])",
    # Letters and digits that change places three times are not a word that someone chose.
    r"(?<![a-zA-Z0])(?=[a-zA-Z0]{12})[a-zA-Z]*+(?:0++[a-zA-Z]++){2}[a-zA-Z0]*+",
    r"(?<=/)(?:airflow)?tmp[a-z0_]{8}(?!\w)",
    rf"(?<![a-zA-Z])(?i:{_COUNTED})[_-]?0+",
    rf"(?<!0)0++(?=\.{_FILE_TYPE}\b)|#",
)
_NUMBERED = _words(
    "status code errno error errorcode err http https sqlstate state response returned got answered received version"
    " shard node broker replica cluster server region account project tenant db database signal"
)
_NAME_OR_CODE = _any(
    rf"\b(?i:{_words('relation table column view database schema bucket topic role')}):? [\"'`]?"
    r"(?:[a-zA-Z_][a-zA-Z_.-]*+(?:0{1,7}+(?!0|[-_]00))?)++",
    rf"(?<![a-zA-Z])(?i:{_NUMBERED})[\"']?[ :=(\['\"-]{{1,4}}(?:0[\w.]{{0,11}}+)"
    r"(?![\w-]|[:,]0| (?:rows|records|items|bytes|files))",
    r"arn:aws[\w-]*:[\w-]*:[\w-]*:0{12}|\b0x[0a-fA-F]{1,8}\b|HTTP/0(?:\.0)? 000",
    # A code that opens the text, or stands in brackets, or has its reason after it.
    r"^000(?=$|:| [A-Z])|^0{4,6}(?=:| \()|(?<=^\()-?0{3,5}(?=,)|(?<=[(\[])000(?=[)\]])|(?<=[('])0[0A-Z]{4}(?=[)'])",
    r"(?<![\w.,/-])000(?= [A-Z][a-z]| from | response| error| status|: [A-Z])|(?<=failed with )000\b",
    rf"(?<![\w./-])(?:[a-zA-Z0-]{{1,63}}\.){{2,8}}(?!{_FILE_TYPE}\b)[a-z]{{2,12}}(?![\w-])",
    # The digits of a name: db1, shard_2, ORA-00942.
    r"(?:(?<=[a-zA-Z])|(?<=[a-zA-Z][_-])|(?<=[a-zA-Z]0[_-]))0{1,5}(?!0)",
)

# At each place the first that fits decides. Digits that nothing claims are a count or an id.
PARTS = _any(
    rf"(?P<drop>{_BAGGAGE}|{_SPARE_ADDRESS})",
    r"(?P<url>(?<![\w+])(?P<scheme>[a-z][a-z0+]{1,30})://(?:[^\s/@'\"]{1,300}@)?(?P<authority>[\w.:\[\]-]*[\w\]]))",
    rf"(?P<host>{_HOST})",
    rf"(?P<varies>{_ID}|{_DATE})",
    rf"(?P<name>{_NAME_OR_CODE})",
    r"(?P<number>(?:(?<![\w-])-)?0+(?:[.,]0+)*(?:e[+-]?0+)?)",
)
