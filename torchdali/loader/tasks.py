"""The batches of indices that have been drawn from the sampler and not yet given to the caller."""

from __future__ import annotations

import array
import contextlib
import operator
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from torchdali.loader.checkpoint import generators, samplers
from torchdali.loader.checkpoint.epoch import Epoch
from torchdali.loader.checkpoint.progress import Drawn, Position
from torchdali.loader.job import Task
from torchdali.loader.sampling import IndexBatches

_OTHER_ORDER = (
    "The sampler does not give the order that it gave before, so the epoch cannot go on. Make it "
    "with the same settings and seed. If it draws from a global generator as it goes, give it a "
    "generator of its own, as an attribute. Iterating again starts a new epoch."
)


class OtherOrderError(ValueError):
    """The sampler cannot be brought back to its place in an epoch."""


class Tasks:
    """An epoch's tasks, each kept from its draw until the caller has its batch.

    So whatever is thrown away further on, the sampler gives each index once. `window` is how
    many batches torch's loader would have drawn beyond those that it has given.
    """

    def __init__(self, epoch: Epoch, window: int) -> None:
        self._epoch = epoch
        self._tracker = epoch.tracker
        self._window = window
        self.by_number: dict[int, Task] = {}
        self._error: Exception | None = None  # the sampler's, which waits for its turn
        # After an interrupt, the generators as the unfinished draw left them.
        self._interrupted: generators.States | None = None
        self._indices = epoch.indices or self._resumed()

    def keep_up(self) -> None:
        """Before each batch: drops the tasks that are done, and draws as far as torch would."""
        position = self._tracker.position
        for number in [number for number in self.by_number if number < position.batches]:
            if not _is_needed(number, position):
                del self.by_number[number]
        while self._window and self._is_due(self._tracker.drawn.batches):
            if self._error or self._tracker.drawn.ended:
                break
            self._draw()

    def _is_due(self, number: int) -> bool:
        """Whether torch's loader has drawn that task by the time that it gives the next batch."""
        position = self._tracker.position
        return number <= position.batches - len(position.missing) + self._window

    def is_at_hand(self, number: int) -> bool:
        """Whether getting that task now leaves the sampler as torch's loader would."""
        drawn = self._tracker.drawn
        is_drawn = number < drawn.batches or drawn.ended
        return is_drawn or self._is_due(number) or self._indices.is_free()

    def get(self, number: int) -> Task | None:
        """None beyond the epoch's end."""
        while number >= self._tracker.drawn.batches:
            if self._error:
                try:
                    raise self._error
                finally:
                    self._error = None
            if self._tracker.drawn.ended:
                return None
            self._draw()
        return self.by_number[number]

    def _draw(self) -> None:
        """The assignment to `drawn` completes a draw. An interrupt before it changes no state."""
        epoch, tracker, drawn = self._epoch, self._tracker, self._tracker.drawn
        is_free = self._interrupted is None and self._indices.is_free()
        before = {} if is_free else generators.states_of(epoch.generators)
        try:
            if self._interrupted is not None:
                generators.restore(epoch.generators, self._interrupted)
            after = self._attempt(self._indices, drawn)
            if self._interrupted is not None and self._indices.may_have_died:
                generators.restore(epoch.generators, before)
                after = self._attempt(self._after_interrupt(before), drawn)
            if before:
                epoch.note_used(before)
            tracker.drawn = after
        except Exception:
            tracker.drawn = drawn._replace(ended=True)
            raise
        except BaseException:
            if tracker.drawn is drawn:
                now = generators.states_of(epoch.generators)
                self._interrupted = {
                    name: now[name] for name in before if now[name] != before[name]
                }
                generators.restore(epoch.generators, before)
            raise
        self._interrupted = None

    def _attempt(self, indices: IndexBatches, drawn: Drawn) -> Drawn:
        """Draws the task that follows `drawn`, and gives the counts after it."""
        draws, checksum, number, samples, _ = drawn
        try:
            batch = indices.draw(draws)
        except Exception as error:
            self._error = error
            return drawn._replace(draws=draws + 1)
        if batch is None:
            return drawn._replace(draws=draws + 1, ended=True)
        self.by_number[number] = Task(self._epoch.key, samples, batch, number)
        return Drawn(draws + 1, _checksum(batch, checksum), number + 1, samples + len(batch))

    def _after_interrupt(self, now: generators.States) -> IndexBatches:
        epoch, wanted = self._epoch, self._tracker.drawn
        epoch.checkpointer.restate_epochs(epoch.loader, epoch.start.stated)
        indices, drawn, _ = self._replay(wanted.draws)
        if drawn != wanted:
            raise OtherOrderError(_OTHER_ORDER)
        generators.restore(epoch.generators, now)
        self._indices = indices
        return indices

    def _resumed(self) -> IndexBatches:
        epoch, saved, batches = self._epoch, self._epoch.start.drawn, self._tracker.position.batches
        indices, drawn, lazy = self._replay(saved.draws if saved else batches + 1)
        if not epoch.checkpointer.is_own:  # no checksum is known
            is_same = not lazy
        elif saved is None:
            last, checksum = self.by_number.get(batches - 1), epoch.start.last_checksum
            is_same = not lazy and checksum in (None, last and _checksum(last.indices, 0))
        else:
            is_same = drawn.checksum == saved.checksum
            # The script may have changed them within the epoch, as in mining hard samples.
            samplers.load(epoch.loader, epoch.checkpointer.resumed_samplers)
            states = epoch.checkpointer.resumed_generators
            others = set(generators.GLOBALS) - lazy  # the script may have used those since
            generators.restore(epoch.generators, {n: states[n] for n in states.keys() - others})
        if not is_same or drawn.batches < batches:
            raise OtherOrderError(_OTHER_ORDER)
        self._tracker.drawn = drawn
        return indices

    def _replay(self, draws: int) -> tuple[IndexBatches, Drawn, set[str]]:
        """Makes the epoch's first draws again, and loads none of their samples.

        The last result names the global generators that the sampler used after its first batch.
        """
        epoch, position, drawn = self._epoch, self._tracker.position, Drawn()
        with epoch.rewound():
            indices = epoch.indices_again()
            after_first = epoch.global_states()
            while drawn.draws < draws and not drawn.ended:
                drawn, self._error = self._attempt(indices, drawn), None
                if drawn.draws == 1:
                    after_first = epoch.global_states()
                if not _is_needed(drawn.batches - 1, position) and drawn.batches < position.batches:
                    self.by_number.pop(drawn.batches - 1, None)
            now = epoch.global_states()
        return indices, drawn, {name for name in now if now[name] != after_first[name]}


class TaskQueue(Iterator[Task]):
    """The tasks that are left at a position, in the order in which they are to be fetched.

    Workers ask for a new task whenever a batch is taken from them, also if that is taken early for
    the GPU. So up to `spare` times, a task that is not at hand is held back with a `StopIteration`.
    torch's iterator then goes on with one task fewer under way, and asks again at the next batch.
    """

    def __init__(self, tasks: Tasks, position: Position, spare: int) -> None:
        self._tasks = tasks
        self.spare = spare
        self._earlier = deque(position.missing)
        self._number = position.batches

    def __next__(self) -> Task:
        if self._earlier:
            return self._tasks.by_number[self._earlier.popleft()]
        if self.spare and not self.is_at_hand():
            self.spare -= 1
            raise StopIteration
        if (task := self._tasks.get(self._number)) is None:
            raise StopIteration
        self._number += 1
        return task

    def is_at_hand(self) -> bool:
        return bool(self._earlier) or self._tasks.is_at_hand(self._number)

    def put_back(self, numbers: list[int]) -> None:
        self._earlier.extendleft(reversed(numbers))


def _is_needed(number: int, position: Position) -> bool:
    return (
        number >= position.batches or number in position.missing or number == position.tally.spare
    )


def _checksum(indices: Iterable[Any], start: int) -> int:
    """A key may also be a name, a whole batch's indices, or an index with a size."""
    if type(indices) is list:
        with contextlib.suppress(TypeError, OverflowError):
            return zlib.crc32(array.array("q", indices), start)
    for index in indices.tolist() if hasattr(indices, "tolist") else indices:
        if isinstance(index, str):
            start = zlib.crc32(index.encode(errors="replace"), start)
        elif isinstance(index, (list, tuple)) or getattr(index, "ndim", 0) > 0:
            start = _checksum(index, start)
        else:
            with contextlib.suppress(TypeError, OverflowError):  # its text may hold an address
                start = zlib.crc32(array.array("q", [operator.index(index)]), start)
    return start
