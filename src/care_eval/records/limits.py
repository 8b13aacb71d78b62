"""What one input may hold. Each limit is far above real use, and docs/limits.md states it."""

MAX_LINE_CHARACTERS = 2**24
MAX_NESTING = 100
MAX_JSON_DOCUMENT_CHARACTERS = 2**26
MAX_YAML_DOCUMENT_CHARACTERS = 2**20
MAX_YAML_VALUES = 1_000_000
