"""The phrases that `choices.py` recognizes. Every pattern expects normalized text: lowercase, without markup."""

import re

CARDINALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
ORDINALS = (
    *("first", "second", "third", "fourth", "fifth", "sixth"),
    *("seventh", "eighth", "ninth", "tenth", "eleventh", "twelfth"),
)

_NOUN = (
    r"(?:number|option|candidate|choice|item|colou?r|shade|image|picture|photo|object|tangram|figure|shape"
    r"|num[eé]ro|número|nummer)"
)
_ORDINAL = rf"(?:{'|'.join(ORDINALS)}|last|[1-9]\d?(?:st|nd|rd|th))"
_CARDINAL = "|".join(CARDINALS)
_ANSWER_LABEL = (
    r"(?:answer|choice|selection|pick|guess|decision|verdict|conclusion|result|solution|response|output"
    r"|r[eé]ponse|respuesta|resposta|risposta|antwort|antwoord|svar|odpowiedź|cevap|ответ|答案|答え|回答|정답)"
)
_QUALIFIER = r"(?:(?:final|correct|right|best|closest|intended|target|matching|chosen|selected|most likely|likely) )"
_ADVERB = r"(?:(?:most likely|likely|probably|clearly|definitely|therefore|thus) )?"
_COPULA = rf"(?:is|must be|would be|should be|has to be|seems to be|appears to be):? {_ADVERB}"
_CONNECTIVE = r"(?:so|thus|therefore|hence|then|and|overall|finally|ok|okay|sure|i think|i believe)"
_CLAUSE_START = rf"(?:^|[,;:] |\b(?:so|thus|therefore|hence) )(?:{_CONNECTIVE}[,:]? (?:that )?){{0,3}}"

# A candidate by its position: "2", "#2", "image number two", "the second one".
REFERENCE = re.compile(
    rf"(?:the )?(?:{_NOUN}:? ?){{0,2}}[#第]?(?P<digits>[1-9]\d{{0,2}})[号番번个]?(?!\w|[.,:/-]\d)"
    rf"|(?:{_NOUN} )*(?P<cardinal>{_CARDINAL})\b"
    rf"|(?:the )?(?P<ordinal>{_ORDINAL})(?: (?:one|{_NOUN}))?\b"
)
# Any word that may be a candidate's position. "one" is usually a pronoun.
POSITION = re.compile(rf"(?<![\w.])(?:\d{{1,3}}|{_ORDINAL}|{'|'.join(CARDINALS[1:])}|(?<=number )one)\b(?!\.\d|%)")

# What introduces a reference. A label ("answer:") or a declaration ("the answer is") marks the answer explicitly.
LABEL = re.compile(
    rf"{_CLAUSE_START}(?:here is )?(?:the |my )?(?:{_QUALIFIER}*{_ANSWER_LABEL}(?: finale?)?|final)(?: ?[:=] ?| - )"
    rf"(?:(?:it is|it's) {_ADVERB})?"
)
DECLARATION = re.compile(
    rf"{_CLAUSE_START}(?:(?:the |my )?{_QUALIFIER}*(?:answer|choice) {_COPULA}"
    r"|(?:la|die) (?:r[eé]ponse est|respuesta es|antwort ist) |答案是"
    r"|i(?:'d|'ll| would| will)? (?:choose|pick|select|go with|say):? )"
)
STATEMENT = re.compile(
    rf"(?:^|\b(?:so|thus|therefore|hence),? )(?:{_CONNECTIVE}[,:]? ){{0,3}}(?:it {_COPULA}|it's {_ADVERB})"
    rf"|^(?:answer |that (?:is|would be) |based on [^,]{{1,60}}, (?=\d+$))"
    rf"|{_CLAUSE_START}(?:the {_QUALIFIER}+(?:(?:one|match|fit|{_NOUN}) )?{_COPULA}|the (?:target|{_NOUN}) {_COPULA}"
    rf"|the \w+ (?:that is |being |the speaker )?(?:meant|means|described)(?: by the speaker)? {_COPULA}"
    rf"|the \w+ that (?:best )?(?:matches|fits) [^,;]{{1,80}}? {_COPULA}"
    rf"|(?:the speaker|the description|the message|they|it) (?:is |are )?{_ADVERB}(?:best )?"
    r"(?:means?|meant|refers? to|referring to|describes?|describing|described|matches):? )"
    rf"|^(?:{_CONNECTIVE}[,:]? ){{0,3}}{_ADVERB}"
)
HEADING = re.compile(rf"{_QUALIFIER}*{_ANSWER_LABEL}(?: is)?")
JSON_KEY = re.compile(rf"{_QUALIFIER}*(?:{_ANSWER_LABEL}|{_NOUN}|target|selected|chosen)(?: number)?")

# What may follow a reference in its sentence.
CONFIRMATION = re.compile(
    rf" (?:is {_ADVERB}(?:meant|correct|the (?:one(?: meant)?|answer|target|match)"
    rf"|the {_QUALIFIER}+(?:one|answer|match|fit|{_NOUN}))|(?:matches|fits)(?: the description)?(?: best)?)\b"
)
EXPLANATION = re.compile(r"[,;]? \(?(?:because|since|as(?! well))\b|(?:, | \()not (?:number )?\d+\)?$")
DESCRIPTION = re.compile(r" ?[,:;(=]| - |[.)] ")

NOUN_PHRASE = re.compile(r" ?\(|\W*(?:\S+$|(?:the|an?|all|it|this|which|with|\d+)\b)(?! number of)")
NEGATED_PROPERTY = re.compile(r"\W*it(?:'s not| is not| isn't) (?!sure|clear|certain|a match|the )")
OTHERS_EXCLUDED = re.compile(
    r"\W*(?:(?:the|all) other(?:s| two| \w+s)\b(?!.*\b(?:better|closer|too)$)"
    r"|(?:numbers? )?\d+(?: and \d+)? (?:is|are|do|does)(?: not|n't)\b)"
)

# What makes a reference something other than the answer.
CONDITION = re.compile(r"\b(?:if|unless|whether|suppose|supposing|assuming|otherwise|example|format|initially)\b")
NEGATION = re.compile(
    r"\b(?:no|not|none|neither|nor|never|cannot|wrong|incorrect|except|too|least|worst|unlikely|bad|poor|doubt"
    r"|excluded?|eliminated?|ruled? out)\b|n't\b"
)
HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|either|unsure|unclear|but|however)\b|\?")
EXCLUSION_PREFIX = re.compile(
    r"\b(?:but|except|not|out|exclude|eliminate|than|or|and)\W*$|\b(?:wrong|not|least|many)\b[^?]{0,80}\?$"
)
RETRACTION = re.compile(
    r"^(?:but |oh,? |hmm,? |no,? )?(?:wait|actually|correction|sorry|oops)\b|^no(?:$|,)|^or\b"
    r"|^(?:none|neither)\b(?! of the other| (?:number )?\d)"
    r"|\b(?:second thought|scratch that|i mean|my mistake|i was wrong|just kidding|reconsider)"
    r"|^(?:that|this)(?: is|'s) (?:wrong|incorrect|not (?:right|correct))"
)
PREFERENCE = re.compile(
    r"\b(?:better|closer|best|correct|instead|equally|choose|pick|prefer|meant|means|answer|maybe|perhaps|so)\b"
)
ALTERNATIVE = re.compile(r"\b(?:also|as well|could|might|may|possibl[ey]|likely|match|matches|fits?|is the one)\b")
CONTRAST = re.compile(r"(?:but|however|yet|in fact)\b")
CLAUSE_END = re.compile(r"[,;] | (?=(?:but|while|whereas|so) )")
RUNNER_UP = re.compile(r"\b(?:next|second)[ -](?:best|closest|choice|most)\b|\brunner-up\b")
REJECTION = re.compile(
    r"\b(?:wrong|incorrect|ruled out)\b|(?:\bnot|n't) (?:be )?(?:(?:number )?\d|correct|right|it\b|the (?:answer|one))"
)
