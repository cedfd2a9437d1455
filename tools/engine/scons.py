"""Runs a graph of steps with SCons."""

import atexit
import functools
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from SCons import Script
from SCons.Errors import UserError

from tools.errors import BuildError
from tools.paths import BUILD_COMMAND, INSTALLED, PACKAGE_DATA, shown
from tools.spec import repeats

from . import labels, out_folder, store, urls, verdicts
from .cache import key_of
from .graph import Graph, Library, Step
from .journal import SETTINGS, Journal
from .options import Options
from .rules import MANIFEST
from .usage import USAGE

# It is ignored by default, so a late one does no harm.
_WAKE_UP = signal.SIGURG
_MAIN_THREAD = threading.get_ident()


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (BuildError, OSError) as error:
        print(f"{BUILD_COMMAND}: *** {error}", file=sys.stderr)
        sys.exit(2)


def read_options() -> Options:
    urls.refuse_misplaced([*os.environ.get("SCONSFLAGS", "").split(), *sys.argv[1:]])
    if Script.GetOption("help"):
        print(USAGE, end="")
        sys.exit(0)
    return Options(Script.ARGUMENTS, Script.COMMAND_LINE_TARGETS, Path(Script.GetLaunchDir()))


def _say(verb: str, label: str, *details: str) -> None:
    if not Script.GetOption("silent"):
        # One write, so that the lines of two jobs do not mix.
        sys.stdout.write("\n         ".join([f"{verb:8} {label}", *details]) + "\n")


@functools.cache
def _digest_of(path: Path) -> str:
    """Of a file that is final: a source, or the output of a step that is done."""
    return store.digest(path.read_bytes())


@functools.cache
def _is_as_built(target: Any) -> bool:
    """SCons trusts its records of an output, but a build that is killed writes outputs and no records."""
    recorded = getattr(target.get_stored_info().ninfo, "csig", None)
    return bool(target.exists() and recorded == store.digest(Path(target.abspath).read_bytes()))


def _has_changed(dependency: Any, target: Any, earlier: Any, repo_node: Any = None) -> bool:
    return dependency.get_csig() != getattr(earlier, "csig", None) or not _is_as_built(target)


def _perform(target: Any, source: Any, env: Any) -> None:
    # Ctrl-C may land in a job's thread. Only the main one runs handlers, and it sleeps until all jobs end.
    signal.pthread_kill(_MAIN_THREAD, _WAKE_UP)
    try:
        target[0].attributes.perform()
    except BuildError as error:
        raise UserError(str(error)) from None


def _announce(target: Any, source: Any, env: Any) -> None:
    """For a dry run. In a real one, a step knows best whether the cache had it."""
    if Script.GetOption("no_exec"):
        _say(*target[0].attributes.announcement)


def _run(graph: Graph, options: Options, journal: Journal, step: Step) -> None:
    settings = store.digest(step.settings.encode())
    read = {shown(path): _digest_of(path) for path in (*step.origins(), *step.inputs)}
    details = [f"because {reason}" for reason in journal.record(step.label, read | {SETTINGS: settings})]
    key = key_of(step, _digest_of)
    content = options.cache.get(key) if step.cached else None
    if step.command and content is None:
        details.append(shlex.join(step.command))
    _say(step.verb if content is None else "cached", step.label, *(details if options.verbose else ()))
    # The manifest is made last, and a package uses no library that lacks one.
    for library in graph.libraries:
        if library.folder in step.output.parents[:2]:
            (library.folder / MANIFEST).unlink(missing_ok=True)
    if content is None:
        content = step.make()
        # An input that was saved meanwhile would put the wrong result under this key.
        if any(store.digest(path.read_bytes()) != _digest_of(path) for path in step.inputs):
            raise BuildError(f"an input changed during the build; run {BUILD_COMMAND} again")
        if step.cached:
            options.cache.put(key, content)
    store.write(step.output, content)


def _checks_asked_for(graph: Graph, options: Options) -> list[Step]:
    if not options.tests:
        return [step for label in options.labels for step in graph.find(label) if step.verb == labels.TEST]
    checks = [step for label in options.labels or ["//..."] for step in graph.checks_of(label)]
    silent = [arch for arch in options.architectures if arch not in options.catalog.machines]
    lacking = f"no machine.yaml says how to run {' or '.join(silent)}"
    if not checks:
        cause = lacking if silent else "it holds no tiles"
        raise BuildError(f"{' '.join([labels.TEST, *options.labels])}: nothing to run; {cause}")
    if silent:
        _say(verdicts.NOT_RUN, lacking)
    return checks


def _report(checks: list[Step], options: Options) -> None:
    found = verdicts.by_library(step.output for step in checks)
    if not Script.GetOption("silent"):
        for library, its_own in found.items():
            print(*verdicts.summary(library, its_own, verbose=bool(options.verbose)), sep="\n", flush=True)
    if complaints := [line for each in found.items() for line in verdicts.complaints(*each)]:
        print(*complaints, sep="\n", file=sys.stderr)
        raise BuildError("not every tile passed")


def _say_how_to_use(graph: Graph) -> None:
    finished = [library.folder.name for library in graph.libraries if (library.folder / MANIFEST).exists()]
    if finished and not Script.Main.exit_status:
        setting = f"TILEWRIGHT_LIBRARY={shlex.quote(str(graph.out))}"
        print(f"Built {', '.join(finished)}. To have Tilewright use the result:\n  export {setting}")


def build(graph: Graph, options: Options) -> None:
    goals = {label: graph.find(label) for label in options.labels}
    checks = _checks_asked_for(graph, options)
    out_folder.refuse_foreign_folders(options)
    if options.specs and not Script.GetOption("silent"):
        notes = repeats.notes(options.catalog, options.architectures, options.catalog.specs)
        sys.stderr.writelines(f"{note}\n" for note in (*repeats.notes_on_names(options.catalog), *notes))
    if not (Script.GetOption("no_exec") or Script.GetOption("question")):
        out_folder.take_turn(options.out)
        out_folder.remove_stale(graph, options)
        for path, content in graph.rendered_texts.items():
            store.write(path, content)
        if not Script.GetOption("clean"):
            out_folder.mark_as_begun(graph, goals.values())
            if INSTALLED and not Script.GetOption("silent"):
                atexit.register(_say_how_to_use, graph)
    Script.SetOption("hash_format", "sha256")
    Script.SetOption("max_drift", -1)
    Script.SetOption("num_jobs", os.cpu_count() or 1)
    Script.SetOption("no_progress", True)
    # The graph knows every header already, so SCons need not scan for them.
    env = Script.DefaultEnvironment(tools=[], SCANNERS=[])
    env.SConsignFile(str(options.out / ".sconsign").replace("$", "$$"))
    env.Decider(_has_changed)
    builder = Script.Builder(action=Script.Action(_perform, strfunction=_announce))
    node = functools.cache(lambda path: env.fs.File(str(path)))

    def declare(output: Path, sources: list[Any], perform: Any, verb: str, label: str) -> Any:
        target = builder(env, node(output), sources)[0]
        target.attributes.perform, target.attributes.announcement = perform, (verb, label)
        # Each is replaced in one step, so SCons need not delete it first.
        target.set_precious()
        return target

    def embed(library: Library) -> Any:
        folder, label = PACKAGE_DATA / library.folder.name, library.embed_label
        files = {step.output.relative_to(library.folder): step.output for step in library.shipped}

        def perform() -> None:
            _say("embed", label)
            store.replace_folder(folder, files)

        target = declare(folder / MANIFEST, [*map(node, files.values())], perform, "embed", label)
        if not store.holds_exactly(folder, files):
            env.AlwaysBuild(target)
        env.Clean(target, env.fs.Dir(str(folder)))
        return target

    signal.signal(_WAKE_UP, lambda *_: None)
    journal = Journal(options.out)
    atexit.register(journal.save)
    run = functools.partial(_run, graph, options, journal)
    for step in graph.steps.values():
        sources = [*map(node, step.inputs), env.Value(store.digest(step.settings.encode()))]
        target = declare(step.output, sources, functools.partial(run, step), step.verb, step.label)
        if step.after:
            env.Requires(target, [*map(node, step.after)])
        if step.is_due:
            env.AlwaysBuild(target)
    embedded = {library.embed_label: embed(library) for library in graph.libraries if options.embeds}
    for label, steps in goals.items():
        copies = (embedded[name] for name in graph.matching(label) if name in embedded)
        env.Alias(label, [*(node(step.output) for step in steps), *copies])
    if checks:
        report = Script.Action(_perform, strfunction=lambda *_: None)
        first = [*(node(step.output) for step in checks), *(env.Alias(label)[0] for label in goals)]
        tested = env.AlwaysBuild(env.Alias(labels.TEST, first, report))[0]
        tested.attributes.perform = functools.partial(_report, checks, options)
        Script.BUILD_TARGETS[:] = [labels.TEST]
    built = (node(step.output) for step in graph.steps.values() if not step.only_for_tests)
    Script.Default(env.Alias("everything", [*built, *embedded.values()]))
