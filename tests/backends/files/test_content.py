import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types


@given(st.text())
def test_text_comes_back_exactly_and_once(new_site, text):
    site = new_site()
    site.call("write_file", path="a.txt", content=text)
    assert (site.root / "a.txt").read_bytes() == text.encode()
    assert site.call("read_file", path="a.txt") == {"content": [{"type": "text", "text": text}]}


def test_what_is_not_text_is_refused(site):
    site.put("a.txt", "한글".encode("cp949"))
    assert "Use read_asset" in site.refusal("read_file", path="a.txt")
    assert "surrogate" in site.refusal("write_file", path="a.txt", content="a\ud800")


def test_white_space_in_base64_is_ignored(site):
    content = bytes(range(256))
    site.call("write_asset", path="a.png", content=" \t\r\f\v" + base64.encodebytes(content).decode())
    assert (site.root / "a.png").read_bytes() == content


@pytest.mark.parametrize("text", ["QQ", "QQ=", "QUJD=", "QUJD====", "QQ==QQ==", "=", "-_-_", "QUJD\xa0", "data:,QUJD"])
def test_base64_is_strict(site, text):
    assert site.refusal("write_asset", path="a.png", content=text).startswith("INVALID_BASE64")


@pytest.mark.parametrize(
    ("path", "kind", "media_type"),
    [
        ("a.PNG", "image", "image/png"),
        ("a.webp", "image", "image/webp"),
        ("a.mp3", "audio", "audio/mpeg"),
        ("a.svg", "resource", "image/svg+xml"),
        ("글 꼴.woff2", "resource", "font/woff2"),
        ("a.pdf", "resource", "application/pdf"),
        ("a.mp4", "resource", "video/mp4"),
        ("a", "resource", "application/octet-stream"),
    ],
)
def test_an_asset_comes_with_its_media_type(site, path, kind, media_type):
    site.call("upload_files", files=[{"path": path, "content": "/wAB"}])
    (block,) = types.CallToolResult.model_validate(site.call("read_asset", path=path)).content
    found = (block.resource.mime_type, block.resource.blob) if kind == "resource" else (block.mime_type, block.data)
    assert (block.type, *found) == (kind, media_type, "/wAB")
