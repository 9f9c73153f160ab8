import pytest

from sparring import jobs


def test_an_identity_equals_its_stored_copy():
    assert jobs.identity(include=("a",), sizes={1: 2}) == {"include": ["a"], "sizes": {"1": 2}}
    jobs.require_same({"include": ["a"]}, {"include": ("a",)}, "out")


def test_the_message_names_each_difference_and_nothing_else():
    before = {"split": "test", "seed": 0, "options": {"tools": True}}
    now = {"split": "train", "seed": 0, "options": {"tools": True, "max_turns": 3}}
    with pytest.raises(jobs.AnotherJob) as refusal:
        jobs.require_same(before, now, "out.json", "Try again")
    assert str(refusal.value) == (
        "out.json belongs to another job: split was 'test', and is now 'train'; "
        "options.max_turns was unset, and is now 3. Try again"
    )


def test_a_fact_that_an_earlier_release_did_not_record_is_passed_over():
    assert not jobs.differences({"seed": 0}, {"seed": 0, "endpoint": "http://a"})
    assert jobs.differences({"endpoint": None}, {"endpoint": "http://a"})


def test_only_the_named_difference_is_allowed():
    before, now = ({"options": {"max_turns": n}, "seed": n} for n in (1, 2))
    jobs.require_same(before, now, "out", allowed=["max_turns", "seed"])
    with pytest.raises(jobs.AnotherJob, match="job: seed was 1"):
        jobs.require_same(before, now, "out", allowed=["max_turns"])


def test_a_files_digest_follows_its_content_and_not_its_name(tmp_path):
    for name, text in {"a": "one", "b": "one", "c": "two"}.items():
        (tmp_path / name).write_text(text)
    a, b, c = (jobs.file_digest(tmp_path / name) for name in "abc")
    assert a == b != c
