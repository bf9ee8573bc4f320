"""Game-independent utilities: errors, settings, file I/O, downloads, devices, threads, images and plotting."""
