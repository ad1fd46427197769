"""Finds the columns that are named as a latitude and its longitude."""

import re
from collections.abc import Callable, Sequence

_LATITUDE = re.compile("lat+itud(?:ine|e)?|lat|breitengrad|breedtegraad|широта|[纬緯]度|위도")
_LONGITUDE = re.compile("longt?itud(?:ine|e)?|long?|lng|l(?:ä|ae)ngengrad|lengtegraad|долгота|[经經経]度|경도")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+")
_DEGREE_WORDS = re.compile("deg(?:rees?)?|dd|decimal|north|east|[nexy]")
# Such a pair holds no degrees, or no place: "lat_error", "delta_lat", or a car's lateral and longitudinal "lat_accel".
_OTHER_QUANTITIES = re.compile(
    "rad(?:ians?)?|sin|cos|err(?:or)?|st?d|sigma|diff|delta|offset|acc(?:el.*|uracy)?|vel(?:ocity)?|speed|force|g"
    "|scaled|norm(?:ali[sz]ed)?"
)
_MAX_NAME_LETTERS = 100


def pair_coordinates(names: Sequence[str]) -> list[tuple[int, int]]:
    """Return the index of each latitude and its longitude. Their names are otherwise the same, but for units."""
    if not _LONGITUDE.search(" ".join(names).casefold()):
        return []
    words = {
        index: [word.casefold() for word in _WORD.findall(name)]
        for index, name in enumerate(names)
        if len(name) <= _MAX_NAME_LETTERS
    }
    words = {index: each for index, each in words.items() if not any(map(_OTHER_QUANTITIES.fullmatch, each))}
    # The first round tells "lat_x" and "lon_x" from "lat_y" and "lon_y". The second pairs "lat_y" with "lon_x".
    pairs = _match(words, lambda _: True) + _match(words, lambda word: not _DEGREE_WORDS.fullmatch(word))
    return sorted(pairs)


def _match(words: dict[int, list[str]], matters: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Pair the names that differ only by the coordinate, and remove them from `words`."""
    texts, pairs = {index: "".join(filter(matters, each)) for index, each in words.items()}, []
    longitudes = {stem: index for index, text in texts.items() for stem in _list_stems(_LONGITUDE, text)}
    for latitude, text in texts.items():
        for longitude in map(longitudes.get, _list_stems(_LATITUDE, text)):
            if latitude in words and longitude is not None and longitude in words:
                pairs.append((latitude, longitude))
                del words[latitude], words[longitude]
    return pairs


def _list_stems(coordinate: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    return [(text[: found.start()], text[found.end() :]) for found in coordinate.finditer(text)]
