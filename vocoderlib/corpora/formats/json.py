"""Another name for `jsonl`, whose reader also takes JSON arrays."""

from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy, jsonl

FORMAT = CorpusFormat(read=jsonl.FORMAT.read, recognised_by=RecognisedBy.SYNTAX)
