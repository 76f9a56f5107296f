import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate_backends.sql import MAX_CHARS, MAX_TEXTS, SqlError, analyse
from tests.support.sql import EVERYDAY_READS, EVERYDAY_WRITES


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT 'é한😀',\r\n  'é' FORM x y", 'at line 2, column 12: syntax error at or near "x"'),
        ("SELECT (", "at line 1, column 9: syntax error at end of input"),
        ("SELECT '" + "a" * 5000, "unterminated quoted string at or near \"'a{70,100}…$"),
        ("SELECT E'\\xff'", "does not parse: invalid byte sequence"),
        ("SELECT 1 WHERE a = %s", r"Placeholders are written \$1"),
        ("SELECT 1 LIMIT :n", "Placeholders"),
        ("SELECT 1 \\gexec", "belong to psql"),
        ("INSERT INTO `a` VALUES (1)", "quotes a name"),
        ("SELECT\u00a01", "unusual space"),
        ("SELECT 1\0; DROP TABLE a", "NUL"),
        ("SELECT '\ud800'", "surrogate"),
        ("", "no statement"),
        ("-- SELECT 1\n;", "no statement"),
        ("SELECT 'a\\', '; DROP TABLE a; --'", "two ways"),
        ("SELECT 'a\\', ', mine() --'", "two ways"),
        ("SELECT a" + ",a" * 250_000, "too many values"),
        ("SELECT 1".ljust(MAX_CHARS + 1), "over the limit of 1,048,576"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_refusal_names_the_cause(sql, cause):
    with pytest.raises(SqlError, match=cause):
        analyse(sql)


@pytest.mark.parametrize("sql", ["SELECT 'C:\\'", "SELECT 'a\\', 'b\\'", "SELECT E'a\\'', '; DROP TABLE a; --'"])
def test_a_backslash_that_can_hide_nothing_passes(sql):
    assert analyse(sql).facts()["read_only"]


def test_a_text_cannot_comment_out_the_next_one():
    assert analyse("SELECT 1 --", "DROP TABLE a").destroys
    assert analyse(*["SELECT 1"] * MAX_TEXTS).count == MAX_TEXTS
    with pytest.raises(SqlError, match="1,000 texts"):
        analyse(*["SELECT 1"] * (MAX_TEXTS + 1))


@settings(max_examples=400)
@given(st.data())
def test_mangled_sql_is_analysed_or_refused(data):
    samples = st.sampled_from(EVERYDAY_READS + EVERYDAY_WRITES)
    words = data.draw(samples).split()
    start = data.draw(st.integers(0, len(words)))
    words[start : start + data.draw(st.integers(0, 4))] = data.draw(
        st.lists(st.sampled_from(data.draw(samples).split()) | st.text(max_size=3), max_size=2)
    )
    try:
        found = analyse(" ".join(words))
    except SqlError:
        return
    assert found.deletes <= found.writes
    assert not (found.facts()["read_only"] and (found.writes or found.destroys))
