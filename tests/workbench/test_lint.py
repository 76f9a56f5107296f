import pytest

from callgate.config import Config, Site, Upstream
from callgate.workbench.lint import warnings
from tests.support.policy import files_of

CONFIG = Config(upstreams={"billing": Upstream(command="x")}, sites={"demo": Site()})


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("{upstream: billing, site: demo, facts.paths: {any: {glob: ['**/.env', /srv/a]}}}", None),
        ("{backend: files, upstream: '', facts.paths: {all: {under: docs}}}", None),
        ("{upstream: biling}", "no upstream `biling`, so this matches nothing. Did you mean `billing`?"),
        ("[{site: {in: [demo, dem]}}]", "no site `dem`"),
        ("{backend: file}", "no backend `file`"),
        ("{upstream: billing, facts.paths: {any: {glob: ['*.pem']}}}", "paths are absolute, so none is `*.pem`."),
        ("{backend: files, facts.paths: {not: {all: {under: /docs}}}}", "so none is `/docs`."),
    ],
)
def test_a_name_that_matches_nothing_is_a_warning(when, expected):
    found = warnings(files_of(f"rules: [{{id: r, when: {when}, effect: deny}}]"), CONFIG)
    assert [expected in str(warning) for warning in found] == ([True] if expected else [])
