"""The limits past which a wheel is refused unread. They lie far above any real wheel."""

MEMBERS = 500_000
INFLATED_BYTES = 64 << 30
FOLDER_DEPTH = 100
#: For each of the ZIP directory, RECORD, METADATA and WHEEL, which are held in memory.
DOCUMENT_BYTES = 128 << 20
#: For one table of a binary, such as its dynamic symbols.
TABLE_BYTES = 128 << 20
TAGS = 1000
#: Of one rule and severity. The rest are counted.
FINDINGS = 200
#: For one list of a binary, such as its needed libraries or its load commands.
LIST_ENTRIES = 20_000
#: Of one binary.
UNDEFINED_SYMBOLS = 100_000
