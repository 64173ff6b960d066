"""Places in the user's own buckets."""

from servefit.load.config.places import is_bucket
from servefit.problems import Diagnostics
from servefit.spec.buckets import Folder as Folder
from servefit.spec.buckets import UrlRules
from servefit.spec.cluster import Cluster
from servefit.spec.stack import Spec


def own_results(spec: Spec, diagnostics: Diagnostics, rules: UrlRules) -> Folder | None:
    test = spec.load_test
    if not test or not test.output_bucket:
        return None
    return _parse(spec.cluster, diagnostics, rules, "loadTest.outputBucket", test.output_bucket)


def own_prompts(spec: Spec, diagnostics: Diagnostics, rules: UrlRules) -> Folder | None:
    """None too for a file on the web, which needs no grant."""
    test = spec.load_test
    url = test.prompts.file if test else None
    if not url or not is_bucket(url):
        return None
    if url.startswith(("http://", "https://")) and ("?" in url or not rules.parse(url)):
        return None
    return _parse(spec.cluster, diagnostics, rules, "loadTest.prompts.file", url)


def _parse(cluster: Cluster, diagnostics: Diagnostics, rules: UrlRules, key: str, url: str) -> Folder | None:
    if folder := rules.parse(url):
        return folder
    diagnostics.error(
        key,
        f"on `{cluster.provider}`, pods can be let into this cloud's storage only. Write it like "
        f"{rules.example}, with letters, digits and - _ . / in the path.",
    )
    return None
