"""Rules for passwords, API keys and usernames."""

from curation.pii.patterns import CUE, FUNCTION_WORD, KEY_CUE, OWNER, SITE, USERNAME_CUE
from curation.pii.rule import PAUSE, create_rule, join_alternatives, match_case, match_gap

_PASSWORD = r"(\b|_)" + join_alternatives("pass(word|wd|code|phrase) pwd pw")
_IS = r"""( (for|to|on|of|at)( [\w.@']+){1,3})?( is:?|'s| was| -|["']? ?[:=]) *"""
_CHAR = r"[!#-&*+\--~]"  # what a password may hold: no space, quote, bracket or comma
_MIXED = join_alternatives(r"[a-z][\d!@#$%&*]+[a-z\d] [a-z]{3}\d \d[a-z]{3} \d{4} (?-i:[a-z][A-Z])")
_UNLIKE_A_WORD = f"{_CHAR}*{_MIXED}{_CHAR}*"
_STATE = join_alternatives("""
    [a-z]+(ed|ing|ble) wrong incorrect invalid correct right weak strong secure safe lost stolen gone long short
    old new good bad ok fine what it this that not str string none null true false text varchar
""")
_PLACEHOLDER = r"«(\$\{|\$[a-z_]+»|<|\{|\*+»|[a-z_-]*(your|xxxx))|«(os|self|process|request|config|args)\.|»\("

_VENDOR_KEY = join_alternatives(r"""
    sk-[\w-]{14,} [spr]k_(live|test)_\w{10,} gh[pousr]_\w{20,} github_pat_\w{20,} glpat-[\w-]{16,} hf_[A-Za-z\d]{30,}
    (AKIA|ASIA)[A-Z\d]{16} AIza[\w-]{30,} ya29\.[\w-]{20,} xox[abeprs]-[\w-]{10,}
    (npm|gsk|r8|whsec|shpat)_[A-Za-z\d]{24,} (pypi|xai|pplx|nvapi)-[\w-]{32,} SG\.[\w-]{16,}\.[\w-]{16,}
    eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]* \d{8,10}:AA[\w-]{30,} hooks\.slack\.com/services/[\w/]{20,}
""")
_KEY = join_alternatives(
    "(api|access|secret|private|account|licen[cs]e|auth|subscription|my)~key token secret bearer credentials?"
)
_MODEL = r"\b(token|secret) [a-z]{4,}[a-z ]* «([a-z]{0,12}\d{0,4}[a-z]{0,2}[/.-]){2,}[a-z]{0,12}\d{0,4}[a-z]?\.?»"
"""As in "token limit for gpt-4o-mini-2024-07-18"."""

_USERNAME_LABEL = join_alternatives(
    f"user~(name|id) screen~name gamer~tag log~in~(name|id) net~id {SITE}~(handle|name|id|tag)"
)
_USERNAME = r"@?[a-z\d][\w.#-]+[a-z\d]"
_NON_WORD_USERNAME = join_alternatives(rf"""
    (@|u/){_USERNAME} [a-z]\.[a-z]{{3,}}
    [a-z][\w.-]*([a-z][._#-]?\d+|[a-z\d][._][a-z\d]+|{match_case("[a-z][A-Z][a-z]")})\w*
""")
_DISTINCTIVE_USERNAME = match_case(r"@\w{3,}|[A-Za-z]+[._][A-Za-z]+\d+\b|[A-Z]?[a-z]{4,}_?\d+\b")
"""Unlike a variable name or a product, so that a weak cue such as "user" is enough."""
_NOT_A_USERNAME = join_alternatives(r"""
    (the|my|new|db|get|current)?_?(user|login)_?(name|id)?\d? admin root guest test example password email name
    taken already still too also always now just same unique case blank empty public hidden unknown available optional
    [a-z]+ly int integer number input (var)?char\w* (req|data|form|user|this|params|settings)\.[\w.]+
    \w+[._](id|name|username|value) (python|base|float|uint|utf|ipv|oauth|covid)-?\d+
""")

RULES = [
    create_rule(
        "password",
        (CUE, "pass|pw|log ?in|credentials|://"),
        rf"""{_PASSWORD}{_IS}["'`]«[ !#-&\(-_a-~]{{3,}}»["'`]""",
        rf"""{_PASSWORD}({_IS}| (to )?)["'`]?«{_UNLIKE_A_WORD}»""",
        rf"\b(my|our|the wi-?fi) ([a-z]+ )?pass(word|code|phrase){_IS}«[a-z-]{{4,}}»([.,;!]|\s*$| and\b)",
        rf"\bmy pass is «{_UNLIKE_A_WORD}»",
        rf"{_PASSWORD} ?[:=] ?«{_CHAR}{{4,}}»\s*($|[\n,;])",
        rf"\b(login|user|username)\b[: ]+[\w.@-]+[ ,/]+(and )?pass[: ]+«{_UNLIKE_A_WORD}»",
        rf"\b(my ([a-z]+ )?(log ?in|credentials)( is| are|:)|log ?in:) [\w.@-]+ ?(/|and|:|,) ?«{_UNLIKE_A_WORD}»",
        rf"\b(log ?in|credentials) (for|to|on)( [\w.-]+){{1,3}}( is| are|:) [\w.@-]+ ?[/:] ?«{_UNLIKE_A_WORD}»",
        rf"«{_UNLIKE_A_WORD}» (is|as) (my|our) ([a-z]+ )?password",
        r"://[\w.%-]+:«[!-.0-?A-~]{3,}»@",
        unless=rf"{_PLACEHOLDER}|«({_STATE}|pass(word)?|(sha|md|aes|argon|pbkdf)-?\d+\w*)[.?!]?»",
    ),
    create_rule(
        "api_key",
        (CUE, KEY_CUE, r"[\w+/-]{16}|-----B|xox|eyJ"),
        rf"«\b{match_case(_VENDOR_KEY)}»",
        r"«-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----[\w\s+/=\\]*»",
        rf"(\b|_){_KEY}\b{match_gap(3)}{PAUSE}«[\w+/-]{{16,}}[\w+/=.-]*»",
        r"\b(key|authorization: basic)( is|:|=)? ?«[a-z\d+/]{24,}=*»",
        unless=rf"{_PLACEHOLDER}|«[a-z_/.=-]{{1,29}}»|«([a-z]+[_/.-]){{2,}}[a-z]+\d*[./]?»|{_MODEL}",
    ),
]

USERNAME_RULE = create_rule(
    "username",
    (CUE, USERNAME_CUE),
    rf"""\b{OWNER} ([a-z]+ )?({_USERNAME_LABEL}|handle|login){_IS}["'`]?«{_USERNAME}»""",
    rf"""\b{_USERNAME_LABEL}(["']?:| is| was)? ["'`]«{_USERNAME}»["'`]""",
    rf"""\b{_USERNAME_LABEL}(:| -| is) *«{_USERNAME}»\s*($|[\n,;.\)])""",
    rf"""\b{_USERNAME_LABEL}({_IS}|{match_gap(2)}{PAUSE})["'`]?«{_NON_WORD_USERNAME}»""",
    rf"""\b(logg(ed|ing)|log|sign(ed|ing)?) ?(in|on) as( user)? ["'`]?«{_NON_WORD_USERNAME}»""",
    rf"""\b((user|login)( is|:)?|handle( is|:)) ["'`]?«{_DISTINCTIVE_USERNAME}»""",
    rf"\b(i am|i'?m|me( at| as)?|i go by|i [a-z]+ as) «{_NON_WORD_USERNAME}» on ({SITE}|x)\b",
    rf"\b(me|i am|i'?m) on ({SITE}|x)( at| as|:) «{_USERNAME}»",
    rf"\bmy {SITE}( account| profile)?( is:?|:)? «{_NON_WORD_USERNAME}»",
    rf"\b(i am|i'?m|(follow|dm|message|find|add) me( at)?) «(@|u/){_USERNAME}»",
    rf"«{_NON_WORD_USERNAME}» (is|as) {OWNER} ([a-z]+ )?({_USERNAME_LABEL}|handle|login)\b",
    unless=rf"{_PLACEHOLDER}|«({_NOT_A_USERNAME}|{_STATE}|{FUNCTION_WORD})»|»@",
)
