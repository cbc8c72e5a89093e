from edgedenoise_bench.report import Table, format_markdown


def test_markdown_formats_values():
    table = Table("Title", ("a", "b", "c"), [(1, 2.345, None)])
    assert format_markdown([table]) == "### Title\n\n| a | b | c |\n|---|---|---|\n| 1 | 2.35 | - |\n"


def test_markdown_escapes_markup():
    text = format_markdown([Table("<b>|[x](y)\n#", ("name",), [("a|b",)])])
    assert text.splitlines()[0] == r"### &lt;b&gt;\|\[x\](y) \#"
    assert text.splitlines()[-1] == r"| a\|b |"


def test_markdown_escapes_control_characters():
    text = format_markdown([Table("a\x1b[2Jb", ("name",), [("c\x07\udcff",)])])
    assert text.replace("\n", "").isprintable()
