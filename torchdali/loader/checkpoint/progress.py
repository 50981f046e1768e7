"""How far an epoch has come, counted in the batches that the caller has been given."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchdali.loader.checkpoint.generators import States
from torchdali.loader.job import Mark

_MOST_HELD = 2  # by a framework: one batch fetched early, and one whose step is unfinished


class Tally(NamedTuple):
    """The counts that `on_error` has to remember."""

    seen: int = 0
    bad: int = 0
    spare: int | None = None  # the batch whose first good sample stands in for a wholly bad one


class Position(NamedTuple):
    """A place between two batches of an epoch."""

    batches: int = 0  # one more than the highest number among those given
    missing: tuple[int, ...] = ()  # lower numbers, which `in_order=False` leaves for later
    tally: Tally = Tally()
    # Of an iterable dataset: each stream's batches so far, and its own state after those.
    rounds: tuple[int, ...] = ()
    cursors: tuple[Any, ...] = ()
    ended: tuple[int, ...] = ()
    # By worker, its global generators after its last batch, or None while they are as seeded.
    generators: tuple[States | None, ...] = ()
    before: States | None = None  # without workers, this process's before the last batch


class Drawn(NamedTuple):
    """What has been taken from the sampler, which is usually ahead of the position."""

    draws: int = 0  # including any that failed, or found the end
    checksum: int = 0  # of all their indices
    batches: int = 0
    samples: int = 0
    ended: bool = False


@dataclasses.dataclass
class Progress:
    """All that is needed to take an epoch up again: how it began, and where it stands."""

    epoch: int
    stated: list[int | None]  # `set_epoch`'s, then each sampler's, before sampling began
    seed: int
    seeded_early: bool
    workers: int
    generators: States  # before sampling began
    position: Position = dataclasses.field(default_factory=Position)
    drawn: Drawn | None = None
    last_checksum: int | None = None  # of the last batch's indices, in states that lack `drawn`
    # The global generators before each of the next batches, which had been fetched but not used.
    held: list[States] = dataclasses.field(default_factory=list)
    samplers: States = dataclasses.field(default_factory=dict)  # their own, before sampling began


class Tracker:
    """Passes batches to the caller, and knows at every instant which of them have got there.

    A batch waits in a list, and counts as given once the list is empty. The iterator takes it out
    without running any Python, so no interrupt can fall between counting it and returning it.
    """

    def __init__(self, progress: Progress, in_order: bool) -> None:
        self.start = progress
        self.drawn = Drawn()
        self._in_order = in_order
        self._arrived: deque[Mark] = deque()  # of streams' batches
        # That list, and the positions before and after it is emptied. None is the epoch's end.
        self._offer: tuple[list[Any], Position, Position | None]
        self._offer = [], progress.position, progress.position

    @property
    def position(self) -> Position:
        waiting, before, after = self._offer
        return before if waiting or after is None else after

    @property
    def has_ended(self) -> bool:
        """Whether the caller has been told that there are no more batches."""
        return self._offer[2] is None and not self._offer[0]

    def progress(self, position: Position | None = None) -> Progress:
        position, (waiting, _, after) = position or self.position, self._offer
        held = [after.before] if waiting and after and after.before else []  # after an interrupt
        drawn = None if position.rounds else self.drawn
        return dataclasses.replace(
            self.start, position=position, drawn=drawn, last_checksum=None, held=held
        )

    def arrive(self, mark: Mark) -> None:
        """Notes a fetched batch, which may yet be left out or raise."""
        if self.start.position.rounds:
            self._arrived.append(mark)

    def forget_arrivals(self) -> None:
        self._arrived.clear()

    def offer(self, batch: Any, mark: Mark, tally: Tally) -> None:
        """A batch that has raised or was left out counts once a later one is given."""
        now = self.position
        if now.rounds:
            after = self._after_streams(now, mark, tally)
        elif mark.number < now.batches:
            after = Position(now.batches, tuple(n for n in now.missing if n != mark.number), tally)
        else:
            passed = () if self._in_order else tuple(range(now.batches, mark.number))
            after = Position(mark.number + 1, now.missing + passed, tally)
        states = now.generators
        if mark.generators and states:
            states = (*states[: mark.worker], mark.generators, *states[mark.worker + 1 :])
        if states or mark.before:
            after = after._replace(generators=states, before=mark.before)
        self._offer = [batch], now, after

    def offer_end(self) -> None:
        self._offer = [None], self.position, None

    def offered(self) -> Iterator[Any] | None:
        """An iterator of builtins whose `next()` gives the waiting batch, or ends the epoch."""
        waiting, _, after = self._offer
        if after is None:
            return iter(waiting.pop, None) if waiting else iter(())
        return map(list.pop, [waiting]) if waiting else None

    def _after_streams(self, now: Position, mark: Mark, tally: Tally) -> Position:
        rounds, cursors, ended, behind = list(now.rounds), list(now.cursors), now.ended, None
        while behind is not mark:
            behind = self._arrived.popleft()
            rounds[behind.stream], cursors[behind.stream] = behind.number + 1, behind.cursor
            ended += (behind.stream,) * behind.ends
        return Position(now.batches + 1, (), tally, tuple(rounds), tuple(cursors), ended)


class History:
    """An iterator's last few positions, for a framework that holds batches it has not trained on.

    Call `note` after each `next()`, and keep `used` up to date.
    """

    def __init__(self, first_step: int | None = None) -> None:
        self.first_step = first_step  # the framework's own count of steps at the first batch
        self.given = 0
        self.used = 0  # how many of those the framework is done with
        self._tracker: Tracker | None = None
        self._positions: deque[Position] = deque(maxlen=_MOST_HELD + 1)

    def note(self, tracker: Tracker | None) -> None:
        if tracker is None:
            return
        if not self.given:
            self._positions.append(tracker.start.position)
        self._positions.append(tracker.position)
        self._tracker = tracker
        self.given += 1

    def progress(self) -> Progress | None:
        """The epoch as it stood after the batches used, if that is known."""
        held = self.given - self.used
        if self._tracker is None or not 0 <= held < len(self._positions):
            return None
        position, *later = list(self._positions)[-1 - held :]
        states = [one.before for one in later if one.before]
        return dataclasses.replace(self._tracker.progress(position), held=states)
