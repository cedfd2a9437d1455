"""The build's options, given as `name=value`."""

import platform
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tools.errors import BuildError, suggest
from tools.paths import DEFAULT_OUT, EMBEDS_BY_DEFAULT, INSTALLED
from tools.spec import migration
from tools.spec.specs import Catalog

from . import labels, urls
from .cache import Cache, FolderCache, NoCache
from .embedded import EmbeddedFirst

_LEAVES_PACKAGE = ", and leave the package's data alone" if EMBEDS_BY_DEFAULT else ""
HELP = f"""\
  arch=LIST    architectures to build, or all (default: the host's, or those of the labels)
  specs=DIRS   add the specs, types and instruction sets under these folders
  types=LIST   build only these products, such as f32f32f32,s8s8s32
  isas=LIST    build only these instruction sets, beside the generic one
  cache=DIR    share results with other builds through this folder, or through a Bazel cache at an http(s) URL
  out=DIR      build there and not in {DEFAULT_OUT.name}/{_LEAVES_PACKAGE}
  clang=PATH   use this clang in place of the pinned one
  verbose=1    print each clang command, and why each step runs"""
_NAMES = [line.partition("=")[0].strip() for line in HELP.splitlines()]
_SWITCH = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def settings_among(words: Iterable[str]) -> dict[str, str]:
    """The options of a command line. Of two with one name, the later holds."""
    parts = (word.partition("=") for word in words)
    return {name: value for name, sign, value in parts if sign and name.isalpha()}


class Options:
    """`goals` are labels, patterns and the word `test`. Relative paths start at `working_folder`."""

    def __init__(self, given: Mapping[str, str], goals: Sequence[str] = (), working_folder: Path = Path()):
        if unknown := [name for name in given if name not in _NAMES]:
            raise BuildError(f"{unknown[0]}=: unknown option; {suggest(unknown[0], _NAMES)}")
        self._values = values = dict.fromkeys(_NAMES, "") | dict(given)
        self._working_folder = working_folder.absolute()
        self.labels, self.tests = [goal for goal in goals if goal != labels.TEST], labels.TEST in goals
        # Only then does the graph need the checks, which would slow down every build.
        self.has_checks = self.tests or any(labels.TEST_SUFFIX in goal for goal in goals)
        self.cache: Cache = EmbeddedFirst(self._cache()) if INSTALLED else self._cache()
        self.out = self._folder("out") or self._working_folder / DEFAULT_OUT
        self.embeds = EMBEDS_BY_DEFAULT and not values["out"]
        self.specs = [self._path(folder).resolve() for folder in _words(values["specs"])]
        self.catalog = Catalog(self.specs)
        self.architectures = self._architectures()
        self.types = self._among(self.catalog.every_product, "types", _words(values["types"].lower()))
        sets = {isa for arch in self.architectures for isa in self.catalog.instruction_sets(arch)}
        isas = [migration.instruction_set(isa, sets) for isa in _words(values["isas"].lower())]
        self.isas = self._among(sets, "isas", isas)
        self.verbose = _SWITCH.get(values["verbose"].lower() or "0")
        if self.verbose is None:
            raise BuildError(f"verbose={values['verbose']}: use 1 or 0")
        self.clang = str(self._path(values["clang"])) if "/" in values["clang"] else values["clang"]

    def _path(self, text: str) -> Path:
        try:
            return self._working_folder / Path(text).expanduser()
        except RuntimeError:
            raise BuildError(f"{text}: no such user's home folder; write the path in full") from None

    def _folder(self, name: str) -> Path | None:
        text = self._values[name]
        if self._path(text).is_file():
            raise BuildError(f"{name}={text}: is a file; name a folder")
        return self._path(text).resolve() if text else None

    def _cache(self) -> Cache:
        if urls.is_url(self._values["cache"]):
            # Only such a build pays for importing http and ssl.
            from .http_cache import HttpCache

            return HttpCache(self._values["cache"])
        folder = self._folder("cache")
        return FolderCache(folder) if folder else NoCache()

    def _among(self, choices: Collection[str], name: str, words: list[str]) -> list[str]:
        for word in words:
            if word not in choices:
                raise BuildError(f"{name}={self._values[name]}: {word} is unknown; {suggest(word, choices)}")
        return words

    def _architectures(self) -> list[str]:
        known, spellings, text = self.catalog.architectures, self.catalog.spellings, self._values["arch"]
        words = _words(text.lower())
        takes_all = "all" in words or (not words and any(map(labels.spans_architectures, self.labels)))
        # Each name, and where it was given.
        asked = dict.fromkeys(known if takes_all else words, f"arch={text}")
        for label in self.labels:
            if (name := labels.architecture_of(label)) is not None:
                asked.setdefault(name, label)
        asked = asked or {platform.machine().lower(): "arch= (the host's)"}
        for word, place in asked.items():
            if word not in spellings:
                raise BuildError(f"{place}: no architecture is called {word}; {suggest(word, known)}")
        return list(dict.fromkeys(spellings[word] for word in asked))
