"""Rules for street addresses and postcodes, in the formats of different countries."""

from curation.pii.patterns import CAPITALISED, CUE, DIGIT, FUNCTION_WORD, OWNER, UNIT, YEAR
from curation.pii.rule import PAUSE, create_rule, join_alternatives, match_case, match_gap

_HOUSE = r"\b\d{1,5}[a-z]?([/-]\d{1,4})?\b"
_WORD = r"[a-z][a-z'.-]*"
_ORDINAL = r"\d{1,3}(st|nd|rd|th)"
_NAME = rf"({CAPITALISED}\.?|{match_case('[A-Z]')}\.?|{_ORDINAL})"
_PARTICLE = join_alternatives(
    "de del della delle dei degli di da do dos das du des e y la le les los las el al van von der den"
)
_NAMES = rf"(({_PARTICLE} ){{0,2}}([dl]')?{_NAME} ){{0,3}}({_PARTICLE} ){{0,2}}([dl]')?{_NAME}"
_FLAT = join_alternatives("apt apartment suite ste flat unit floor")
# The flat, town, postcode and country, so that a mask covers them too.
_REST = rf"(\.?,?\s+({_FLAT}\.? #?\d\w*|{match_case('[A-Z]')}[\w'-]+|\d[\w-]*))*"

_STREET = join_alternatives(
    "street st str avenue ave road rd boulevard blvd lane ln drive crescent terrace parkway pkwy highway"
)
_ALSO_A_WORD = match_case(
    join_alternatives("""
    Dr Court Ct Place Pl Way Close Square Sq Circle Cir Trail Gardens Grove Row Walk Mews Parade Plaza Loop Pike Hwy
    Alley Strip Rise Quay Wharf Hill Heights Ridge Crossing Turnpike Broadway Marg Nagar Colony
    """)
)
_TERM = join_alternatives("""
    (minute|meter|metre|random)~walk (chi|mean|least)~square (closed|open|feedback)~loop gene~drive bradford~hill
""")
_BEFORE_NAME = join_alternatives(r"""
    rue avenue av\.? avda\.? avenida boulevard bd\.? chemin impasse allee quai calle c/ carrer carrera paseo camino
    plaza rua travessa praca estrada alameda viale piazz(a|ale|etta) corso vicolo strada str\. ul\.? ulica ulitsa aleja
    jalan jl\. (?-i:Via|Largo|R)
""")
# The x stands for the letters that have no plain form, such as the Icelandic æ.
_AFTER_NAME = join_alternatives(r"""
    strass?e str\.? weg gasse platz allee damm ufer straat laan plein gracht kade dreef gatan vagen gata vegen veien vej
    gade strxti braut vegur katu kuja [nl]tie utca utja \s(ut|u\.|tee) ulice cesta sokak sokagi caddesi
""")
_WHOSE = join_alternatives(f"{OWNER} 's home postal mailing billing shipping delivery street")
_ADDRESS = join_alternatives(rf"""
    {_WHOSE}\saddress(es)?({PAUSE}+(it|is|was|to|with|as))*
    address(\s?:|\sis\b) (i|we)\s(live|reside)\sat
""")
_LOCATION_CUE = join_alternatives("""
    live[sd]? living resides? residing stay(s|ed|ing)? moved? located address(es)? office home house shop store
    restaurant meet visit drops? pick arrives? stops? deliver(ed)? ship(ped)? mail(ed)? sen[dt] return taxi cab
""")
_AT = r"(\b(at|on|to|side of)\b|:)"
_POSTCODE = r"(\d{3}([ -]?\d{1,3})?(-\d+)?|[a-z]+\d\w? ?\d\w\w)"
_NUMBERED = rf"({_HOUSE},? ){{1,2}}{_NAMES}|{_NAMES},? {_HOUSE}"

# Other things that are written as a name and a number.
_LABEL = join_alternatives("""
    figure fig table section chapter page step type phase stage grade level class group day week chromosome interleukin
    version checkpoint studio markdown
    windows python ubuntu iso llama celsius fahrenheit kelvin jan(uary)? feb(ruary)? march april may june july
    aug(ust)? sept(ember)? oct(ober)? nov(ember)? dec(ember)? [a-z]+day am pm
""")
_COUNTED = rf"«\d+ ({UNIT}|{FUNCTION_WORD}|{_LABEL})\b|«[\w ]*\b{_LABEL} \d|»[.:@,]\d|» ?(%|{UNIT}\b)|\$«|\d[.,]«"
_NOT_AN_ADDRESS = r"«\d+ ([kmgt]ev|[kmg]pc)\b|«\d+ [a-z. ]+\. \dd\b|^\.«"
"""Physical quantities, case law citations and rows of decimal numbers."""

_FOREIGN_STREET = rf"\b{_BEFORE_NAME} |{_AFTER_NAME} \d"
_BOX_OR_POSTCODE = join_alternatives(rf"""
    (box|postfach|postbus|{_FLAT}|no)\.?\s#?\d [a-z],?\s\d{{5}}\b -(ku|shi)\b \d[a-z]?\s\d[a-z][a-z\d]\b
    \bzip \bon\s\d (post|postal|pin)\s?code
""")
_KEYWORDS = rf"{_FOREIGN_STREET}|{_BOX_OR_POSTCODE}|\b{_LOCATION_CUE}\b"
"""The union of three rules' gates. One scan for it takes half as long as three."""

RULES = [
    create_rule(  # 221B Baker Street
        "street_address",
        (DIGIT, rf"\d\w*\.?,? ([\w'.-]+ ){{0,3}}({_STREET}|{_ALSO_A_WORD})\b"),
        rf"«({_HOUSE},? ){{1,2}}({_NAME} ){{1,3}}({_STREET}|{_ALSO_A_WORD})\b{_REST}»",
        rf"«{_HOUSE} (({_WORD}|{_ORDINAL}) ){{1,2}}{_STREET}\b{_REST}»",
        rf"«({_HOUSE} )?({_NAMES}|{_WORD}) {_HOUSE}\.? (st\.|street\b){_REST}»",
        unless=rf"\b(the|in|of|a|since) «{YEAR} |\$«|\d[.,]«|\w-«"
        r"|«\w+ (\w+ )?(wall|sesame|jump|supreme|milky|silk|gene|hard|disk|flash|test) \w+»"
        rf"|«\w+ {_TERM}\b|«[\d-]+ (hour|minute|mile|day) "
        rf"|(?-i:«(\d\w* )?(\w+ )?({FUNCTION_WORD}|{UNIT}|[a-z]+(ing|ed|al|ic)|way|lane|mile|hour|day) )"
        r"|(?-i:«[\w ]+ (ST|STR|RD|LN)»|«[\w ]+ drive» [a-z])",
    ),
    create_rule(  # 12 rue de la Paix, Hauptstraße 5
        "street_address",
        (DIGIT, _KEYWORDS, _FOREIGN_STREET),
        rf"«{_HOUSE},? (bis )?{_BEFORE_NAME} ({_NAMES}|{_PARTICLE} {_WORD}( {_WORD})?){_REST}»",
        rf"«({_HOUSE} )?\b{_BEFORE_NAME} {_NAMES},? (no?\.? ?)?{_HOUSE}{_REST}»",
        rf"«({_HOUSE} )?\b({_NAME} )?[a-z][a-z-]{{2,}} ?{_AFTER_NAME} {_HOUSE}{_REST}»",
        r"«\b(rue|calle|rua|avenida|ul\.) ([a-z]+ ){1,5}\d{1,4}\b»",
        rf"«{_HOUSE},? rue {_WORD}{_REST}»",
        unless=rf"{_COUNTED}|(\b(in|of|since)|\.) {YEAR}»|«(\w+ )?(brigade|renegade|\w*(ug|ig|ie)ata|\w+str) \d+»",
    ),
    create_rule(  # a box, a flat or a postcode
        "street_address",
        (DIGIT, _KEYWORDS, _BOX_OR_POSTCODE),
        rf"«({_HOUSE} )?\b(p\.? ?o\.? ?box|post ?(office )?box|postfach|postbus|(psc|unit) \d+,? box) \d+{_REST}»",
        r"«\b[adf]po,? a[aep] \d{5}\b»",
        rf"«(({_NUMBERED})[\s,.]+)?\b({match_case('[Aa]pt')}\.? #?\d{{1,4}}[a-z]?|suite #?\d{{3}})\b{_REST}»",
        rf"«\b(house|flat|plot|door|h\.?) ?no\.? {_HOUSE}{_REST}»",
        rf"\b(live|living|reside) on «{_ORDINAL} {_STREET}\b{_REST}»",
        rf"«\b{_FLAT} #?\d+[a-z]?, ({_HOUSE} )?{CAPITALISED} {CAPITALISED}{_REST}»",
        rf"«{CAPITALISED}, {match_case('[A-Z]{2}')} \d{{5}}(-\d{{4}})?\b»",
        rf"«\b\d{{1,2}}-\d{{1,2}}-\d{{1,2}},? {CAPITALISED},? [a-z]+-(ku|shi)\b{_REST}»",  # Japan
        r"«\b(?-i:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2})\b»",  # United Kingdom
        r"«\b(?-i:[ABCEGHJ-NPRSTVXY]\d[A-Z] \d[A-Z]\d)\b»",  # Canada
        rf"\b(zip|(zip|post|postal|pin) ?code)( is)?{PAUSE}+«{_POSTCODE}\b»",
        unless=r"«\w+, (IS|EN|BS|GB) |\d[GMKT]B»",
    ),
    create_rule(
        "street_address",
        (CUE, "corner of"),
        rf"\bcorner of «({_NUMBERED}|({_WORD} ){{0,2}}{_NAMES} ({_STREET}|{_HOUSE})\b)\.? and {_NAMES}»",
    ),
    create_rule(  # no word for "street", but a postcode or a second number beside the name and the house number
        "street_address",
        (DIGIT, rf"[,\n]\s*\d{{4}}|[\s,]\d{{5,6}}\b|\d{{3}} (\d+ {match_case('[A-Z]')}|{_NAMES} \d)"),
        rf"«({_NUMBERED})\.?[,\n]\s*\d{{4,5}}( ?{match_case('[A-Z]{2}')})? {CAPITALISED}{_REST}»",
        rf"«({_HOUSE} )?({_NUMBERED})\.?[,\n]\s*({_NAME}[\s,]+){{1,4}}([a-z]{{2,3}} )?\d{{5,6}}\b{_REST}»",
        rf"\bin «{match_case('[A-Z][a-z]+')} \d{{5,6}}\b»",
        rf"«\b\d{{3,5}} ({_NAMES} {_HOUSE}|\d{{1,4}} {CAPITALISED} {CAPITALISED}){_REST}»",
        unless=rf"{_COUNTED}|{_NOT_AN_ADDRESS}|(«|[,\n]\s*){YEAR} |\b(iso|iec|en|pmid) \d+»"
        rf"|{match_case('«[0-9 ]*[A-Z]{2,} ')}",
    ),
    create_rule(  # after "my address is" or "she lives at"
        "street_address",
        (DIGIT, _KEYWORDS, rf"\b{_LOCATION_CUE}\b"),
        rf"\b{_ADDRESS}{PAUSE}+«({_NUMBERED}|({_WORD} ){{0,4}}{_HOUSE}(,? {_WORD}){{0,3}}){_REST}»",
        rf"\b{_LOCATION_CUE}\b{match_gap(4)}{_AT}{PAUSE}+«({_NAME}(,| and) )?({_NUMBERED}){_REST}»",
        unless=rf"{_COUNTED}|«[a-z ]*{YEAR}»|«{YEAR} [a-z ]+»|\b(ip|mac|memory|e-?mail) address[\w\s:]*«",
    ),
]
