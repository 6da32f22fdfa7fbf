"""White invoices from one template, which a perceptual hash cannot tell apart."""

import random

from PIL import Image, ImageDraw, ImageFont

GOODS = ("Paper", "Toner", "Staples", "Envelopes", "Binders", "Pencils", "Labels", "Folders")


def invoice(seed, size=(850, 1100), letters=16):
    """Only its number, its goods and its amounts are its own."""
    rng, page = random.Random(seed), Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(letters)
    pen.text((60, 50), "INVOICE", "black", ImageFont.load_default(48))
    pen.text((60, 130), f"Office Supplies Ltd\n12 Mill Road\nNumber {rng.randrange(10**5):05}", "black", font)
    pen.rectangle((60, 260, size[0] - 60, 480), outline="black", width=2)
    for line, name in enumerate(rng.sample(GOODS, 4)):
        pen.text((80, 285 + 45 * line), name, "black", font)
        pen.text((size[0] - 180, 285 + 45 * line), f"{rng.uniform(100, 999):.2f}", "black", font)
    pen.text((60, size[1] - 90), "Payment is due within 30 days.", "black", font)
    return page
