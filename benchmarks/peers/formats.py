"""Message readers for the peers. Each handles one format and reads only the required fields."""

import re
from collections.abc import Callable

import msgspec

from . import libraries


class Story(msgspec.Struct, gc=False):
    id: str
    title: str = ""
    body: str = ""


Reader = Callable[[bytes], Story]


def create_json_reader() -> Reader:
    return msgspec.json.Decoder(Story).decode


def create_post_reader() -> Reader:
    decode, strip_tags = create_json_reader(), re.compile("<[^>]*>").sub

    def read_story(value: bytes) -> Story:
        story = decode(value)
        story.body = strip_tags(" ", story.body)
        return story

    return read_story


def create_resiliparse_reader() -> Reader:
    libraries.add_to_path("resiliparse")
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    def read_story(value: bytes) -> Story:
        page = HTMLTree.parse_from_bytes(value)
        return Story("", page.title, extract_plain_text(page, main_content=True))

    return read_story


def create_turbohtml_reader() -> Reader:
    from turbohtml import parse

    return lambda value: Story("", "", parse(value.decode()).main_text())


def create_ninjs_reader() -> Reader:
    class Text(msgspec.Struct, gc=False):
        value: str

    class Item(msgspec.Struct, gc=False):
        uri: str
        headlines: list[Text]
        bodies: list[Text]

    decode = msgspec.json.Decoder(Item).decode

    def read_story(value: bytes) -> Story:
        item = decode(value)
        return Story(item.uri, item.headlines[0].value, item.bodies[0].value)

    return read_story


def create_newsml_reader() -> Reader:
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False)

    def read_story(value: bytes) -> Story:
        item = etree.fromstring(value, parser)
        body = " ".join(item.find("{*}contentSet").itertext())
        return Story(item.get("guid"), item.findtext("{*}contentMeta/{*}headline"), body)

    return read_story


READER_FACTORIES = {
    "json": create_json_reader,
    "post": create_post_reader,
    "resiliparse": create_resiliparse_reader,
    "turbohtml": create_turbohtml_reader,
    "ninjs": create_ninjs_reader,
    "newsml": create_newsml_reader,
}
