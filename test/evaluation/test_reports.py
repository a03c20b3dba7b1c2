from sem_nerf_ros.evaluation import reports


def test_markdown_syntax_is_escaped():
    assert reports.escape_markdown("a|b <i>\n*room_0*") == r"a\|b \<i\> \*room_0\*"
