"""What counts as one token to Stanford CoreNLP 3.4.1, the tokenizer behind published caption scores.

At each position the longest match wins, and the earlier rule wins a tie. A rule with a group named `token`
takes only that group. The rest is context, which adds to the match's length and is then read again.
"""

import regex

_LETTER = r"[[\p{L}\p{Mn}\p{Mc}\xad\u02c2-\u02ff]--[\u20d0-\u20ff\ufe00-\ufe2f\U00010000-\U0010ffff]]"
_WORD_PART = rf"{_LETTER}[{_LETTER}\d]*"
_WORD = rf"{_WORD_PART}(?:[.!?]{_WORD_PART})*"
_APOSTROPHE = "['’]"
_LOOSE_APOSTROPHE = "['’`‘‛]"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_LOOSE_APOSTROPHE}[tT]"
_ACRONYM = r"(?:[A-Za-z]\.){2,}"

_COMPOUND_PART = rf"(?:[dDoOlL]{_LOOSE_APOSTROPHE}[\p{{L}}\d])?[[\p{{L}}\d]--[\U00010000-\U0010ffff]]+"
_COMPOUND = rf"{_COMPOUND_PART}(?:[-_‐‑֊]{_COMPOUND_PART})*"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_ACRONYM}|[A-Za-z0-9\xad]+))+"
_AMPERSAND_NAME = r"[A-Z]+(?:[+&][A-Z]+)+"
_ALTERNATIVE = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_URL_PATH = r'[^\s"<>|()]+[^\s"<>|.!?(){},-]'

FUSED_WORDS = {
    "cannot": ("can", "not"),
    "gimme": ("gim", "me"),
    "gonna": ("gon", "na"),
    "gotta": ("got", "ta"),
    "lemme": ("lem", "me"),
    "wanna": ("wan", "na"),
}

# Abbreviations that lead into a name.
_TITLES = """
    a.k.a adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr drs elec
    ens ft gen gov govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt natl pfc ph pres prof
    profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts treas vs wm
"""
# Abbreviations that may end a sentence: dates, places, companies and the like.
_ENDINGS = """
    al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec ed.d esq est
    etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo mon mont neb nev
    nov oct okla penn ph.d plc rd rt sep sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed wis
    wisc wyo
"""
_STATES_IF_CAPITALISED = "ark az del ill la mass miss ore pa tex wash"
_BEFORE_NUMBERS = "art ca fig figs no nos op pp prop"
_WITH_APOSTROPHE = "c'mon cont'd cont'd. e'er ev'ry li'l nat'l nor'easter s'mores"


def _any_of(words: str) -> str:
    """In any case, and longest first, because a pattern takes the first choice that fits."""
    return f"(?i:{'|'.join(map(regex.escape, sorted(words.split(), key=len, reverse=True)))})"


_ENDING = rf"(?:{_any_of(_ENDINGS)}|(?=[A-Z]){_any_of(_STATES_IF_CAPITALISED)}|(?i:pp?t)[ye][sS]?)\."

_PATTERNS = [
    # Markup, such as a model's <unk>.
    r"</?[A-Za-z][A-Za-z0-9_:.-]*/?>|&#\d+;",
    # Words that come apart.
    _any_of(" ".join(FUSED_WORDS)),
    rf"(?P<token>{_WORD}){_CLITIC}",
    rf"(?P<token>[A-Za-z\xad]*[A-MO-Za-mo-z]){_NOT}",
    r"(?P<token>'[tT])(?i:is|was)",
    _WORD,
    # Words that keep their apostrophe.
    _any_of(_WITH_APOSTROPHE),
    rf"{_APOSTROPHE}(?i:em|till?|cause|[2-9]0s|n{_APOSTROPHE})",
    rf"'[nN](?![^ ])|’[nN]|{_APOSTROPHE}\d\d(?![^ ])",
    rf"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}|[oO]{_LOOSE_APOSTROPHE}[oO]",
    rf"[A-HJ-XZn]{_LOOSE_APOSTROPHE}\p{{L}}{{2,}}",
    rf"\p{{L}}+[aeiouyAEIOUY]{_LOOSE_APOSTROPHE}[aeiouA-Z]\p{{L}}*",
    rf"(?P<token>[yY]{_APOSTROPHE})\p{{L}}",
    # Addresses.
    rf"(?i:https?)://{_URL_PATH}",
    rf'(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[a-zA-Z]{{2,4}}(?:/{_URL_PATH})?',
    rf"(?:[^\s\"`'<>|.!?(){{}},-_$]+\.)+(?i:com|net|org|edu)(?:/{_URL_PATH})?",
    r'<?[a-zA-Z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?',
    rf"@[a-zA-Z_][a-zA-Z_0-9]*|#{_LETTER}+",
    # What came apart above.
    rf"(?P<token>{_CLITIC})(?:[^A-Za-z]|$)|’(?i:[msd]|re|ve|ll)",
    _NOT,
    # Numbers.
    r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}",
    r"[-+]?(?:\d*(?:[.:,\u066b\u066c]\d+)+|\d+)",
    r"[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)",
    r"(?:\d{1,4}-)?\d{1,4}(?:\\?/|⁄)\d{1,4}",
    r"[A-Z]*\$",
    # Words that keep their stop.
    rf"(?P<token>{_ENDING})..",
    _ENDING,
    rf"(?:{_any_of(_TITLES)}|[mM][ft][gG])\.",
    r"(?P<token>[A-Za-z])\. A",  # A sentence follows, so this is no initial.
    r"(?:[A-Za-z]\.)+",
    rf"(?P<token>{_any_of(_BEFORE_NUMBERS)}\.) ?\d",
    *(rf"(?P<token>{word}\.)[,;:、]" for word in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _AMPERSAND_NAME)),
    # Compounds and names.
    _COMPOUND,
    _DOTTED_COMPOUND,
    _AMPERSAND_NAME,
    rf"{_ALTERNATIVE}(?:\\?/{_ALTERNATIVE}){{1,2}}",
    r"(?i:-[lr][rcs]b-|pro-|anti-|c\+\+|[cf]#)",
    r"[A-Za-z0-9]+(?:\.[A-Za-z0-9]+)*\.(?i:jpe?g|png|gif|bmp|pdf|html?|txt|docx?|mp3|wav|zip|x)(?![^ .?!,])",
    # Emoticons.
    r"(?P<token>[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])(?:[^A-Za-z0-9]|$)",
    r"[-^x=~<>']_[-^x=~<>']",
    # Punctuation and symbols. A character that matches nothing, such as an emoji, is skipped.
    r"''|[`‘’‛“”„‚‟‹›«»]{1,2}",
    r"\.{3,5}|[?!]+|-+|\*+|(?:\\\*){1,3}|_+|@+|#+|<<|>>",
    r"[!-~¡-¿×÷–—―…\u037e\u0387\u05be\u05c0\u05c3\u05c6\u05f3\u05f4\u0600-\u0603\u0606-\u060c\u061b\u061e\u061f]",
    r"[\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8।॥฿๏᾽‖‗†-‣‰-‸※‾-⁂⁄⁺-⁾₊-₎₠₤€℀-⅏⅓-⅞←-⯿]",
    r"[、。〒・！-／：-＠［-｀｛-･￠￡￥￦]",
]
RULES = [regex.compile(pattern, regex.VERSION1) for pattern in _PATTERNS]
