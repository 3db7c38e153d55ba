"""The labelled reports. benchmarks/doctor_corpus.py prints the whole score."""

import re

from tests.support.corpus import grade, read_corpus


def test_each_report_has_a_thread_of_its_own():
    threads = [report.thread for report in read_corpus()]
    assert len(set(threads)) == len(threads) >= 100
    assert all(re.fullmatch(r"[\w.-]+/[\w.-]+#\d+", thread) for thread in threads)


def test_none_is_wrong_or_called_clean_and_most_are_right():
    grades = {report.thread: grade(report) for report in read_corpus()}
    assert {thread: said for thread, said in grades.items() if said[0] in ("wrong", "called clean")} == {}
    assert sum(result == "right" for result, _ in grades.values()) >= 104
