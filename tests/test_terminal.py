import pytest

from orchestrator.text import terminal


@pytest.mark.parametrize("sequence", ["\x1b[1;31m", "\x1b]0;title\x07", "\x1b(B"])
def test_a_sequence_goes_whole(sequence):
    assert terminal.without_escapes(f"a{sequence}b") == "ab"


@pytest.mark.parametrize("character", ["\x1b", "\r", "\x9b", "\u2028", "\u202e", "\udc80"])
def test_no_cleaning_lets_a_steering_character_through(character):
    text = f"é{character}b"

    assert terminal.printable(f"{text}\t\n") == "éb\t\n"
    assert terminal.blanked(text) == "é b"
    assert terminal.spelt_out(text) == f"é{ascii(character)[1:-1]}b"
