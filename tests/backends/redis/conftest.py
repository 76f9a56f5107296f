from tests.support.redis_sites import open_site, site, state  # noqa: F401 - fixtures
