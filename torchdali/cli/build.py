"""`torchdali build`: the kernels ahead of time. It needs neither torch nor a GPU."""

from __future__ import annotations

from torchdali.native import driver, supply
from torchdali.native.build import say


def build(architectures: list[list[int]], jobs: int | None) -> None:
    """An empty list among `architectures` stands for all."""
    if architectures:
        builds = [[one for named in architectures for one in named] if all(architectures) else []]
    else:
        try:
            # One library each, as at first use, so that processes which start now wait for them.
            builds = [[one] for one in driver.architectures()]
        except driver.DriverError as error:
            say(f"no GPU answers ({error}), so the library is for all. --arch names fewer.")
            builds = []
    for chosen in builds or [[]]:
        found = supply.library_for(chosen, jobs)
        supply.opened(found.path)
        print(f"The kernels are ready, {found}")
