"""Gates and pattern fragments that several rule modules share."""

from curation.pii.rule import join_alternatives, match_case

DIGIT = r"\d"
TITLE = r"(dr|prof|professor|doctor|mr|mrs|ms|miss)\.?\s"
SITE = join_alternatives("""
    twitter instagram insta tiktok reddit github gitlab discord telegram skype snapchat steam twitch kaggle facebook
""")
KEY_CUE = join_alternatives(r"""
    key token secret bearer credential basic -----B _ sk- glpat- a[ks]ia aiza ya29 xox (pypi|xai|pplx|nvapi)- sg\. eyJ
    :AA hooks\.
""")
USERNAME_CUE = join_alternatives(rf"""
    user handle screen gamer (log|sign)(g?ed|g?ing)?~[io]n net~id @ \bu/ \son\sx\b {SITE}
""")
RELATIVE = join_alternatives("""
    (grand|step)?(son|daughter|mother|father|child) wife husband partner mom mum dad sister brother aunt uncle niece
    nephew cousin baby (boy|girl)?friend patient colleague neighbou?r
""")
INTRODUCTION = join_alternatives("""
    ich~heiss?e mein~name~ist je~m'appelle mon~nom~est me~llamo mi~nombre~es mi~chiamo me~chamo meu~nome~e ik~heet
    mijn~naam~is
""")
OTHER_NAME_CUE = rf"{INTRODUCTION}|\b(my|our)\s([\w-]+\s(years?\sold\s)?)?{RELATIVE}|working\sas"
BIRTH = join_alternatives(r"date~of~birth birth~date birthday b-?day dob d\.o\.b")
BORN_ON = join_alternatives(r"geboren\s(am|op) nee?\sle nacid[oa]\sel nat[oa]\sil nascid[oa]\sem")
BIRTH_CUE = rf"\b({BIRTH}|born|{BORN_ON})\b"
CUE = join_alternatives(rf"""
    [\[\(\{{<]\s?(at\b|dot|\.) \sdot\s \sat\s[a-z]+\.+[a-z] \.(com|me)/ :// www\. pass[wcp:\s] pw
    \b(my\s([a-z]+\s)?(sur)?|maiden\s)name name(\s?:|'s) (thanks|you|cheers|best|\bi), \s(here|speaking)\b
    (regards|sincerely|wishes|truly|faithfully|signed)(,|\s*\n) \b(hi|hello|hey)[\s,.!]+i
    (^as|\b(i\sam|i'?m|called|named|this\sis|it'?s|myself,?|calls?\sme|go\sby))\s({TITLE})?(?-i:[A-Z])
    {KEY_CUE} {USERNAME_CUE} {OTHER_NAME_CUE} {BIRTH_CUE} corner\sof
""")
"""The first gate of the rules that have cue words. A counted repetition here would double the cost of the scan."""

CAPITALISED = match_case(r"[A-Z][A-Za-z'-]+")
YEAR = r"(19|20)\d\d"
OWNER = join_alternatives("my our his her your their")
FUNCTION_WORD = join_alternatives("""
    a an the of in on at to for from by with and or but if as is are was were be been has have had do does not no
    this that these those it its my your his her our their each every per than then what which who how when why i
""")
UNIT = join_alternatives("""
    [kmnux]?g [kcmnu]m [mdu]l [km]?hz [kmg]?bp [kmgt]b k?da rpm ppm iu kcal [km]?ev ms mph percent dollars euros pounds
    usd eur gbp (second|minute|hour|day|week|month|year|mile|meter|metre|kilometer|step|point|unit|byte|token)s
    (patient|participant|subject|case|user|cell|sample|record|row|image|read|adult|death|item|word|holder)s
    people women men children feet million billion
""")
