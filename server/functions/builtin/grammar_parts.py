"""The grammar's vocabulary. Each part pairs a piece of code with the words that describe it."""

from typing import NamedTuple


class Part(NamedTuple):
    """`{0}` and `{1}` are operands, `K` is a number up to `largest`, `C` and `D` are letters."""

    name: str
    words: str
    code: str
    largest: int = 9


NUMBER_TESTS = [
    Part("above", "greater than K", "{0} > K", 12),
    Part("below", "less than K", "{0} < K", 12),
    Part("at_least", "at least K", "{0} >= K", 12),
    Part("at_most", "at most K", "{0} <= K", 12),
    Part("other", "not equal to K", "{0} != K"),
    Part("even", "even", "{0} % 2 == 0"),
    Part("odd", "odd", "{0} % 2 == 1"),
    Part("positive", "positive", "{0} > 0"),
    Part("negative", "negative", "{0} < 0"),
    Part("multiple", "divisible by K", "{0} % K == 0", 7),
    Part("indivisible", "not divisible by K", "{0} % K != 0", 7),
]

NUMBER_MAPS = [
    Part("plus", "increased by K", "{0} + K", 12),
    Part("minus", "decreased by K", "{0} - K", 12),
    Part("times", "multiplied by K", "{0} * K", 12),
    Part("divided", "floor-divided by K", "{0} // K"),
    Part("modulo", "taken modulo K", "{0} % K"),
    Part("squared", "squared", "{0} ** 2"),
    Part("cubed", "cubed", "{0} ** 3"),
    Part("negated", "negated", "-{0}"),
    Part("absolute", "made absolute", "abs({0})"),
    Part("capped", "capped at K", "min({0}, K)", 12),
    Part("raised", "raised to at least K", "max({0}, K)"),
]

PAIR_VALUES = [
    Part("sum", "the sum of {0} and {1}", "{0} + {1}"),
    Part("difference", "{0} minus {1}", "{0} - {1}"),
    Part("product", "the product of {0} and {1}", "{0} * {1}"),
    Part("larger", "the larger of {0} and {1}", "max({0}, {1})"),
    Part("smaller", "the smaller of {0} and {1}", "min({0}, {1})"),
    Part("distance", "the distance between {0} and {1}", "abs({0} - {1})"),
    Part("weighted", "K times {0} plus {1}", "K * {0} + {1}"),
    Part("excess", "{0} minus K times {1}", "{0} - K * {1}"),
]

COMPARISONS = [
    Part("above", "greater than", "{0} > {1}"),
    Part("below", "less than", "{0} < {1}"),
    Part("at_least", "at least", "{0} >= {1}"),
    Part("at_most", "at most", "{0} <= {1}"),
    Part("equal", "equal to", "{0} == {1}"),
]

CHARACTER_TESTS = [
    Part("letters", "letters", "{0}.isalpha()"),
    Part("digits", "digits", "{0}.isdigit()"),
    Part("capitals", "capital letters", "{0}.isupper()"),
    Part("small", "lower-case letters", "{0}.islower()"),
    Part("vowels", "lower-case vowels", "{0} in 'aeiou'"),
    Part("others", "characters other than C", "{0} != C"),
]

# A step's result can take a method call or a slice. An ending's cannot, so it comes last.
STRING_STEPS = [
    Part("upper", "convert to upper case", "{0}.upper()"),
    Part("lower", "convert to lower case", "{0}.lower()"),
    Part("title", "convert to title case", "{0}.title()"),
    Part("swap", "swap the case", "{0}.swapcase()"),
    Part("strip", "strip spaces from both ends", "{0}.strip()"),
    Part("reverse", "reverse the text", "{0}[::-1]"),
    Part("head", "take the first K characters", "{0}[:K]", 8),
    Part("tail", "take the last K characters", "{0}[-K:]", 8),
    Part("skip", "drop the first K characters", "{0}[K:]", 5),
    Part("trim", "drop the last K characters", "{0}[:-K]", 5),
    Part("replace", "replace C with D", "{0}.replace(C, D)"),
    Part("remove", "remove every C", "{0}.replace(C, '')"),
    Part("pad", "pad on the right with C to length K", "{0}.ljust(K, C)"),
]

STRING_ENDINGS = [
    Part("length", "return the length", "len({0})"),
    Part("count", "count the letter C", "{0}.count(C)"),
    Part("find", "return the first index of C, or -1", "{0}.find(C)"),
    Part("has", "check if it contains C", "C in {0}"),
    Part("starts", "check if it starts with C", "{0}.startswith(C)"),
    Part("ends", "check if it ends with C", "{0}.endswith(C)"),
    Part("long", "check if it is longer than K", "len({0}) > K"),
    Part("repeat", "repeat it K times", "{0} * K", 4),
    Part("suffix", "add C at the end", "{0} + C"),
    Part("prefix", "add C at the start", "C + {0}"),
    Part("words", "split it into words", "{0}.split()"),
]
