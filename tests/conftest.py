import pytest

pytest.register_assert_rewrite("cases", "program", "trees")
