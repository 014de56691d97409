from released.surface import RECORD, surface


def test_the_public_surface_is_the_recorded_one():
    """A line of the record may be added, or gain something optional at its end. None may go."""
    assert list(surface()) == RECORD.read_text().splitlines()
