"""Which names a setting may have, and which settings are secrets whatever the agent says."""

import re

NAME_PATTERN = "^[A-Za-z_][A-Za-z0-9_]{0,127}$"

# These choose what a program loads or runs, or whom it talks to and trusts. No such list is complete, so a command
# that has something to lose takes only the settings that its operator names.
_RESERVED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|TMPDIR|PORT|HOST|IFS|ENV|CDPATH|PS[0-4]|PROMPT_COMMAND|OPTIND|PPID|E?UID"
    r"|SHELLOPTS|BASHOPTS|ZDOTDIR|EDITOR|VISUAL|PAGER|BROWSER|GCONV_PATH|GLIBC_TUNABLES|LOCPATH|NLSPATH|HOSTALIASES"
    r"|(LD|DYLD|BASH|GIT|XDG|OPENSSL|SSL_CERT|NPM_CONFIG|SSH_ASKPASS|RSYNC)(_.*)?"
    r"|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)|PYTHON[A-Z]+|PERL5?(LIB|OPT)|RUBY(LIB|OPT)|CLASSPATH"
    r"|_?(JDK_)?JAVA_(TOOL_)?OPTIONS|(HTTPS?|FTP|ALL|NO)_PROXY|(CURL|REQUESTS)_CA_BUNDLE",
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(token|(api|access|private|signing|license)key)(?![a-z]{2})"
    r"|(^|_)(keys?|pass|pw|pwd|pat|pin|auth|authorization|dsn|salt|pepper|cookie|jwt|bearer)(_?\d+)?$"
    r"|(^|_)(api|access|private|signing|encryption|master)_keys?_|webhook_?url|connection_?string"
)
# What is said of a secret, or is meant for browsers.
_HARMLESS = re.compile(
    r"_(length|ttl|expiry|lifetime|seconds|minutes|hours|days|enabled|required|limit|count)$"
    r"|(^|_)(public|publishable|site)_key$|(^|_)(max|min)_tokens$"
)
_SECRET_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY( BLOCK)?-----")


def is_reserved(name: str) -> bool:
    return bool(_RESERVED.fullmatch(name))


def is_evidently_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool((_SECRET_WORD.search(words) and not _HARMLESS.search(words)) or _SECRET_VALUE.search(value))
