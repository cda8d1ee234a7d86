"""A report as its reader would find it: words, tables, and the words in its pictures."""

import base64
from collections import defaultdict
from html.parser import HTMLParser
from xml.etree import ElementTree

import dcv


class Page(HTMLParser):
    """Each attribute is by the id of the section."""

    def __init__(self, path):
        super().__init__()
        self.text, self.rows = defaultdict(str), defaultdict(list)
        self.pictures = defaultdict(dict)
        self._section, self._in_cell = None, False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self._section = attributes.get("id", self._section)
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(attributes["src"].partition(",")[2]))
            words = ["".join(text.itertext()) for text in svg.findall(".//{*}text")]
            self.pictures[self._section].setdefault(attributes["alt"], []).extend(words)
        elif tag == "tr":
            self.rows[self._section].append([])
        elif tag in ("td", "th"):
            self.rows[self._section][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        self.text[self._section] += data
        if self._in_cell:
            self.rows[self._section][-1][-1] += data

    def column(self, section, heading):
        headings, *rows = self.rows[section]
        return [row[headings.index(heading)] for row in rows if row != headings]

    def numbers(self, section, heading):
        cells = self.column(section, heading)
        return [float(cell.replace("−", "-").replace(",", "")) for cell in cells]


def page_of(result, folder):
    dcv.report(result, folder / "report.html")
    return Page(folder / "report.html")


def labels(texts):
    return [text.get_text() for text in texts]
