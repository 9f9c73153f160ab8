"""Functions on strings, model-written for Sparring's built-in bank."""


def reverse_string(text: str) -> str:
    """Return the characters of text in reverse order.

    >>> reverse_string("hello")
    'olleh'
    >>> reverse_string("Ab c1")
    '1c bA'
    >>> reverse_string("")
    ''
    """
    return text[::-1]


def is_palindrome(text: str) -> bool:
    """Tell whether text reads exactly the same backwards, case included.

    >>> is_palindrome("level")
    True
    >>> is_palindrome("Level")
    False
    >>> is_palindrome("")
    True
    """
    return text == text[::-1]


def count_vowels(text: str) -> int:
    """Count the letters a, e, i, o and u in text, in either case.

    >>> count_vowels("banana")
    3
    >>> count_vowels("Early OUT")
    4
    >>> count_vowels("")
    0
    """
    return sum(1 for char in text.lower() if char in "aeiou")


def initials(name: str) -> str:
    """Join the first letters of the words of name, in upper case.

    >>> initials("ada lovelace")
    'AL'
    >>> initials("Jo van Dam")
    'JVD'
    >>> initials("")
    ''
    """
    return "".join(word[0].upper() for word in name.split())


def reverse_words(text: str) -> str:
    """Reverse the order of the words, joining them with single spaces.

    >>> reverse_words("one two three")
    'three two one'
    >>> reverse_words(" a  b")
    'b a'
    >>> reverse_words("")
    ''
    """
    return " ".join(reversed(text.split()))


def capitalize_first(text: str) -> str:
    """Upper-case the first character, leaving the rest unchanged.

    >>> capitalize_first("hello there")
    'Hello there'
    >>> capitalize_first("mcCoy")
    'McCoy'
    >>> capitalize_first("")
    ''
    """
    return text[:1].upper() + text[1:]


def mask_card(number: str) -> str:
    """Replace every character but the last four with an asterisk.

    >>> mask_card("12345678")
    '****5678'
    >>> mask_card("123")
    '123'
    >>> mask_card("90210")
    '*0210'
    """
    return "*" * (len(number) - 4) + number[-4:]


def truncate(text: str, limit: int) -> str:
    """Cut text to limit characters, adding three dots if anything was cut.

    >>> truncate("hello world", 5)
    'hello...'
    >>> truncate("hi", 2)
    'hi'
    >>> truncate("abc", 0)
    '...'
    """
    return text if len(text) <= limit else text[:limit] + "..."


def is_anagram(a: str, b: str) -> bool:
    """Tell whether a and b hold the same letters equally often, ignoring case.

    >>> is_anagram("Night", "thing")
    True
    >>> is_anagram("aab", "ab")
    False
    >>> is_anagram("pat", "Tap")
    True
    """
    return sorted(a.lower()) == sorted(b.lower())


def is_isogram(word: str) -> bool:
    """Tell whether no letter of word repeats, ignoring case.

    >>> is_isogram("planet")
    True
    >>> is_isogram("Alpha")
    False
    >>> is_isogram("")
    True
    """
    return len(set(word.lower())) == len(word)


def is_rotation(a: str, b: str) -> bool:
    """Tell whether rotating a by some number of places, possibly zero, gives b.

    >>> is_rotation("abcd", "cdab")
    True
    >>> is_rotation("abc", "ab")
    False
    >>> is_rotation("abc", "acb")
    False
    """
    return len(a) == len(b) and b in a + a


def is_valid_pin(pin: str) -> bool:
    """Tell whether pin consists of exactly four or six digits.

    >>> is_valid_pin("1234")
    True
    >>> is_valid_pin("12a4")
    False
    >>> is_valid_pin("907153")
    True
    """
    return pin.isdigit() and (len(pin) == 4 or len(pin) == 6)


def hamming(a: str, b: str) -> int:
    """Count the positions at which two strings of equal length differ.

    >>> hamming("cart", "card")
    1
    >>> hamming("abc", "xyz")
    3
    >>> hamming("no", "no")
    0
    """
    return sum(1 for i in range(len(a)) if a[i] != b[i])


def remove_at(text: str, index: int) -> str:
    """Remove the character at index, or nothing if index is past the end.

    >>> remove_at("planet", 2)
    'plnet'
    >>> remove_at("abc", 0)
    'bc'
    >>> remove_at("hi", 5)
    'hi'
    """
    return text[:index] + text[index + 1 :]


def pad_left(text: str, width: int) -> str:
    """Add dots on the left until text is at least width long.

    >>> pad_left("ab", 5)
    '...ab'
    >>> pad_left("hello", 3)
    'hello'
    >>> pad_left("", 2)
    '..'
    """
    return "." * (width - len(text)) + text


def ngrams(text: str, n: int) -> list[str]:
    """List every substring of length n, from left to right.

    >>> ngrams("abcd", 2)
    ['ab', 'bc', 'cd']
    >>> ngrams("ab", 3)
    []
    >>> ngrams("noon", 1)
    ['n', 'o', 'o', 'n']
    """
    return [text[i : i + n] for i in range(len(text) - n + 1)]


def prefixes(text: str) -> list[str]:
    """List the non-empty prefixes of text, shortest first.

    >>> prefixes("abc")
    ['a', 'ab', 'abc']
    >>> prefixes("go")
    ['g', 'go']
    >>> prefixes("")
    []
    """
    return [text[:end] for end in range(1, len(text) + 1)]


def word_value(word: str) -> int:
    """Sum the alphabet positions of the letters, a or A being 1.

    >>> word_value("abc")
    6
    >>> word_value("Zoo")
    56
    >>> word_value("")
    0
    """
    return sum(ord(char) - ord("a") + 1 for char in word.lower())


def atbash(word: str) -> str:
    """Mirror each lower-case letter in the alphabet: a becomes z, b becomes y.

    >>> atbash("abc")
    'zyx'
    >>> atbash("wizard")
    'draziw'
    >>> atbash("")
    ''
    """
    return "".join(chr(ord("z") - ord(char) + ord("a")) for char in word)


def long_words(text: str, size: int) -> list[str]:
    """List, in order, the words that are longer than size.

    >>> long_words("a big house", 3)
    ['house']
    >>> long_words("to be or not", 1)
    ['to', 'be', 'or', 'not']
    >>> long_words("", 2)
    []
    """
    return [word for word in text.split() if len(word) > size]


def middle_chars(text: str) -> str:
    """Return the middle character, or the middle two if the length is even.

    >>> middle_chars("abcde")
    'c'
    >>> middle_chars("test")
    'es'
    >>> middle_chars("")
    ''
    """
    return text[(len(text) - 1) // 2 : len(text) // 2 + 1]


def hashtag(text: str) -> str:
    """Join the words after a #, each with only its first letter upper-case.

    >>> hashtag("good morning")
    '#GoodMorning'
    >>> hashtag("NEW year")
    '#NewYear'
    >>> hashtag("")
    '#'
    """
    return "#" + "".join(word.capitalize() for word in text.split())


def file_extension(name: str) -> str:
    """Return what follows the last dot, in lower case; empty without a dot.

    >>> file_extension("a.tar.gz")
    'gz'
    >>> file_extension("Photo.JPG")
    'jpg'
    >>> file_extension("notes")
    ''
    """
    return name.rsplit(".", 1)[1].lower() if "." in name else ""


def count_overlapping(text: str, part: str) -> int:
    """Count the occurrences of part in text, overlapping ones included.

    >>> count_overlapping("aaaa", "aa")
    3
    >>> count_overlapping("banana", "a")
    3
    >>> count_overlapping("", "b")
    0
    """
    return sum(1 for i in range(len(text)) if text.startswith(part, i))


def join_path(folder: str, name: str) -> str:
    """Join with one slash, dropping folder's trailing slashes and name's leading ones.

    >>> join_path("usr/", "/bin")
    'usr/bin'
    >>> join_path("/a/b", "c/")
    '/a/b/c/'
    >>> join_path("docs", "x")
    'docs/x'
    """
    return folder.rstrip("/") + "/" + name.lstrip("/")


def slugify(title: str) -> str:
    """Join the runs of letters and digits with hyphens, in lower case.

    >>> slugify("Hello, World!")
    'hello-world'
    >>> slugify("top 10 tips")
    'top-10-tips'
    >>> slugify("")
    ''
    """
    cleaned = "".join(char if char.isalnum() else " " for char in title)
    return "-".join(cleaned.lower().split())


def snake_to_camel(name: str) -> str:
    """Remove the underscores, upper-casing each letter that directly follows one.

    >>> snake_to_camel("user_id")
    'userId'
    >>> snake_to_camel("to_do_list")
    'toDoList'
    >>> snake_to_camel("name")
    'name'
    """
    parts = name.split("_")
    return parts[0] + "".join(part.capitalize() for part in parts[1:])


def camel_to_snake(name: str) -> str:
    """Lower-case name, putting an underscore before each capital not at the start.

    >>> camel_to_snake("userId")
    'user_id'
    >>> camel_to_snake("ToDoList")
    'to_do_list'
    >>> camel_to_snake("name")
    'name'
    """
    marked = ["_" + char if char.isupper() else char for char in name[1:]]
    return (name[:1] + "".join(marked)).lower()


def longest_word(text: str) -> str:
    """Return the first longest word, or an empty string if there is none.

    >>> longest_word("a tall tree")
    'tall'
    >>> longest_word("go to school")
    'school'
    >>> longest_word("")
    ''
    """
    best = ""
    for word in text.split():
        if len(word) > len(best):
            best = word
    return best


def common_prefix(a: str, b: str) -> str:
    """Return the longest string that both a and b start with.

    >>> common_prefix("flower", "flow")
    'flow'
    >>> common_prefix("cat", "car")
    'ca'
    >>> common_prefix("dog", "up")
    ''
    """
    i = 0
    while i < min(len(a), len(b)) and a[i] == b[i]:
        i += 1
    return a[:i]


def squeeze(text: str) -> str:
    """Collapse each run of the same character to one character.

    >>> squeeze("aaabcc")
    'abc'
    >>> squeeze("bookkeeper")
    'bokeper'
    >>> squeeze("")
    ''
    """
    result = text[:1]
    for char in text[1:]:
        if char != result[-1]:
            result += char
    return result


def first_unique(text: str) -> int:
    """Return the index of the first character that occurs once, or -1.

    >>> first_unique("swiss")
    1
    >>> first_unique("abab")
    -1
    >>> first_unique("")
    -1
    """
    for i, char in enumerate(text):
        if text.count(char) == 1:
            return i
    return -1


def swap_ends(text: str) -> str:
    """Swap the first and last characters; text shorter than two is unchanged.

    >>> swap_ends("python")
    'nythop'
    >>> swap_ends("a")
    'a'
    >>> swap_ends("")
    ''
    """
    if len(text) < 2:
        return text
    return text[-1] + text[1:-1] + text[0]


def alternate_case(text: str) -> str:
    """Upper-case the characters at even indexes and lower-case the others.

    >>> alternate_case("hello")
    'HeLlO'
    >>> alternate_case("AB CD")
    'Ab cD'
    >>> alternate_case("")
    ''
    """
    result = ""
    for i, char in enumerate(text):
        result += char.upper() if i % 2 == 0 else char.lower()
    return result


def pluralize(noun: str) -> str:
    """Add es after a final s, x, z, ch or sh; otherwise add s.

    >>> pluralize("box")
    'boxes'
    >>> pluralize("cat")
    'cats'
    >>> pluralize("dish")
    'dishes'
    """
    if noun.endswith(("s", "x", "z", "ch", "sh")):
        return noun + "es"
    return noun + "s"


def pig_latin(word: str) -> str:
    """Move the letters before the first vowel (aeiou), if any, to the end; add ay.

    >>> pig_latin("string")
    'ingstray'
    >>> pig_latin("apple")
    'appleay'
    >>> pig_latin("my")
    'myay'
    """
    i = 0
    while i < len(word) and word[i] not in "aeiou":
        i += 1
    return word[i:] + word[:i] + "ay"


def is_subsequence(part: str, text: str) -> bool:
    """Tell whether deleting zero or more characters from text can give part.

    >>> is_subsequence("ace", "abcde")
    True
    >>> is_subsequence("ba", "abc")
    False
    >>> is_subsequence("", "xy")
    True
    """
    matched = 0
    for char in text:
        if matched < len(part) and part[matched] == char:
            matched += 1
    return matched == len(part)


def is_strong_password(password: str) -> bool:
    """Tell whether password has at least six characters, a capital and a digit.

    >>> is_strong_password("Secret12")
    True
    >>> is_strong_password("secret12")
    False
    >>> is_strong_password("Ab1")
    False
    """
    has_capital = any(char.isupper() for char in password)
    has_digit = any(char.isdigit() for char in password)
    return len(password) >= 6 and has_capital and has_digit


def sum_numbers(text: str) -> int:
    """Sum the whole numbers formed by the runs of digits in text.

    >>> sum_numbers("a12b3")
    15
    >>> sum_numbers("7 of 10")
    17
    >>> sum_numbers("")
    0
    """
    spaced = "".join(char if char.isdigit() else " " for char in text)
    return sum(int(run) for run in spaced.split())


def column_number(name: str) -> int:
    """Return the number of a spreadsheet column, where A is 1 and AA is 27.

    >>> column_number("A")
    1
    >>> column_number("AB")
    28
    >>> column_number("ZZ")
    702
    """
    number = 0
    for char in name:
        number = number * 26 + ord(char) - ord("A") + 1
    return number


def group_digits(digits: str) -> str:
    """Insert a comma between every three digits, counting from the right.

    >>> group_digits("1234567")
    '1,234,567'
    >>> group_digits("123")
    '123'
    >>> group_digits("0042")
    '0,042'
    """
    backwards = digits[::-1]
    groups = [backwards[i : i + 3] for i in range(0, len(digits), 3)]
    return ",".join(groups)[::-1]


def join_names(names: list[str]) -> str:
    """Join names with ", ", except for " and " before the last one.

    >>> join_names(["al", "bo", "cy"])
    'al, bo and cy'
    >>> join_names(["al"])
    'al'
    >>> join_names([])
    ''
    """
    if len(names) <= 1:
        return "".join(names)
    return ", ".join(names[:-1]) + " and " + names[-1]


def center_text(text: str, width: int) -> str:
    """Centre text among asterisks to at least width, any odd one going right.

    >>> center_text("ab", 5)
    '*ab**'
    >>> center_text("hello", 3)
    'hello'
    >>> center_text("x", 7)
    '***x***'
    """
    spare = max(0, width - len(text))
    left = spare // 2
    return "*" * left + text + "*" * (spare - left)


def split_setting(line: str) -> tuple[str, str]:
    """Split at the first = and strip both sides; without one the second is empty.

    >>> split_setting("a = b")
    ('a', 'b')
    >>> split_setting("x=y=z")
    ('x', 'y=z')
    >>> split_setting(" debug ")
    ('debug', '')
    """
    key, _, value = line.partition("=")
    return key.strip(), value.strip()


def replace_last(text: str, old: str, new: str) -> str:
    """Replace the last occurrence of old in text, if any, with new.

    >>> replace_last("banana", "a", "o")
    'banano'
    >>> replace_last("abab", "ab", "x")
    'abx'
    >>> replace_last("cat", "z", "yy")
    'cat'
    """
    index = text.rfind(old)
    if index < 0:
        return text
    return text[:index] + new + text[index + len(old) :]


def swap_pairs(text: str) -> str:
    """Swap the characters in each successive pair, leaving an odd last one in place.

    >>> swap_pairs("abcd")
    'badc'
    >>> swap_pairs("hello")
    'ehllo'
    >>> swap_pairs("")
    ''
    """
    chars = list(text)
    for i in range(1, len(chars), 2):
        chars[i - 1], chars[i] = chars[i], chars[i - 1]
    return "".join(chars)


def caesar_cipher(text: str, shift: int) -> str:
    """Shift letters forward in the alphabet, wrapping, keeping case and leaving other characters.

    >>> caesar_cipher("abc", 1)
    'bcd'
    >>> caesar_cipher("Hi, Zoe!", 3)
    'Kl, Crh!'
    >>> caesar_cipher("b 2", -2)
    'z 2'
    """
    result = ""
    for char in text:
        if char.isalpha():
            base = ord("A") if char.isupper() else ord("a")
            result += chr((ord(char) - base + shift) % 26 + base)
        else:
            result += char
    return result


def run_length_encode(text: str) -> str:
    """Write each run of equal characters as the character followed by its count.

    >>> run_length_encode("aaabcc")
    'a3b1c2'
    >>> run_length_encode("noon")
    'n1o2n1'
    >>> run_length_encode("")
    ''
    """
    result = ""
    start = 0
    for i in range(1, len(text) + 1):
        if i == len(text) or text[i] != text[start]:
            result += text[start] + str(i - start)
            start = i
    return result


def is_balanced(text: str) -> bool:
    """Tell whether the parentheses in text are properly matched, ignoring other characters.

    >>> is_balanced("(a(b))")
    True
    >>> is_balanced(")(")
    False
    >>> is_balanced("")
    True
    """
    depth = 0
    for char in text:
        if char == "(":
            depth += 1
        elif char == ")":
            depth -= 1
        if depth < 0:
            return False
    return depth == 0


def apply_backspaces(keys: str) -> str:
    """Type out keys, where each # deletes the last character kept, if any.

    >>> apply_backspaces("ab#c")
    'ac'
    >>> apply_backspaces("#xy##z")
    'z'
    >>> apply_backspaces("")
    ''
    """
    typed = ""
    for key in keys:
        if key == "#":
            typed = typed[:-1]
        else:
            typed += key
    return typed


def wrap_words(text: str, width: int) -> list[str]:
    """Greedily fill single-spaced lines of at most width characters, overlong words standing alone.

    >>> wrap_words("a bb cc d", 4)
    ['a bb', 'cc d']
    >>> wrap_words("hello you", 3)
    ['hello', 'you']
    >>> wrap_words("", 5)
    []
    """
    words = text.split()
    lines = words[:1]
    for word in words[1:]:
        if len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return lines


def luhn_checksum(digits: str) -> int:
    """Return the Luhn sum modulo 10, doubling every second digit from the right.

    >>> luhn_checksum("18")
    0
    >>> luhn_checksum("7992")
    5
    >>> luhn_checksum("12345")
    1
    """
    total = 0
    for i, char in enumerate(reversed(digits)):
        value = int(char)
        if i % 2 == 1:
            value *= 2
        total += value - 9 if value > 9 else value
    return total % 10


def edit_distance(a: str, b: str) -> int:
    """Count the fewest single-character insertions, deletions and substitutions that turn a into b.

    >>> edit_distance("cat", "cart")
    1
    >>> edit_distance("", "ab")
    2
    >>> edit_distance("flaw", "lawn")
    2
    """
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        new = [i + 1]
        for j, y in enumerate(b):
            cost = 0 if x == y else 1
            new.append(min(row[j] + cost, row[j + 1] + 1, new[j] + 1))
        row = new
    return row[-1]


def longest_distinct(text: str) -> int:
    """Return the length of the longest substring with no repeated character.

    >>> longest_distinct("abcabb")
    3
    >>> longest_distinct("aaa")
    1
    >>> longest_distinct("")
    0
    """
    window = ""
    best = 0
    for char in text:
        if char in window:
            window = window[window.index(char) + 1 :]
        window += char
        best = max(best, len(window))
    return best


def split_on_capitals(text: str) -> list[str]:
    """Split text into non-empty pieces, starting a new one at each capital.

    >>> split_on_capitals("getUserId")
    ['get', 'User', 'Id']
    >>> split_on_capitals("ABc")
    ['A', 'Bc']
    >>> split_on_capitals("")
    []
    """
    pieces = list(text[:1])
    for char in text[1:]:
        if char.isupper():
            pieces.append(char)
        else:
            pieces[-1] += char
    return pieces
