"""Rules for numbers that identify a person. Each requires a distinctive format, a checksum or a preceding cue."""

from curation.pii.patterns import CAPITALISED, DIGIT, OWNER, UNIT, YEAR
from curation.pii.presidio import CHECKED
from curation.pii.rule import PAUSE, DetectionRule, Kind, create_rule, join_alternatives, match_case, match_gap

_CATALOGUE = join_alternatives("""
    doi isbn(-1[03])? issn pmid pmc(id)? pubmed arxiv orcid trial nct isrctn eudract chictr actrn drks umin crd prospero
    accession gene protein taxon(omy)? dataset sample gse gsm sr[rpx] prj[a-z]{2} ens[a-z]{1,4} rs omim cas cid chembl
    patent grant timestamp epoch seed
""")
_NOT_PERSONAL = (
    rf"\b{_CATALOGUE}([ :#]+(number|no\.?|id|is))*[ :#]*«|«{_CATALOGUE}-?\d|\b10\.\d{{4,9}}/[!-~]*«"
    rf"|«{YEAR}([ /-]+({YEAR}|\d\d))*»|«\d\d?[./-]\d\d?[./-]{YEAR}\b"  # years and dates
    rf"|\$ ?«|» ?(%|{UNIT}\b)|«\+?\d{{1,3}}([ .]?000)+»|«\+?(\d\.\d+|\d+\.\d\d?)»"  # amounts
    r"|\d ?[+*^] ?«\d|» ?[+*^=] ?\d+\b($|[,.?=]| [a-z=+*])"  # arithmetic
    r"|«\d+\.\d\d?( \d+\.\d\d?)+»|\b(week|day|month|age|dose)s? «\d\d(-\d\d)+»"  # series
)
_PARTIAL_TOKEN = r"\w«|\d[.,-]«|[a-f]-«|[a-z]/«|»[.-]?\d|»-[a-f\d]{4}"
_BARE = rf"{_NOT_PERSONAL}|{_PARTIAL_TOKEN}|«[01 ]+»|«0123456789|«\d+0[ -]\d+0[ -]\d+00»"

_NUMBER = join_alternatives(r"numbers?\b no\b nr\b num\b id\b identifier\b code\b #")
_SHORT_CODE_CUE = join_alternatives("number code pin otp cv[vc]2? ending ends")
_GATES = (
    DIGIT,
    join_alternatives(rf"""
        \d([\s./\(\)-]{{0,3}}\d){{4}} \d\.\d+\.\d+\.\d \d[a-z]{{1,4}}-?\d [a-z]\d{{4}}[a-z] \d-[a-z][a-z\d]\d-
        [\da-f]::?[\da-f]{{1,4}}:
        \b{_SHORT_CODE_CUE}(:?\s(is|in|with))?({PAUSE}+[a-z]*-?)?\d{{3}}
    """),
)


def _match_digits(min_digits: int) -> str:
    return rf"\d(([ ./-]?|[./-]?[a-z]{{1,4}}-?)\d){{{min_digits - 1},}}"


_CODE_GATES = DIGIT, _match_digits(4)


def _match_code(min_digits: int) -> str:
    """Return a pattern for at least `min_digits` digits, with the letters and separators that document numbers have."""
    head, tail = rf"([a-z]{{1,6}}-?|{match_case('[A-Z]{1,4}')} )?", rf"(-?[a-z]{{1,3}}| {match_case('[A-Z]')})?"
    return rf"\b{head}{_match_digits(min_digits)}{tail}\b"


def _create_cued_rule(kind: Kind, names: str, nouns: str) -> DetectionRule:
    """`names` are cues by themselves. `nouns` are cues in phrases such as "my account" or "account number"."""
    name, noun = join_alternatives(names), join_alternatives(nouns)
    labelled = rf"({name}|{noun}){PAUSE}*{_NUMBER}"
    return create_rule(
        kind,
        (*_CODE_GATES, rf"\b({name}|{noun})"),
        rf"\b({labelled}|{name}\b)({PAUSE}+(is|was))?{PAUSE}*«{_match_code(4)}»",
        rf"\b({labelled}|{name}\b|{OWNER} ([a-z]+ ){{0,2}}{noun}\b){match_gap(5)}«{_match_code(6)}»",
        rf"\b{noun}\b({PAUSE}+{CAPITALISED})?{PAUSE}+«{_match_code(7)}»",
        rf"«{_match_code(6)}»,? is {OWNER} ([a-z]+ )?({name}|{noun})\b",
        unless=_NOT_PERSONAL,
    )


_PAYMENT = join_alternatives(
    "transfer(s|red)? deposit(s|ed)? wired? pay(ments?)? paid refund(s|ed)? funds (credi|debi)ted money invoices?"
)
_EXTENSION = r"( ?(x|ext\.?) ?\d{1,5})?"
_DIALLED = rf"[+\(]{{0,2}}\b\d([ ./\(\)-]{{0,3}}\d){{6,14}}{_EXTENSION}\b"
_CALLS = join_alternatives("""
    (tele|cell|smart)?phones? tel mobile mob fax whatsapp wechat viber telegram sms landline call(s|ed|ing|back)?
    ring dial(led|ed)? answer(s|ing) messages? texts? contact reach(ed|able)? (my|his|her|our|your)~(number|cell|no)
    (me|us|him|her)~(at|on) (my|his|her|our|their)~(new|old|other|current|second)~(number|cell|no)
    (home|work|office|personal|private|direct|daytime|emergency)~(number|line)
""")
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_IPV4 = rf"\b{_OCTET}(\.{_OCTET}){{3}}\b"
_NUMBERED_LIKE_HOSTS = join_alternatives("version ver v release build firmware driver cuda cudnn oracle section clause")
_NO_HOST = r"«(127|0|255)\.|«(8\.8\.8\.8|1\.1\.1\.1)»|\.0»/\d"

RULES = [
    create_rule(None, _GATES, rf"«\b({'|'.join(shape for _, shape, _ in CHECKED)})\b»", unless=_BARE),
    _create_cued_rule(
        "card",
        "(credit|debit|bank|payment)~card visa~card master~card amex american~express maestro cvv2? cvc",
        "card cc visa",
    ),
    create_rule(
        "card",
        _GATES,
        r"«\b[2-6]\d{3}(-\d{4}){3}\b»",
        rf"\b(card|visa|mastercard|amex|account) (ending|that ends)( in| with)?{PAUSE}+«\d{{4}}\b»",
        rf"\b(cvv2?|cvc)( is)?{PAUSE}*«\d{{3}}\b»",
        unless=rf"{_PARTIAL_TOKEN}|«{YEAR}-{YEAR}",
    ),
    create_rule(
        "password",
        _GATES,
        rf"\b(my ([a-z]+ )?pin|pin (code|number)|pin:|otp|(verification|security) code)( is)?{PAUSE}*«\d{{4,8}}\b»",
    ),
    _create_cued_rule(
        "bank_account",
        "iban bank~(account|acct|details) (checking|savings|current)~account sort~code bsb clabe acct a/c",
        "account acc routing aba transit",
    ),
    create_rule(
        "bank_account",
        (*_CODE_GATES, rf"acc(oun)?t|a/c|bank|saving|checking|customer|client|\b{_PAYMENT}"),
        rf"(acc(oun)?t|customer|client)s?[\s_-]?{_NUMBER}([\s|_\[\]<]|{PAUSE})*«{_match_code(5)}»",
        rf"\b(accounts?|bank|savings|checking)\b{match_gap(6)}[\s|\[]*«{_match_code(7)}»",
        rf"\baccount{PAUSE}*{_NUMBER}{match_gap(12)}«{_match_code(6)}»",
        rf"\b{_PAYMENT}\b( [\w$,.]+){{0,6}} (to|from|into|on|for|via|using) #?«\d{{8,17}}\b»",
        rf"«{_match_code(6)}»\)?,? ((is( still)?|as) )?\(?(the|an?|{OWNER}) ([a-z]+ ){{0,2}}account\b",
        unless=rf"{_NOT_PERSONAL}|{_PARTIAL_TOKEN}|«\d+\.\d+»"
        r"|\b(accounts? for|into account|(data|gene|tissue|blood) bank)\b[ -~]*«",
    ),
    _create_cued_rule("passport", "passports? pasaporte passeport reisepass", "travel~document"),
    _create_cued_rule("driving_licence", "driv(er'?s?'?|ing)~(licen[cs]e|lic|permit)", "licen[cs]e dl dln"),
    _create_cued_rule(
        "patient_number",
        """mrn nhs medicare medicaid ohip ehic mbi medical~record health~(card|insurance|plan) insurance~(card|policy)
        (patient|member|insurance)~id aetna cigna bupa blue~(cross|shield)""",
        "patient hospital chart insurance policy member(ship)? subscriber beneficiary claim case health chi nhi",
    ),
    _create_cued_rule(
        "national_id",
        """ssn ss# social~(security|insurance) national~(id|identity|identification|insurance) nino itin aadh?aa?r
        (id|identity|green|pan|resident|residence)~card tax~(id|file) emirates~id voter~id cpf curp dni nif nie nric
        hkid cnic pesel bsn tfn personnummer codice~fiscale steuer~id personalausweis kimlik""",
        "id identity identification social tax(payer)? ni sin tin pan pps cpr nin personal student employee",
    ),
    create_rule(
        "national_id",
        _GATES,
        r"«\b\d{3}-\d\d-\d{4}\b»",  # United States
        r"«\b\d{3}\.\d{3}\.\d{3}-\d\d\b»",  # Brazil
        r"«\b\d{5}-\d{7}-\d\b»",  # Pakistan
        r"«\b756\.\d{4}\.\d{4}\.\d\d\b»",  # Switzerland
        rf"«\b({YEAR}|\d\d)(0[1-9]|1[0-2])[0-3]\d-\d{{4}}\b»",  # Sweden
        rf"«\b[1-8]\d{{5}}{YEAR}(0[1-9]|1[0-2])[0-3]\d{{4}}[\dx]\b»",  # China
        r"«\b[12] \d\d [01]\d \d[\dab] \d{3} \d{3}( \d\d)?\b»",  # France
        r"«\b[a-z]{4}\d{6}[hm][a-z]{5}[a-z\d]\d\b»",  # Mexico
        unless=_BARE,
    ),
    create_rule(
        "phone",
        _GATES,
        rf"«\(?(\+|\b00)[1-9]([ .\(\)-]{{0,3}}\d){{8,14}}{_EXTENSION}\b»",
        r"«\b\d\d(-\d\d){3,4}\b»",
        rf"«(\b1[ .-]?)?(\(\d{{3}}\)[ -]?|\b\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}{_EXTENSION}\b»",  # North America
        r"«\(?\b0[1-9]([ ./\)-]{0,2}\d){7,10}\b»",  # wherever a national call starts with 0
        r"«\(\d{2,3}\) ?\d{4,5}[ -]\d{4}\b»",
        r"«\b([6-9]\d{4} \d{5}|1[3-9]\d[ -]\d{4}[ -]\d{4})\b»",  # mobiles in India and China
        unless=rf"{_BARE}|\d «\+\d+»|«\+\d{{1,3}}\.\d+»|«(0\d ){{3}}|\d «\(\d+\) ?\d{{4}}-",
    ),
    create_rule(
        "phone",
        _GATES,
        rf"\b{_CALLS}\b{match_gap(5)}«{_DIALLED}»",
        rf"\b((new|best|contact) number|{OWNER} ([a-z']+ ){{1,2}}number)\b{match_gap(3)}«\b[2-9]\d\d[ .-]\d{{4}}\b»",
        rf"\b(ph|(cell|desk|office|home|work|ph|[tmp])[.:])\s*«{_DIALLED}»",
        rf"«{_DIALLED}»,? is {OWNER} ([a-z]+ ){{0,2}}(number|phone|cell|mobile)\b",
        unless=rf"{_NOT_PERSONAL}|»-[a-f\d]{{4}}|«{_IPV4}»|\bph ?«\d\d?[ .]",
    ),
    create_rule(
        "ip_address",
        _GATES,
        rf"«{_IPV4}»",
        # Enzymes, sections and releases are numbered in the same way.
        unless=rf"{_NO_HOST}|\d\.«|»\.\d|«[1-9]\.\d\d?\.\d\d?\.|\b{_NUMBERED_LIKE_HOSTS}{PAUSE}*«",
    ),
    create_rule(
        "ip_address",
        _GATES,
        rf"\b(ip|ipv4|host|server)\b{match_gap(3)}«{_IPV4}»",
        r"«\b[\da-f]{2}(:[\da-f]{2}){5}\b»",
        unless=rf"{_NO_HOST}|\b(version|v){PAUSE}*«",
    ),
]
