"""Functions on lists, model-written for Sparring's built-in bank."""


def sort_unique(items: list[int]) -> list[int]:
    """Return the distinct items in ascending order.

    >>> sort_unique([3, 1, 3, 2])
    [1, 2, 3]
    >>> sort_unique([0, -4, -4])
    [-4, 0]
    >>> sort_unique([])
    []
    """
    return sorted(set(items))


def sum_evens(items: list[int]) -> int:
    """Sum the even items, giving 0 if there are none.

    >>> sum_evens([1, 2, 3, 4])
    6
    >>> sum_evens([-6, 5])
    -6
    >>> sum_evens([])
    0
    """
    return sum(item for item in items if item % 2 == 0)


def count_above(items: list[int], limit: int) -> int:
    """Count the items strictly greater than limit.

    >>> count_above([1, 5, 8], 5)
    1
    >>> count_above([-2, 0, 3], -1)
    2
    >>> count_above([], 2)
    0
    """
    return sum(1 for item in items if item > limit)


def mean(items: list[int]) -> float:
    """Return the arithmetic mean, or 0.0 for an empty list.

    >>> mean([1, 2, 6])
    3.0
    >>> mean([-3, 4])
    0.5
    >>> mean([])
    0.0
    """
    return sum(items) / len(items) if items else 0.0


def spread(items: list[int]) -> int:
    """Return the largest item minus the smallest, or 0 for an empty list.

    >>> spread([4, 9, 2])
    7
    >>> spread([-3, 3])
    6
    >>> spread([])
    0
    """
    return max(items) - min(items) if items else 0


def differences(items: list[int]) -> list[int]:
    """Subtract from each item after the first the item before it.

    >>> differences([1, 4, 9])
    [3, 5]
    >>> differences([5, -2])
    [-7]
    >>> differences([])
    []
    """
    return [items[i] - items[i - 1] for i in range(1, len(items))]


def is_sorted(items: list[int]) -> bool:
    """Tell whether no item is smaller than the one before it.

    >>> is_sorted([1, 2, 2])
    True
    >>> is_sorted([3, 1, 4])
    False
    >>> is_sorted([])
    True
    """
    return all(items[i] <= items[i + 1] for i in range(len(items) - 1))


def has_duplicates(items: list[int]) -> bool:
    """Tell whether any item occurs more than once.

    >>> has_duplicates([1, 2, 1])
    True
    >>> has_duplicates([4, 5])
    False
    >>> has_duplicates([])
    False
    """
    return len(set(items)) < len(items)


def chunk(items: list[int], size: int) -> list[list[int]]:
    """Split items into consecutive lists of size items, the last possibly shorter.

    >>> chunk([1, 2, 3, 4, 5], 2)
    [[1, 2], [3, 4], [5]]
    >>> chunk([7, 8], 3)
    [[7, 8]]
    >>> chunk([], 1)
    []
    """
    return [items[i : i + size] for i in range(0, len(items), size)]


def dot_product(a: list[int], b: list[int]) -> int:
    """Return the dot product of two vectors of equal length.

    >>> dot_product([1, 2, 3], [4, 5, 6])
    32
    >>> dot_product([-1, 2], [3, -4])
    -11
    >>> dot_product([7], [0])
    0
    """
    return sum(a[i] * b[i] for i in range(len(a)))


def manhattan(a: list[int], b: list[int]) -> int:
    """Sum the absolute differences between matching items of two equally long lists.

    >>> manhattan([1, 2], [4, 0])
    5
    >>> manhattan([-1, 5, 2], [1, -5, 2])
    12
    >>> manhattan([7], [7])
    0
    """
    return sum(abs(a[i] - b[i]) for i in range(len(a)))


def top_k(items: list[int], k: int) -> list[int]:
    """Return up to k of the largest items, largest first, keeping repeats.

    >>> top_k([4, 9, 1, 9], 3)
    [9, 9, 4]
    >>> top_k([-2, 5], 4)
    [5, -2]
    >>> top_k([3], 0)
    []
    """
    return sorted(items, reverse=True)[:k]


def indexes_of(items: list[int], target: int) -> list[int]:
    """List the indexes at which target occurs, in ascending order.

    >>> indexes_of([5, 1, 5], 5)
    [0, 2]
    >>> indexes_of([2, 3], 4)
    []
    >>> indexes_of([], 1)
    []
    """
    return [i for i, item in enumerate(items) if item == target]


def window_sums(items: list[int], size: int) -> list[int]:
    """Sum each full window of size consecutive items, from left to right.

    >>> window_sums([1, 2, 3, 4], 2)
    [3, 5, 7]
    >>> window_sums([5, -1, 2], 1)
    [5, -1, 2]
    >>> window_sums([7], 3)
    []
    """
    return [sum(items[i : i + size]) for i in range(len(items) - size + 1)]


def alternating_sum(items: list[int]) -> int:
    """Add the items at even indexes and subtract those at odd indexes.

    >>> alternating_sum([5, 3, 1])
    3
    >>> alternating_sum([-2, 4])
    -6
    >>> alternating_sum([])
    0
    """
    return sum(items[::2]) - sum(items[1::2])


def every_nth(items: list[int], n: int) -> list[int]:
    """Keep the items at positions n, 2n, 3n and so on, counting from 1.

    >>> every_nth([1, 2, 3, 4, 5], 2)
    [2, 4]
    >>> every_nth([7, 8, 9], 3)
    [9]
    >>> every_nth([], 1)
    []
    """
    return items[n - 1 :: n]


def get_page(items: list[int], page: int, size: int) -> list[int]:
    """Return the items on page, counting from 1, with size items per page.

    >>> get_page([1, 2, 3, 4, 5], 2, 2)
    [3, 4]
    >>> get_page([7, 8], 1, 3)
    [7, 8]
    >>> get_page([4, 6], 3, 1)
    []
    """
    return items[(page - 1) * size : page * size]


def fit_length(items: list[int], size: int) -> list[int]:
    """Cut items, or pad them with zeros, at the end to exactly size.

    >>> fit_length([1, 2], 4)
    [1, 2, 0, 0]
    >>> fit_length([5, 6, 7], 2)
    [5, 6]
    >>> fit_length([], 0)
    []
    """
    return items[:size] + [0] * (size - len(items))


def common_items(a: list[int], b: list[int]) -> list[int]:
    """List the distinct items found in both lists, in ascending order.

    >>> common_items([3, 1, 2, 3], [3, 1])
    [1, 3]
    >>> common_items([4], [5, 6])
    []
    >>> common_items([], [1])
    []
    """
    return sorted(set(a) & set(b))


def without(items: list[int], banned: list[int]) -> list[int]:
    """Keep the items that are not in banned, with their order and repeats.

    >>> without([3, 1, 2, 3], [1])
    [3, 2, 3]
    >>> without([4, 5], [])
    [4, 5]
    >>> without([], [2, 6])
    []
    """
    return [item for item in items if item not in banned]


def evens_first(items: list[int]) -> list[int]:
    """Put the even items before the odd ones, otherwise keeping their order.

    >>> evens_first([3, 4, 1, 2])
    [4, 2, 3, 1]
    >>> evens_first([-1, 0])
    [0, -1]
    >>> evens_first([])
    []
    """
    return sorted(items, key=lambda item: item % 2)


def sort_by_length(words: list[str]) -> list[str]:
    """Sort words from shortest to longest, breaking ties alphabetically.

    >>> sort_by_length(["pear", "fig", "kiwi"])
    ['fig', 'kiwi', 'pear']
    >>> sort_by_length(["b", "a"])
    ['a', 'b']
    >>> sort_by_length([])
    []
    """
    return sorted(words, key=lambda word: (len(word), word))


def ranks(scores: list[int]) -> list[int]:
    """Give each score its rank: one plus the number of strictly higher scores.

    >>> ranks([5, 9, 5, 1])
    [2, 1, 2, 4]
    >>> ranks([7])
    [1]
    >>> ranks([])
    []
    """
    return [1 + sum(other > score for other in scores) for score in scores]


def count_peaks(items: list[int]) -> int:
    """Count the items strictly greater than both neighbours; the ends never count.

    >>> count_peaks([1, 3, 2, 5, 4])
    2
    >>> count_peaks([1, 2, 2, 1])
    0
    >>> count_peaks([])
    0
    """
    return sum(items[i - 1] < items[i] > items[i + 1] for i in range(1, len(items) - 1))


def number_lines(lines: list[str]) -> list[str]:
    """Prefix each line with its number, counting from 1, a dot and a space.

    >>> number_lines(["eggs", "tea"])
    ['1. eggs', '2. tea']
    >>> number_lines(["go"])
    ['1. go']
    >>> number_lines([])
    []
    """
    return [f"{i + 1}. {line}" for i, line in enumerate(lines)]


def product(items: list[int]) -> int:
    """Multiply the items together, giving 1 for an empty list.

    >>> product([2, 3, 4])
    24
    >>> product([-5, 2])
    -10
    >>> product([])
    1
    """
    result = 1
    for item in items:
        result *= item
    return result


def running_total(items: list[int]) -> list[int]:
    """Replace each item with the sum of the items up to and including it.

    >>> running_total([1, 2, 3])
    [1, 3, 6]
    >>> running_total([5, -5])
    [5, 0]
    >>> running_total([])
    []
    """
    totals = [0]
    for item in items:
        totals.append(totals[-1] + item)
    return totals[1:]


def running_max(items: list[int]) -> list[int]:
    """Replace each item with the largest item up to and including it.

    >>> running_max([1, 3, 2, 5])
    [1, 3, 3, 5]
    >>> running_max([-2, -4])
    [-2, -2]
    >>> running_max([])
    []
    """
    highs = items[:1]
    for item in items[1:]:
        highs.append(max(highs[-1], item))
    return highs


def median(items: list[int]) -> float:
    """Return the median of a non-empty list, averaging the middle two if needed.

    >>> median([3, 1, 2])
    2.0
    >>> median([4, -1, 2, 3])
    2.5
    >>> median([7])
    7.0
    """
    ordered = sorted(items)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return float(ordered[middle])
    return (ordered[middle - 1] + ordered[middle]) / 2


def mode(items: list[int]) -> int:
    """Return the most frequent item of a non-empty list, the smallest on ties.

    >>> mode([1, 2, 2])
    2
    >>> mode([5, 3, 5, 3])
    3
    >>> mode([7])
    7
    """
    most = max(items.count(item) for item in items)
    return min(item for item in items if items.count(item) == most)


def second_largest(items: list[int]) -> int:
    """Return the second largest distinct item, or -1 if there is none.

    >>> second_largest([4, 9, 9, 2])
    4
    >>> second_largest([5, 5])
    -1
    >>> second_largest([])
    -1
    """
    distinct = sorted(set(items))
    return distinct[-2] if len(distinct) >= 2 else -1


def rotate_left(items: list[int], steps: int) -> list[int]:
    """Rotate items left by steps, wrapping around; negative steps rotate right.

    >>> rotate_left([1, 2, 3, 4], 1)
    [2, 3, 4, 1]
    >>> rotate_left([1, 2, 3], -4)
    [3, 1, 2]
    >>> rotate_left([], 2)
    []
    """
    if not items:
        return []
    cut = steps % len(items)
    return items[cut:] + items[:cut]


def dedupe(items: list[int]) -> list[int]:
    """Keep only the first occurrence of each item, in order.

    >>> dedupe([3, 1, 3, 2])
    [3, 1, 2]
    >>> dedupe([5, 5])
    [5]
    >>> dedupe([])
    []
    """
    kept = []
    for item in items:
        if item not in kept:
            kept.append(item)
    return kept


def argmax(items: list[int]) -> int:
    """Return the index of the first largest item of a non-empty list.

    >>> argmax([2, 9, 9])
    1
    >>> argmax([-1, -5])
    0
    >>> argmax([3, 1, 4])
    2
    """
    best = 0
    for i in range(1, len(items)):
        if items[i] > items[best]:
            best = i
    return best


def last_index(items: list[int], target: int) -> int:
    """Return the index of the last occurrence of target, or -1.

    >>> last_index([4, 2, 4], 4)
    2
    >>> last_index([1, 2], 1)
    0
    >>> last_index([], 3)
    -1
    """
    for i in range(len(items) - 1, -1, -1):
        if items[i] == target:
            return i
    return -1


def interleave(a: list[int], b: list[int]) -> list[int]:
    """Alternate items of a and b, starting with a, then append any leftovers.

    >>> interleave([1, 2, 3], [8, 9])
    [1, 8, 2, 9, 3]
    >>> interleave([], [4])
    [4]
    >>> interleave([5], [6, 7, 8])
    [5, 6, 7, 8]
    """
    result = []
    for i in range(max(len(a), len(b))):
        result += a[i : i + 1] + b[i : i + 1]
    return result


def zeros_to_end(items: list[int]) -> list[int]:
    """Move the zeros to the end, keeping the order of the other items.

    >>> zeros_to_end([0, 3, 0, 1])
    [3, 1, 0, 0]
    >>> zeros_to_end([-2, 0, 5])
    [-2, 5, 0]
    >>> zeros_to_end([])
    []
    """
    kept = [item for item in items if item != 0]
    return kept + [0] * (len(items) - len(kept))


def first_missing(items: list[int]) -> int:
    """Return the smallest positive integer that is not in items.

    >>> first_missing([1, 2, 4])
    3
    >>> first_missing([3, 0, 2, 1])
    4
    >>> first_missing([])
    1
    """
    candidate = 1
    while candidate in items:
        candidate += 1
    return candidate


def count_pairs(items: list[int], target: int) -> int:
    """Count the unordered pairs of different positions whose items sum to target.

    >>> count_pairs([1, 2, 3, 4], 5)
    2
    >>> count_pairs([2, 2, 2], 4)
    3
    >>> count_pairs([], 3)
    0
    """
    count = 0
    for i, item in enumerate(items):
        count += items[i + 1 :].count(target - item)
    return count


def count_inversions(items: list[int]) -> int:
    """Count the pairs of items in which the earlier is strictly greater.

    >>> count_inversions([3, 1, 2])
    2
    >>> count_inversions([1, 1, 5])
    0
    >>> count_inversions([])
    0
    """
    count = 0
    for i, item in enumerate(items):
        count += sum(1 for earlier in items[:i] if earlier > item)
    return count


def polynomial(coefficients: list[int], x: int) -> int:
    """Evaluate a polynomial at x, given its coefficients from the highest power down.

    >>> polynomial([1, 0, -2], 3)
    7
    >>> polynomial([2, 5], -1)
    3
    >>> polynomial([], 4)
    0
    """
    value = 0
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def closest(items: list[int], target: int) -> int:
    """Return the item of a non-empty list nearest to target, the smaller on ties.

    >>> closest([1, 8, 5], 7)
    8
    >>> closest([6, 2], 4)
    2
    >>> closest([-3, 9], -1)
    -3
    """
    gap = min(abs(item - target) for item in items)
    return target - gap if target - gap in items else target + gap


def smallest_gap(items: list[int]) -> int:
    """Return the smallest distance between any two items, or -1 with fewer than two.

    >>> smallest_gap([9, 1, 6])
    3
    >>> smallest_gap([4, -2, 4])
    0
    >>> smallest_gap([5])
    -1
    """
    if len(items) < 2:
        return -1
    ordered = sorted(items)
    return min(ordered[i + 1] - ordered[i] for i in range(len(ordered) - 1))


def h_index(citations: list[int]) -> int:
    """Return the largest h such that at least h items are h or more.

    >>> h_index([4, 0, 7, 3])
    3
    >>> h_index([1, 1])
    1
    >>> h_index([])
    0
    """
    ordered = sorted(citations, reverse=True)
    return sum(1 for i, count in enumerate(ordered) if count > i)


def balance_point(items: list[int]) -> int:
    """Return the first index with equal sums before and after it, or -1.

    >>> balance_point([1, 2, 9, 3])
    2
    >>> balance_point([5, 0])
    0
    >>> balance_point([1, 2])
    -1
    """
    for i in range(len(items)):
        if sum(items[:i]) == sum(items[i + 1 :]):
            return i
    return -1


def split_at_pivot(items: list[int], pivot: int) -> tuple[list[int], list[int]]:
    """Split items, keeping order, into those below pivot and the rest.

    >>> split_at_pivot([5, 1, 3, 2], 3)
    ([1, 2], [5, 3])
    >>> split_at_pivot([-4, 0], -1)
    ([-4], [0])
    >>> split_at_pivot([], 2)
    ([], [])
    """
    below = [item for item in items if item < pivot]
    rest = [item for item in items if item >= pivot]
    return below, rest


def max_subarray(items: list[int]) -> int:
    """Return the largest sum of consecutive items, an empty run counting as 0.

    >>> max_subarray([2, -5, 3, 4])
    7
    >>> max_subarray([-1, -2])
    0
    >>> max_subarray([])
    0
    """
    best = current = 0
    for item in items:
        current = max(0, current + item)
        best = max(best, current)
    return best


def max_profit(prices: list[int]) -> int:
    """Return the best gain from buying once and selling later, or 0 if none.

    >>> max_profit([8, 2, 6, 5])
    4
    >>> max_profit([5, 3])
    0
    >>> max_profit([])
    0
    """
    if not prices:
        return 0
    lowest, best = prices[0], 0
    for price in prices[1:]:
        best = max(best, price - lowest)
        lowest = min(lowest, price)
    return best


def longest_rise(items: list[int]) -> int:
    """Return the length of the longest strictly increasing run of consecutive items.

    >>> longest_rise([1, 2, 2, 3, 4])
    3
    >>> longest_rise([5, -1])
    1
    >>> longest_rise([])
    0
    """
    best = length = 0
    for i, item in enumerate(items):
        if i > 0 and item > items[i - 1]:
            length += 1
        else:
            length = 1
        best = max(best, length)
    return best


def insert_position(items: list[int], target: int) -> int:
    """Return the leftmost index at which inserting target keeps sorted(items) in order.

    >>> insert_position([5, 1, 3], 3)
    1
    >>> insert_position([2, 4], 9)
    2
    >>> insert_position([], 1)
    0
    """
    ordered = sorted(items)
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


def to_ranges(items: list[int]) -> list[tuple[int, int]]:
    """Group the distinct items into ascending (first, last) runs of consecutive integers.

    >>> to_ranges([3, 1, 2, 7])
    [(1, 3), (7, 7)]
    >>> to_ranges([5, 5, 4])
    [(4, 5)]
    >>> to_ranges([])
    []
    """
    ranges: list[tuple[int, int]] = []
    for item in sorted(set(items)):
        if ranges and ranges[-1][1] == item - 1:
            ranges[-1] = (ranges[-1][0], item)
        else:
            ranges.append((item, item))
    return ranges


def next_greater(items: list[int]) -> list[int]:
    """Replace each item with the first strictly greater item after it, or -1.

    >>> next_greater([2, 1, 5, 3])
    [5, 5, -1, -1]
    >>> next_greater([4, 4, 6])
    [6, 6, -1]
    >>> next_greater([])
    []
    """
    result = [-1] * len(items)
    for i, item in enumerate(items):
        for later in items[i + 1 :]:
            if later > item:
                result[i] = later
                break
    return result


def take_within(costs: list[int], budget: int) -> list[int]:
    """Return the longest prefix of costs whose sum is at most budget.

    >>> take_within([3, 4, 5, 1], 8)
    [3, 4]
    >>> take_within([2, 9], 11)
    [2, 9]
    >>> take_within([], 0)
    []
    """
    taken = []
    for cost in costs:
        if cost > budget:
            break
        budget -= cost
        taken.append(cost)
    return taken


def forward_fill(items: list[int]) -> list[int]:
    """Replace each zero with the latest non-zero item before it, if any.

    >>> forward_fill([0, 3, 0, 0, 5])
    [0, 3, 3, 3, 5]
    >>> forward_fill([-2, 0])
    [-2, -2]
    >>> forward_fill([])
    []
    """
    filled = []
    last = 0
    for item in items:
        if item != 0:
            last = item
        filled.append(last)
    return filled


def trapped_water(heights: list[int]) -> int:
    """Return the units of rain trapped between unit-wide bars of these heights.

    >>> trapped_water([3, 0, 2, 4])
    4
    >>> trapped_water([1, 2])
    0
    >>> trapped_water([])
    0
    """
    water = 0
    for i, height in enumerate(heights):
        left = max(heights[: i + 1])
        right = max(heights[i:])
        level = min(left, right)
        water += level - height
    return water
