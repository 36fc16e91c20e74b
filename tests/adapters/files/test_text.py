import pytest

from steadybeam.adapters.files.text import read_text
from steadybeam.core.errors import SteadybeamError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "latin-1"])
@pytest.mark.parametrize(
    "text", ["", "é", "±°µ", "Ø ±±±± ²²", "size (cm²)\n25\n", "Müller;1\nMöller;2\n", "# coding: cp1252\nü"]
)
def test_short_texts_keep_every_character(tmp_path, text, encoding):
    (path := tmp_path / "text").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("content", [b"PK\3\4\0\0", b"\x81\x8d\x90", "no mark".encode("utf-16-le")])
def test_what_is_not_text_is_refused(tmp_path, content):
    (path := tmp_path / "text").write_bytes(content)
    with pytest.raises(SteadybeamError, match=r"is not text .* Save it as UTF-8"):
        read_text(path)
