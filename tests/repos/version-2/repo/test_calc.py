from calc import clamp


def test_clamp():
    assert [clamp(x, 2, 4) for x in (1, 3, 5)] == [2, 3, 4]
