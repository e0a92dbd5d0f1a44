"""Which settings made a mel, solved from the mel and its audio.

The frames and the filters come first, by a comparison that is blind to whatever was done to the filters' sums. The
compression and the scaling are fitted to what is then left.
"""
