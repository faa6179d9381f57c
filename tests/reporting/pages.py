"""Reads an HTML page back."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.plots = [], set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        if address := attributes.get("src") or attributes.get("href"):
            kind, _, content = address.partition(",")
            assert kind == "data:image/svg+xml;base64", "the page must need no other file"
            svg = ElementTree.fromstring(base64.b64decode(content))
            self.plots.append((attributes["alt"], [text.text for text in svg.findall(".//{*}text")]))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def text(self):
        return " ".join(self.texts)
