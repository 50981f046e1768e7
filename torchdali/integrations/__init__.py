"""What the loader needs in order to work under other libraries: Lightning and Accelerate.

The loader knows nothing of them. Importing this package, as `torchdali` does, attaches them to it.
"""

from torchdali.integrations.accelerate import rebuilding as accelerates_rebuilding
from torchdali.integrations.lightning import rebuilding as lightnings_rebuilding
from torchdali.integrations.lightning.resume import LightningHook
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.hooks import HOOKS

__all__ = ["DataLoader"]

HOOKS.append(LightningHook())
lightnings_rebuilding.attach()
accelerates_rebuilding.attach()
