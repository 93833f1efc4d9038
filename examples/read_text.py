"""Reads a line of text from a picture with a saved PaddleOCR recogniser, compiled for any width.

    python examples/read_text.py ch_PP-OCRv4_rec_infer ppocr_keys_v1.txt line.png

PaddleOCR publishes the model's folder and its alphabet. Without a picture, one is drawn.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import crossfx

HEIGHT = 48

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", help="the folder with inference.pdmodel or inference.json")
parser.add_argument("alphabet", type=Path, help="the model's characters, one a line")
parser.add_argument("pictures", nargs="*", type=Image.open, help="each of one line of text")
arguments = parser.parse_args()

recogniser = crossfx.compile(crossfx.load(arguments.model))
# The model's first class is the blank of CTC, and its last is the space.
alphabet = ["", *arguments.alphabet.read_text("utf-8").splitlines(), " "]


def read(picture):
    width = max(round(picture.width * HEIGHT / picture.height), HEIGHT)
    rgb = np.asarray(picture.convert("RGB").resize((width, HEIGHT)), np.float32)
    bgr = rgb.transpose(2, 0, 1)[None, ::-1] / 127.5 - 1
    classes = recogniser(bgr)[0].argmax(-1)
    return "".join(alphabet[index] for index, _ in itertools.groupby(classes)).strip()


def draw(text):
    font = ImageFont.load_default(32)
    picture = Image.new("RGB", (int(font.getlength(text)) + 16, HEIGHT), "white")
    ImageDraw.Draw(picture).text((8, 4), text, "black", font)
    return picture


for picture in arguments.pictures or [draw("Platform 9"), draw("The last train leaves at 23:40")]:
    print(f"{picture.width} pixels wide: {read(picture)}")
