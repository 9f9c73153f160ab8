"""Functions on dicts, model-written for Sparring's built-in bank."""


def char_counts(text: str) -> dict[str, int]:
    """Map each character other than a space to how often it occurs.

    >>> char_counts("noon")
    {'n': 2, 'o': 2}
    >>> char_counts("a b a")
    {'a': 2, 'b': 1}
    >>> char_counts("")
    {}
    """
    return {char: text.count(char) for char in text if char != " "}


def word_lengths(text: str) -> dict[str, int]:
    """Map each word of text to its length.

    >>> word_lengths("a big cat")
    {'a': 1, 'big': 3, 'cat': 3}
    >>> word_lengths("go go")
    {'go': 2}
    >>> word_lengths("")
    {}
    """
    return {word: len(word) for word in text.split()}


def passing_names(scores: dict[str, int], mark: int) -> list[str]:
    """List alphabetically the names whose score is at least mark.

    >>> passing_names({"bo": 7, "al": 5}, 5)
    ['al', 'bo']
    >>> passing_names({"cy": 2}, 3)
    []
    >>> passing_names({}, 1)
    []
    """
    return sorted(name for name, score in scores.items() if score >= mark)


def drop_zeros(counts: dict[str, int]) -> dict[str, int]:
    """Keep only the entries whose value is not zero.

    >>> drop_zeros({"a": 1, "b": 0})
    {'a': 1}
    >>> drop_zeros({"x": -2})
    {'x': -2}
    >>> drop_zeros({})
    {}
    """
    return {key: value for key, value in counts.items() if value != 0}


def scale_recipe(recipe: dict[str, int], factor: int) -> dict[str, int]:
    """Multiply every amount in recipe by factor.

    >>> scale_recipe({"egg": 2, "oil": 1}, 3)
    {'egg': 6, 'oil': 3}
    >>> scale_recipe({"tea": 4}, 0)
    {'tea': 0}
    >>> scale_recipe({}, 2)
    {}
    """
    return {name: amount * factor for name, amount in recipe.items()}


def cap_values(values: dict[str, int], cap: int) -> dict[str, int]:
    """Lower every value above cap to cap, keeping the others.

    >>> cap_values({"a": 9, "b": 2}, 5)
    {'a': 5, 'b': 2}
    >>> cap_values({"x": -1}, 0)
    {'x': -1}
    >>> cap_values({}, 3)
    {}
    """
    return {key: min(value, cap) for key, value in values.items()}


def pick(record: dict[str, int], keys: list[str]) -> dict[str, int]:
    """Keep only the entries whose key is in keys.

    >>> pick({"a": 1, "b": 2}, ["a", "c", "d"])
    {'a': 1}
    >>> pick({"b": 5}, [])
    {}
    >>> pick({}, ["a"])
    {}
    """
    return {key: value for key, value in record.items() if key in keys}


def with_defaults(options: dict[str, int], defaults: dict[str, int]) -> dict[str, int]:
    """Merge both dicts, with options winning where they share a key.

    >>> with_defaults({"a": 1}, {"a": 5, "b": 2})
    {'a': 1, 'b': 2}
    >>> with_defaults({}, {"c": 3})
    {'c': 3}
    >>> with_defaults({"b": 0}, {})
    {'b': 0}
    """
    return defaults | options


def missing_keys(record: dict[str, int], required: list[str]) -> list[str]:
    """List the distinct required keys that record lacks, in alphabetical order.

    >>> missing_keys({"a": 1}, ["c", "a", "b"])
    ['b', 'c']
    >>> missing_keys({"b": 2}, ["b"])
    []
    >>> missing_keys({}, [])
    []
    """
    return sorted(set(required) - set(record))


def changed_keys(old: dict[str, int], new: dict[str, int]) -> list[str]:
    """List alphabetically the keys that are in both dicts with different values.

    >>> changed_keys({"a": 1, "b": 2}, {"a": 1, "b": 3})
    ['b']
    >>> changed_keys({"a": 1}, {"c": 1})
    []
    >>> changed_keys({}, {"b": 4})
    []
    """
    return sorted(key for key in old if key in new and old[key] != new[key])


def cart_total(cart: dict[str, int], prices: dict[str, int]) -> int:
    """Sum quantity times price over the cart, unpriced items being free.

    >>> cart_total({"a": 2, "b": 1}, {"a": 3, "b": 4})
    10
    >>> cart_total({"a": 2, "c": 5}, {"a": 6})
    12
    >>> cart_total({}, {"b": 1})
    0
    """
    return sum(quantity * prices.get(item, 0) for item, quantity in cart.items())


def can_fulfil(order: dict[str, int], stock: dict[str, int]) -> bool:
    """Tell whether stock covers every quantity ordered, missing stock counting as 0.

    >>> can_fulfil({"a": 2}, {"a": 2, "b": 1})
    True
    >>> can_fulfil({"a": 1, "c": 1}, {"a": 5})
    False
    >>> can_fulfil({}, {})
    True
    """
    return all(stock.get(item, 0) >= quantity for item, quantity in order.items())


def leaderboard(scores: dict[str, int]) -> list[str]:
    """List the names from highest score to lowest, breaking ties alphabetically.

    >>> leaderboard({"cy": 3, "bo": 8, "al": 3})
    ['bo', 'al', 'cy']
    >>> leaderboard({"di": -1, "ed": 0})
    ['ed', 'di']
    >>> leaderboard({})
    []
    """
    return sorted(scores, key=lambda name: (-scores[name], name))


def query_string(params: dict[str, int]) -> str:
    """Join the entries as key=value with ampersands, sorted by key.

    >>> query_string({"page": 2, "id": 7})
    'id=7&page=2'
    >>> query_string({"n": 0})
    'n=0'
    >>> query_string({})
    ''
    """
    return "&".join(f"{key}={params[key]}" for key in sorted(params))


def first_positions(words: list[str]) -> dict[str, int]:
    """Map each word to the position of its first occurrence, counting from 1.

    >>> first_positions(["a", "b", "a"])
    {'a': 1, 'b': 2}
    >>> first_positions(["up", "go"])
    {'up': 1, 'go': 2}
    >>> first_positions([])
    {}
    """
    return {word: words.index(word) + 1 for word in words}


def expand_counts(counts: dict[str, int]) -> list[str]:
    """List the keys alphabetically, each repeated as many times as its value.

    >>> expand_counts({"b": 1, "a": 2})
    ['a', 'a', 'b']
    >>> expand_counts({"x": 0, "y": 3})
    ['y', 'y', 'y']
    >>> expand_counts({})
    []
    """
    return [key for key in sorted(counts) for _ in range(counts[key])]


def word_counts(text: str) -> dict[str, int]:
    """Count how often each word occurs, after lower-casing the text.

    >>> word_counts("Go go stop")
    {'go': 2, 'stop': 1}
    >>> word_counts("a b")
    {'a': 1, 'b': 1}
    >>> word_counts("")
    {}
    """
    counts: dict[str, int] = {}
    for word in text.lower().split():
        counts[word] = counts.get(word, 0) + 1
    return counts


def add_counts(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    """Merge two dicts, adding the values of the keys they share.

    >>> add_counts({"a": 1, "b": 2}, {"b": 3})
    {'a': 1, 'b': 5}
    >>> add_counts({}, {"c": 4})
    {'c': 4}
    >>> add_counts({"a": 5}, {})
    {'a': 5}
    """
    merged = dict(a)
    for key, value in b.items():
        merged[key] = merged.get(key, 0) + value
    return merged


def shortages(needed: dict[str, int], stock: dict[str, int]) -> dict[str, int]:
    """Map each item in short supply to the amount lacking, missing stock counting as 0.

    >>> shortages({"a": 5, "b": 1}, {"a": 2, "b": 1})
    {'a': 3}
    >>> shortages({"c": 2}, {})
    {'c': 2}
    >>> shortages({}, {"a": 1})
    {}
    """
    gaps = {item: amount - stock.get(item, 0) for item, amount in needed.items()}
    return {item: gap for item, gap in gaps.items() if gap > 0}


def invert(mapping: dict[str, int]) -> dict[int, list[str]]:
    """Map each value to the alphabetical list of the keys that have it.

    >>> invert({"b": 1, "a": 1, "c": 2})
    {1: ['a', 'b'], 2: ['c']}
    >>> invert({"x": 5})
    {5: ['x']}
    >>> invert({})
    {}
    """
    inverse: dict[int, list[str]] = {}
    for key in sorted(mapping):
        inverse.setdefault(mapping[key], []).append(key)
    return inverse


def group_by_initial(words: list[str]) -> dict[str, list[str]]:
    """Group non-empty words by their first letter, keeping order and repeats.

    >>> group_by_initial(["ant", "bee", "ape"])
    {'a': ['ant', 'ape'], 'b': ['bee']}
    >>> group_by_initial(["ox"])
    {'o': ['ox']}
    >>> group_by_initial([])
    {}
    """
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(word[0], []).append(word)
    return groups


def histogram(values: list[int], width: int) -> dict[int, int]:
    """Count the values after rounding each down to a multiple of width.

    >>> histogram([1, 4, 12], 5)
    {0: 2, 10: 1}
    >>> histogram([0, 3, 3, 7], 3)
    {0: 1, 3: 2, 6: 1}
    >>> histogram([], 2)
    {}
    """
    bins: dict[int, int] = {}
    for value in values:
        start = value // width * width
        bins[start] = bins.get(start, 0) + 1
    return bins


def cheapest(prices: dict[str, int]) -> str:
    """Return the lowest-priced key, alphabetically first on ties, or "" if there is none.

    >>> cheapest({"tea": 3, "jam": 3, "pie": 5})
    'jam'
    >>> cheapest({"a": 9, "b": 0})
    'b'
    >>> cheapest({})
    ''
    """
    if not prices:
        return ""
    lowest = min(prices.values())
    return min(name for name, price in prices.items() if price == lowest)


def percent_shares(votes: dict[str, int]) -> dict[str, int]:
    """Map each key to its percentage of the total of the positive values, rounded down.

    >>> percent_shares({"a": 1, "b": 2})
    {'a': 33, 'b': 66}
    >>> percent_shares({"x": 7})
    {'x': 100}
    >>> percent_shares({})
    {}
    """
    total = sum(votes.values())
    return {name: count * 100 // total for name, count in votes.items()}


def above_average(scores: dict[str, int]) -> list[str]:
    """List alphabetically the names whose score is strictly above the mean.

    >>> above_average({"al": 2, "bo": 4, "cy": 6})
    ['cy']
    >>> above_average({"di": 0})
    []
    >>> above_average({})
    []
    """
    total = sum(scores.values())
    return sorted(name for name, score in scores.items() if score * len(scores) > total)


def increment(counts: dict[str, int], key: str) -> dict[str, int]:
    """Return counts with one added at key, a missing key starting from 0.

    >>> increment({"a": 1, "b": 4}, "a")
    {'a': 2, 'b': 4}
    >>> increment({"a": 0}, "c")
    {'a': 0, 'c': 1}
    >>> increment({}, "b")
    {'b': 1}
    """
    updated = dict(counts)
    updated[key] = updated.get(key, 0) + 1
    return updated


def total_by_key(keys: list[str], amounts: list[int]) -> dict[str, int]:
    """Total the amounts for each key, pairing two equally long lists by position.

    >>> total_by_key(["a", "b", "a"], [1, 2, 3])
    {'a': 4, 'b': 2}
    >>> total_by_key(["x", "x"], [5, -5])
    {'x': 0}
    >>> total_by_key(["c"], [4])
    {'c': 4}
    """
    totals = dict.fromkeys(keys, 0)
    for i, key in enumerate(keys):
        totals[key] += amounts[i]
    return totals


def offsets(sizes: dict[str, int]) -> dict[str, int]:
    """Map each key to the total size of the keys alphabetically before it.

    >>> offsets({"b": 2, "a": 4, "c": 1})
    {'a': 0, 'b': 4, 'c': 6}
    >>> offsets({"x": 9})
    {'x': 0}
    >>> offsets({})
    {}
    """
    starts, position = {}, 0
    for key in sorted(sizes):
        starts[key] = position
        position += sizes[key]
    return starts


def bigram_counts(text: str) -> dict[str, int]:
    """Count each pair of adjacent characters, overlapping pairs included.

    >>> bigram_counts("abab")
    {'ab': 2, 'ba': 1}
    >>> bigram_counts("ooo")
    {'oo': 2}
    >>> bigram_counts("")
    {}
    """
    counts: dict[str, int] = {}
    for i in range(len(text) - 1):
        pair = text[i : i + 2]
        counts[pair] = counts.get(pair, 0) + 1
    return counts


def majority(votes: dict[str, int]) -> str:
    """Return the key holding more than half of all votes, or "" if none does.

    >>> majority({"al": 5, "bo": 2})
    'al'
    >>> majority({"al": 3, "bo": 3, "cy": 0})
    ''
    >>> majority({})
    ''
    """
    total = sum(votes.values())
    for name, count in votes.items():
        if count * 2 > total:
            return name
    return ""


def sign_counts(values: list[int]) -> dict[str, int]:
    """Count the negative, zero and positive values, always giving all three keys.

    >>> sign_counts([3, -1, 4])
    {'negative': 1, 'zero': 0, 'positive': 2}
    >>> sign_counts([0, 0])
    {'negative': 0, 'zero': 2, 'positive': 0}
    >>> sign_counts([])
    {'negative': 0, 'zero': 0, 'positive': 0}
    """
    counts = {"negative": 0, "zero": 0, "positive": 0}
    for value in values:
        if value < 0:
            counts["negative"] += 1
        elif value > 0:
            counts["positive"] += 1
        else:
            counts["zero"] += 1
    return counts


def longest_runs(text: str) -> dict[str, int]:
    """Map each character to the length of its longest unbroken run.

    >>> longest_runs("aabaaa")
    {'a': 3, 'b': 1}
    >>> longest_runs("noon")
    {'n': 1, 'o': 2}
    >>> longest_runs("")
    {}
    """
    best: dict[str, int] = {}
    previous, length = "", 0
    for char in text:
        length = length + 1 if char == previous else 1
        best[char] = max(best.get(char, 0), length)
        previous = char
    return best


def allocate(requests: dict[str, int], supply: int) -> dict[str, int]:
    """Serve the keys alphabetically, giving each as much of its request as remains.

    >>> allocate({"b": 4, "a": 3, "c": 2}, 5)
    {'a': 3, 'b': 2, 'c': 0}
    >>> allocate({"x": 2}, 9)
    {'x': 2}
    >>> allocate({}, 0)
    {}
    """
    granted = {}
    for name in sorted(requests):
        share = min(requests[name], supply)
        granted[name] = share
        supply -= share
    return granted


def consume(stock: dict[str, int], used: list[str]) -> dict[str, int]:
    """Take one from stock per item used, ignoring absent items and dropping emptied ones.

    >>> consume({"a": 3, "b": 1}, ["a", "b", "c"])
    {'a': 2}
    >>> consume({"a": 1}, ["a", "a"])
    {}
    >>> consume({"c": 2}, [])
    {'c': 2}
    """
    left = dict(stock)
    for item in used:
        if item in left:
            left[item] -= 1
            if left[item] == 0:
                del left[item]
    return left


def round_robin(tasks: list[str], workers: int) -> dict[int, list[str]]:
    """Deal tasks in turn to workers numbered from 1, leaving out idle workers.

    >>> round_robin(["a", "b", "c"], 2)
    {1: ['a', 'c'], 2: ['b']}
    >>> round_robin(["mop"], 3)
    {1: ['mop']}
    >>> round_robin([], 1)
    {}
    """
    assigned: dict[int, list[str]] = {}
    for i, task in enumerate(tasks):
        worker = i % workers + 1
        if worker not in assigned:
            assigned[worker] = []
        assigned[worker].append(task)
    return assigned
