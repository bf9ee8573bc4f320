"""A table's text encoding is detected, and any but UTF-8 is noted."""

import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.games import load_corpus, read_rounds

MISDETECTED = pytest.mark.xfail(strict=True, reason="chardet picks another code page for a few words in two languages")


@pytest.mark.parametrize(
    ("message", "encoding"),
    [
        ("grün, weiß", "cp1252"),
        ("più blu", "cp1252"),
        pytest.param("it’s “añil” – €", "cp1252", marks=MISDETECTED),
        pytest.param("größer als ÁGUA", "cp1252", marks=MISDETECTED),
        ("1m³", "cp1252"),
        ("синий", "cp1251"),
        ("açık yeşil değil", "cp1254"),
        ("明るい青", "cp932"),
        ("~{ab~}", "ascii"),
    ],
)
def test_legacy_encoding_is_detected(colors, tmp_path, message, encoding):
    content = (
        f'target,distractor1,distractor2,message\n#1e90ff,#ff0000,#000080,"{message}"\n#ffffff,#1199ff,#000000,007\n'
    )
    (tmp_path / "rounds.csv").write_bytes(content.encode(encoding))
    assert read_rounds(colors, tmp_path / "rounds.csv").said[0] == message


def test_windows_1250_is_decoded_and_noted(colors):
    rounds = read_rounds(colors, TEST_DATA_DIRECTORY / "windows-1250.csv")
    assert rounds.said[0] == "červená, ta světlejší"
    assert rounds[:1].notes == ("windows-1250.csv is not UTF-8, and was read as Windows-1250.",)


@pytest.mark.parametrize(("encoding", "expected_note_count"), [("utf-8", 0), ("utf-8-sig", 0), ("utf-16", 1)])
def test_corpus_notes_any_encoding_but_utf_8(colors, tmp_path, encoding, expected_note_count):
    path = tmp_path / "corpus.csv"
    path.write_text("target,distractor1,message\n" + "navy,red,foncé\n" * 10, encoding=encoding)
    assert len(load_corpus(colors, path)["dev"].notes) == expected_note_count
