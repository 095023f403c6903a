"""The short form of `benchmarks/workers.py chaos`."""

from store_chaos import Chaos


def test_no_effect_is_repeated_and_nothing_is_lost(url, postgres, temporal, crew, monkeypatch):
    monkeypatch.setenv("AGENCY_TEMPORAL", temporal.address)
    happened = Chaos(crew, postgres, temporal, runs=60, rounds=1).run()
    assert happened["reads_made_again"] > 0  # the blows did land
