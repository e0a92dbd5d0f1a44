"""Networks, transforms and losses, in plain torch.

Audio is (batch, samples), a mel (batch, bands, frames), and codes (batch, codebooks, frames).
"""
