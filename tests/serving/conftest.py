from tests.streams.conftest import events_run, links_run  # noqa: F401
