"""What `trimtab export`, `trimtab apply` and the server agree on about a file of settings."""

import re

LARGEST_FILE = 1024 * 1024
TOO_LARGE = "the file is larger than the limit of 1 MiB; split it by section"
# With a prefix, a file cannot have `apply` send away the job's other variables, such as its token.
PREFIX = "TRIMTAB_APPLY_"
VARIABLE = re.compile(rf"{PREFIX}[A-Z0-9_]+")
# YAML that is cut off between two lines is still valid, so an export says where it ends.
HEADER = "# Settings for trimtab apply. The closing comment shows that nothing was cut off."
FOOTER = "# End of the export."
# Unquoted, each is text to some readers of YAML, and a number or a truth value to others.
AMBIGUOUS = re.compile(
    r"(?:yes|no|on|off|[-+]?(?:0x[0-9a-f_]+|0[ob][0-9_]+|\.inf|\.nan|[0-9]+(?::[0-5]?[0-9])+"
    r"|(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?))\Z",
    re.IGNORECASE,
)
