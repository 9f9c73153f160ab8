"""Functions on numbers, model-written for Sparring's built-in bank."""


def digit_sum(n: int) -> int:
    """Sum the decimal digits of n, ignoring its sign.

    >>> digit_sum(1234)
    10
    >>> digit_sum(-56)
    11
    >>> digit_sum(0)
    0
    """
    return sum(int(digit) for digit in str(abs(n)))


def triangular(n: int) -> int:
    """Sum the integers from 0 to n inclusive.

    >>> triangular(4)
    10
    >>> triangular(0)
    0
    >>> triangular(10)
    55
    """
    return n * (n + 1) // 2


def is_leap_year(year: int) -> bool:
    """Tell whether year is a leap year in the Gregorian calendar.

    >>> is_leap_year(2024)
    True
    >>> is_leap_year(1900)
    False
    >>> is_leap_year(2000)
    True
    """
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


def century(year: int) -> int:
    """Return the century of year, the first being years 1 to 100.

    >>> century(1905)
    20
    >>> century(2000)
    20
    >>> century(101)
    2
    """
    return (year + 99) // 100


def page_count(items: int, per_page: int) -> int:
    """Count the pages needed to show all items, at most per_page on each.

    >>> page_count(10, 3)
    4
    >>> page_count(0, 5)
    0
    >>> page_count(12, 4)
    3
    """
    return (items + per_page - 1) // per_page


def to_fahrenheit(celsius: int) -> float:
    """Convert degrees Celsius to Fahrenheit, rounded to one decimal.

    >>> to_fahrenheit(100)
    212.0
    >>> to_fahrenheit(-40)
    -40.0
    >>> to_fahrenheit(37)
    98.6
    """
    return round(celsius * 9 / 5 + 32, 1)


def to_seconds(hours: int, minutes: int, seconds: int) -> int:
    """Convert hours, minutes and seconds to a total in seconds.

    >>> to_seconds(1, 2, 3)
    3723
    >>> to_seconds(0, 30, 0)
    1800
    >>> to_seconds(2, 0, 15)
    7215
    """
    return hours * 3600 + minutes * 60 + seconds


def box_surface(length: int, width: int, height: int) -> int:
    """Return the surface area of a closed rectangular box.

    >>> box_surface(1, 2, 3)
    22
    >>> box_surface(2, 2, 2)
    24
    >>> box_surface(5, 4, 1)
    58
    """
    return 2 * (length * width + width * height + height * length)


def trapezoid_area(top: int, bottom: int, height: int) -> float:
    """Return the area of a trapezoid from its parallel sides and height.

    >>> trapezoid_area(2, 4, 3)
    9.0
    >>> trapezoid_area(1, 2, 1)
    1.5
    >>> trapezoid_area(7, 5, 4)
    24.0
    """
    return (top + bottom) * height / 2


def is_triangle(a: int, b: int, c: int) -> bool:
    """Tell whether three lengths form a triangle with positive area.

    >>> is_triangle(3, 4, 5)
    True
    >>> is_triangle(1, 2, 3)
    False
    >>> is_triangle(9, 2, 4)
    False
    """
    return a + b > c and a + c > b and b + c > a


def diagonal_count(sides: int) -> int:
    """Count the diagonals of a convex polygon, 0 if sides is under 3.

    >>> diagonal_count(4)
    2
    >>> diagonal_count(6)
    9
    >>> diagonal_count(2)
    0
    """
    return max(0, sides * (sides - 3) // 2)


def is_power_of_two(n: int) -> bool:
    """Tell whether n is one of 1, 2, 4, 8 and so on.

    >>> is_power_of_two(8)
    True
    >>> is_power_of_two(6)
    False
    >>> is_power_of_two(0)
    False
    """
    return n > 0 and n & (n - 1) == 0


def bit_distance(a: int, b: int) -> int:
    """Count the bit positions in which a and b differ.

    >>> bit_distance(1, 4)
    2
    >>> bit_distance(7, 0)
    3
    >>> bit_distance(0, 8)
    1
    """
    return bin(a ^ b).count("1")


def gray_code(n: int) -> int:
    """Return the reflected binary Gray code of n as an integer.

    >>> gray_code(2)
    3
    >>> gray_code(0)
    0
    >>> gray_code(13)
    11
    """
    return n ^ (n >> 1)


def clear_bit(n: int, position: int) -> int:
    """Set the bit of n at position to zero, position 0 being the lowest.

    >>> clear_bit(7, 1)
    5
    >>> clear_bit(5, 0)
    4
    >>> clear_bit(200, 3)
    192
    """
    return n & ~(1 << position)


def round_to_ten(n: int) -> int:
    """Round n to the nearest multiple of ten, ties going to the larger.

    >>> round_to_ten(14)
    10
    >>> round_to_ten(25)
    30
    >>> round_to_ten(-35)
    -30
    """
    return (n + 5) // 10 * 10


def to_percent(part: int, whole: int) -> int:
    """Return part as a percentage of whole, rounded down, or 0 if whole is 0.

    >>> to_percent(1, 3)
    33
    >>> to_percent(5, 0)
    0
    >>> to_percent(9, 6)
    150
    """
    return part * 100 // whole if whole != 0 else 0


def discounted(price: int, percent: int) -> int:
    """Take percent off price, rounding the result down and never going below zero.

    >>> discounted(200, 25)
    150
    >>> discounted(99, 10)
    89
    >>> discounted(50, 0)
    50
    """
    return max(0, price * (100 - percent) // 100)


def hour_12(hour: int) -> int:
    """Return the hour, 1 to 12, a clock shows that many hours after midnight.

    >>> hour_12(13)
    1
    >>> hour_12(0)
    12
    >>> hour_12(23)
    11
    """
    return (hour - 1) % 12 + 1


def middle_of_three(a: int, b: int, c: int) -> int:
    """Return the median of three integers.

    >>> middle_of_three(3, 1, 2)
    2
    >>> middle_of_three(-4, 5, 5)
    5
    >>> middle_of_three(7, -2, -9)
    -2
    """
    return a + b + c - min(a, b, c) - max(a, b, c)


def discriminant(a: int, b: int, c: int) -> int:
    """Return the discriminant of the quadratic with coefficients a, b and c.

    >>> discriminant(1, 5, 6)
    1
    >>> discriminant(2, -3, -1)
    17
    >>> discriminant(-1, 0, 4)
    16
    """
    return b * b - 4 * a * c


def square_sum(n: int) -> int:
    """Sum the squares of the integers from 0 to n inclusive.

    >>> square_sum(3)
    14
    >>> square_sum(0)
    0
    >>> square_sum(5)
    55
    """
    return sum(i * i for i in range(1, n + 1))


def divisors(n: int) -> list[int]:
    """List the positive divisors of n in ascending order.

    >>> divisors(12)
    [1, 2, 3, 4, 6, 12]
    >>> divisors(1)
    [1]
    >>> divisors(25)
    [1, 5, 25]
    """
    return [d for d in range(1, n + 1) if n % d == 0]


def nth_term(first: int, step: int, n: int) -> int:
    """Return term n, counting from 1, of the arithmetic sequence starting at first.

    >>> nth_term(2, 3, 4)
    11
    >>> nth_term(10, -2, 3)
    6
    >>> nth_term(-5, 4, 1)
    -5
    """
    return first + (n - 1) * step


def digital_root(n: int) -> int:
    """Sum the digits of n repeatedly until one digit is left.

    >>> digital_root(38)
    2
    >>> digital_root(0)
    0
    >>> digital_root(999)
    9
    """
    return 0 if n == 0 else 1 + (n - 1) % 9


def fibonacci(n: int) -> int:
    """Return Fibonacci number n, where fibonacci(0) is 0 and fibonacci(1) is 1.

    >>> fibonacci(0)
    0
    >>> fibonacci(1)
    1
    >>> fibonacci(10)
    55
    """
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def gcd(a: int, b: int) -> int:
    """Return the greatest common divisor of a and b, 0 if both are 0.

    >>> gcd(12, 18)
    6
    >>> gcd(7, 0)
    7
    >>> gcd(0, 5)
    5
    """
    while b != 0:
        a, b = b, a % b
    return a


def lcm(a: int, b: int) -> int:
    """Return the least common multiple of two positive integers.

    >>> lcm(4, 6)
    12
    >>> lcm(3, 5)
    15
    >>> lcm(8, 2)
    8
    """
    multiple = a
    while multiple % b != 0:
        multiple += a
    return multiple


def factorial(n: int) -> int:
    """Multiply the integers from 1 to n, giving 1 when n is 0.

    >>> factorial(5)
    120
    >>> factorial(0)
    1
    >>> factorial(3)
    6
    """
    result = 1
    for i in range(2, n + 1):
        result *= i
    return result


def binomial(n: int, k: int) -> int:
    """Count the ways to choose k of n items, 0 if k exceeds n.

    >>> binomial(5, 2)
    10
    >>> binomial(4, 0)
    1
    >>> binomial(2, 3)
    0
    """
    ways = 1
    for i in range(k):
        ways = ways * (n - i) // (i + 1)
    return ways


def integer_sqrt(n: int) -> int:
    """Return the square root of n, rounded down.

    >>> integer_sqrt(16)
    4
    >>> integer_sqrt(0)
    0
    >>> integer_sqrt(99)
    9
    """
    root = 0
    while (root + 1) ** 2 <= n:
        root += 1
    return root


def next_power_of_two(n: int) -> int:
    """Return the smallest of 1, 2, 4, 8, ... that is at least n.

    >>> next_power_of_two(5)
    8
    >>> next_power_of_two(16)
    16
    >>> next_power_of_two(0)
    1
    """
    power = 1
    while power < n:
        power *= 2
    return power


def reverse_digits(n: int) -> int:
    """Reverse the decimal digits of n, keeping its sign and dropping leading zeros.

    >>> reverse_digits(123)
    321
    >>> reverse_digits(-450)
    -54
    >>> reverse_digits(0)
    0
    """
    flipped = int(str(abs(n))[::-1])
    return -flipped if n < 0 else flipped


def collatz_steps(n: int) -> int:
    """Count the Collatz steps (halve if even, else triple and add one) to reach 1.

    >>> collatz_steps(1)
    0
    >>> collatz_steps(6)
    8
    >>> collatz_steps(16)
    4
    """
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def factorial_zeros(n: int) -> int:
    """Count the trailing zeros of the factorial of n.

    >>> factorial_zeros(5)
    1
    >>> factorial_zeros(0)
    0
    >>> factorial_zeros(100)
    24
    """
    zeros = 0
    while n >= 5:
        n //= 5
        zeros += n
    return zeros


def sign(n: int) -> int:
    """Return 1 for a positive n, -1 for a negative n, and 0 for zero.

    >>> sign(7)
    1
    >>> sign(-3)
    -1
    >>> sign(0)
    0
    """
    if n > 0:
        return 1
    return -1 if n < 0 else 0


def clamp(value: int, a: int, b: int) -> int:
    """Limit value to the inclusive range between a and b, given in either order.

    >>> clamp(5, 0, 3)
    3
    >>> clamp(-7, 4, -2)
    -2
    >>> clamp(2, -1, 9)
    2
    """
    low, high = min(a, b), max(a, b)
    return max(low, min(value, high))


def angle_between(a: int, b: int) -> int:
    """Return the smallest angle, 0 to 180, between two headings in degrees.

    >>> angle_between(10, 350)
    20
    >>> angle_between(270, 0)
    90
    >>> angle_between(0, 45)
    45
    """
    turn = abs(a - b) % 360
    return min(turn, 360 - turn)


def format_duration(seconds: int) -> str:
    """Format seconds as H:MM:SS, with the hours unpadded and unlimited.

    >>> format_duration(3725)
    '1:02:05'
    >>> format_duration(0)
    '0:00:00'
    >>> format_duration(600)
    '0:10:00'
    """
    minutes = seconds // 60
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds % 60:02d}"


def format_cents(cents: int) -> str:
    """Format cents as dollars with two decimals, no commas, and any minus sign first.

    >>> format_cents(1234)
    '$12.34'
    >>> format_cents(-5)
    '-$0.05'
    >>> format_cents(0)
    '$0.00'
    """
    prefix = "-$" if cents < 0 else "$"
    dollars, rest = divmod(abs(cents), 100)
    return f"{prefix}{dollars}.{rest:02d}"


def ordinal(n: int) -> str:
    """Write n in digits with its English ordinal suffix.

    >>> ordinal(21)
    '21st'
    >>> ordinal(112)
    '112th'
    >>> ordinal(3)
    '3rd'
    """
    if 11 <= n % 100 <= 13:
        return f"{n}th"
    return str(n) + {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")


def weekly_pay(hours: int, rate: int) -> int:
    """Return the pay at an hourly rate, with hours beyond 40 paid double.

    >>> weekly_pay(10, 5)
    50
    >>> weekly_pay(45, 10)
    500
    >>> weekly_pay(0, 12)
    0
    """
    overtime = max(0, hours - 40)
    return (hours + overtime) * rate


def coin_count(cents: int) -> int:
    """Count the fewest coins of 25, 10, 5 and 1 that make cents.

    >>> coin_count(41)
    4
    >>> coin_count(0)
    0
    >>> coin_count(75)
    3
    """
    count = 0
    for coin in (25, 10, 5, 1):
        count += cents // coin
        cents %= coin
    return count


def is_right_triangle(a: int, b: int, c: int) -> bool:
    """Tell whether three lengths, in any order, form a right triangle.

    >>> is_right_triangle(3, 4, 5)
    True
    >>> is_right_triangle(13, 5, 12)
    True
    >>> is_right_triangle(2, 3, 4)
    False
    """
    x, y, z = sorted((a, b, c))
    return x * x + y * y == z * z


def split_evenly(total: int, parts: int) -> list[int]:
    """Split total into parts integers that differ by at most one, larger ones first.

    >>> split_evenly(10, 3)
    [4, 3, 3]
    >>> split_evenly(0, 2)
    [0, 0]
    >>> split_evenly(8, 4)
    [2, 2, 2, 2]
    """
    share, extra = divmod(total, parts)
    return [share + 1 if i < extra else share for i in range(parts)]


def column_name(n: int) -> str:
    """Return the spreadsheet name of column n, where 1 is A and 27 is AA.

    >>> column_name(1)
    'A'
    >>> column_name(28)
    'AB'
    >>> column_name(702)
    'ZZ'
    """
    name = ""
    while n > 0:
        n, letter = divmod(n - 1, 26)
        name = chr(ord("A") + letter) + name
    return name


def to_base(n: int, base: int) -> list[int]:
    """List the digits of n in base, highest first; empty if base is under 2.

    >>> to_base(6, 2)
    [1, 1, 0]
    >>> to_base(0, 8)
    [0]
    >>> to_base(255, 16)
    [15, 15]
    """
    if base < 2:
        return []
    digits = [n % base]
    while n >= base:
        n //= base
        digits.append(n % base)
    return digits[::-1]


def is_prime(n: int) -> bool:
    """Tell whether n is prime; numbers below 2 are not.

    >>> is_prime(13)
    True
    >>> is_prime(49)
    False
    >>> is_prime(0)
    False
    """
    if n < 2:
        return False
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return True


def prime_factors(n: int) -> list[int]:
    """List the prime factors of n in ascending order, with repeats.

    >>> prime_factors(12)
    [2, 2, 3]
    >>> prime_factors(1)
    []
    >>> prime_factors(35)
    [5, 7]
    """
    factors = []
    divisor = 2
    while n > 1:
        if n % divisor == 0:
            factors.append(divisor)
            n //= divisor
        else:
            divisor += 1
    return factors


def fizzbuzz(n: int) -> str:
    """Return Fizz for multiples of 3, Buzz of 5, FizzBuzz of both, else n's digits.

    >>> fizzbuzz(9)
    'Fizz'
    >>> fizzbuzz(30)
    'FizzBuzz'
    >>> fizzbuzz(7)
    '7'
    """
    word = ""
    if n % 3 == 0:
        word += "Fizz"
    if n % 5 == 0:
        word += "Buzz"
    return word or str(n)


def letter_grade(score: int) -> str:
    """Grade A from 90 up, B from 80, C from 70, D from 60, otherwise F.

    >>> letter_grade(90)
    'A'
    >>> letter_grade(75)
    'C'
    >>> letter_grade(59)
    'F'
    """
    if score >= 90:
        return "A"
    if score >= 80:
        return "B"
    if score >= 70:
        return "C"
    return "D" if score >= 60 else "F"


def days_in_month(month: int, leap: bool) -> int:
    """Count the days in month 1 to 12, or return 0 for any other month.

    >>> days_in_month(2, True)
    29
    >>> days_in_month(9, False)
    30
    >>> days_in_month(13, False)
    0
    """
    if month < 1 or month > 12:
        return 0
    if month == 2:
        return 29 if leap else 28
    if month in (4, 6, 9, 11):
        return 30
    return 31


def quadrant(x: int, y: int) -> int:
    """Return the quadrant, 1 to 4, of a point, or 0 on an axis.

    >>> quadrant(2, 3)
    1
    >>> quadrant(-1, -4)
    3
    >>> quadrant(0, 5)
    0
    """
    if x == 0 or y == 0:
        return 0
    if y > 0:
        return 1 if x > 0 else 2
    return 3 if x < 0 else 4


def power_mod(base: int, exponent: int, modulus: int) -> int:
    """Return base to the power exponent, modulo modulus; 0 to the power 0 is 1.

    >>> power_mod(2, 10, 7)
    2
    >>> power_mod(5, 0, 3)
    1
    >>> power_mod(3, 4, 10)
    1
    """
    result = 1 % modulus
    while exponent > 0:
        if exponent % 2 == 1:
            result = result * base % modulus
        base = base * base % modulus
        exponent //= 2
    return result


def reduce_fraction(top: int, bottom: int) -> tuple[int, int]:
    """Reduce the fraction top/bottom to lowest terms, zero becoming (0, 1).

    >>> reduce_fraction(6, 8)
    (3, 4)
    >>> reduce_fraction(0, 5)
    (0, 1)
    >>> reduce_fraction(9, 3)
    (3, 1)
    """
    common = 1
    for d in range(2, bottom + 1):
        if top % d == 0 and bottom % d == 0:
            common = d
    return top // common, bottom // common
