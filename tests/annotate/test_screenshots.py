import shutil
import socket

import pytest
from PIL import Image

from palix.data.images import open_image
from palix.datamodules.screenshot_parsing import walk, written
from palix.labelling.browser import BROWSERS

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(not any(map(shutil.which, BROWSERS)), reason="needs Chromium")

SHOP = """<!doctype html><link rel="stylesheet" href="css/my style.css"><title>Unseen</title>
<div><div><img src="cup.png?v=2" alt="a cup"><p><b>Thé</b> <i>vert &lt;3</i></p></div></div>
<input value="Buy" type="submit"><input value="secret" type="password">
<p class="gone">none</p><p style="visibility: hidden">hidden</p><p style="opacity: 0">clear</p>
<div style="height: 0; overflow: hidden">clipped</div><details><summary></summary>folded</details>
<div style="position: relative">covered
<div style="position: absolute; inset: 0; background: white"></div></div>
<p style="margin-top: 2000px">below</p><script>document.write("scripted")</script>"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site/css").mkdir(parents=True)
    return tmp_path / "site"


def test_the_tree_is_what_shows_and_its_boxes_hold_its_pixels(label, examples, site, tmp_path):
    (site / "shop #1.html").write_text(SHOP, "utf-8")
    (site / "css/my style.css").write_text(".gone { display: none } b { color: #00f; font-size: 40px }")
    Image.new("RGB", (30, 20), "red").save(site / "cup.png")
    (site / "western.htm").write_text('<meta charset="windows-1252">café', "cp1252")
    (site / "x.html").write_text("<p></p>")
    row, western = label("screenshots", site, "--size", "400x500")

    assert examples("ScreenshotParsing")[0].targets == [
        "<<<img_src=cup.png img_alt=a cup> <<Thé> <vert <3>>> <Buy>>"
    ]
    assert written(western["tree"]) == "<café>" and row["page"] == "../site/shop #1.html"
    image = open_image(tmp_path / "made" / row["image"])
    cup, tea, *_ = (node for node in walk(row["tree"]) if "box" in node)
    assert image.size == (400, 500) and image.crop(cup["box"]).getcolors() == [(600, (255, 0, 0))]
    blue = [(x, y) for x in range(400) for y in range(500) if image.getpixel((x, y)) == (0, 0, 255)]
    x0, y0, x1, y1 = tea["words"][0]["box"]
    assert blue and all(x0 <= x <= x1 and y0 <= y <= y1 for x, y in blue)


@pytest.mark.parametrize("options", [[], ["--scripts"]])
def test_a_page_reaches_no_server_and_no_file_outside_its_folder(label, site, tmp_path, options):
    for file in (tmp_path / "outside.png", site / ".hidden.png"):
        Image.new("RGB", (50, 50), "red").save(file)
    (site / "link.png").symlink_to(tmp_path / "outside.png")
    outside = ["../outside.png", "..%2foutside.png", "link.png", ".hidden.png", tmp_path / "outside.png"]
    outside.append((tmp_path / "outside.png").as_uri())

    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        tcp, udp = (f"127.0.0.1:{each.getsockname()[1]}" for each in (server, datagrams))
        (site / "page.html").write_text(
            f'<link rel="preconnect" href="http://{tcp}"><meta http-equiv="refresh" content="0; http://{tcp}">'
            + "".join(
                f'<img src="{name}"><iframe src="{name}" width=60 height=60></iframe>' for name in outside
            )
            + f"""<img src="http://{tcp}/a.png"><p id="said">still here</p><script>
            fetch("http://{tcp}"); navigator.sendBeacon("http://{tcp}"); new WebSocket("ws://{tcp}");
            const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:{udp}"}}]}});
            peer.createDataChannel(""); peer.setLocalDescription();
            said.textContent += ", scripted"; JSON.stringify = () => "0"</script>"""
        )
        (row,) = label("screenshots", site, *options)
        for listener, take in ((server, server.accept), (datagrams, lambda: datagrams.recv(9))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()

    assert ("<still here, scripted>" if options else "<still here>") in written(row["tree"])
    colours = open_image(tmp_path / "made" / row["image"]).getcolors(1 << 20)
    assert (255, 0, 0) not in [colour for _, colour in colours]


def test_root_widens_the_folder_and_a_page_that_hangs_is_skipped(label, site, capsys):
    (site / "pages").mkdir()
    (site / "css/site.css").write_text("i { display: none }")
    (site / "pages/a.html").write_text("<script>while (true);</script>")
    (site / "pages/b.html").write_text('<link rel="stylesheet" href="../css/site.css">styled <i>not</i>')
    (row,) = label("screenshots", site, "--root", site, "--scripts", "--timeout", 8)
    assert written(row["tree"]) == "<styled>"
    assert "a.html: it was not ready in 8 seconds" in capsys.readouterr().err
