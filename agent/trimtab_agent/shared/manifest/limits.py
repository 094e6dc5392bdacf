"""How large a revision may be."""

from collections.abc import Mapping

from trimtab_agent.shared.manifest.problems import MANIFEST, Problems, is_manifest

MIB = 1024 * 1024
MOST_FILES = 5000
LARGEST_FILE = 16 * MIB
LARGEST_REVISION = 64 * MIB
LARGEST_MANIFEST = 4 * MIB  # and of all manifests together
MOST_MANIFESTS = 500
MOST_INCLUDES = 1000  # entries, in all manifests
MOST_TREE_MEMBERS = 50_000  # the files and folders that all directories take from their sources
LARGEST_PLUGIN = MIB
MOST_TEMPLATE_BYTES = 2 * MIB  # all of a revision's templates together
LARGEST_RENDERING = 4 * MIB
LONGEST_PATH = 4000  # an event's path has 4096 characters, and a key's has a fingerprint too
LONGEST_TIMEOUT = 24 * 3600

# Of all manifests together, with every alias written out.
DEEPEST_NESTING = 32
MOST_VALUES = 500_000
MOST_CHARACTERS = 16 * MIB


def check_sizes(sizes: Mapping[str, int], problems: Problems) -> bool:
    """Whether they are all within the limits."""
    faults = [
        (path, f"this file is larger than {_largest(path) // MIB} MiB; make it smaller")
        for path, size in sizes.items()
        if size > _largest(path)
    ]
    if len(sizes) > MOST_FILES:
        faults.append((MANIFEST, f"the revision has more than {MOST_FILES} files; remove some"))
    if sum(sizes.values()) > LARGEST_REVISION:
        faults.append((MANIFEST, f"the revision is larger than {LARGEST_REVISION // MIB} MiB; remove some files"))
    manifests = [size for path, size in sizes.items() if is_manifest(path)]
    if len(manifests) > MOST_MANIFESTS:
        faults.append((MANIFEST, f"the revision has more than {MOST_MANIFESTS} manifests; merge some"))
    if sum(manifests) > LARGEST_MANIFEST >= max(manifests, default=0):
        faults.append(
            (MANIFEST, f"the manifests are over {LARGEST_MANIFEST // MIB} MiB in all; move content to files/")
        )
    for path, fault in faults:
        problems.add(1, fault, path)
    return not faults


def _largest(path: str) -> int:
    if is_manifest(path):
        return LARGEST_MANIFEST
    return LARGEST_PLUGIN if path.startswith("plugins/") else LARGEST_FILE
