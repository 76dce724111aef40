"""Rules for e-mail addresses, dates of birth, profiles and self-introductions. A name alone is not personal data."""

from curation.pii.patterns import (
    BIRTH,
    BIRTH_CUE,
    BORN_ON,
    CUE,
    FUNCTION_WORD,
    INTRODUCTION,
    OTHER_NAME_CUE,
    OWNER,
    RELATIVE,
    TITLE,
)
from curation.pii.rule import PAUSE, create_rule, join_alternatives, match_case, match_gap

_MAILBOX = r"\b\w[\w.%+'-]*"
_TLD = join_alternatives("com org net edu gov info io ai ac co uk de fr ca au ch nl cn jp")
_PROVIDER = join_alternatives("gmail googlemail yahoo hotmail outlook icloud protonmail aol gmx yandex")
_FORMULA = match_case(r"([A-Z][a-z]?\d*){1,4}")  # A coated particle is written Au@SiO2.
_AT, _DOT = (rf" ?[\[\(\{{<] ?{word} ?[\]\)\}}>] ?" for word in ("(at|@)", r"(dot|\.)"))

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_DAY_AND_MONTH = rf"({_DAY}(\.? | of |[/-])?{_MONTH}|{_MONTH} (the )?{_DAY})"
_BIRTH_YEAR = r"(19[1-9]\d|20\d\d|'?\d\d)"
_DATE = (
    rf"\b({_DAY_AND_MONTH}[, /-]*{_BIRTH_YEAR}|\d\d?[ ./-]\d\d?[ ./-]{_BIRTH_YEAR}|{_BIRTH_YEAR}[./-]\d\d?[./-]\d\d?)\b"
)

_FIRST = match_case(r"([A-Z]')?[A-Z][a-z]+(-?[A-Z][a-z]+|-[a-z]+)?")
_FAMILY = rf"( ({match_case('[A-Z]')}\.?|van|von|der|de|da|del|al|bin))* {_FIRST}"
_FULL = rf"({TITLE}{_FIRST}({_FAMILY})*|{_FIRST}({_FAMILY})+)\b"
_MY_NAME = "(my ((full|first|last|real|legal) )?(sur)?name|maiden name)"
_AFTER_NAME = join_alternatives(
    r"[a-z]{2,}ing an? the and but who with at in of by new from here i aged currently based \d\d"
)
_FAREWELL = join_alternatives("regards sincerely best~wishes yours~(truly|faithfully) signed")
_I_AM = match_case(r"\b([Ii] am|[Ii]'?m)")
_HELLO = join_alternatives("hi hello hey greetings morning afternoon evening") + r"( there| all| everyone)?[\s,.!-]+"
# A suffix rules out a name only in lower case: Irving, Mohammed, Kelly and Manish are names.
_INFLECTED = "[a-z]{3,}ing|[a-z]{4,}ed|[a-z]+ly|[a-z]{2,}(ish|ese|ist)"
_NOT_A_NAME = join_alternatives(r"""
    (look|try|work|writ|do|go|us|hav|gett|study|research|wonder|search|seek|ask|read|learn|plan+|prepar|build|tak)ing
    (interest|confus|worri|concern|tir|bor|marri|diagnos|bas)ed (real|current|most|main|particular|especial)ly
    (brit|engl|ir|scott|span|pol|turk|swed|dan|finn|jew)ish (chin|japan|vietnam|portugu|taiwan|leban)ese
    [a-z]{2,}(ican|ologist|etic) (ind|as|ital|canad|austral|russ|brazil|niger|iran)ian urgent important much
    german french dutch greek korean european muslim christian catholic hindu black white new just also still so very
    here sure sorry happy curious unable wrong incorrect different correct right same too now back when later tomorrow
    (norweg|ukrain|egypt|hungar|roman|indones|ethiop|colomb|caucas|vegetar)ian
    (tha|israel|pakistan|iraq|saud|bangladesh)i arab latin[oa] hispanic filipin[oa] swiss welsh
    (asthmat|allerg|autist|anemi|epilept)ic university vegan pregnant covid alzheimer parkinson
    doctor nurse researcher beginner newbie help question
    type stage vitamin student legend number male female
""")
_COMMON = rf"«({_NOT_A_NAME}|{match_case(_INFLECTED)}|{match_case(FUNCTION_WORD)})( |»)|«{FUNCTION_WORD}»"
_TITLE_CASE = rf"(m|this is|it'?s) «{FUNCTION_WORD} |(disease|syndrome)»"

RULES = [
    create_rule(
        "email",
        (CUE, r"@|\bat\b"),
        rf"«{_MAILBOX}@([a-z\d-]+\.)+({match_case('[a-z]{2,}|[A-Z]{2,3}')}|{_TLD})\b»",
        rf"«{_MAILBOX}({_AT}| ?@ ?)([a-z\d-]+({_DOT}| dot |\.))+{_TLD}\b»",
        rf"«{_MAILBOX}( dot \w+)* at ([a-z\d-]+({_DOT}| dot ))+{_TLD}\b»",
        rf"«{_MAILBOX}(@{_PROVIDER}\b| at {_PROVIDER}\.[a-z.]*[a-z])»",
        unless=rf"«git@|\.(png|jpe?g|svg|gif|webp|js|service)»|://[\w.%-]+:«|«{_FORMULA}@{_FORMULA}\.[a-z]{{4,}}»",
    ),
    create_rule(
        "date_of_birth",
        (CUE, BIRTH_CUE),
        rf"\b{BORN_ON} «(\d\d?\.? (de )?[a-z]{{3,10}} (de )?{_BIRTH_YEAR}\b|{_DATE})»",
        rf"\b{BIRTH}\b{match_gap(4)}«({_DATE}|\b\d{{8}}\b)»",
        rf"\bborn\b{match_gap(4)}«{_DATE}»",
        rf"\b(my ([a-z']+ )?{BIRTH}( is)?|i was born){PAUSE}+((on|in|the) )*«({_DATE}|{_DAY_AND_MONTH}\b"
        rf"|({_MONTH} )?(19|20)\d\d\b|\d\d?/\d\d?\b)»",
        unless=r"\b(between|before|after|from|since|who (was|is) born on) «"
        r"|\b(infants|children|babies|those) born [a-z ]*«",
    ),
    create_rule(
        "name",
        (CUE,),
        rf"\b{_MY_NAME}(s? is|'s|:) «({_FULL}|[a-z][a-z'-]+( [a-z]+)?)»",
        rf"({_I_AM}(( an?( [a-z]+){{1,2}})? (called|named))?|\b{_HELLO}(this is|it'?s)|\bmyself,?) «{_FULL}»",
        rf"\b{_HELLO}({_I_AM}|this is) «({_FULL}|{_FIRST}\b)»",
        rf"{_I_AM}( called| named)? «{_FIRST}»([,.!;:\n]|\s*$| [\(-]| {_AFTER_NAME}\b)",
        rf"(^this is|^it'?s|\bthe name's) «{_FULL}»([,.!]| here\b)",
        r"\b(hi|hello|hey)[\s,.!]+(i am|i'?m) «[a-z]{3,}( [a-z]{3,})?»(, an? | from )",
        rf"\b{_HELLO}«({TITLE})?{_FIRST}({_FAMILY})*» (here\b|speaking[,.!:])",
        rf"^«({TITLE})?{_FIRST}({_FAMILY})*» here[,.!:]",
        rf"^«{_FULL}» speaking[,.!:]",
        rf"^as «{_FULL}», ([\w'-]+ ){{0,6}}[\w'-]+, i (am|need|want|would|have)\b",
        rf"(^|[.!?] )(this is|it'?s) «{_FIRST}» (again,|here[,.!]|from (the|[a-z]+,))",
        rf"^myself,? «{_FIRST}»([,.]| from)",
        rf"\bi, «{_FULL}»,",
        rf"\bthis is «{_FULL}»(, (an?|i) | from | here| speaking| writing)",
        rf"\b({match_case('[Cc]alls? me')}|i go by) «{_FIRST}({_FAMILY})*\b»",
        rf"\b{_FAREWELL}(,\s+|\s*\n\s*)«{_FIRST}({_FAMILY})*\b»",
        rf"\b(thanks|thank you|cheers|best),\s+«{_FULL}»\.?\s*$",
        rf"(^|\n|\b(full|patient|patient's) )name ?: ?«{_FULL}»",
        unless=f"{_COMMON}|{_TITLE_CASE}",
    ),
    create_rule(
        "name",
        (CUE, OTHER_NAME_CUE),
        rf"\b{INTRODUCTION} «({_FULL}|[a-z][a-z'-]+)»",
        rf"\b(my|our) ([\w-]+ (years? old )?)?{match_case(RELATIVE)}"
        rf"(,| is (called|named)| called| named|'s name is)? «({_FULL}|{_FIRST}\b)»",
        r"\b(i am|i'?m) «[a-z]{3,}»,? (and i am |and i'?m )?working as\b",
        unless=rf"{_COMMON}|«(already|someone|[a-z]+(er|or|ent|ian))»,? [a-z' ]*working as"
        r"|»'s (disease|syndrome)|«[a-z]{2}»",
    ),
    create_rule(
        "profile",
        (CUE, r"/|www\.|@"),
        r"«\b(linkedin\.com/in|facebook\.com|instagram\.com|t\.me|wa\.me)/[\w.%-]*\w»",
        rf"\b{OWNER} (own |personal )?(web ?site|home ?page|blog|profile)( is| at)*{PAUSE}+«(https?://|www\.)[!-~]+»",
        rf"\b(i|i've|i have|just) (posted|uploaded|shared)\b{match_gap(4)}«(https?://|www\.)[!-~]+»",
        rf"\bmy (twitter|instagram|telegram|discord|skype|handle|username)\b{match_gap(2)}«@\w{{3,}}»",
    ),
]
