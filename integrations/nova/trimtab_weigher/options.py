"""The [trimtab] section of nova.conf."""

from typing import List, Tuple

from oslo_config import cfg

GROUP = "trimtab"
OPTIONS = [
    cfg.URIOpt("url", schemes=["http", "https"], help="Trimtab's address, such as https://trimtab.example.org."),
    cfg.StrOpt("cloud", help="Trimtab's name for this cloud."),
    cfg.StrOpt("token", secret=True, help='The secret of a token made with "weighs".'),
    cfg.StrOpt("ca_file", help="The CA of Trimtab's certificate, if it is not a public one."),
    cfg.IntOpt("refresh_interval", default=10, min=1, max=30, help="Seconds between each worker's calls to Trimtab."),
    cfg.FloatOpt(
        "weight_multiplier",
        default=1000.0,
        min=0.0,
        help="What a broken host loses. Keep it above the sum of the weighers that spread or pack.",
    ),
]


def list_opts() -> List[Tuple[str, List[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
