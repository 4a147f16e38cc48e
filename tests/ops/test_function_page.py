"""docs/functions.md says what the definitions do."""

import pytest
from function_page import INTRODUCTION, PAGE, is_slow, parsed, slow_survey, survey
from seeds import in_the_long_run


@pytest.mark.parametrize("is_whole", [False, in_the_long_run(True)])
def test_the_page_is_up_to_date(is_whole):
    text, advice = PAGE.read_text(), "run `make function-page`"
    assert text.startswith(INTRODUCTION), advice
    written = parsed(text)
    slow = slow_survey() if is_whole else {x: row for x, row in written.items() if is_slow(x)}
    assert written == slow | survey(), advice
