"""The targets of decoder="cuda", with its peers: `python -m benchmarks.decoder FOLDER`."""
