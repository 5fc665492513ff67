"""Takes a large picture through several calls one band of lines at a time.

A value that only those calls use is then never whole. It gets a ribbon: a buffer for a few lines,
which stays in the core's cache. Lines that the next band reads again move to the ribbon's start.
With few samples, each thread takes its own part of the picture, and waits for no other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Band, Buffer, Call, Launch, ScheduledProgram, Stage
from convolt.backends.cpu.ir.sizes import Extent, ceil_div
from convolt.backends.cpu.kernels.base import LINE_BYTES
from convolt.backends.cpu.kernels.loop import Access, Loop, Store
from convolt.backends.cpu.plan import Start
from convolt.backends.cpu.schedule.lines import LineWork, Reach, by_lines
from convolt.backends.cpu.target import Target
from convolt.graph import BATCH

_Runs = list[range]
"""The lines that each work does in one band."""


def cut_into_bands(program: ScheduledProgram) -> None:
    target, batch = program.target, program.batch
    uses = Counter(x for launch in program.launches for call in launch.calls for x in call.buffers)
    for section in program.sections[1:]:
        if not isinstance(section, Stage):
            if batch < cost.sharing.STAGED_BATCH:
                section.launches = [*_serial(section.launches, uses, batch, target)]
        elif section.launches and (stage := section.launches[0]).chunk == 1:
            chains = _chains([[call] for call in stage.calls], target, threaded=False)
            groups = (stage.calls[chain] for chain in chains)
            stage.calls = [x for calls in groups for x in _banded(calls, uses, 1, target) or calls]


def _serial(
    launches: list[Launch], uses: Counter[Buffer], batch: int, target: Target
) -> Iterator[Launch]:
    parts = target.cores
    for chain in _chains([launch.calls for launch in launches], target, threaded=True):
        calls = [call for launch in launches[chain] for call in launch.calls]
        if len(launches[chain]) > 1 and (banded := _banded(calls, uses, parts, target)):
            yield Launch(banded, batch, 1, parts)
        else:
            yield from launches[chain]


def _chains(steps: list[list[Call]], target: Target, *, threaded: bool) -> Iterator[slice]:
    """Cut the steps into runs, within each of which large values pass from line to line."""
    works = [[by_lines(call) for call in calls] for calls in steps]
    readers = {x: n for n, calls in enumerate(steps) for call in calls for x in call.inputs}
    start = 0
    while start < len(steps):
        chain: list[LineWork] = []
        end = reach = start
        for number in range(start, len(steps)):
            chain += [work for pieces in works[number] for work in pieces]
            if number > reach or not all(works[number]) or not _may_join(chain, target, threaded):
                break
            written = {x for work in chain for x in work.call.outputs}
            large = {
                x for x in written if cost.bands.is_large(x.bytes.per_sample, target, threaded)
            }
            if any(x in large for call in steps[number] for x in call.inputs):
                end = number
            reach = max((readers.get(x, 0) for x in large), default=0)
        yield slice(start, end + 1)
        start = end + 1


def _may_join(chain: list[LineWork], target: Target, threaded: bool) -> bool:
    """No work may read what is whole only after the last band. Threads cannot share sums."""
    written = {x for work in chain for x in work.call.outputs}
    read = {x for work in chain for x in work.call.inputs}
    whole = {x for work in chain for x, at in _reaches(work) if not at.step}
    fixed = sum(x.bytes.fixed for x in written | read)
    if threaded and any(work.sums for work in chain):
        return False
    return not whole & written & read and cost.bands.holds_weights(fixed, target)


def _reaches(work: LineWork) -> Iterator[tuple[Buffer, Reach]]:
    return zip(work.call.buffers, work.reaches, strict=True)


def _banded(calls: list[Call], uses: Counter[Buffer], parts: int, target: Target) -> list[Call]:
    """The calls for each band of each part of the picture, or none if that does not pay."""
    if len(calls) < 2:
        return []
    works = [work for call in calls for work in by_lines(call)]
    own = Counter(x for call in calls for x in call.buffers)
    passed = {x for call in calls for x in call.outputs} & {
        x for call in calls for x in call.inputs
    }
    inner = [x for x in own if x in passed and own[x] == uses[x] and not x.source]
    moved = sum(x.bytes.per_sample for x in own)
    lines = min(x.lines for x in works if x.call.inputs)
    bands = cost.bands.band_count(moved, lines, parts, target)
    plans = [_plan(works, inner, part, parts, bands) for part in range(parts)]
    extra = sum(
        (sum(len(runs[n]) for plan in plans for runs in plan) - work.lines)
        * work.kernel.multiply_adds.per_sample
        for n, work in enumerate(works)
    )
    kept = sum(x.bytes.per_sample for x in passed)
    if parts * bands < 2 or not cost.bands.pays(extra, kept, target):
        return []
    return [*_calls(works, inner, plans)]


def _plan(
    works: list[LineWork], inner: list[Buffer], part: int, parts: int, bands: int
) -> list[_Runs]:
    """Each work starts at the first line that its part needs, and goes on from band to band."""
    done = [run.start for run in _runs(works, inner, part, parts, None)]
    plan = []
    for band in range(part * bands, (part + 1) * bands):
        plan.append(runs := _runs(works, inner, band, parts * bands, done))
        done = [max(before, run.stop) for before, run in zip(done, runs, strict=True)]
    return plan


def _runs(
    works: list[LineWork], inner: list[Buffer], share: int, shares: int, done: list[int] | None
) -> _Runs:
    """Each work does its share of what outlives the bands, and whatever later works need of it."""
    needs: dict[Buffer, list[range]] = {}
    runs: _Runs = []
    for number, work in reversed(list(enumerate(works))):
        inputs = len(work.call.inputs)
        wanted: list[range] = []
        for buffer, reach in [*_reaches(work)][inputs:]:
            wanted += map(reach.lines, needs.get(buffer, ()))
            if buffer not in inner:
                wanted.append(range(*(work.lines * x // shares for x in (share, share + 1))))
        run = _hull(range(max(x.start, 0), min(x.stop, work.lines)) for x in wanted)
        runs.insert(0, run := range(done[number], run.stop) if done else run)
        for buffer, reach in [*_reaches(work)][:inputs] if run else ():
            needs.setdefault(buffer, []).append(reach.elements(run))
    return runs


def _hull(ranges: Iterable[range]) -> range:
    filled = [x for x in ranges if x] or [range(0)]
    return range(min(x.start for x in filled), max(x.stop for x in filled))


def _held(buffer: Buffer, works: list[LineWork], plan: list[_Runs]) -> list[range]:
    """The elements in a ribbon during each band. They start and end on cache lines."""
    reaches = [(n, at) for n, work in enumerate(works) for x, at in _reaches(work) if x is buffer]
    touched = [[at.elements(runs[n]) for n, at in reaches if runs[n]] for runs in plan]
    grain, held = _grain(buffer), []
    for band in range(len(plan)):
        stop = _hull(x for used in touched[: band + 1] for x in used).stop
        start = min((x.start for used in touched[band:] for x in used), default=stop)
        held.append(range(start // grain * grain, ceil_div(max(start, stop), grain) * grain))
    return held


def _calls(works: list[LineWork], inner: list[Buffer], plans: list[list[_Runs]]) -> Iterator[Call]:
    held = {x: [_held(x, works, plan) for plan in plans] for x in inner}
    sizes = {x: max(len(band) for part in held[x] for band in part) for x in inner}
    ribbons = {x: Buffer((BATCH, sizes[x]), x.dtype) for x in inner}
    most = [max(len(runs[n]) for plan in plans for runs in plan) for n in range(len(works))]
    for part, plan in enumerate(plans):
        for band, runs in enumerate(plan):
            for x in inner if band else ():
                before, now = held[x][part][band - 1 : band + 1]
                if before.start < now.start < before.stop:
                    yield _shift(
                        ribbons[x], now.start - before.start, before.stop - now.start, part
                    )
            for work, run, longest in zip(works, runs, most, strict=True):
                if not run:
                    continue
                origins = [held[x][part][band].start if x in held else 0 for x in work.call.buffers]
                pairs = list(zip(work.reaches, origins, strict=True))
                yield Call(
                    work.kernel,
                    [ribbons.get(x, x) for x in work.call.inputs],
                    [ribbons.get(x, x) for x in work.call.outputs],
                    work.call.label,
                    band=Band(
                        part,
                        len(run),
                        longest,
                        [run.start * reach.step - origin for reach, origin in pairs],
                        [reach.elements(run).stop - origin for reach, origin in pairs],
                        Start.NEVER if run.start else Start(work.sums == {True}),
                    ),
                )


def _shift(ribbon: Buffer, distance: int, count: int, part: int) -> Call:
    """Moves the elements that the next band needs too, to the start."""
    grain = _grain(ribbon)
    source, target = (Access(buffer, 0, (grain, 1)) for buffer in (0, 1))
    copy = Loop((Extent(0, 1), Extent(grain)), (source,), (Store(0, target),))
    band = Band(part, count // grain, 1, [distance, 0], [distance + count, count], Start.NEVER)
    return Call(copy, [ribbon], [ribbon], "", band=band)


def _grain(buffer: Buffer) -> int:
    return LINE_BYTES // buffer.element_bytes
