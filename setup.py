"""Ships csrc inside the package. Nothing is compiled here: the kernels build at first GPU use."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["torchdali*"]), "torchdali.csrc"],
    package_dir={"torchdali.csrc": "csrc"},
    package_data={"torchdali": ["py.typed"], "torchdali.csrc": ["**/*.h", "**/*.cpp", "**/*.cu"]},
    include_package_data=False,
)
