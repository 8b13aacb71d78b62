"""The one reader for users' files: corpora, generations, score tables, configs and submissions."""

from care_eval.records.documents import read_document
from care_eval.records.record import Record, field_name
from care_eval.records.rows import print_note, read_records

__all__ = ["Record", "field_name", "print_note", "read_document", "read_records"]
