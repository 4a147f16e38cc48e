"""docs/functions.md says what the definitions do."""

from function_page import INTRODUCTION, PAGE, parsed, survey


def test_the_page_is_up_to_date():
    text, advice = PAGE.read_text(), "run `make function-page`"
    assert text.startswith(INTRODUCTION), advice
    assert parsed(text) == survey(), advice
