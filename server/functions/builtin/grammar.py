"""Composes small functions, each with its description, as a pure function of a number.

Many numbers give the same behaviour. The manifest lists those that were kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from sparring.server.functions.task import Arguments, Draft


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


SOURCE = "builtin:generated"
ID_PREFIX = "generated-"


@dataclass(frozen=True)
class _Recipe:
    name: str
    parameters: str
    description: str
    body: list[str]


def _pick(parts: list[Part], rng: Random) -> Part:
    """One part, with its number `K` and its letters `C` and `D` filled in."""
    part = rng.choice(parts)
    first, second = rng.sample("aeiostnrl", 2)
    blanks = {"K": str(rng.randint(2, part.largest)), "C": repr(first), "D": repr(second)}
    table = str.maketrans(blanks)
    return Part(part.name, part.words.translate(table), part.code.translate(table))


def _maybe(parts: list[Part], rng: Random, chance: float) -> Part | None:
    return _pick(parts, rng) if rng.random() < chance else None


def _fold(rng: Random, items: str, noun: str, x: str) -> tuple[str, str, list[str]]:
    """Filter, map and reduce the numbers in `items`, as an expression or as a loop."""
    test, change = _maybe(NUMBER_TESTS, rng, 0.7), _maybe(NUMBER_MAPS, rng, 0.7)
    change = change or (None if test else _pick(NUMBER_MAPS, rng))
    which = f"{noun} that are {test.words}" if test else noun
    each = f"{which}, each {change.words}" if change else which
    value = change.code.format(x) if change else x
    condition = test.code.format(x) if test else ""
    clause = f"for {x} in {items}" + (f" if {condition}" if test else "")

    def either(expression: str, variable: str, start: str, update: str) -> list[str]:
        if rng.random() < 0.65:
            return [f"return {expression}"]
        inner = [f"if {condition}:", f"    {update}"] if test else [update]
        loop = [f"for {x} in {items}:", *(f"    {line}" for line in inner)]
        return [f"{variable} = {start}", *loop, f"return {variable}"]

    listed = f"[{value} {clause}]"
    forms = [
        ("list", f"List {each}.", either(listed, "out", "[]", f"out.append({value})")),
        ("sum", f"Sum {each}.", either(f"sum({listed})", "total", "0", f"total += {value}")),
        ("max", f"Return the largest of {each}, or 0.", [f"return max({listed}, default=0)"]),
        ("min", f"Return the smallest of {each}, or 0.", [f"return min({listed}, default=0)"]),
        ("sort", f"Sort {each}.", [f"return sorted({listed})"]),
    ]
    if test and not change:
        counted = either(f"len({listed})", "count", "0", "count += 1")
        tests = f"[{condition} for {x} in {items}]"
        forms += [
            ("count", f"Count {which}.", counted),
            ("any", f"Check if any of {noun} are {test.words}.", [f"return any({tests})"]),
            ("all", f"Check if all of {noun} are {test.words}.", [f"return all({tests})"]),
        ]
    verb, description, body = rng.choice(forms)
    return f"{verb}_{(test or change or NUMBER_MAPS[0]).name}", description, body


def _lists(rng: Random) -> _Recipe:
    xs = rng.choice(["xs", "nums", "items", "values"])
    size = rng.randint(2, 4)
    items, noun = rng.choice(
        [(xs, "the numbers")] * 5
        + [
            (f"{xs}[:{size}]", f"the first {size} numbers"),
            (f"{xs}[-{size}:]", f"the last {size} numbers"),
            (f"{xs}[1:]", "the numbers after the first"),
        ]
    )
    name, description, body = _fold(rng, items, noun, rng.choice("xnv"))
    return _Recipe(name, f"{xs}: list[int]", description, body)


def _dicts(rng: Random) -> _Recipe:
    d = rng.choice(["d", "scores", "counts", "stock"])
    parameters = f"{d}: dict[str, int]"
    test, change = _pick(NUMBER_TESTS, rng), _pick(NUMBER_MAPS, rng)
    loop = f"for k, v in {d}.items()"
    condition, value = test.code.format("v"), change.code.format("v")
    name, description, result = rng.choice(
        [
            ("keys", f"List the keys whose values are {test.words}.", f"[k {loop} if {condition}]"),
            (
                "keep",
                f"Keep the entries whose values are {test.words}.",
                f"{{k: v {loop} if {condition}}}",
            ),
            (
                "select",
                f"Keep the values that are {test.words}, each {change.words}, under their keys.",
                f"{{k: {value} {loop} if {condition}}}",
            ),
            (
                "update",
                f"Return the dict with the values that are {test.words} {change.words}.",
                f"{{k: {value} if {condition} else v {loop}}}",
            ),
        ]
    )
    if rng.random() < 0.5:
        return _Recipe(f"{name}_{test.name}", parameters, description, [f"return {result}"])
    name, description, body = _fold(rng, f"{d}.values()", "the values", "v")
    return _Recipe(name, parameters, description, body)


def _numbers(rng: Random) -> _Recipe:
    a, b = rng.choice([("a", "b"), ("x", "y"), ("m", "n")])
    two = f"{a}: int, {b}: int"
    pair, other = _pick(PAIR_VALUES, rng), _pick(PAIR_VALUES, rng)
    words, code = pair.words.format(a, b), pair.code.format(a, b)
    operand = code if code.endswith(")") else f"({code})"
    test, change = _pick(NUMBER_TESTS, rng), _pick(NUMBER_MAPS, rng)
    match rng.randrange(6):
        case 0 | 1:
            body = [f"return {change.code.format(operand)}"]
            return _Recipe(
                f"{pair.name}_{change.name}", two, f"Return {words}, {change.words}.", body
            )
        case 2:
            description = f"Check if {words} is {test.words}."
            body = [f"return {test.code.format(operand)}"]
            return _Recipe(f"is_{pair.name}_{test.name}", two, description, body)
        case 3:
            second = _pick(NUMBER_TESTS, rng)
            word, name = rng.choice([("and", "both"), ("or", "either")])
            description = f"Check if {a} is {test.words} {word} {b} is {second.words}."
            body = [f"return {test.code.format(a)} {word} {second.code.format(b)}"]
            return _Recipe(f"{name}_{test.name}", two, description, body)
        case 4:
            order = _pick(COMPARISONS, rng)
            description = (
                f"If {a} is {order.words} {b}, return {a} {change.words}, "
                f"else {other.words.format(a, b)}."
            )
            body = [f"if {order.code.format(a, b)}:", f"    return {change.code.format(a)}"]
            body.append(f"return {other.code.format(a, b)}")
            return _Recipe(f"{change.name}_or_{other.name}", two, description, body)
    fallback = _pick(NUMBER_MAPS, rng)
    description = f"Return {a} {change.words} if it is {test.words}, else {a} {fallback.words}."
    body = [f"if {test.code.format(a)}:", f"    return {change.code.format(a)}"]
    body.append(f"return {fallback.code.format(a)}")
    return _Recipe(f"{change.name}_if_{test.name}", f"{a}: int", description, body)


def _strings(rng: Random) -> _Recipe:
    s = rng.choice(["s", "text", "line"])
    steps = [_pick(STRING_STEPS, rng) for _ in range(rng.choice([1, 1, 2, 2]))]
    if rng.random() < 0.3:
        test = _pick(CHARACTER_TESTS, rng)
        kept = f"''.join([c for c in {{0}} if {test.code.format('c')}])"
        steps[0] = Part(f"keep_{test.name}", f"keep only the {test.words}", kept)
    if rng.random() < 0.6:
        steps.append(_pick(STRING_ENDINGS, rng))
    code = s
    for step in steps:
        code = step.code.format(code)
    description = ", then ".join(step.words for step in steps)
    name = "_".join(dict.fromkeys([steps[0].name, steps[-1].name]))
    sentence = f"{description[0].upper()}{description[1:]}."
    return _Recipe(name, f"{s}: str", sentence, [f"return {code}"])


_FAMILIES: list[Callable[[Random], _Recipe]] = [_numbers, _strings, _lists, _dicts]
_EXAMPLES: dict[str, tuple[Arguments, ...]] = {
    "str": (("hello there",), ("",), ("Stone Age 42",), (" a tall Tree ",)),
    "dict[str, int]": (({"a": 3, "b": -2},), ({},), ({"c": 8, "d": 5, "a": 0},)),
}


def compose(number: int) -> Draft:
    recipe = _FAMILIES[number % len(_FAMILIES)](Random(f"grammar {number}"))
    code = "\n    ".join([f"def {recipe.name}({recipe.parameters}):", *recipe.body])
    inputs = _EXAMPLES.get(recipe.parameters.partition(": ")[2], ())
    return Draft(
        f"{ID_PREFIX}{number}",
        recipe.name,
        code,
        SOURCE,
        recipe.description,
        inputs=inputs,
        infer=False,
    )
