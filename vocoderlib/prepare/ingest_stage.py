"""The stage that reads every manifest into one table."""

from vocoderlib.corpora import read_sources
from vocoderlib.prepare.exclusions import check_lists_exist
from vocoderlib.utils.files import remove_partial_files
from vocoderlib.utils.parquet import write_table
from vocoderlib.workdir import Workdir


def ingest(workdir: Workdir) -> int:
    """Read every manifest into one table, and give its number of rows."""
    config = workdir.requested_config()
    check_lists_exist(config.filters)
    corpora = config.corpora.items()
    clips = read_sources((name, role, source) for name, corpus in corpora for role, source in corpus.sources().items())
    for folder in (workdir.root, workdir.dataset, workdir.pending, workdir.records):
        remove_partial_files(folder)
    write_table(workdir.ingested, clips)
    return len(clips)
