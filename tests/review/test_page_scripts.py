"""The page's scripts share one scope, in which a second function silently replaces the first."""

import re
from collections import Counter

import pytest

from normscope.review.page_html import page_script

pytestmark = pytest.mark.plain


def test_each_global_name_is_declared_once_and_is_used():
    script = re.sub(r"(?m)(^|\s)// .*", "", page_script())
    declared = Counter(re.findall(r"(?m)^(?:async function|function|const|let) (\w+)", script))
    words = Counter(re.findall(r"\w+", script))
    assert len(declared) > 100
    assert [name for name, count in declared.items() if count > 1 or words[name] < 2] == []
