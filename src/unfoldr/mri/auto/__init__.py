"""The default method: unrolled ADMM around a denoiser, and its uncertainty."""
